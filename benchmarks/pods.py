"""Agents on Kubernetes: how soon their pods work, and what each costs the supervisor."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.isolation import IMPORT_WORKER, WORKERS_PYTHON, in_turns
from benchmarks.stage import PATIENCE_S, Stage
from benchmarks.workload import Invalid, reads

CROWD = 30
QUIET_S = 30
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def start_ratio(stage: Stage) -> float:
    _use_cluster(stage)
    return _ratio(*in_turns(lambda: _with_roost(stage, 1), lambda: _by_hand(stage, 1)))


def crowd_ratio(stage: Stage) -> float:
    _use_cluster(stage)
    _with_roost(stage, 1), _by_hand(stage, 1)  # to warm up
    return _ratio(_with_roost(stage, CROWD), _by_hand(stage, CROWD))


def memory_per_pod(stage: Stage) -> float:
    """Beyond the first, which also loads the runtime."""
    supervisor = _use_cluster(stage)
    with _connected(stage, 1):
        before = supervisor.memory_info().rss
        with _connected(stage, CROWD):
            return (supervisor.memory_info().rss - before) / 1e6 / CROWD


def cpu_per_pod(stage: Stage) -> float:
    supervisor = _use_cluster(stage)
    with _connected(stage, CROWD):
        before = sum(supervisor.cpu_times()[:2])
        time.sleep(QUIET_S)
        return 100 * (sum(supervisor.cpu_times()[:2]) - before) / QUIET_S / CROWD


def cpu_per_start(stage: Stage) -> float:
    supervisor = _use_cluster(stage)
    _with_roost(stage, 1)
    before = sum(supervisor.cpu_times()[:4])
    with _connected(stage, CROWD):
        return 1000 * (sum(supervisor.cpu_times()[:4]) - before) / CROWD


def _ratio(roost: float, by_hand: float) -> float:
    print(f"{roost:.0f} ms / {by_hand:.0f} ms =", end=" ", file=sys.stderr)
    return roost / by_hand


def _use_cluster(stage: Stage) -> psutil.Process:
    """Gives the supervisor. Pods ask for so little that one small node has room for all."""
    if not (os.environ.get("KUBECONFIG") and shutil.which("kubectl")):
        raise Invalid("the rows for Kubernetes need KUBECONFIG, and kubectl on PATH")
    stage.env["KUBECONFIG"] = os.environ["KUBECONFIG"]
    (home := Path(stage.env["ROOST_HOME"])).mkdir()
    (home / "config.toml").write_text(
        f'max_running = {CROWD}\n[kubernetes]\nimage = "{os.environ["BENCHMARK_IMAGE"]}"\n'
        'requests = {cpu = "10m", memory = "32Mi"}\n'
    )
    return psutil.Process(stage.fleet.up().pid)


def _with_roost(stage: Stage, count: int) -> float:
    with _connected(stage, count) as spent:
        return spent


@contextmanager
def _connected(stage: Stage, count: int) -> Iterator[float]:
    """New agents, each after the reply that follows one `read_file`. Gives the milliseconds until the last reply."""
    fleet = stage.fleet
    turns = {f"pod-{time.monotonic_ns()}": stage.model.announce(calls=reads()[:1]) for _ in range(count)}
    for name in turns:
        fleet.create(name, dir=stage.work, runtime="kubernetes")
    awake = fleet.up().workers
    try:
        began = time.perf_counter()
        sent = [fleet.send(name, turn.prompt).id for name, turn in turns.items()]
        receipts = fleet.wait(*sent, timeout=PATIENCE_S)
        spent = 1000 * (time.perf_counter() - began)
        for receipt in receipts:
            if receipt.reply != turns[receipt.agent].reply:
                raise Invalid(f"a turn ended as {receipt!r}")
        yield spent
        if fleet.up().workers != awake + count:
            raise Invalid("not every pod stayed connected")
    finally:
        fleet.batch("remove", list(turns))


def _by_hand(stage: Stage, count: int) -> float:
    """Until each pod has imported the worker. These have no volume, and get no files."""

    def kubectl(*arguments: str) -> str:
        program = shutil.which("kubectl") or "kubectl"
        done = subprocess.run([program, *arguments], env=stage.env, capture_output=True, text=True)
        if done.returncode:
            raise Invalid(f"kubectl {arguments[0]} failed: {done.stderr}")
        return done.stdout

    def start(name: str) -> None:
        spec = {"automountServiceAccountToken": False, "containers": [{"name": name, "securityContext": RESTRICTED}]}
        overrides = "--override-type=strategic", f"--overrides={json.dumps({'spec': spec})}"
        kubectl("run", name, f"--image={os.environ['BENCHMARK_IMAGE']}", *overrides, "--command", "sleep", "3600")
        kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE_S}s", f"pod/{name}")
        if kubectl("exec", name, "--", WORKERS_PYTHON, "-I", "-c", IMPORT_WORKER) != "imported\n":
            raise Invalid("the worker was not imported")

    names = [f"by-hand-{time.monotonic_ns()}" for _ in range(count)]
    try:
        began = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(start, names))
        return 1000 * (time.perf_counter() - began)
    finally:
        kubectl("delete", "pods", "--ignore-not-found", "--grace-period=1", *names)
