"""A timeout holds whatever the supervisor does. Each wait here takes seconds, so a test's clients all run at once."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from certificates import certify
from harness import PATIENCE_S, until
from paths import FAKES
from pseudo_terminal import Screen
from remote_api import afar, listen
from roost import AsyncFleet, Fleet, RoostError
from roost.client.deadline import ANSWER_GRACE_S, START_GRACE_S
from roost.testing import Reply, call

SLACK_S = 15  # for a dozen commands to start on a busy machine


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED, "the supervisor to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def taking_at_most(seconds):
    began = time.monotonic()
    yield
    assert time.monotonic() - began < seconds + SLACK_S


def complaint(client):
    """What a command, in a pipe or on a terminal, said as it timed out."""
    if isinstance(client, Screen):
        code, said = client.finish(), client.text.decode()
    else:
        said, code = client.communicate(timeout=PATIENCE_S)[1], client.returncode
    assert code == 124 and "Traceback" not in said, said
    return said


def in_threads(*environs):
    """The errors to come of both Python clients' waits, with each of these environments."""
    pool = ThreadPoolExecutor(2 * len(environs))
    waits = [pool.submit(Fleet(environ=env).wait, "a", timeout=1) for env in environs]
    waits += [pool.submit(asyncio.run, AsyncFleet(environ=env).wait("a", timeout=1)) for env in environs]
    pool.shutdown(wait=False)
    return (wait.exception(PATIENCE_S) for wait in waits)


@pytest.fixture
def hold():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def held_start(roost):
    """The folder of `held_start_site.py`."""
    (site := roost.home.with_name("site")).mkdir()
    shutil.copy(FAKES / "held_start_site.py", site / "sitecustomize.py")
    roost.env["PYTHONPATH"] = str(site)
    yield site
    (site / "go").touch()


def test_every_client_gives_up_on_a_supervisor_that_does_not_answer(roost):
    remote = afar(roost, listen(roost), roost.fleet.add_token("laptop", "full").token)
    roost.run("Done.")
    with paused(roost.fleet.status().pid), taking_at_most(1 + ANSWER_GRACE_S):
        errors = in_threads(roost.env, {name: value for name, value in remote.items() if value})
        waits = [
            roost.popen("wait", "a", "--timeout", 1),
            roost.popen("wait", "--group", "g", "--timeout", 0),
            roost.popen("wait", "a", "--timeout", 1, env=remote),
            Screen(roost, "wait", "m_1", "m_2", "--timeout", 1),
        ]
        run = roost.popen("run", "not sent", "--timeout", 1, "--json")
        send = roost.popen("send", "a", "in doubt", "--timeout", 1, env=remote)
        assert all("is not answering; see " in complaint(wait) for wait in waits)
        assert all(error.code == "timed_out" and "is not answering" in error.message for error in errors)
        assert "The message was not sent" in json.loads(run.communicate(timeout=PATIENCE_S)[0])["error"]["message"]
        assert run.returncode == 124
        key = re.search(r"may have been accepted.* --key (\S+)", complaint(send))[1]
    roost.cli("send", "a", "in doubt", "--key", key, "--wait")
    assert [event.data["text"] for event in roost.events("message.queued")] == ["go", "in doubt"]


def test_a_supervisor_that_stops_answering_after_it_has_accepted(roost, hold):
    def script(request):
        return call("exec", command="true") if "ask me" in str(request.body) else Reply("Done.", hold=hold)

    roost.model.script = script
    first, second = (roost.spawn(name=name) for name in "ab")
    with taking_at_most(10 + ANSWER_GRACE_S):
        board = Screen(roost, "wait", first.id, second.id, "--timeout", 10)
        runs = {
            "piped": roost.popen("run", "go", "--name", "piped", "--timeout", 10),
            "live": Screen(roost, "run", "go", "--name", "live", "--timeout", 10),
            "asking": Screen(roost, "run", "ask me", "--name", "asking", "--approval", "ask", "--timeout", 10),
        }
        board.expect("running")
        runs["asking"].expect("Allow?")
        until(lambda: len(roost.model.requests) == 5, "every message to be accepted")
        ids = {name: roost.fleet.wait(name, timeout=0)[0].id for name in runs}
        with paused(roost.fleet.status().pid):
            runs["asking"].type("y\r")
            assert "is not answering" in complaint(board)
            for name, run in runs.items():
                assert f"The message was accepted and is kept; `roost wait {ids[name]}`" in complaint(run)
    hold.set()
    assert roost.wait(ids["piped"]).reply == "Done."


