"""On a large repository: what `spawn` adds to the git work that it cannot avoid, and how long `review` takes."""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.stage import Stage
from benchmarks.workload import PROSE, Invalid
from roost import Fleet
from roost.testing import ModelRequest, ScriptedModel, call
from roost.testing.script import Step

FILES, FILES_PER_FOLDER = 10_000, 100
PAIRS = 5
TASKS = 200


def spawn_ratio(stage: Stage) -> float:
    make_repository(stage)
    stage.fleet.up()
    samples: dict[Callable[[Stage, str], float], list[float]] = {_spawn: [], _by_hand: []}
    for pair in range(1 + PAIRS):
        for way in (_spawn, _by_hand) if pair % 2 else (_by_hand, _spawn):
            samples[way].append(way(stage, f"task-{pair}"))
    spawned, by_hand = (median(times[1:]) for times in samples.values())  # the first pair warms up
    print(f"{spawned:.0f} ms / {by_hand:.0f} ms =", end=" ", file=sys.stderr)
    return spawned / by_hand


def review_time(stage: Stage) -> float:
    """Every task adds a file, and a line at the end of one of ten others, so each conflicts with 19 tasks."""

    def script(request: ModelRequest) -> Step:
        return "Done." if request.step else call("exec", command=request.prompt)

    make_repository(stage)
    commands = (f"echo {n} > new-{n}; echo {n} >> src/0/{n % 10}.txt" for n in range(TASKS))
    tasks = "".join(f'[tasks.t{n}]\ntask = "{command}"\n' for n, command in enumerate(commands))
    (backlog := stage.work / "night.toml").write_text(f'approval = "auto"\nidle_timeout = 0\n{tasks}')
    with ScriptedModel(script) as model:
        fleet = Fleet(environ=stage.env | model.environ)
        fleet.wait(*(task.agent for task in fleet.apply(backlog, dir=stage.work).tasks))
    rows = fleet.review()
    if [(row.ready, row.files, len(row.conflicts_with)) for row in rows] != [(True, 2, TASKS // 10 - 1)] * TASKS:
        raise Invalid(f"the review begins with {rows[0]!r}")
    return median(stage.time("roost", "review") for _ in range(PAIRS))


def make_repository(stage: Stage, files: int = FILES) -> None:
    for index in range(files):
        folder = stage.work / f"src/{index // FILES_PER_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.txt").write_text(f"{index} {PROSE}\n" * 5)
    identity = ("-c", "user.name=Bench", "-c", "user.email=bench@example.com")
    stage.time("git", "init", "--quiet")
    stage.time("git", "config", "gc.auto", "0")  # or it would pack in the background, during the timings
    stage.time("git", "add", "--all")
    stage.time("git", *identity, "commit", "--quiet", "--message", "Everything")
    stage.time("git", "gc", "--quiet")
    stage.time("git", "status", "--short")


def _spawn(stage: Stage, name: str) -> float:
    """The turn is not held back, so it competes with the command. What is left of it must not slow the next timing."""
    turn = stage.model.announce()
    spent = stage.time("roost", "spawn", turn.prompt, "--name", name)
    agent = stage.fleet.agent(name)
    if not (agent.branch and agent.dir):
        raise Invalid("the agent has no worktree")
    _check_whole(Path(agent.dir))
    (receipt,) = stage.fleet.wait(name)
    if receipt.reply != turn.reply:
        raise Invalid(f"the turn ended as {receipt!r}")
    return spent


def _by_hand(stage: Stage, name: str) -> float:
    path = stage.work.with_name(name)
    spent = stage.time("git", "worktree", "add", "--quiet", "-b", name, str(path)) + stage.time("roost", "ls")
    _check_whole(path)
    return spent


def _check_whole(worktree: Path) -> None:
    if (found := sum(1 for _ in worktree.glob("src/*/*"))) != FILES:
        raise Invalid(f"{worktree} has {found} files, not {FILES}")
