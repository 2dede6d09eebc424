"""Many Python agents in the shared worker, started through the manager."""

import sys
import time

from benchmarks.measures import megabytes
from benchmarks.stage import Stage
from benchmarks.workload import Invalid
from roost import MultiAgentManager

FEW, MANY = 10, 1000
PROJECT = "bench/waiter:1.0.0"
MANIFEST = f'id = "{PROJECT}"\n[spec]\nkind = "python"\nprogram = "waiter.py:Waiter"\n'
CODE = """
import asyncio, roost

class Waiter(roost.Agent):
    async def setup(self):
        self.wake = asyncio.Event()

    async def run(self):
        self.progress("waiting")
        await self.wake.wait()

    async def handle(self, message):
        return self.name
"""


def start_ratio(stage: Stage) -> float:
    (few, _), (many, _) = _start(stage, FEW), _start(stage, MANY)
    print(f"{many:.0f} ms / {few:.0f} ms =", end=" ", file=sys.stderr)
    return many / few


def added_memory(stage: Stage) -> float:
    return _start(stage, MANY)[1]


def _start(stage: Stage, count: int) -> tuple[float, float]:
    """The milliseconds of `start_all_agents`, and the MB that the agents have added."""
    folder = stage.work / "registry" / PROJECT.replace(":", "/")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "blueprint.toml").write_text(MANIFEST)
    (folder / "waiter.py").write_text(CODE)
    home, registry = stage.work / f"home-{count}", stage.work / "registry"
    with MultiAgentManager(home, "async", registry, environ=stage.env) as manager:
        fleet = manager.add_project(PROJECT).fleet
        before = megabytes({fleet.up().pid})
        for number in range(count):
            manager.add_agent(PROJECT, f"agent-{number}")
        began = time.perf_counter()
        manager.start_all_agents()
        spent = 1000 * (time.perf_counter() - began)
        agents = fleet.agents()
        if [agent.activity in ("running", "waiting") for agent in agents] != [True] * count:
            raise Invalid("not every agent had begun to run")
        if fleet.wait(fleet.send(last := agents[-1].name, "hello").id)[0].reply != last:
            raise Invalid("an agent did not answer")
        return spent, megabytes({fleet.up().pid, *(agent.worker_pid or 0 for agent in agents)}) - before
