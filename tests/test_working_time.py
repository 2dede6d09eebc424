"""What a receipt counts towards max_time, when its turn is ended by someone other than its driver."""

import os
import signal
import time

from roost.testing import HttpError

from fake_cli import install, turns
from harness import until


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
