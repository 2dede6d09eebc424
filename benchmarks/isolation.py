"""What isolation adds to an agent's first tool result."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks.stage import Stage
from benchmarks.workload import Call, Invalid, reads

PAIRS = 5
WORKERS_PYTHON = "/opt/roost/venv/bin/python"
IMPORT_WORKER = "import roost.worker.server; print('imported', flush=True)"


def sandbox_delay(stage: Stage) -> float:
    sandbox, process = in_turns(lambda: _first_result(stage, "sandbox"), lambda: _first_result(stage, "process"))
    print(f"{sandbox:.0f} ms - {process:.0f} ms =", end=" ", file=sys.stderr)
    return sandbox - process


def docker_ratio(stage: Stage) -> float:
    _use_engine(stage)
    _play(stage, "builder", "docker", reads()[:1])
    (image,) = _docker(stage, "ps", "--format={{.Image}}", f"--filter=label=roost.home={stage.env['ROOST_HOME']}")
    stage.fleet.stop("builder")

    def by_hand() -> float:
        """Until the import is done, so that the container's end is not counted, as it is not for Roost."""
        run = ("docker", "run", "--rm", "--network=none", f"--entrypoint={WORKERS_PYTHON}", image, "-I", "-c")
        began = time.perf_counter()
        with stage.start(*run, IMPORT_WORKER) as process:
            if process.output.readline() != "imported\n":
                raise Invalid("the worker was not imported")
            return 1000 * (time.perf_counter() - began)

    contained, plain = in_turns(lambda: _first_result(stage, "docker"), by_hand)
    print(f"{contained:.0f} ms / {plain:.0f} ms =", end=" ", file=sys.stderr)
    return contained / plain


def containers_for_a_reply(stage: Stage) -> float:
    """By the engine's own record, which would also show a container that came and went."""
    _use_engine(stage)
    began = time.time()
    _play(stage, "talker", "docker", ())
    time.sleep(2)  # one that is started in the background counts too
    period = f"--since={began}", f"--until={time.time()}"
    return len(
        _docker(stage, "events", *period, "--filter=type=container", "--filter=event=create", "--format={{.Type}}")
    )


def _use_engine(stage: Stage) -> None:
    stage.env["DOCKER_HOST"] = os.environ["DOCKER_HOST"]
    stage.env["PATH"] += ":/usr/local/bin"
    if base := os.environ.get("BENCHMARK_BASE_IMAGE"):
        (home := Path(stage.env["ROOST_HOME"])).mkdir()
        (home / "config.toml").write_text(f'[docker]\nbase_image = "{base}"\n')


def _docker(stage: Stage, *arguments: str) -> list[str]:
    return subprocess.run(
        ["docker", *arguments], env=stage.env, capture_output=True, text=True, check=True
    ).stdout.split()


def in_turns(*ways: Callable[[], float]) -> list[float]:
    samples: dict[Callable[[], float], list[float]] = {way: [] for way in ways}
    for pair in range(1 + PAIRS):
        for way in ways if pair % 2 else reversed(ways):
            samples[way].append(way())
    return [median(times[1:]) for times in samples.values()]  # the first pair warms up


def _first_result(stage: Stage, runtime: str) -> float:
    """From sending a new agent its message to the reply that follows one `read_file`."""
    name = f"{runtime}-{time.monotonic_ns()}"
    spent = _play(stage, name, runtime, reads()[:1])
    stage.fleet.stop(name)
    return spent


def _play(stage: Stage, name: str, runtime: str, calls: tuple[Call, ...]) -> float:
    fleet, turn = stage.fleet, stage.model.announce(calls=calls)
    fleet.create(name, dir=stage.work, runtime=runtime)
    began = time.perf_counter()
    (receipt,) = fleet.wait(fleet.send(name, turn.prompt).id)
    if receipt.reply != turn.reply:
        raise Invalid(f"the turn ended as {receipt!r}: {fleet.agent(name).activity}")
    return 1000 * (time.perf_counter() - began)
