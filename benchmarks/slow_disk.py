"""The turn of the `step` row on a disk that takes 10 ms longer to sync. Needs Linux and a C compiler."""

import subprocess
import time
from contextlib import nullcontext
from pathlib import Path

from benchmarks.lineup import ROOST
from benchmarks.stage import Stage
from benchmarks.workload import STEPS, WARM_UP_STEPS, Call, Invalid, reads


def reading(stage: Stage) -> dict[str, float]:
    return _per_step(stage, reads()[WARM_UP_STEPS:])


def writing(stage: Stage) -> dict[str, float]:
    files = [{"path": f"new-{step}.txt", "content": "new\n"} for step in range(STEPS)]
    return _per_step(stage, tuple(Call("write_file", file, file["path"]) for file in files))


def _per_step(stage: Stage, calls: tuple[Call, ...]) -> dict[str, float]:
    library, log = stage.work.parent / "slow_sync.so", stage.work.parent / "syncs"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("slow_sync.c")], check=True)
    log.touch()
    stage.env |= {"LD_PRELOAD": str(library), "SYNC_LOG": str(log)}
    is_roost = stage.contestant is ROOST
    supervisor = stage.supervisor("python", "-m") if is_roost else nullcontext()
    with supervisor, stage.start(*stage.contestant.program) as program:
        program.tell("open", "warm-up", 0)
        program.play("warm-up", stage.model.announce(calls=reads()[:WARM_UP_STEPS]))
        program.tell("open", "measured", 0)
        turn = stage.model.announce(calls=calls)
        before, began = log.stat().st_size, time.perf_counter()
        program.play("measured", turn)
        spent, syncs = time.perf_counter() - began, log.stat().st_size - before
    if is_roost and syncs < STEPS:
        raise Invalid(f"only {syncs} syncs were seen in {STEPS} steps")
    return {"time": 1000 * spent / STEPS, "syncs": syncs / STEPS}
