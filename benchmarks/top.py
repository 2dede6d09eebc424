"""Rows about `roost top`. The real command runs on a pseudo-terminal, and an emulator says what is on the screen."""

import os
import select
import statistics
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.big_fleet import COMMAND, LAST_TASK, VETERAN, BigFleet, big_fleet, reply_to
from benchmarks.measures import cpu_seconds
from benchmarks.stage import Stage
from benchmarks.workload import Invalid
from roost.worker.terminal.emulator import Emulator

COLUMNS, ROWS = 180, 50
REPLIES = 40
QUIET_S = 10
_PATIENCE_S = 30
_HOME, _END, _ESCAPE = "\x1b[H", "\x1b[F", "\x1b[27u"


class _Top:
    def __init__(self, pid: int, keyboard: int) -> None:
        self.pid = pid
        self._keyboard = keyboard
        self._emulator = Emulator(COLUMNS, ROWS)

    def time(self, keys: str, *wanted: str) -> float:
        """Milliseconds from typing until all of these are on the screen."""
        if keys and self._shows(wanted):
            raise Invalid(f"{wanted} was on the screen already")
        began = time.perf_counter()
        os.write(self._keyboard, keys.encode())
        while not self._shows(wanted):
            left = began + _PATIENCE_S - time.perf_counter()
            if left < 0 or not select.select([self._keyboard], [], [], left)[0]:
                raise Invalid(f"{wanted} never came; the screen has\n{self._emulator.everything()}")
            self._emulator.feed(os.read(self._keyboard, 1 << 20))
        return 1000 * (time.perf_counter() - began)

    def idle(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while select.select([self._keyboard], [], [], max(deadline - time.monotonic(), 0))[0]:
            self._emulator.feed(os.read(self._keyboard, 1 << 20))

    def _shows(self, wanted: tuple[str, ...]) -> bool:
        shown = self._emulator.everything()
        return all(text in shown for text in wanted)


def slowest_view(stage: Stage) -> float:
    with big_fleet(stage) as big, _running(stage, big) as top:
        times = {
            "start": top.time("", "needs approval", COMMAND, VETERAN),
            "end of the list": top.time(_END, "Reply to task "),
            "filter and transcript": top.time(f"/{VETERAN}\r", reply_to(LAST_TASK)),
        }
        top.idle(0.5)
        times["2,000 lines back"] = top.time(f"\t{_HOME}", "↓ 1,9")
        times["form"] = top.time("n", "New agent")
    print(", ".join(f"{view} {spent:.0f}" for view, spent in times.items()), "->", end=" ", file=sys.stderr)
    return max(times.values())


def event_latency(stage: Stage) -> float:
    with big_fleet(stage) as big, _running(stage, big) as top:
        _choose_veteran(top)
        delays = []
        for number in range(REPLIES):
            sent = big.fleet.send(VETERAN, task := f"question {number}")
            top.time("", reply_to(task))
            seen_at = time.time()
            replied = next(e for e in big.fleet.events(message=sent.id, follow=True) if e.type == "model.replied")
            delays.append(1000 * (seen_at - replied.time))
            top.idle(0.2)
    return statistics.quantiles(delays, n=20)[-1]


def quiet_cpu(stage: Stage) -> float:
    with big_fleet(stage) as big, _running(stage, big) as top:
        _choose_veteran(top)
        pids = top.pid, big.fleet.up().pid
        before = sum(map(cpu_seconds, pids))
        top.idle(QUIET_S)
        return 100 * (sum(map(cpu_seconds, pids)) - before) / QUIET_S


def _choose_veteran(top: _Top) -> None:
    """With the filter cleared again, so that all agents are listed."""
    top.time("", VETERAN)
    top.time(f"/{VETERAN}", reply_to(LAST_TASK))
    top.time(_ESCAPE, "Needs you")  # not a name, which a warning in the transcript may have too
    top.idle(1)


@contextmanager
def _running(stage: Stage, big: BigFleet) -> Iterator[_Top]:
    keyboard, device = os.openpty()
    termios.tcsetwinsize(device, (ROWS, COLUMNS))
    env = big.env | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    with subprocess.Popen(["roost", "top"], stdin=device, stdout=device, stderr=device, env=env, cwd=stage.work) as run:
        try:
            yield _Top(run.pid, keyboard)
        finally:
            run.kill()
            os.close(keyboard)
            os.close(device)
