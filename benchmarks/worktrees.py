"""What `spawn` adds to the git work that it cannot avoid."""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.stage import Stage
from benchmarks.workload import PROSE, Invalid

FILES, FILES_PER_FOLDER = 10_000, 100
PAIRS = 5


def spawn_ratio(stage: Stage) -> float:
    _make_repository(stage)
    stage.fleet.up()
    samples: dict[Callable[[Stage, str], float], list[float]] = {_spawn: [], _by_hand: []}
    for pair in range(1 + PAIRS):
        for way in (_spawn, _by_hand) if pair % 2 else (_by_hand, _spawn):
            samples[way].append(way(stage, f"task-{pair}"))
    spawned, by_hand = (median(times[1:]) for times in samples.values())  # the first pair warms up
    print(f"{spawned:.0f} ms / {by_hand:.0f} ms =", end=" ", file=sys.stderr)
    return spawned / by_hand


def _make_repository(stage: Stage) -> None:
    for index in range(FILES):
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
