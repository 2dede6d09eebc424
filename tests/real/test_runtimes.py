"""What every runtime does alike, and what the isolated ones keep from an agent."""

import os
import shutil
import socket
import uuid
from pathlib import Path

import psutil
import pytest

import fake_cli
import gateway_calls
from billing_server import BillingServer
from harness import kill, until
from paths import FAKES
from python_agents import say
from repos import git, init, obedient
from roost.testing import call

pytestmark = pytest.mark.timeout(300)

GATED = "echo x >> runs; until [ -e go ]; do sleep 0.02; done; echo finished"


isolated = pytest.mark.parametrize("runtime", ["sandbox", "docker", "kubernetes"], indirect=True)
isolated_here = pytest.mark.parametrize("runtime", ["sandbox", "docker"], indirect=True)


def shell(roost, command, name="a"):
    roost.model.script = [call("exec", command=command), "Done."]
    assert roost.wait(roost.fleet.send(name, "go").id).status == "ok"
    return roost.model.requests[-1].results[0]


def sleeper():
    """A command for a process that can be found from outside, whatever its pid is inside, and a test for it."""
    seconds = f"600.{uuid.uuid4().int % 10**9}"
    return f"sleep {seconds}", lambda: any(
        p.info["cmdline"] == ["sleep", seconds] for p in psutil.process_iter(["cmdline"])
    )


def in_its_pod(agent, program):
    """The node is on this machine, and a pod's processes inherit the name of their pod."""
    found = [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if any(word.endswith(program) for word in process.info["cmdline"] or ())
        and (process.info["environ"] or {}).get("HOSTNAME") == agent.container
    ]
    return max(found, key=lambda process: len(process.parents()))  # not process 1, which names it too


def test_tools_skills_attachments_and_memory(roost, runtime, workspace):
    for path, text in {
        "skills/tea/SKILL.md": "---\ndescription: Make tea.\n---\nBoil water.",
        "tools/double.py": "import roost\n@roost.tool\ndef double(n: int) -> int:\n    'Twice.'\n    return 2 * n\n",
    }.items():
        (roost.home / path).parent.mkdir(parents=True)
        (roost.home / path).write_text(text)
    (roost.outside / "data").mkdir()
    (roost.outside / "data/HISTORY.md").write_text("Chose Postgres.\n")
    (roost.outside / "letter").write_text("Dear agent")
    (roost.work / "link").symlink_to("dir/made")

    def script(request):
        return [
            call("write_file", path="dir/made", content="one\n"),
            call("edit_file", path="link", old_text="one", new_text="two"),
            call("grep", pattern="two"),
            call("exec", command="seq 100000"),
            call(
                "read_file",
                path=request.results[-1].partition("output is in ")[2].partition("]")[0] if request.results else "",
                offset=50000,
                limit=1,
            ),
            call("read_file", path=str(roost.home / "skills/tea/SKILL.md")),
            call("read_file", path=request.prompt.partition("Attached: ")[2].rstrip("]")),
            call("read_file", path=request.system.partition("Search ")[2].partition(" for what")[0]),
            call("double", n=21),
            "Done.",
        ][request.step]

    roost.model.script = script
    assert roost.run(runtime=runtime, data_dir=roost.outside / "data", attach=roost.outside / "letter").status == "ok"
    _, _, found, _, line, skill, letter, history, doubled = roost.model.requests[-1].results
    assert (found, line[:6], letter, history, doubled) == (
        "dir/made:1:two",
        "50000\n",
        "Dear agent",
        "Chose Postgres.\n",
        "42",
    )
    assert "Boil water." in skill
    assert (workspace() / "dir/made").stat().st_uid == os.getuid() or os.getuid() == 0


