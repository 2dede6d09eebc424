"""What is still there when it should not be: processes, descriptors, containers, traces and tracebacks."""

import time

import psutil

from campaign import processes
from campaign.fleet import MAX_RUNNING

_SETTLING_S = 10.0
_TRACES = (".worker", ".tenant", ".container", ".hook")


def descriptors_of_supervisor(roost):
    return processes.descriptors(psutil.Process(roost.fleet.up().pid))


def after_stopping_all(roost, at_first):
    """Only the supervisor may be left, with no more descriptors than one that has only searched."""
    supervisor = roost.fleet.up().pid
    roost.fleet.batch("stop", [agent.name for agent in roost.fleet.agents()])

    def look():
        held, pooled = descriptors_of_supervisor(roost)
        mapping = any(what.startswith("user:") for what in held)  # one is kept for all of root's containers
        if len(held) - mapping > len(at_first) or pooled > 2 * MAX_RUNNING:
            yield f"descriptors: {len(at_first)} at first, and now {pooled} to the model and {sorted(held)}"
        yield from _remains(roost, but=supervisor)

    return _lasting(look)


def after_down(roost):
    roost.fleet.down()
    logs = (*roost.home.glob("roost.log*"), *roost.home.glob("agents/*/worker.log"))
    tracebacks = [f"left behind: a traceback in {log}" for log in logs if b"Traceback" in log.read_bytes()]
    return tracebacks + _lasting(lambda: _remains(roost))


def _remains(roost, but=None):
    yield from (f"process {p.pid}: {words}" for p, words in processes.descendants() if p.pid != but)
    yield from (f"container {container}" for container in processes.containers(roost, "--all"))
    yield from (f"run/{file.name}" for file in roost.home.glob("run/*") if file.suffix in _TRACES)


def _lasting(look):
    deadline = time.monotonic() + _SETTLING_S
    while (found := list(look())) and time.monotonic() < deadline:
        time.sleep(0.2)
    return [f"left behind: {each}" for each in found]
