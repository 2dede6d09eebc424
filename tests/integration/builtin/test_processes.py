"""exec, and the life of workers and of what they start."""

import shutil
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from harness import alive, until
from roost.testing import Reply, call

# Leaves its parent, its session and its environment behind.
DAEMON = f"(env -i {sys.executable} -c 'import os, time; os.setsid(); time.sleep(600)' & echo $! > daemon)"


def test_exec(roost):
    commands = ["pwd", "echo out; echo err >&2; exit 3", "cat", r"printf 'a\377b'", "kill -9 $$", "echo \0"]
    results = roost.results(Reply(calls=[call("exec", command=command) for command in commands]))
    assert results[:5] == [
        f"{roost.work}\n[exit code 0]",
        "out\nerr\n[exit code 3]",
        "[exit code 0]",
        "a\ufffdb\n[exit code 0]",
        "[killed by signal 9]",
    ]
    assert "null byte" in results[5]


def test_a_time_limit_ends_the_whole_tree_and_keeps_the_output(roost):
    command = "setsid sleep 600 & echo $! > daemon; (sleep 600 & echo $! > orphan); echo so far; sleep 600"
    (result,) = roost.results(call("exec", command=command, timeout=1))
    assert result.startswith("so far\n[timed out after 1 s")
    assert not alive(roost.pid_in("daemon"))
    assert not alive(roost.pid_in("orphan"))


@pytest.mark.parametrize("cgroups", ["0", "1"])
@pytest.mark.parametrize("command", ["stop", "rm"])
def test_stopping_ends_daemons_and_nothing_else(roost, command, cgroups):
    roost.env["ROOST_CGROUPS"] = cgroups
    roost.results(call("exec", command=f"setsid sleep 600 & echo $! > pid; {DAEMON}"))
    roost.results(call("exec", command="setsid sleep 600 & echo $! > neighbour"), name="b")
    ours = roost.pid_in("pid"), roost.pid_in("daemon"), roost.fleet.agent("a").worker_pid
    assert all(map(alive, ours))
    with subprocess.Popen(["sleep", "600"]) as unrelated:
        try:
            roost.cli(command, "a")
            assert not any(map(alive, ours))
            assert alive(unrelated.pid)
            assert alive(roost.pid_in("neighbour"))
        finally:
            unrelated.kill()


def test_an_idle_worker_sleeps_but_never_in_the_middle_of_a_turn(roost):
    script = [call("exec", command="sleep 600 & echo $! > pid"), call("ask_user", question="Go on?"), "Done."]
    parked = roost.run(*script, idle_timeout=0)
    worker = roost.fleet.agent("a").worker_pid
    roost.model.script = ["Quick."]
    roost.wait(roost.fleet.send("a", "hello", chat="other").id)  # ends a turn, which starts the idle clock
    roost.results(call("list_dir"), name="b", idle_timeout=0.2)
    until(lambda: roost.fleet.agent("b").worker_pid is None, "the other worker to sleep")
    assert alive(worker)

    roost.fleet.answer(parked.request, "Yes")
    until(lambda: roost.fleet.agent("a").worker_pid is None, "the worker to sleep")
    assert not alive(roost.pid_in("pid"))
    assert not psutil.Process(roost.fleet.status().pid).children()

    roost.model.script = [call("exec", command="echo awake"), "Done."]
    roost.wait(roost.fleet.send("a", "again").id)
    assert roost.model.requests[-1].results == ["awake\n[exit code 0]"]


def test_an_abandoned_worker_leaves_by_itself(roost):
    roost.results(call("exec", command="sleep 600 & echo $! > pid"), idle_timeout=4)
    worker = roost.fleet.agent("a").worker_pid
    roost.kill_supervisor()
    until(lambda: not alive(worker), "the worker to give up")
    assert not alive(roost.pid_in("pid"))


def test_commands_get_the_path_of_the_agents_creator(roost):
    roost.cli("up")
    (roost.outside / "only-here").write_text("#!/bin/sh\necho found")
    (roost.outside / "only-here").chmod(0o755)
    roost.cli("create", "a", "--approval", "auto", env={"PATH": f"{roost.outside}:{roost.env['PATH']}"})
    roost.model.script = [call("exec", command="only-here"), "Done."]
    roost.cli("send", "a", "go", "--wait")
    assert roost.model.requests[-1].results == ["found\n[exit code 0]"]


def test_signals_that_the_supervisors_starter_had_blocked_are_not_blocked_in_commands(roost):
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGALRM})
    try:
        roost.cli("up")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    alarm = f"exec {sys.executable} -c 'import signal; signal.raise_signal(signal.SIGALRM)'"
    assert roost.results(call("exec", command=alarm)) == [f"[killed by signal {signal.SIGALRM}]"]


def test_code_in_the_workspace_is_not_imported_by_roost(roost):
    for module in ("msgspec", "re"):
        (roost.work / f"{module}.py").write_text("raise SystemExit('imported')")
    assert roost.results(call("glob", pattern="re.*")) == ["re.py"]


@pytest.mark.parametrize("whose", ["supervisor", "agent"])
def test_no_search_path_leads_a_search_to_code_in_the_workspace(roost, whose):
    (roost.work / "sitecustomize.py").write_text(f"open('{roost.outside}/ran', 'w')")
    (roost.work / "git").write_text(f"#!/bin/sh\ntouch {roost.outside}/ran")
    (roost.work / "git").chmod(0o755)
    paths = {"PYTHONPATH": ".", "PATH": f".:{roost.env['PATH']}"}
    if whose == "supervisor":
        roost.env |= paths
    spec = {"env": paths | {"PYTHONPATH": str(roost.work)}} if whose == "agent" else {}
    assert roost.results(call("glob", pattern="*.py"), approval="readonly", **spec) == ["sitecustomize.py"]
    assert not (roost.outside / "ran").exists()


def test_a_cancellation_waits_for_the_kill_that_a_time_limit_began(roost):
    stubborn = "trap 'echo $$ > asked' TERM; while :; do sleep 0.02; done"
    receipt = roost.spawn(call("exec", command=stubborn, timeout=1), Reply("Done.", hold=threading.Event()))
    fleet, pid = roost.fleet, roost.pid_in("asked")
    assert fleet.cancel(receipt.id)[0].status == "cancelled"
    assert not alive(pid)


def test_a_cancellation_waits_for_an_edit_that_is_under_way(roost):
    (roost.work / "big").write_text("a\n" * 1_000_000)
    roost.results(call("exec", command="true"))
    worker = psutil.Process(roost.fleet.agent("a").worker_pid)
    idle = worker.cpu_times().user
    edit = call("edit_file", path="big", old_text="a", new_text="b", replace_all=True)
    roost.model.script = [edit, Reply("Done.", hold=threading.Event())]
    receipt = roost.fleet.send("a", "again")
    until(lambda: worker.cpu_times().user > idle + 0.05, "the edit to begin")
    roost.fleet.cancel(receipt.id)
    assert set((roost.work / "big").read_text()) == {"b", "\n"}


def test_a_directory_that_has_vanished_fails_the_message(roost):
    roost.fleet.create("a", dir=roost.outside)
    shutil.rmtree(roost.outside)
    assert f"{roost.outside} is gone" in roost.cli("send", "a", "go", "--wait", code=1).stderr
    assert not roost.outside.exists()