def test_a_file_that_changed_since_it_was_read_is_not_overwritten(roost, runtime):
    (roost.work / "notes").write_text("one\n")
    (roost.work / "alias").symlink_to("notes")
    write = call("write_file", path="alias", content="new\n")
    edit = call("edit_file", path="./notes", old_text="one", new_text="ONE")
    steps = call("read_file", path="notes"), call("exec", command="echo two >> notes"), write, edit, write
    _, _, refused, edited, written = roost.results(*steps, runtime=runtime)
    assert "has changed since you read" in refused and edited.startswith("Edited")
    roost.model.script = [call("read_file", path=written.partition("kept in ")[2].removesuffix(".")), "Done."]
    roost.wait(roost.fleet.send("a", "look").id)
    assert roost.model.requests[-1].results == ["ONE\ntwo\n"]


@isolated_here
def test_a_file_that_holds_a_key_is_not_replaced(roost, runtime):
    (env := roost.work / ".env").write_text(before := "API_KEY=dummy-4f9a7c21e8b35d60\n")
    (roost.work / "alias").symlink_to(".env")
    (refused,) = roost.results(call("write_file", path="alias", content=""), runtime=runtime)
    assert "Use edit_file" in refused and env.read_text() == before


def test_a_terminal_agent_with_hooks_and_an_acp_agent(roost, runtime):
    fake_cli.install(roost, profile=True)
    (roost.work / "tui").write_text("#!/usr/bin/env python3\n" + (FAKES / "tui.py").read_text())
    (roost.work / "tui").chmod(0o755)
    fake_cli.create(roost, "./tui", runtime=runtime, approval="auto", network=None)
    assert fake_cli.say(roost, "say hi").reply == "re: hi"  # only a hook can make it ok, and give this reply
    assert roost.fleet.agent("a").outcome == "ok"
    shutil.copy(FAKES / "acp_agent.py", roost.work)
    assert roost.run(name="b", text="say hi", kind="acp", program="python3 acp_agent.py", runtime=runtime).reply == "hi"


def test_a_python_agent_keeps_its_data_and_has_children(roost, runtime):
    shutil.copy(FAKES / "agents.py", roost.outside)
    spec = {"kind": "python", "program": f"{roost.outside}/agents.py:Probe", "runtime": runtime}
    assert roost.run(text="fan 2", **spec).reply == "0 1"
    roost.fleet.stop("a")
    assert roost.wait(roost.fleet.send("a", "log").id).reply == "setup teardown setup"


def test_a_stdio_mcp_server(roost, runtime):
    shutil.copy(FAKES / "mcp_server.py", roost.work)
    servers = {"fake": {"command": "python3", "args": ["mcp_server.py"], "env": {"WORD": "${WORD}"}}}
    spec = {"runtime": runtime, "mcp_config": servers, "env": {"WORD": "hello"}}
    assert roost.results(call("mcp_fake_env", name="WORD"), **spec) == [f"hello in {roost.fleet.agent('a').dir}"]


def test_check_diff_and_merge(roost, runtime):
    init(roost.work, notes="one\n")
    roost.model.script = obedient
    text = "$ echo two >> notes; echo 'touch fixed' > remedy"
    assert roost.run(text=text, runtime=runtime, worktree=True, check="ls fixed").check == "passed"
    assert [change.path for change in roost.fleet.diff("a").files] == ["fixed", "notes"]
    assert roost.fleet.merge("a").status == "merged"
    assert ((roost.work / "notes").read_text(), git(roost.work, "status", "--short")) == ("one\ntwo\n", "")


@isolated
def test_instructions_from_above_and_a_legacy_encoding(roost, runtime):
    (web := roost.work / "web").mkdir()
    (web / "notes").write_text("Проверка настроек сервера", "cp1251")
    init(roost.work, **{"AGENTS.md": "Use tabs.", "web/CLAUDE.md": "Use React."})
    calls = call("read_file", path="notes"), call("exec", command="echo Use spaces. > ../AGENTS.md")
    assert roost.results(*calls, runtime=runtime, dir=web, worktree=True)[0] == "Проверка настроек сервера"
    shell(roost, "true")
    first, last = roost.model.requests[0].system, roost.model.requests[-1].system
    assert first.index("Use tabs.") < first.index("Use React.") and last.index("Use spaces.") < last.index("Use React.")


