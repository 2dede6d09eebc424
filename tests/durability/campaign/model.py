"""The model of the built-in agents. It does as each letter says, fails now and then, and keeps its own bill."""

import contextlib
import json
import random
import re
import socket
from collections import Counter

from campaign import fleet
from campaign.fleet import TICK, WARM_UP
from campaign.ledger import TAG
from roost.testing import Cut, HttpError, Reply, ScriptedModel, call

_CUTS = ("close", "drop", "error")
FAULTS = ("429", "500", *_CUTS)
CUT = "cut"
_FAULT_EVERY = 16  # requests
_MOST_FAULTS = 2  # for one letter, outside a spell
_TASK = re.compile(rf"Task: \w+ ({TAG.pattern})")
_NEWS = re.compile(rf"\[Your child ({TAG.pattern}) ended")
_TOKENS_USD = (
    (Reply.input_tokens - Reply.cached_tokens) * fleet.INPUT_USD
    + Reply.cached_tokens * fleet.CACHED_USD
    + Reply.output_tokens * fleet.OUTPUT_USD
) / 1e6


class Server(ScriptedModel):
    @contextlib.contextmanager
    def refusing(self):
        """Meanwhile it keeps its port, and does not listen. A connection is closed once its call has been answered."""
        server, closed = self._server, socket.socket()
        closed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.shutdown()
        server.socket.close()
        server.socket = closed
        closed.bind(server.server_address)
        for connection in list(server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)
        try:
            yield
        finally:
            server.server_activate()
            self.__enter__()


class Model:
    def __init__(self, seed, plan, ledger):
        self._random = random.Random(seed)
        self._plan = plan
        self._ledger = ledger
        self._faults = Counter()
        self._requests = 0
        self._spell = None
        self.troubled = 0  # calls that have met a spell
        self.answered = 0

    @contextlib.contextmanager
    def answering(self, name, answer):
        """Meanwhile every call gets this HTTP error, or with CUT a stream that breaks off."""
        self._spell = name, answer
        try:
            yield
        finally:
            self._spell = None

    def __call__(self, request):
        """It bills in full for every call that it begins to answer, whether or not the answer arrives."""
        (role,) = (role for role in self._plan.roles if role.temperature == request.body["temperature"])
        letter, reply = self._reply(request)
        answer = self._trouble(role, letter) or (letter and self._fault(letter)) or reply
        if not isinstance(answer, HttpError):
            usd = fleet.CALL_USD + (0 if role.has_budget else _TOKENS_USD)
            self._ledger.write("billed", *((letter.tag, letter.agent) if letter else ("-", role.name)), usd)
        self.answered += answer is reply
        if letter and answer is reply and reply.text == f"done {letter.tag}":
            self._ledger.write("answered", letter.tag)
        return answer

    def _reply(self, request):
        """The letter that it is about, if there is one, and what the model has to say."""
        history = [json.dumps(item) for item in request.body["messages"] if item["role"] == "user"]
        is_consolidation = "tools" not in request.body
        request.body.clear()  # the server keeps every request
        if is_consolidation:
            return None, '{"history": "Tasks were done.", "summary": "Tasks were done."}'
        for pattern in (_TASK, _NEWS):
            for tag, times in Counter(pattern.findall("".join(history))).items():
                if times > 1:
                    self._ledger.write("twice", tag)
        if request.prompt == TICK:
            return None, "Tock."
        if request.prompt == WARM_UP:
            return None, "Warm." if request.step else call("exec", command="true")
        tag = TAG.search(request.prompt)[0]
        if request.prompt.startswith("["):
            letter = self._plan.by_tag[self._plan.by_tag[tag].parent or tag]
            return letter, self._follow_up(letter, request)
        return self._plan.by_tag[tag], self._first_turn(self._plan.by_tag[tag], request)

    def _first_turn(self, letter, request):
        step = request.step
        self._ledger.write("asked", letter.tag, step)
        commands = {"run": 2, "stray": 1, "mend": 1, "botch": 1, "loop": 10**6}.get(letter.verb, 0)
        if 0 < step <= commands:
            self._ledger.write("told", command := f"{letter.tag}.{step - 1}", _gist(request.results[-1], command))
        if step < commands:
            return Reply(calls=[call("exec", command=letter.command(step))])
        match letter.verb, step:
            case "mend" | "botch", _:
                return _give_verdict(letter, "flunked", request)
            case "split", 0:
                return Reply(calls=[call("spawn", task=child.text, child=child.tag) for child in letter.offspring])
            case "split", _:
                return Reply("Waiting.")
            case "remind", 0:
                return Reply(calls=[call("cron", action="add", text=letter.offspring[0].text, at="1s")])
            case "ramble", _:
                return Reply("On and on", stop="length")
            case "fail", _:
                return Reply("No.", stop="refusal")
        return Reply(f"done {letter.tag}", pace=letter.seconds / 10)

    def _follow_up(self, letter, request):
        if letter.verb == "split":
            self._ledger.write("news", letter.tag, *_NEWS.findall(request.prompt))
            return Reply(f"done {letter.tag}")
        return _give_verdict(letter, "passed" if letter.verb == "mend" else "flunked", request)

    def _trouble(self, role, letter):
        """Cut streams spare a budget, which they would use up before any letter had been answered."""
        name, answer = self._spell or (None, None)
        if not answer or (answer == CUT and role.has_budget):
            return None
        self.troubled += 1
        self._ledger.write("spell", "met", name)
        return self._cut(letter, self._random.choice(_CUTS)) if answer == CUT else answer

    def _fault(self, letter):
        self._requests += 1
        if self._requests % _FAULT_EVERY or self._faults[letter.tag] >= _MOST_FAULTS:
            return None
        self._faults[letter.tag] += 1
        self._ledger.write("fault", letter.tag, fault := FAULTS[self._faults.total() % len(FAULTS)])
        if fault.isdigit():
            return HttpError(int(fault), headers={"retry-after-ms": "100"} if fault == "429" else {})
        return self._cut(letter, fault)

    def _cut(self, letter, how):
        """Neither half may be taken for the model's word."""
        if letter and self._random.random() < 0.5:
            return Cut(Reply(calls=[call("exec", command=letter.command("cut"))]), how)
        return Cut(Reply("half a reply"), how)


def _give_verdict(letter, verdict, request):
    """Leaves the file that the check reads, however often that is interrupted."""
    if request.results and "verdict" in request.results[-1] and "interrupted" not in request.results[-1]:
        return Reply(f"done {letter.tag}")
    return Reply(calls=[call("write_file", path="verdict", content=f"{letter.tag} {verdict}\n")])


def _gist(result, command):
    if result.startswith(f"marked {command}\n[exit code 0]"):
        return "ok"
    return next((word for word in ("interrupted", "denied") if word in result), repr(result))
