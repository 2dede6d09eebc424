"""A home on a small file system that really fills up. Mounting it needs root."""

import errno
import subprocess

import psutil
import pytest

from file_states import files_in
from harness import Roost, kill, until
from paths import FAKES
from roost.testing import call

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


def test_a_rewind_that_finds_no_room_changes_nothing(roost):
    (work := roost.outside / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", work], check=True)
    try:
        (work / ".gitignore").write_text("ballast\n")
        (work / "large").write_bytes(bytes(500_000))
        roost.run(call("exec", command="rm large; echo new > added"), "Done.", dir=work)
        fill(work)
        before = files_in(work)
        refusal = roost.cli("rewind", "a", code=2).stderr
        assert "nothing was rewound" in refusal and "disk full" in refusal
        assert files_in(work) == before and roost.fleet.turns("a")[0].undone == []

        (work / "ballast").unlink()
        fill(roost.home)
        assert "the disk is full" in roost.cli("rewind", "a", code=1).stderr and (work / "added").exists()
        (roost.home / "ballast").unlink()
        assert roost.fleet.rewind("a").files == ["added", "large"] and (work / "large").stat().st_size == 500_000
    finally:
        subprocess.run(["umount", "--lazy", work], check=True)


def probe(roost, name, **spec):
    program = f"{FAKES}/agents.py:Probe"
    return roost.fleet.create(name, kind="python", program=program, data_dir=roost.work, **spec)


def paused_supervisor(roost):
    """It may have paused before it could tell anyone its pid."""

    def find():
        paused = (p for p in psutil.process_iter(["cmdline", "status"]) if p.info["status"] == psutil.STATUS_STOPPED)
        return next((process for process in paused if str(roost.home) in (process.info["cmdline"] or ())), None)

    return until(find, "the supervisor to pause")


def reply_after_a_stall(roost):
    until(lambda: "the disk is full" in (roost.fleet.agent("a").waiting_on or ""), "the turn to stall")
    (roost.home / "ballast").unlink()
    receipt = roost.wait("a", finished=True)
    return receipt.reply or receipt.error


def test_a_worker_whose_start_could_not_be_logged_is_not_left_to_the_next_supervisor(roost):
    """Which would not know its runtime, and so would refuse it children."""
    roost.cli("up", env={"ROOST_PAUSE_AT": "after:message.queued:1"})
    probe(roost, "first", runtime="task")  # so that the shared worker is up
    probe(roost, "a", runtime="task", stopped=True)
    roost.popen("send", "a", "say hello")
    supervisor = paused_supervisor(roost)
    fill(roost.home)
    supervisor.resume()
    assert reply_after_a_stall(roost) == "hello"

    roost.kill_supervisor()
    receipt = roost.wait(roost.fleet.send("a", "fan 1").id)
    assert (receipt.reply or receipt.error) == "0"


def test_a_turn_whose_program_cannot_be_started_waits_for_room(roost):
    roost.cli("up", env={"ROOST_PAUSE_AT": "after:message.started:1"})
    worker = probe(roost, "a").worker_pid
    client = roost.popen("send", "a", "say hello")
    supervisor = paused_supervisor(roost)
    for pid in (client.pid, supervisor.pid, worker):
        kill(pid)
    roost.popen("up", env={"ROOST_PAUSE_AT": "after:message.resumed:1"})
    supervisor = paused_supervisor(roost)
    fill(roost.home)
    supervisor.resume()
    assert reply_after_a_stall(roost) == "hello"
