"""A home of 10,000 agents and a million events, beside one of a tenth of that."""

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import median

import psutil

from benchmarks import homes
from benchmarks.homes import VETERAN
from benchmarks.lineup import CACHE
from benchmarks.measures import cpu_seconds
from benchmarks.stage import PATIENCE_S, Stage
from benchmarks.workload import Invalid
from roost import Fleet
from roost.testing import ModelRequest, ScriptedModel

SMALL, LARGE = 1000, 10_000
PAGE, LAST = 50, 20
STARTS, CALLS = 5, 40
QUIET_S = 30  # which takes in one look at the clock for the schedules


class _Home:
    """Each timing is in seconds, and checks its own work."""

    def __init__(self, agents: int, stage: Stage, model: ScriptedModel) -> None:
        home = stage.work.with_name(f"home-{agents}")
        homes.lay_out(agents, home, CACHE / "homes")
        with open(home / "roost.db", "rb+") as copy:
            os.fsync(copy)  # or the first commit would pay for it
        self.fleet = Fleet(environ=stage.env | model.environ | {"ROOST_HOME": str(home)})
        self._agents = agents
        self._moved = {"dir": stage.work, "model": "openai:scripted"}  # to a directory and a server that exist

    def start(self, _: int) -> float:
        self.fleet.down()
        began = time.perf_counter()
        if not self.fleet.agent(VETERAN).outcome:
            raise Invalid(f"{VETERAN} has no history")
        return time.perf_counter() - began

    def send(self, number: int) -> float:
        """To an agent of the capped group, and every fourth time to the long chat."""
        name = homes.name_of(self._agents // CALLS * number // 10 * 10 + 2) if number % 4 else VETERAN
        self.fleet.update(name, **self._moved)
        began = time.perf_counter()
        (receipt,) = self.fleet.wait(self.fleet.send(name, "Is it done?").id, timeout=PATIENCE_S)
        if receipt.status != "ok":
            raise Invalid(f"a message ended {receipt.status}: {receipt.error}")
        return time.perf_counter() - began

    def page(self, number: int) -> float:
        began = time.perf_counter()
        if len(self.fleet.agents(limit=PAGE, offset=(self._agents - PAGE) * number // CALLS)) != PAGE:
            raise Invalid("a page was short")
        return time.perf_counter() - began

    def last_messages(self, _: int) -> float:
        """As `roost messages -n` asks for them."""
        began = time.perf_counter()
        if len(self.fleet.messages(self.fleet.agent(VETERAN, prefix=True).name, last=LAST)) != LAST:
            raise Invalid("messages were missing")
        return time.perf_counter() - began


def tenfold(stage: Stage) -> dict[str, float]:
    with ScriptedModel(_answer) as model, ExitStack() as stack:
        small, large = pair = [_Home(agents, stage, model) for agents in (SMALL, LARGE)]
        for home in pair:
            stack.callback(home.fleet.down)
        figures = {
            "start": _ratio(_Home.start, pair, STARTS),
            "send": _ratio(_Home.send, pair, CALLS),
            "page": _ratio(_Home.page, pair, CALLS),
            "last": _ratio(_Home.last_messages, pair, CALLS),
        }
        small.fleet.down()
        if len(large.fleet.agents()) != LARGE or (status := large.fleet.up()).last_seq < 100 * LARGE:
            raise Invalid("the home is smaller than it should be")
        time.sleep(1)
        before = cpu_seconds(status.pid)
        time.sleep(QUIET_S)
        quiet = 100 * (cpu_seconds(status.pid) - before) / QUIET_S
        return figures | {"quiet": quiet, "memory": _peak_memory(status.pid) / 1e6}


def _answer(request: ModelRequest) -> str:
    if request.system.startswith("You consolidate"):
        return json.dumps({"history": "Tasks.", "remember": [], "forget": [], "summary": "Tasks were done."})
    return "It is."


def _ratio(timing: Callable[[_Home, int], float], pair: Sequence[_Home], times: int) -> float:
    """The two take turns, in alternating order, after an untimed pair."""
    taken: dict[_Home, list[float]] = {home: [] for home in pair}
    for number in range(times + 1):
        for home in pair[:: -1 if number % 2 else 1]:
            taken[home].append(timing(home, number % times))
    small, large = (median(taken[home][1:]) for home in pair)
    return large / small


def _peak_memory(pid: int) -> int:
    """Only Linux remembers the peak."""
    try:
        with open(f"/proc/{pid}/status") as status:
            return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    except FileNotFoundError:
        return psutil.Process(pid).memory_info().rss
