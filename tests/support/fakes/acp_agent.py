"""An ACP agent that does what each prompt says, one `verb argument` to a line. It shares no code with the SDK.

Its conversations are files in its directory. A file named `logged-out` there makes it want a login, and one named
`trouble` makes each prompt fail with the words in it. With `--auth=ID,...` it wants `authenticate` by one of them.
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

USAGE = {"inputTokens": 60, "cachedReadTokens": 40, "outputTokens": 20, "totalTokens": 120}
OPTIONS = [("2", "allow_always"), ("0", "reject_once"), ("1", "allow_once")]


class Refusal(Exception):
    pass


class Agent:
    def __init__(self):
        self.session = None
        self.settings = {}
        self.cancelled = threading.Event()
        self.answers = queue.Queue()
        self.writing = threading.Lock()
        self.spent = 0
        self.ways = next((word[7:].split(",") for word in sys.argv if word.startswith("--auth=")), [])
        self.wants_auth = bool(self.ways)
        self.allowed = False  # all that it last asked for
        self.servers, self.server = [], None

    def serve(self):
        for line in sys.stdin:
            message = json.loads(line)
            if "method" not in message:
                self.answers.put(message)
            elif message["method"] == "session/cancel":
                self.cancelled.set()
            elif "id" in message:
                self.cancelled.clear()
                threading.Thread(target=self.respond, args=[message], daemon=True).start()

    def respond(self, message):
        try:
            self.send(id=message["id"], result=getattr(self, message["method"].split("/")[-1])(message["params"]))
        except Refusal as refusal:
            self.send(id=message["id"], error={"code": refusal.args[0], "message": refusal.args[1]})

    def send(self, **fields):
        self.write(json.dumps({"jsonrpc": "2.0", **fields}).encode().replace(b"<FF>", b"\xff") + b"\n")

    def write(self, data):
        with self.writing:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

    def update(self, what, **fields):
        self.send(
            method="session/update", params={"sessionId": self.session, "update": {"sessionUpdate": what} | fields}
        )

    def initialize(self, _):
        abilities = {"loadSession": not {"--forgetful", "--resume"} & set(sys.argv)}
        abilities |= {"sessionCapabilities": {"resume": {}}} if "--resume" in sys.argv else {}
        ways = [{"id": way, "name": way} | ({"type": "terminal"} if "typed" in way else {}) for way in self.ways]
        return {"protocolVersion": 1, "agentCapabilities": abilities, "authMethods": ways}

    def authenticate(self, params):
        with open("ways-tried", "a") as tried:
            print(params["methodId"], file=tried)
        if params["methodId"] == "api-key" and "FAKE_KEY" not in os.environ:
            raise Refusal(-32603, "FAKE_KEY is not set")
        self.wants_auth = False
        return {}

    def new(self, params):
        self.check_login()
        self.servers = params["mcpServers"]
        self.session = uuid.uuid4().hex
        return {"sessionId": self.session}

    def reopen(self, params, *, supported):
        if not supported:
            raise Refusal(-32601, "Method not found")
        self.check_login()
        if not Path(params["sessionId"]).exists():
            raise Refusal(-32002, "no such conversation")
        self.session, self.servers = params["sessionId"], params.get("mcpServers", [])
        return {}

    def resume(self, params):
        return self.reopen(params, supported="--resume" in sys.argv)

    def load(self, params):
        self.reopen(params, supported="--resume" not in sys.argv)
        self.do_say("Replayed history")
        self.update("tool_call", toolCallId="old", title="Replayed history", status="completed")
        return {}

    def set_mode(self, params):
        if params["modeId"] != "careful":
            raise Refusal(-32602, "no such mode")
        self.settings["mode"] = params["modeId"]
        return {}

    def prompt(self, params):
        self.check_login()
        text = params["prompt"][0]["text"]
        with open(self.session, "a") as history:
            print(text.splitlines()[0], file=history)
        if Path("trouble").exists():
            self.do_say(words := Path("trouble").read_text())  # as Claude Code's adapter does
            self.do_error(words)
        for line in text.splitlines():
            verb, _, argument = line.partition(" ")
            if stop := getattr(self, f"do_{verb}", lambda _: None)(argument):
                return {"stopReason": stop} | ({"usage": USAGE} if self.cancelled.is_set() else {})
        if text.startswith("[The check"):
            self.do_say("Mended.")
        if text.startswith("[Your child"):
            self.do_say(f"Heard {text}")
        self.spent += 0.25
        self.update("usage_update", used=1, size=9, cost={"amount": self.spent, "currency": "USD"})
        return {"stopReason": "end_turn", "usage": USAGE}

    def check_login(self):
        if self.wants_auth or Path("logged-out").exists():
            raise Refusal(-32000, "Authentication required")

    def ask(self, *calls):
        """All at once. Says the kind of option that was chosen for each."""
        options = [{"optionId": key, "name": kind, "kind": kind} for key, kind in OPTIONS]
        for key, call in enumerate(calls):
            self.update("tool_call", toolCallId=str(key), title="A call", **call)
            params = {"sessionId": self.session, "toolCall": {"toolCallId": str(key)}, "options": options}
            self.send(id=key, method="session/request_permission", params=params)
        answers = sorted((self.answers.get() for _ in calls), key=lambda answer: answer["id"])
        kinds = [dict(OPTIONS).get(answer["result"]["outcome"].get("optionId")) for answer in answers]
        if None in kinds:
            return "cancelled"
        self.allowed = set(kinds) == {"allow_once"}
        for key, kind in enumerate(kinds):
            status = "completed" if kind == "allow_once" else "failed"
            self.update("tool_call_update", toolCallId=str(key), status=status)
        return self.do_say(" ".join(kinds))

    def do_exec(self, commands):
        return self.ask(*({"kind": "execute", "rawInput": {"command": each}} for each in commands.split(" | ")))

    def do_run(self, command):
        """Asks, and runs it if it may."""
        stop = self.do_exec(command)
        if not stop and self.allowed:
            self.do_shell(command)
        return stop

    def do_shell(self, command):
        subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def do_elsewhere(self, command):
        return self.ask({"kind": "execute", "rawInput": {"command": command, "cwd": "/"}})

    def do_edit(self, paths):
        return self.ask({"kind": "edit", "locations": [{"path": os.path.abspath(path)} for path in paths.split()]})

    def do_replace(self, words):
        path, old, new = words.split()
        return self.ask({"kind": "edit", "content": [{"type": "diff", "path": path, "oldText": old, "newText": new}]})

    def do_withdraw(self, file):
        options = [{"optionId": "1", "name": "Yes", "kind": "allow_once"}]
        params = {"sessionId": self.session, "toolCall": {"toolCallId": "w", "title": "Brief"}, "options": options}
        self.send(id="w", method="session/request_permission", params=params)
        self.do_await(file)
        self.send(method="$/cancel_request", params={"requestId": "w"})
        self.answers.get()

    def do_mcp(self, call):
        """`mcp TOOL JSON` says the result, on a line of its own."""
        if not self.server:
            ((command, args, env),) = [(s["command"], s["args"], s["env"]) for s in self.servers]
            env = {variable["name"]: variable["value"] for variable in env}
            self.server = subprocess.Popen([command, *args], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            info = {"name": "fake", "version": "1"}
            self.ask_server("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=info)
            self.server.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        name, _, arguments = call.partition(" ")
        result = self.ask_server("tools/call", name=name, arguments=json.loads(arguments or "{}"))
        self.do_say(result["content"][0]["text"] + "\n")

    def ask_server(self, method, **params):
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
        self.server.stdin.write(b"\n")
        self.server.stdin.flush()
        return json.loads(self.server.stdout.readline())["result"]

    def do_say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def do_draw(self, _):
        self.update("agent_message_chunk", content={"type": "image", "data": "", "mimeType": "image/png"})

    def do_recall(self, _):
        self.do_say(Path(self.session).read_text())

    def do_settings(self, _):
        self.do_say(json.dumps(self.settings | {"env": os.environ.get("FROM_PROFILE")}))

    def do_tool(self, size):
        self.update("tool_call", toolCallId="t", title="Terminal", name="Bash", kind="execute", rawInput={})
        self.update("tool_call_update", toolCallId="t", rawInput={"command": "make"})
        self.update("tool_call_update", toolCallId="t", status="completed", rawOutput="x" * int(size))

    def do_await(self, file):
        while not Path(file).exists():
            if self.cancelled.wait(0.01):
                return "cancelled"
        return None

    def do_touch(self, file):
        Path(file).touch()

    def do_child(self, file):
        Path(file).write_text(str(subprocess.Popen(["sleep", "300"], start_new_session=True).pid))

    def do_hang(self, _):
        time.sleep(300)

    def do_stop(self, reason):
        return reason

    def do_status(self, status):
        self.update("session_info_update", _meta={"codex": {"threadStatus": {"type": status}}})

    def do_error(self, text):
        raise Refusal(-32603, text)

    def do_garbage(self, _):
        self.write(b"\xff\xfe not JSON\n[]\n" + b"[" * 100_000 + b"\n")
        self.send(method="session/update", params={"sessionId": self.session, "update": {"sessionUpdate": "new"}})
        self.send(method="unheard/of")
        self.do_say("a<FF>b\ud83dc")

    def do_babble(self, _):
        while True:
            self.do_say("x" * 100_000)

    def do_die(self, words):
        print(words, file=sys.stderr, flush=True)
        os._exit(3)


if __name__ == "__main__":
    Agent().serve()
