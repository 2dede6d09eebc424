"""Restarts, reboots and crash loops."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import threading

import psutil
import pytest

from harness import alive, kill, until
from roost.testing import Reply, call

pytestmark = pytest.mark.cold_start

GATED = "echo $$ > pid; echo ran >> effects; until [ -e go ]; do sleep 0.02; done; echo finished"


def test_ten_racing_commands_start_one_supervisor(roost):
    racers = [roost.popen("up", "--json") for _ in range(10)]
    pids = {json.loads(racer.communicate()[0])["pid"] for racer in racers}
    assert len(pids) == 1
    assert (roost.home / "roost.log").read_text().count("is serving") == 1


def supervisors_of(roost):
    ours = ["roost.api", str(roost.home)]
    return [each.pid for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[3:5] == ours]


@pytest.mark.parametrize("ending", ["mistake", "kill", "overtaken"])
def test_a_supervisor_that_was_started_ahead_of_need_holds_nothing_and_does_not_stay(roost, ending):
    roost.model.script = ["Done."]
    roost.fleet.up()
    roost.fleet.down()
    until(lambda: not supervisors_of(roost))
    client = roost.popen("run", "-")
    until(lambda: supervisors_of(roost), "the command to start one while it waits for its task")
    assert roost.fleet.status() is None
    others = [roost.fleet.up().pid] if ending == "overtaken" else []
    if ending == "kill":
        client.kill()
    reply, _ = client.communicate("go" if others else "")
    assert (client.returncode, reply) == {"mistake": (2, ""), "kill": (-9, ""), "overtaken": (0, "Done.\n")}[ending]
    until(lambda: supervisors_of(roost) == others, "it to leave")


@pytest.mark.parametrize("how", ["kill", "restart", "terminate"])
def test_a_long_command_and_its_waiting_client_outlive_the_supervisor(roost, how):
    roost.model.script = [call("exec", command=GATED), "Done."]
    client = roost.popen("run", "go", "--name", "a", "--approval", "auto")
    command = roost.pid_in("pid")
    before, worker = roost.fleet.status().pid, roost.fleet.agent("a").worker_pid
    if how == "restart":
        roost.cli("restart")
    else:
        os.kill(before, signal.SIGKILL if how == "kill" else signal.SIGTERM)
    until(lambda: (status := roost.fleet.status()) and status.pid != before, "the client to start a supervisor")
    assert alive(command)
    assert roost.fleet.agent("a").worker_pid == worker

    (roost.work / "go").touch()
    assert client.communicate() == ("Done.\n", "")
    assert client.returncode == 0
    assert (roost.work / "effects").read_text() == "ran\n"
    assert roost.model.requests[-1].results == ["finished\n[exit code 0]"]
    assert [event.data["after_crash"] for event in roost.events("message.resumed")] == [how == "kill"]


def test_a_result_from_while_the_supervisor_was_dead_is_collected(roost):
    receipt = roost.spawn(call("exec", command=GATED), "Done.")
    command = roost.pid_in("pid")
    roost.kill_supervisor()
    (roost.work / "go").touch()
    until(lambda: not alive(command))
    assert roost.wait(receipt.id).status == "ok"
    assert roost.model.requests[-1].results == ["finished\n[exit code 0]"]


def test_a_worker_enforces_its_own_deadline(roost):
    receipt = roost.spawn(call("exec", command=GATED, timeout=2), "Done.")
    command = roost.pid_in("pid")
    roost.kill_supervisor()
    until(lambda: not alive(command), "the worker to kill the command")
    roost.wait(receipt.id)
    assert "timed out after 2 s" in roost.model.requests[-1].results[0]


def test_a_lost_link_is_not_a_dead_worker(roost):
    receipt = roost.spawn(call("exec", command=GATED), "Done.")
    roost.pid_in("pid")
    agent = roost.fleet.agent("a")
    with socket.socket(socket.AF_UNIX) as usurper:  # a worker serves only its latest connection
        usurper.connect(f"{os.path.dirname(roost.fleet.status().socket)}/{agent.id}.sock")
        while usurper.recv(4096):
            pass  # until the supervisor has come back and taken its place
    (roost.work / "go").touch()
    assert roost.wait(receipt.id).status == "ok"
    assert roost.model.requests[-1].results == ["finished\n[exit code 0]"]
    assert roost.fleet.agent("a").worker_pid == agent.worker_pid


@pytest.mark.parametrize("cgroups", ["0", "1"])
def test_a_worker_is_replaced_only_once_its_commands_are_gone(roost, cgroups):
    roost.env["ROOST_CGROUPS"] = cgroups
    probe = call("exec", command="ps -o stat= -p $(cat pid) | grep -v Z || echo gone")
    receipt = roost.spawn(call("exec", command=GATED), probe, "Done.")
    roost.pid_in("pid")
    kill(roost.fleet.agent("a").worker_pid)
    assert roost.wait(receipt.id).status == "ok"
    interrupted, seen = roost.model.requests[-1].results
    assert "interrupted and may have taken effect" in interrupted
    assert seen == "gone\n[exit code 0]"
    assert (roost.work / "effects").read_text() == "ran\n"


def test_after_a_reboot_the_turn_waits_for_a_key_and_then_goes_on(roost):
    receipt = roost.spawn(call("exec", command=GATED), "Done.")
    command = roost.pid_in("pid")
    for pid in (roost.fleet.status().pid, roost.fleet.agent("a").worker_pid, command):
        kill(pid)
    keyless = {"OPENAI_API_KEY": None, "ANTHROPIC_API_KEY": None}
    (held,) = roost.json("wait", receipt.id, env=keyless, code=3)
    assert (held["status"], held["reason"]) == ("running", "authentication")

    assert roost.cli("wait", receipt.id).stdout == "Done.\n"
    assert "may have taken effect" in roost.model.requests[-1].results[0]
    assert (roost.work / "effects").read_text() == "ran\n"


def test_an_approval_survives_a_crash_and_counts_once(roost):
    receipt = roost.run(call("exec", command="echo x >> f"), "Done.", approval="ask")
    roost.kill_supervisor()
    assert [request["id"] for request in roost.json("requests")] == [receipt.request]
    roost.cli("approve", receipt.request)
    roost.cli("approve", receipt.request)
    assert roost.wait(receipt.id).status == "ok"
    roost.cli("approve", receipt.request)
    assert "already approved" in roost.cli("deny", receipt.request, code=2).stderr
    assert (roost.work / "f").read_text() == "x\n"


def test_a_cancellation_that_was_committed_but_not_signalled_is_carried_out(roost):
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "after:message.ended:1"})["pid"])
    receipt = roost.spawn(call("exec", command=GATED))
    command = roost.pid_in("pid")
    client = roost.popen("cancel", receipt.id)
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    assert alive(command)
    kill(supervisor.pid)
    assert client.wait() == 0
    assert not alive(command)
    assert roost.fleet.result(receipt.id).status == "cancelled"


def test_a_turn_that_keeps_crashing_fails_and_takes_no_other_with_it(roost):
    never, at_last = threading.Event(), threading.Event()
    roost.model.script = lambda request: Reply("Fine.", hold=never if request.prompt == "poison" else at_last)

    def asked(prompt):
        return sum(request.prompt == prompt for request in roost.model.requests)

    poison, innocent = roost.spawn(name="p", text="poison"), roost.spawn(name="i", text="innocent")
    for attempt in range(1, 6):  # the first run, one retry beside the other turn, and three alone
        until(lambda attempt=attempt: asked("poison") == attempt and asked("innocent") == min(attempt, 2))
        roost.kill_supervisor()
        roost.fleet.up()
    at_last.set()
    failed = roost.wait(poison.id)
    assert failed.status == "failed"
    assert "crashed 3 times" in failed.error
    assert roost.wait(innocent.id).status == "ok"


def database_of(roost):
    return contextlib.closing(sqlite3.connect(roost.home / "roost.db", isolation_level=None))


def test_a_turn_waits_while_another_program_locks_the_database(roost):
    receipt = roost.spawn(call("exec", command=GATED), "Done.")
    roost.pid_in("pid")
    with database_of(roost) as db:
        db.execute("BEGIN IMMEDIATE")
        (roost.work / "go").touch()
        assert "locked" in until(lambda: roost.fleet.agent("a").waiting_on, "the turn to stall")
    assert roost.wait(receipt.id, finished=True).status == "ok"
    assert roost.model.requests[-1].results == ["finished\n[exit code 0]"]


def test_an_error_of_the_store_is_not_taken_for_a_crash(roost):
    roost.fleet.up()
    with database_of(roost) as db:
        refuse = "WHEN new.type = 'message.ended' BEGIN SELECT raise(ABORT, 'refused'); END"
        db.execute(f"CREATE TRIGGER fault BEFORE INSERT ON events {refuse}")
        receipt = roost.spawn("Done.")
        until(lambda: len(roost.events("message.resumed")) >= 2)
        db.execute("DROP TRIGGER fault")
    assert roost.wait(receipt.id, finished=True).status == "ok"
    assert {(one.data["after_crash"], one.data["suspicion"]) for one in roost.events("message.resumed")} == {(False, 0)}


def test_a_restart_that_cannot_be_logged_is_made_later(roost):
    roost.fleet.up()
    with database_of(roost) as db:
        refuse = "WHEN new.type = 'program.restarting' BEGIN SELECT raise(ABORT, 'refused'); END"
        db.execute(f"CREATE TRIGGER fault BEFORE INSERT ON events {refuse}")
        roost.fleet.create("a", kind="terminal", program="false", restart_policy="always", restart_delay=0)
        until(lambda: "refused" in (roost.home / "roost.log").read_text(), "the write to fail")
        db.execute("DROP TRIGGER fault")
    until(lambda: len(roost.events("program.started")) > 1, "the restart")


def test_down_stops_workers_and_keeps_the_work(roost):
    roost.model.script = [call("exec", command=GATED), "Done."]
    client = roost.popen("run", "go", "--name", "a", "--approval", "auto")
    command = roost.pid_in("pid")
    pids = roost.fleet.status().pid, roost.fleet.agent("a").worker_pid, command
    roost.cli("down")
    assert not any(map(alive, pids[1:]))
    assert "Waiting for `roost up`" in client.stderr.readline()
    assert roost.json("status", code=1)["pid"] is None

    roost.cli("up")
    assert client.communicate()[0] == "Done.\n"
    assert "may have taken effect" in roost.model.requests[-1].results[0]


def test_down_looks_for_the_pods_of_a_dead_supervisor(roost):
    roost.fleet.up()
    roost.kill_supervisor()
    (trace := roost.home / f"run/a_{'1' * 14}.pod").write_text("torn")
    try:
        assert f"cannot read {trace}" in roost.cli("down", code=1).stderr
    finally:
        trace.unlink()


def test_down_clears_up_after_a_dead_supervisor(roost):
    roost.spawn(call("exec", command=GATED))
    command = roost.pid_in("pid")
    roost.kill_supervisor()
    roost.configure("modle = 'broken'")
    roost.cli("down")
    assert not alive(command)


def test_serve_runs_in_the_foreground(roost):
    server = roost.popen("serve")
    assert "is serving" in server.stderr.readline()
    assert roost.fleet.status().pid == server.pid
    assert "already running" in roost.cli("serve", code=2).stderr
    assert roost.run("Hello.").reply == "Hello."
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
