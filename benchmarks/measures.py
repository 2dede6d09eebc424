"""Each public function takes one sample on a fresh stage."""

import sys
import time

import psutil

from benchmarks.lineup import ROOST
from benchmarks.stage import Process, Stage
from benchmarks.workload import HISTORY, STEPS, WARM_UP_STEPS, Call, Invalid, reads

LISTED_AGENTS = 10
SETTLE_S = 0.2  # work that is put off until after the reply counts too


def step_cpu(stage: Stage, history: int = 0) -> float:
    with stage.start(*stage.contestant.program) as program:
        program.tell("open", "warm-up", 0)
        program.play("warm-up", stage.model.announce(calls=reads()[:WARM_UP_STEPS]))
        _open_chat(stage, program, "measured", history)
        turn = stage.model.announce(history, reads()[WARM_UP_STEPS:])
        pids = pids_of(stage, program)
        before = _settled_cpu_ms(pids)
        program.play("measured", turn)
        spent = _settled_cpu_ms(pids) - before
        if pids_of(stage, program) != pids:
            raise Invalid("a process came or went, so its CPU time was missed")
    return spent / STEPS


def step_cpu_with_history(stage: Stage) -> float:
    return step_cpu(stage, HISTORY)


def cold_reply(stage: Stage) -> float:
    _time_to_reply(stage)
    stage.stop_daemons()
    return _time_to_reply(stage)


def warm_reply(stage: Stage) -> float:
    _time_to_reply(stage)
    return _time_to_reply(stage)


def quick_command(stage: Stage) -> float:
    if stage.contestant is ROOST:
        for index in range(LISTED_AGENTS):
            stage.fleet.create(f"agent-{index}")
    stage.time(*stage.contestant.quick)
    return stage.time(*stage.contestant.quick)


def worker_rss(stage: Stage) -> float:
    read = reads()[0]
    path = read.arguments["path"]
    edit = Call("edit_file", {"path": path, "old_text": "parser", "new_text": "scanner"}, "")
    show = Call("exec", {"command": f"cat {path}"}, "scanner")  # proves the edit as well
    turn = stage.model.announce(calls=(read, edit, show))
    stage.fleet.run(turn.prompt, name="worker", dir=stage.work, approval="auto")
    if not (pid := stage.fleet.agent("worker").worker_pid):
        raise Invalid("the agent has no worker")
    return megabytes({pid})


def _open_chat(stage: Stage, program: Process, chat: str, history: int) -> None:
    """Roost imports no transcripts, so it plays every turn. Peers play the last, which fills their caches too."""
    imported = 0 if stage.contestant is ROOST else max(history - 2, 0)
    program.tell("open", chat, imported)
    for length in range(imported, history, 2):
        program.play(chat, stage.model.announce(length))


def pids_of(stage: Stage, program: Process) -> set[int]:
    roots = [program.pid]
    if stage.contestant is ROOST:
        roots += [stage.fleet.up().pid, *(agent.worker_pid for agent in stage.fleet.agents() if agent.worker_pid)]
    return {*roots, *(child.pid for root in roots for child in psutil.Process(root).children(recursive=True))}


def megabytes(pids: set[int]) -> float:
    return sum(psutil.Process(pid).memory_info().rss for pid in pids) / 1e6


def _settled_cpu_ms(pids: set[int]) -> float:
    time.sleep(SETTLE_S)
    return 1000 * sum(map(cpu_seconds, pids))


def cpu_seconds(pid: int) -> float:
    if sys.platform == "linux":
        # The id that clock_getcpuclockid(3) gives: all threads, in nanoseconds. psutil would count 10 ms ticks.
        return time.clock_gettime(~pid << 3 | 2)
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def _time_to_reply(stage: Stage) -> float:
    """Until the reply is printed, so that a slow exit costs nobody anything."""
    turn = stage.model.announce()
    command = [word.format(chat=f"chat-{turn.id}", prompt=turn.prompt) for word in stage.contestant.ask]
    began = time.perf_counter()
    with stage.start(*command) as process:
        if not any(turn.reply_mark in line for line in process.output):
            raise Invalid("no reply was printed")
        return 1000 * (time.perf_counter() - began)
