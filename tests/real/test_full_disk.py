"""A home on a small file system that really fills up. Mounting it needs root."""

import errno
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from roost.testing import call

from harness import Roost, until

pytestmark = pytest.mark.real

GATED = "echo $$ > pid; echo ran >> effects; until [ -e go ]; do sleep 0.02; done; echo finished"


@pytest.fixture
def roost(tmp_path, model):
    private = Roost(tmp_path.resolve(), model)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "tmpfs", private.home], check=True)
    try:
        yield private
        (private.home / "ballast").unlink(missing_ok=True)
        private.close()
    finally:
        subprocess.run(["umount", "--lazy", private.home], check=True)


def fill(home):
    with open(home / "ballast", "wb", buffering=0) as ballast, pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        while True:
            ballast.write(bytes(4096))


def test_new_work_is_refused_running_work_waits_and_nothing_is_lost(roost):
    earlier = roost.run("Earlier.", name="earlier")
    running = roost.spawn(call("exec", command=GATED), "Done.")
    roost.pid_in("pid")
    queued = roost.fleet.send("a", "next")
    stored = roost.events()
    fill(roost.home)

    for command in (("send", "earlier", "more"), ("spawn", "more")):
        refused = roost.cli(*command, code=1)
        (line,) = refused.stderr.splitlines()
        assert "the disk is full; free some space" in line
        assert refused.stdout == ""
    (roost.work / "go").touch()
    until(lambda: roost.fleet.agent("a").state == "blocked", "the turn to stall")
    assert "the disk is full" in roost.fleet.agent("a").waiting_on
    assert roost.fleet.result(running.id).status == "running"
    assert roost.fleet.result(earlier.id).reply == "Earlier."
    assert roost.events() == stored

    roost.model.script = ["Done."]
    (roost.home / "ballast").unlink()
    assert [roost.wait(one.id, finished=True).status for one in (running, queued)] == ["ok", "ok"]
    assert roost.model.requests[-2].results == ["finished\n[exit code 0]"]
    assert (roost.work / "effects").read_text() == "ran\n"

    roost.kill_supervisor()
    assert roost.events()[: len(stored)] == stored
    assert [event.message for event in roost.events("message.queued")] == [earlier.id, running.id, queued.id]


def test_a_worker_whose_start_could_not_be_logged_is_not_left_to_the_next_supervisor(roost):
    """Which would not know its runtime, and so would refuse it children."""
    roost.env["ROOST_PAUSE_AT"] = "after:message.queued:1"
    spec = {"kind": "python", "program": f"{Path(__file__).parents[1]}/fakes/agents.py:Probe", "runtime": "task"}
    roost.fleet.create("first", **spec)  # so that the shared worker is up
    roost.fleet.create("a", stopped=True, **spec)
    supervisor = psutil.Process(roost.fleet.status().pid)
    del roost.env["ROOST_PAUSE_AT"]
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(roost.fleet.send, "a", "say hello")
        until(lambda: supervisor.status() == psutil.STATUS_STOPPED, "the message to be committed")
        fill(roost.home)
        supervisor.resume()
    until(lambda: "the disk is full" in (roost.fleet.result(sending.result().id).waiting_on or ""), "the stall")
    (roost.home / "ballast").unlink()
    assert roost.wait(sending.result().id, finished=True).reply == "hello"

    roost.kill_supervisor()
    receipt = roost.wait(roost.fleet.send("a", "fan 1").id)
    assert (receipt.status, receipt.reply) == ("ok", "0"), receipt.error