def test_cancel_ends_the_command_and_stop_ends_everything(roost, runtime):
    (command, runs), (daemon, daemon_runs) = sleeper(), sleeper()
    roost.fleet.create("a", dir=roost.work, runtime=runtime, approval="auto")
    shell(roost, f"setsid {daemon} > /dev/null 2>&1 &")
    roost.model.script = [call("exec", command=f"{command}; true")]
    roost.fleet.send("a", "go")
    until(runs)
    roost.fleet.cancel("a")
    assert (runs(), daemon_runs()) == (False, True)
    roost.fleet.stop("a")
    assert not daemon_runs()


def test_sleep_and_wake_keep_the_workspace_and_the_home(roost, runtime):
    roost.fleet.create("a", runtime=runtime, approval="auto", idle_timeout=0.1)
    assert roost.wait(roost.fleet.send("a", "no tool is needed").id).status == "ok"
    assert not roost.events("worker.started")
    shell(roost, "echo one > here; echo two > ~/there")
    until(lambda: roost.events("worker.stopped"))
    assert shell(roost, "cat here ~/there").startswith("one\ntwo\n")
    assert len(roost.events("worker.started")) == 2


@pytest.mark.parametrize("victim", ["supervisor", "link", "worker"])
def test_a_kill_in_the_middle_of_a_command(request, roost, runtime, workspace, victim):
    receipt = roost.spawn(call("exec", command=GATED), "Done.", runtime=runtime)
    until(((files := workspace()) / "runs").exists)
    agent = roost.fleet.agent("a")
    if victim == "supervisor":
        roost.kill_supervisor()
    elif (victim, runtime) == ("worker", "docker"):
        engine = request.getfixturevalue("docker_engine")
        engine.docker("kill", *engine.containers(roost))
        roost.wait(receipt.id)
    elif (victim, runtime) == ("worker", "kubernetes"):
        kill(in_its_pod(agent, "roost.worker").pid)
        roost.wait(receipt.id)
    elif victim == "worker":
        kill(agent.worker_pid)
        roost.wait(receipt.id)
    elif runtime == "kubernetes":
        kill(in_its_pod(agent, "relay.py").pid)
    elif runtime == "docker":
        (relay,) = psutil.Process(roost.fleet.status().pid).children()
        kill(relay.pid)
    else:
        with socket.socket(socket.AF_UNIX) as usurper:  # a worker serves only its latest connection
            worker = "shared" if runtime in ("task", "thread") else agent.id
            usurper.connect(f"{os.path.dirname(roost.fleet.status().socket)}/{worker}.sock")
            while usurper.recv(4096):
                pass
    (files / "go").touch()
    assert roost.wait(receipt.id).status == "ok"
    assert ("may have taken effect" if victim == "worker" else "finished") in roost.model.requests[-1].results[0]
    assert (files / "runs").read_text() == "x\n"
    is_replaced = victim == "worker" and runtime in ("sandbox", "docker", "kubernetes")  # to save the turn's files
    assert len(roost.events("worker.started")) == 1 + is_replaced
    assert [event.data["when"] for event in roost.events("checkpoint.saved")] == ["before", "after"]


@isolated
def test_from_inside_there_is_no_key_no_other_file_no_supervisor_and_no_other_agent(roost, runtime, workspace):
    private = roost.outside / "private"
    private.write_text("classified")
    other = Path(roost.fleet.create("other").dir)
    (other / "theirs").write_text("classified")
    command, runs = sleeper()
    roost.fleet.update("other", approval="auto")
    shell(roost, f"{command} > /dev/null 2>&1 &", "other")
    until(runs)
    roost.fleet.create("a", dir=roost.work, runtime=runtime)  # under `ask`, and nothing here asks

    for path in (private, other / "theirs", roost.home / "roost.db", roost.fleet.status().socket):
        assert "No such file" in shell(roost, f"ls {path}")
    seen = shell(
        roost, f"cat /proc/*/environ /proc/*/cmdline | tr '\\0' ' ' > seen; touch {private}.new /usr/new /etc/new"
    )
    assert "touch: " in seen
    assert not any(path.exists() for path in (Path(f"{private}.new"), Path("/usr/new"), Path("/etc/new")))
    assert not any(text in (workspace() / "seen").read_text() for text in (roost.model.key, command, "roost.api"))


