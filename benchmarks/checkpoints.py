"""What checkpoints add to a turn on a large repository, from the times of the log's own events."""

import sys
import time
from statistics import median

from benchmarks.stage import Stage
from benchmarks.workload import Invalid
from benchmarks.worktrees import make_repository
from roost import Fleet
from roost.testing import ModelRequest, ScriptedModel, call
from roost.testing.script import Step

FILES = 20_000
TURNS = 9
_SETTLE_S = 2.5  # git reads a file again while its time is too close to that of the index


def large(stage: Stage) -> dict[str, float]:
    """Each turn changes one file and adds another."""

    def script(request: ModelRequest) -> Step:
        return "Done." if request.step else call("exec", command=request.prompt)

    make_repository(stage, FILES)
    with ScriptedModel(script) as model:
        fleet = Fleet(environ=stage.env | model.environ)
        for name, worktree in (("apart", True), ("here", False)):
            fleet.create(name, dir=stage.work, worktree=worktree, approval="auto")
        time.sleep(_SETTLE_S)
        stage.time("git", "status", "--short")
        first_apart, first_here = (_turn(fleet, name, 0)[0] for name in ("apart", "here"))
        samples = []
        for number in range(1, 1 + TURNS):
            time.sleep(_SETTLE_S)
            samples.append((*_turn(fleet, "here", number), stage.time("git", "status", "--short")))
        began = time.perf_counter()
        if len(fleet.rewind("here").files) != 2:
            raise Invalid("the rewind did not change the two files")
        rewind = 1000 * (time.perf_counter() - began)
    before, after, status = map(median, zip(*samples, strict=True))
    print(f"{before:.0f} ms and {after:.0f} ms / {status:.0f} ms", end=" ", file=sys.stderr)
    ratios = {"before": before / status, "after": after / status}
    return ratios | {"worktree": first_apart, "in place": first_here, "rewind": rewind}


def _turn(fleet: Fleet, name: str, number: int) -> tuple[float, float]:
    """Returns the milliseconds from the event ahead of each checkpoint to the checkpoint's own."""
    (receipt,) = fleet.wait(fleet.send(name, f"echo {number} | tee new-{number} >> src/0/{number}.txt").id)
    events = list(fleet.events(name, after=receipt.seq))
    saved = [at for at, event in enumerate(events) if event.type == "checkpoint.saved"]
    if len(saved) != 2 or events[saved[1]].data["files"] != 2:
        raise Invalid(f"the turn ended as {receipt!r}, with {len(saved)} checkpoints")
    before, after = (1000 * (events[at].time - events[at - 1].time) for at in saved)
    return before, after
