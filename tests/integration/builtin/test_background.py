"""Commands that exec leaves running, and the tool that reads and stops them."""

import re

import pytest

from harness import alive, until
from limit_checks import shrunk
from roost.core import limits
from roost.testing import Reply, call
from stored_secrets import files_with
from tool_turns import turn


def start(command):
    return call("exec", command=command, background=True)


def id_in(result):
    return re.search(r"\[(b_\w+) ", result)[1]


def after(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


@pytest.mark.parametrize("runtime", ["process", "task"])
def test_a_command_outlives_its_turn_and_the_supervisor_but_not_a_stop(roost, runtime):
    command = f"echo $$ > pid; setsid sleep 600 & echo $! > daemon; echo up; {after('go')}; echo more; sleep 600"
    parked = roost.run(start(command), "Done.", approval="ask", idle_timeout=0, runtime=runtime)
    assert not (roost.work / "pid").exists()
    roost.fleet.approve(parked.request, always=True)
    roost.wait(parked.id)
    (started,) = roost.model.requests[-1].results
    server, worker = id_in(started), roost.fleet.agent("a").worker_pid

    roost.kill_supervisor()
    assert [(each.id, each.command) for each in roost.fleet.agent("a").background] == [(server, command)]
    assert re.search(r"background +echo \$\$ > pid", roost.cli("show", "a").stdout)
    roost.results(call("list_dir"), name="b", idle_timeout=0.2, runtime=runtime)
    until(lambda: roost.fleet.agent("b").worker_runtime is None, "the other worker to sleep")
    assert roost.fleet.agent("a").worker_pid == worker

    (roost.work / "go").touch()
    read, listed, stopped, again = turn(  # only the start needs an approval
        roost,
        call("background", action="read", id=server, wait=30),
        call("background", action="list"),
        call("background", action="stop", id=server),
        call("background", action="read", id=server, wait=30),
    ).results
    assert re.findall(r"^\w+", f"{started}\n{read}", re.M) == ["up", "more"]
    assert listed.startswith(f"{server} is running") and listed.endswith(command)
    assert stopped == again == f"[{server} was stopped]"
    assert not alive(roost.pid_in("pid")) and not alive(roost.pid_in("daemon"))

    until(lambda: roost.fleet.agent("a").worker_runtime is None, "the worker to sleep")
    (roost.work / "pid").unlink()
    second, gone = turn(roost, start(command), call("background", action="read", id=server)).results
    assert id_in(second) != server and "no longer running, and its exit code and unread output are lost" in gone
    pid = roost.pid_in("pid")
    roost.cli("stop", "a")
    assert not alive(pid) and roost.fleet.agent("a").background == []


def test_output_is_bounded_and_no_part_of_a_key_gets_out(roost):
    key = "split-secret-0123456789abcdefghij"
    (roost.work / ".env").write_text(f"API_TOKEN={key}\n")
    command = (
        f". ./.env; {after('one')}; printf %s ${{API_TOKEN:0:16}}; {after('two')}; echo ${{API_TOKEN:16}};"
        "seq 20000; echo $API_TOKEN; seq 20000; echo $$ > pid; exit 3"
    )
    failed, started = roost.results(start("echo no; exit 2"), start(command))
    read = call("background", action="read", id=id_in(started), wait=30)
    (roost.work / "one").touch()
    (half,) = turn(roost, read).results
    (roost.work / "two").touch()
    roost.pid_in("pid")
    until(lambda: not roost.fleet.agent("a").background)
    (rest,) = turn(roost, read).results

    assert failed.endswith(f"no\n[{id_in(failed)} ended with exit code 2]")
    assert half.startswith("[key hidden]") and rest.startswith("[key hidden]")
    assert rest.endswith("20000\n" + f"[{id_in(started)} ended with exit code 3]")
    assert len(rest) < 2 * limits.RESULT_EDGE_BYTES + 500
    with open(re.search(r"the whole output is in (\S+)]", rest)[1]) as whole:
        assert "20000\n[key hidden]" in whole.read()
    for part in (key[:16], key[16:]):
        assert not files_with(part, *roost.home.glob("agents/*/outputs"))


def test_a_cancelled_read_loses_nothing_and_leaves_the_command_running(roost):
    (started,) = roost.results(start(f"{after('go')}; echo late; sleep 600"))
    read = call("background", action="read", id=id_in(started), wait=600)
    roost.model.script = [read]
    waiting = roost.fleet.send("a", "go")
    until(lambda: len(roost.events("tool.started")) == 2)
    roost.cli("cancel", waiting.id)
    (roost.work / "go").touch()
    assert turn(roost, read).results[0].startswith(f"late\n[{id_in(started)} is running")


@pytest.mark.limit("BACKGROUND_COMMANDS", "BACKGROUND_S", "BACKGROUND_WAIT_S")
def test_limits_and_who_has_none(roost):
    with shrunk(roost, BACKGROUND_S=1.5):
        roost.results(start("echo $$ > pid; sleep 600"), idle_timeout=0)
        until(lambda: roost.fleet.agent("a").worker_runtime is None, "the worker to sleep")
    assert not alive(roost.pid_in("pid"))

    starts = [start(f"echo $$ > pid{n}; sleep 600") for n in range(limits.BACKGROUND_COMMANDS + 1)]
    too_long = call("background", action="read", id="b", wait=limits.BACKGROUND_WAIT_S + 1)
    *running, refused, invalid = turn(roost, Reply(calls=[*starts, too_long])).results
    assert all("is running" in result for result in running) and "8 background commands are running" in refused
    assert "Invalid arguments" in invalid

    assert "background" not in turn(roost, name=roost.fleet.create("r", approval="readonly").name).tools
    assert "could not read or stop it" in roost.results(start("true"), name="e", tools=["exec"])[0]
    roost.fleet.down()
    assert not any(alive(roost.pid_in(f"pid{n}")) for n in range(limits.BACKGROUND_COMMANDS))
