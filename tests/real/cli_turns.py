"""Starts a real CLI as the agent `a`, and follows its messages."""


def spawn(roost, program, text, kind="terminal", **spec):
    return roost.spawn(text=text, kind=kind, program=program, **{"approval": "ask", **spec}).id


def send(roost, text):
    return roost.fleet.send("a", text).id


def outcome(roost, message):
    receipt = roost.wait(message, finished=True)
    return receipt.status, receipt.reply
