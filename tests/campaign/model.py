"""The model of the built-in agents. It does as each letter says, fails now and then, and records what it is told."""

import json
import random
import re
from collections import Counter

from roost.testing import Cut, HttpError, Reply, call

from campaign.fleet import TICK, WARM_UP
from campaign.ledger import TAG

FAULTS = ("429", "500", "close", "drop", "error")
_FAULT_EVERY = 16  # requests
_MOST_FAULTS = 2  # for one letter, which keeps well within the retries
_TASK = re.compile(rf"Task: \w+ ({TAG.pattern})")
_NEWS = re.compile(rf"\[Your child ({TAG.pattern}) ended")


class Model:
    def __init__(self, seed, plan, ledger):
        self._random = random.Random(seed)
        self._plan = plan
        self._ledger = ledger
        self._faults = Counter()
        self._requests = 0

    def __call__(self, request):
        history = [json.dumps(item) for item in request.body["messages"] if item["role"] == "user"]
        is_consolidation = "tools" not in request.body
        request.body.clear()  # the server keeps every request
        if is_consolidation:
            return '{"history": "Tasks were done.", "summary": "Tasks were done."}'
        for pattern in (_TASK, _NEWS):
            for tag, times in Counter(pattern.findall("".join(history))).items():
                if times > 1:
                    self._ledger.write("twice", tag)
        if request.prompt == TICK:
            return "Tock."
        if request.prompt == WARM_UP:
            return "Warm." if request.step else call("exec", command="true")
        tag = TAG.search(request.prompt)[0]
        if request.prompt.startswith("["):
            letter = self._plan.by_tag[self._plan.by_tag[tag].parent or tag]
            reply = self._follow_up(letter, request)
        else:
            reply = self._first_turn(letter := self._plan.by_tag[tag], request)
        if fault := self._fault(letter):
            return fault
        if reply.text == f"done {letter.tag}":
            self._ledger.write("answered", letter.tag)
        return reply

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

    def _fault(self, letter):
        self._requests += 1
        if self._requests % _FAULT_EVERY or self._faults[letter.tag] >= _MOST_FAULTS:
            return None
        self._faults[letter.tag] += 1
        self._ledger.write("fault", letter.tag, fault := FAULTS[self._faults.total() % len(FAULTS)])
        if fault.isdigit():
            return HttpError(int(fault), headers={"retry-after-ms": "100"} if fault == "429" else {})
        # Neither may be taken for the model's word.
        halves = [Reply("half a reply"), Reply(calls=[call("exec", command=letter.command("cut"))])]
        return Cut(self._random.choice(halves), fault)


def _give_verdict(letter, verdict, request):
    """Leaves the file that the check reads, however often that is interrupted."""
    if request.results and "verdict" in request.results[-1] and "interrupted" not in request.results[-1]:
        return Reply(f"done {letter.tag}")
    return Reply(calls=[call("write_file", path="verdict", content=f"{letter.tag} {verdict}\n")])


def _gist(result, command):
    if result.startswith(f"marked {command}\n[exit code 0]"):
        return "ok"
    return next((word for word in ("interrupted", "denied") if word in result), repr(result))
