"""100 agents with a conversation each: all at work at once, and then idle."""

import time
from contextlib import nullcontext
from pathlib import Path

from benchmarks.lineup import ROOST
from benchmarks.measures import SETTLE_S, megabytes, pids_of
from benchmarks.stage import PATIENCE_S, Process, Stage
from benchmarks.workload import Invalid, Turn, reads

AGENTS, TURNS = 100, 3
MESSAGES_A_TURN = 4  # the prompt, a call, its result and the reply


def at_once(stage: Stage) -> dict[str, float]:
    log = stage.work.parent / "ticks"
    watched = "python", "-m", "benchmarks.watched"
    is_roost = stage.contestant is ROOST
    if is_roost:
        Path(stage.env["ROOST_HOME"]).mkdir(mode=0o700)
        Path(stage.env["ROOST_HOME"], "config.toml").write_text(f"max_running = {AGENTS}\n")
    program = stage.contestant.program if is_roost else (*watched, str(log), stage.contestant.program[-1])
    with stage.supervisor(*watched, str(log)) if is_roost else nullcontext(), stage.start(*program) as contestant:
        _play_together(contestant, _prepared(stage, contestant, ["warm-up"]))
        turns = _prepared(stage, contestant, [f"agent-{number}" for number in range(AGENTS)])
        time.sleep(SETTLE_S)
        began = time.monotonic()
        _play_together(contestant, turns)
        ended = time.monotonic()
        time.sleep(SETTLE_S)
        memory = megabytes(pids_of(stage, contestant) - {contestant.pid} if is_roost else {contestant.pid})
    ticks = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    stall = max(late for at, late in ticks if at > began and at - late < ended)
    return {"rate": AGENTS * TURNS / (ended - began), "stall": 1000 * stall, "memory": memory}


def sleeping_memory(stage: Stage) -> float:
    """In the default runtime, where each agent has had a process of its own."""
    fleet = stage.fleet
    for number in range(AGENTS):
        turn = stage.model.announce(calls=reads()[:1])
        if fleet.run(turn.prompt, name=f"agent-{number}", dir=stage.work, idle_timeout=0.1).reply != turn.reply:
            raise Invalid("an agent did not answer")
    deadline = time.monotonic() + PATIENCE_S
    while (status := fleet.up()).workers:
        if time.monotonic() > deadline:
            raise Invalid("the workers did not go to sleep")
        time.sleep(SETTLE_S)
    return megabytes({status.pid})


def memory_of_one(stage: Stage) -> float:
    with stage.start(*stage.contestant.program) as contestant:
        contestant.tell("open", "only", 0)
        contestant.play("only", stage.model.announce(calls=reads()[:1]))
        time.sleep(SETTLE_S)
        return megabytes(pids_of(stage, contestant))


def _prepared(stage: Stage, contestant: Process, names: list[str]) -> dict[str, list[Turn]]:
    for name in names:
        contestant.tell("create", name)
    return {
        name: [stage.model.announce(MESSAGES_A_TURN * turn, (reads()[turn],)) for turn in range(TURNS)]
        for name in names
    }


def _play_together(contestant: Process, turns: dict[str, list[Turn]]) -> None:
    replies = contestant.tell("together", {name: [turn.prompt for turn in some] for name, some in turns.items()})
    if replies != [[turn.reply for turn in some] for some in turns.values()]:
        raise Invalid(f"the replies were {str(replies)[:1000]}")