def test_a_message_that_was_committed_and_not_answered_is_sent_once(roost):
    roost.env["ROOST_PAUSE_AT"] = "after:message.queued:1"
    pid = roost.fleet.up().pid
    roost.model.script = ["Done."]
    try:
        with taking_at_most(ANSWER_GRACE_S):
            said = complaint(roost.popen("run", "go", "--timeout", 0))
    finally:
        os.kill(pid, signal.SIGCONT)
    assert (
        roost.cli("run", "go", "--key", re.search(r"may have been accepted.* --key (\S+)", said)[1]).stdout == "Done.\n"
    )
    assert len(roost.fleet.agents()) == 1


def test_a_start_that_does_not_end_is_given_up_on_and_left_to_finish(roost, held_start):
    with taking_at_most(1 + START_GRACE_S):
        starter = roost.popen("run", "go", "--timeout", 1)
        until((held_start / "held").exists, "the start")
        errors, other = in_threads(roost.env), roost.popen("wait", "a", "--timeout", 0)
        said = complaint(starter)
        assert "has not finished starting" in said and "The message was not sent" in said
        assert "has not finished starting" in complaint(other)
        assert [error.code for error in errors] == ["timed_out"] * 2
    (held_start / "go").touch()
    until(roost.fleet.status, "the supervisor that was being started")
    assert roost.fleet.agents() == []


def test_a_slow_start_is_no_failure_and_counts_towards_the_timeout(roost, held_start, hold):
    (held_start / "go").touch()
    receipt = roost.spawn(Reply("Done.", hold=hold))
    roost.fleet.down()
    for name in ("go", "held"):
        (held_start / name).unlink()
    slow_s = ANSWER_GRACE_S + 1
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(roost.fleet.wait, receipt.id, timeout=slow_s + 1)
        until((held_start / "held").exists, "the start")
        pool.submit(lambda: hold.wait(slow_s) or (held_start / "go").touch())
        assert roost.json("run", "go", "--timeout", 0, code=124)["status"] in ("queued", "running")
        assert not waiting.result()[0].ended


def test_a_timeout_of_zero_starts_the_supervisor_and_gives_the_receipt(roost, hold):
    roost.model.script = [Reply("Done.", hold=hold)]
    receipt = roost.json("run", "go", "--timeout", 0, code=124)
    hold.set()
    assert roost.wait(receipt["id"]).status == "ok"
    assert roost.cli("wait", receipt["agent"], "--timeout", 0).stdout == "Done.\n"


def test_a_handshake_or_an_answer_that_stalls(roost):
    def answer_in_part(listener):
        connection, _ = listener.accept()
        connection.recv(65536)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{")
        return connection

    certify(roost.work)
    with socket.create_server(("127.0.0.1", 0)) as mute, socket.create_server(("127.0.0.1", 0)) as stalling:
        handshake = {
            "ROOST_URL": f"https://127.0.0.1:{mute.getsockname()[1]}",
            "ROOST_CA_FILE": f"{roost.work}/cert.pem",
        }
        with taking_at_most(1 + ANSWER_GRACE_S):
            errors = in_threads(handshake, {"ROOST_URL": f"http://127.0.0.1:{stalling.getsockname()[1]}"})
            send = roost.popen("send", "a", "hello", "--timeout", 1, env=handshake)
            with answer_in_part(stalling), answer_in_part(stalling):
                assert all(isinstance(error, RoostError) and error.code == "timed_out" for error in errors)
            assert "The message was not sent" in complaint(send)


def test_the_board_of_a_supervisor_that_answers_ends_with_its_table(roost, hold):
    names = [roost.spawn(Reply("Done.", hold=hold), name=name).agent for name in "ab"]
    for timeout in (0, 1.5):
        with taking_at_most(timeout):
            said = complaint(Screen(roost, "wait", *names, "--timeout", timeout))
        assert "DETAIL" in said and "timed out" not in said
