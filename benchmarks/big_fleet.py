"""What the dashboards are measured on: 1,000 agents, one of them with a transcript of 10,000 events."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.stage import PATIENCE_S, Stage
from benchmarks.workload import Invalid
from roost import Fleet
from roost.testing import ModelRequest, Reply, ScriptedModel, call

AGENTS, EVENTS = 1000, 10_000
VETERAN = "veteran"  # the agent with the long transcript, and the last to have been active
LAST_TASK = "the last task"
COMMAND = "make deploy"  # every 100th agent waits for its approval

_CHORES_AT_ONCE = 25
_STEPS = 6
_REPORT = """Finished **{task}**.

- The parser keeps `trailing` commas, and names the line of an error.
- Two helpers that did the same thing are now one.

```python
def parse(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]
```

Reply to {task}."""


@dataclass(frozen=True)
class BigFleet:
    fleet: Fleet
    env: dict[str, str]  # for commands


def reply_to(task: str) -> str:
    """The last line of an agent's reply, which takes one model call unless the task begins with `chore`."""
    return f"Reply to {task}."


@contextmanager
def big_fleet(stage: Stage) -> Iterator[BigFleet]:
    """Nothing in it is at work. Its agents answer messages until this is left."""
    with ScriptedModel() as model:

        def play(request: ModelRequest) -> Reply:
            model.requests.clear()  # thousands of them would fill the memory
            return _answer(request)

        model.script = play
        env = stage.env | model.environ
        fleet = Fleet(environ=env)
        _add_crowd(fleet, stage)
        _add_veteran(fleet, stage)
        if len(fleet.agents()) != AGENTS:
            raise Invalid("an agent is missing")
        yield BigFleet(fleet, env)


def _answer(request: ModelRequest) -> Reply:
    if request.system.startswith("You consolidate"):
        return Reply(json.dumps({"history": "Chores.", "remember": [], "forget": [], "summary": "Chores were done."}))
    if request.prompt == "deploy":
        return Reply("Deployed.") if request.step else Reply(calls=[call("exec", command=COMMAND)])
    if request.prompt.startswith("chore") and request.step < _STEPS:
        look = call("read_file", path=f"module_{request.step}.py")
        return Reply(f"Step {request.step + 1}: reading `module_{request.step}.py` for its callers.", [look])
    return Reply(_REPORT.format(task=request.prompt))


def _add_crowd(fleet: Fleet, stage: Stage) -> None:
    names = [f"agent-{number:03}" for number in range(AGENTS - 1)]
    for number, name in enumerate(names):
        task = f"task {number}" if number % 100 else "deploy"
        fleet.spawn(task, name=name, dir=stage.work, group=f"team-{number % 10}")
    if not all(r.status == "ok" or r.reason == "approval" for r in fleet.wait(*names, timeout=PATIENCE_S)):
        raise Invalid("an agent did not finish its task")


def _add_veteran(fleet: Fleet, stage: Stage) -> None:
    for step in range(_STEPS):
        (stage.work / f"module_{step}.py").write_text(f"NUMBER = {step}\n")
    fleet.create(VETERAN, dir=stage.work, memory_window=10)
    logged = cursor = chores = 0
    while logged < EVENTS:
        _see_through(fleet, [f"chore {chores + number}" for number in range(_CHORES_AT_ONCE)])
        chores += _CHORES_AT_ONCE
        for event in fleet.events(VETERAN, after=cursor):
            logged, cursor = logged + 1, event.seq or cursor
    _see_through(fleet, [LAST_TASK])


def _see_through(fleet: Fleet, tasks: list[str]) -> None:
    sent = [fleet.send(VETERAN, task).id for task in tasks]
    if any(receipt.status != "ok" for receipt in fleet.wait(*sent, timeout=PATIENCE_S)):
        raise Invalid(f"{VETERAN} did not finish a task")
