"""Rows about terminal agents. Small programs stand in for the CLIs, so that only Roost is measured."""

import os
import shlex
import statistics
import subprocess
import sys
import time
import tty
from collections.abc import Callable

from benchmarks.measures import cpu_seconds
from benchmarks.stage import Stage
from benchmarks.workload import Invalid

CHANGES = 60
TERMINALS = 20
QUIET_S = 10
KEYS = 200
HOOKS = 20

# Flips its state at each key, and notes when.
_FLIPPER = r"""
import os, time, tty
tty.setraw(0)
for state in ["idle"] + ["working", "idle"] * 999:
    with open("changed", "w") as file:
        file.write(repr(time.time()))
    os.write(1, f"\x1b]7501;state={state}\x1b\\".encode())
    os.read(0, 1)
    time.sleep(0.1)
"""
_ECHO = "import os, tty\ntty.setraw(0)\nos.write(1, b'ready')\nwhile True: os.write(1, os.read(0, 9))"
_FLOOD = "import time\nwhile True:\n print(('x' * 70 + '\\n') * 100, end='', flush=True); time.sleep(0.05)"
_HOOK_TIMER = f"""
import subprocess, sys, time
began = time.perf_counter()
for _ in range({HOOKS}):
    subprocess.run(sys.argv[1], shell=True, check=True, input=b'''{{"hook_event_name": "PostToolUse",
        "tool_name": "Bash", "tool_input": {{"command": "make"}}}}''')
print("took", (time.perf_counter() - began) / {HOOKS})
time.sleep(600)
"""


def state_latency(stage: Stage) -> float:
    _create(stage, "a", _FLIPPER)
    changes = (event for event in stage.fleet.events("a", follow=True) if event.type == "agent.state")
    next(event for event in changes if event.data["state"] == "idle")
    delays = []
    for expected in ["working", "idle"] * (CHANGES // 2):
        stage.fleet.keys("a", "x")
        if next(changes).data["state"] != expected:
            raise Invalid("a change of state was missed")
        delays.append(1000 * (time.time() - float((stage.work / "changed").read_text())))
    return statistics.quantiles(delays, n=20)[-1]


def quiet_cpu(stage: Stage) -> float:
    for number in range(TERMINALS):
        stage.fleet.create(f"t{number}", kind="terminal", program="bash --norc", dir=stage.work)
    _until(lambda: all(agent.state == "idle" for agent in stage.fleet.agents()))
    pids = [stage.fleet.up().pid, *(agent.worker_pid or 0 for agent in stage.fleet.agents())]
    before = sum(map(cpu_seconds, pids))
    time.sleep(QUIET_S)
    return 100 * (sum(map(cpu_seconds, pids)) - before) / QUIET_S


def attach_delay(stage: Stage) -> float:
    _create(stage, "a", _ECHO)
    attached = _echo_ms(stage, [sys.executable, "-m", "roost", "attach", "a"])
    return attached - _echo_ms(stage, [sys.executable, "-c", _ECHO])


def hook_time(stage: Stage) -> float:
    profiles = os.path.join(stage.fleet.up().home, "profiles")
    os.mkdir(profiles)
    with open(os.path.join(profiles, "timer.toml"), "w") as profile:
        profile.write(f"programs = ['{sys.executable}']\nargs = ['{{hook}}']")
    stage.fleet.create("a", kind="terminal", program=shlex.join(["timer", "-c", _HOOK_TIMER]), dir=stage.work)
    _until(lambda: "took" in stage.fleet.screen("a").text)
    if sum(event.type == "tool.finished" for event in stage.fleet.events("a")) != HOOKS:
        raise Invalid("a hook was not heard")
    return 1000 * float(stage.fleet.screen("a").text.split()[-1])


def listing_under_flood(stage: Stage) -> float:
    for number in range(TERMINALS):
        _create(stage, f"t{number}", _FLOOD)
    _until(lambda: all(agent.state == "working" for agent in stage.fleet.agents()))
    times = []
    for _ in range(100):
        began = time.perf_counter()
        stage.fleet.agents()
        times.append(1000 * (time.perf_counter() - began))
        time.sleep(0.02)
    return statistics.quantiles(times, n=20)[-1]


def _create(stage: Stage, name: str, source: str) -> None:
    stage.fleet.create(name, kind="terminal", program=shlex.join([sys.executable, "-c", source]), dir=stage.work)


def _echo_ms(stage: Stage, command: list[str]) -> float:
    keyboard, device = os.openpty()
    tty.setraw(device)
    with subprocess.Popen(command, stdin=device, stdout=device, stderr=device, env=stage.env) as process:
        try:
            seen = b""
            while b"ready" not in seen:
                seen += os.read(keyboard, 65536)
            times = []
            for _ in range(KEYS):
                time.sleep(0.01)
                began = time.perf_counter()
                os.write(keyboard, b"~")
                while b"~" not in os.read(keyboard, 65536):
                    pass
                times.append(1000 * (time.perf_counter() - began))
        finally:
            process.kill()
            os.close(keyboard)
            os.close(device)
    return statistics.median(times)


def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise Invalid("the terminals never got there")
        time.sleep(0.1)