@isolated
def test_the_gateway_and_a_listed_port_are_reached_over_the_link(roost, runtime):
    with BillingServer() as server:
        gateway_calls.use(roost, server)
        gateway_calls.create(roost, runtime=runtime, network=False)
        assert say(roost, "call 2").cost_usd == pytest.approx(server.usd) and len(server.billed) == 2

        roost.env |= roost.model.environ
        roost.fleet.create("b", runtime=runtime, allow_hosts=[f"localhost:{server.server_port}"])
        ask = f"exec 3<>/dev/tcp/127.0.0.1/{server.server_port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; head -1 <&3"
        assert shell(roost, ask, "b").startswith("HTTP/1.1 401")


@isolated_here  # the tests' cluster enforces no NetworkPolicy
def test_the_hosts_network_is_closed_until_it_is_asked_for(roost, runtime):
    port = roost.model.url.rpartition(":")[2]
    knock = f"(: < /dev/tcp/127.0.0.1/{port}) 2>&1 && echo connected"
    roost.fleet.create("a", dir=roost.work, runtime=runtime)
    assert "Connection refused" in shell(roost, knock)
    roost.fleet.update("a", network=True)
    assert "Connection refused" in shell(roost, knock)
    roost.fleet.update("a", host_network=True)
    assert shell(roost, knock).startswith("connected")
    roost.fleet.update("a", network=False)
    assert "Connection refused" in shell(roost, knock)


@isolated_here
def test_mounts_are_read_only_unless_said_and_so_is_the_users_git(roost, runtime):
    init(roost.work)
    for name in ("ro", "rw"):
        (roost.outside / name).mkdir()
    roost.fleet.create(
        "a", dir=roost.work, runtime=runtime, mounts=[f"{roost.outside}/ro:/data", f"{roost.outside}/rw:rw"]
    )
    shell(roost, f"touch /data/x {roost.outside}/rw/x .git/hooks/pre-commit; mv .git old; git status > status")
    assert [os.listdir(roost.outside / name) for name in ("ro", "rw")] == [[], ["x"]]
    assert sorted(os.listdir(roost.work)) == [".git", "status"]
    assert not (roost.work / ".git/hooks/pre-commit").exists()
    assert "On branch main" in (roost.work / "status").read_text()


@isolated
def test_the_host_follows_no_link_that_an_agent_plants(roost, runtime):
    private = roost.outside / "private"
    private.write_text("classified " + roost.model.key)
    agent = roost.fleet.create("a", dir=roost.work, runtime=runtime)
    shell(roost, f"ln -s {private} AGENTS.md; ln -s {private} link; ln -s {private} {agent.data_dir}/outputs/MEMORY.md")
    roost.model.script = [call("read_file", path="link"), "Done."]
    receipt = roost.wait(roost.fleet.send("a", "again").id)
    assert runtime == "kubernetes" or "leads out of the workspace" in receipt.warnings[0]  # a pod follows it itself
    assert "classified" not in str(roost.model.requests[-1].body)
    assert not os.listdir(f"{agent.data_dir}/outputs")
    roost.fleet.purge(roost.fleet.remove("a").id)
    assert private.read_text() == "classified " + roost.model.key


@isolated
def test_a_child_stays_in_its_parents_isolation_and_gains_no_key(roost, runtime, workspace):
    fake_cli.install(roost, profile=True)
    roost.env["TUI_API_KEY"] = "a-key-for-the-program"
    (roost.work / "tui").write_text("#!/usr/bin/env python3\n" + (FAKES / "tui.py").read_text())
    (roost.work / "tui").chmod(0o755)
    spawn = call("spawn", task="say hi", child="kid", kind="terminal", program="./tui")
    roost.model.script = lambda request: spawn if request.prompt == "go" and not request.step else "Done."
    assert roost.run(runtime=runtime, approval="ask").status == "ok"
    spec = roost.fleet.agent("kid").spec
    assert (spec["runtime"], spec["network"]) == (runtime, False)
    assert [turn["key"] for turn in fake_cli.turns(roost, workspace())] == [None]
