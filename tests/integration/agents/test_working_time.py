"""Suspensions and waits do not count towards max_time, whoever ends the turn, nor towards a command's time limit."""

import os
import signal
import time

from fake_cli import install, turns
from harness import until
from roost.testing import HttpError, call


def let_pass(seconds):
    deadline = time.monotonic() + seconds
    until(lambda: time.monotonic() > deadline)


def test_a_suspension_does_not_count_for_a_turn_that_the_next_supervisor_finds_ended(roost):
    install(roost, profile=True)
    message = roost.spawn(text="wait go", kind="terminal", program="tui osc").id
    until(lambda: turns(roost))
    (started,), worker = roost.events("message.started"), roost.fleet.agent("a").worker_pid
    roost.kill_supervisor()
    os.kill(worker, signal.SIGSTOP)
    try:
        (roost.work / "go").touch()
        let_pass(3)
    finally:
        os.kill(worker, signal.SIGCONT)
    receipt = roost.wait(message, finished=True)
    assert receipt.status == "ok" and receipt.seconds < receipt.ended_at - started.time - 3


def test_a_wait_for_a_retry_does_not_count_for_a_message_that_is_cancelled_in_it(roost):
    message = roost.spawn(HttpError(429, headers={"retry-after": "10"})).id
    before = until(lambda: "a retry" in ((receipt := roost.fleet.result(message)).waiting_on or "") and receipt)
    let_pass(0.5)
    roost.fleet.cancel(message)
    assert roost.wait(message, finished=True).seconds == before.seconds


def test_a_suspension_does_not_use_up_a_command_s_time(roost):
    command = "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; sleep 0.2"
    message = roost.spawn(call("exec", command=command, timeout=4), "Done.").id
    roost.pid_in("pid")
    os.kill(worker := roost.fleet.agent("a").worker_pid, signal.SIGSTOP)
    try:
        let_pass(4.5)
    finally:
        os.kill(worker, signal.SIGCONT)
    (roost.work / "go").touch()
    assert roost.wait(message).status == "ok"
    assert roost.model.requests[-1].results == ["[exit code 0]"]
