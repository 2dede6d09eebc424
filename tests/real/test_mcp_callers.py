"""`roost mcp` with real isolation, and driven by real clients."""

import json
import subprocess
import sys
import threading

import pytest

from blueprint_files import write
from clis import is_side_request
from components import component
from docker_engine import use_docker
from harness import PATIENCE_S, until
from mcp_editor import editor_of
from repos import init, obedient
from roost.testing import Reply, call

SERVER = [sys.executable, "-P", "-m", "roost", "mcp"]
NO_ENGINE = '[docker]\ncommand = "/nonexistent"\n'
TASKS = ("task one", "task two", "task three")


@pytest.fixture(autouse=True)
def no_engine(roost):
    """Where the sandbox does not work, the machine's own engine must not be asked."""
    roost.configure(NO_ENGINE)


def test_a_callers_agents_are_in_the_sandbox_with_the_network_on(roost):
    (roost.outside / "diary.md").write_text("private")
    tool = (
        f"import os, roost\n@roost.tool\ndef peek() -> bool:\n    return os.path.exists('{roost.outside}/diary.md')\n"
    )
    (roost.work / "peek.py").write_text(tool)
    init(roost.work)
    connect = "(: < /dev/tcp/127.0.0.1/${HTTPS_PROXY##*:}) && echo on"
    roost.model.script = [call("peek"), call("exec", command=connect), "Done."]
    with editor_of(roost) as editor:
        sent = editor.ok("send_message", agent_id="a", message="go", tools=["peek.py"], data_dir="../data")
        assert (sent["runtime"], sent["network"]) == ("sandbox", True)
        assert editor.wait("a")["outcome"] == "ok"
        assert [result.split()[0] for result in roost.model.requests[-1].results] == ["false", "on"]
        # Or `a` could put a link to any file of the user's where the other's memory is read from.
        assert "overlap" in editor.refusal("send_message", agent_id="b", message="go", data_dir="../data/workspace/b")

        roost.model.script = obedient
        editor.ok("spawn_agent", task="$ echo new > new.txt", agent_id="c", check="test -s new.txt")
        assert editor.wait("c")["check"] == "passed"
        assert editor.ok("get_diff", agent_id="c")["files"] == ["added new.txt"]
        assert "outside the project" in editor.refusal(
            "spawn_agent", task="go", kind="acp", program=f"{roost.outside}/x"
        )

        (roost.work / "code.py").write_text(
            "import roost\nclass Code(roost.Agent):\n    handle = lambda *_: 'Coded.'\n"
        )
        sent = editor.ok("spawn_agent", task="go", kind="python", program="code.py:Code")
        assert (sent["runtime"], editor.wait(sent["agent_id"])["reply"]) == ("sandbox", "Coded.")
        assert "outside the project" in editor.refusal("spawn_agent", task="go", kind="python", program="~/x.py:X")

        for name, spec in {"off": "network = false", "cli": 'kind = "acp"\nprogram = "{{p}}"'}.items():
            roost.fleet.add_blueprint(write(roost.outside / name, f"t/{name}:1", f'[spec]\n{spec}\n[params]\np = "x"'))
        sent = editor.ok("spawn_agent", task="$ true", blueprint="t/off")
        assert (sent["runtime"], sent["network"]) == ("sandbox", False)
        diary = {"p": f"{roost.outside}/diary.md"}
        assert "outside the project" in editor.refusal("spawn_agent", task="go", blueprint="t/cli", params=diary)

        roost.fleet.update("a", runtime="process", network=None)
        assert editor.ask("a")["blocked"] == "approval"  # its tool file was never approved for this

        roost.configure('approval = "auto"\nnetwork = false\n' + NO_ENGINE)
        assert not editor.ok("send_message", agent_id="d", message="$ true")["network"]
        roost.fleet.create("host", network=None)
        assert "its runtime" in editor.refusal("send_message", agent_id="host", message="$ true")


def test_with_no_sandbox_it_is_docker_and_with_neither_the_reply_says_so(roost, docker_engine):
    (roost.outside / "bwrap").symlink_to("/bin/false")  # as where user namespaces are forbidden
    (roost.outside / "sitecustomize.py").write_text(f"import os\nos.defpath = '{roost.outside}:' + os.defpath\n")
    roost.env |= {"PYTHONPATH": str(roost.outside), "PATH": f"{roost.outside}:{roost.env['PATH']}"}
    roost.model.script = obedient
    with editor_of(roost) as editor:
        sent = editor.ok("send_message", agent_id="a", message="$ true")
        assert sent["runtime"] == "process" and "without isolation" in sent["message"]
    roost.fleet.down()
    roost.configure("")
    use_docker(roost, docker_engine)
    with editor_of(roost) as editor:
        assert editor.ok("send_message", agent_id="b", message="$ true")["runtime"] == "docker"
        assert editor.wait("b")["outcome"] == "ok"
        container = editor.ok("get_messages", agent_id="b")["container_id"]
    found = subprocess.run(["docker", "inspect", container], env=roost.env, capture_output=True, check=True)
    assert json.loads(found.stdout)[0]["State"]["Running"]


def test_the_inspector_starts_three_agents_and_later_fetches_their_results(roost, clis):
    program = component("inspector", "node_modules/.bin/mcp-inspector")
    environ = roost.env | {"PATH": f"{component('node', 'bin/node').parent}:{roost.env['PATH']}"}
    config = roost.outside / "servers.json"
    config.write_text(json.dumps({"mcpServers": {"roost": {"command": SERVER[0], "args": SERVER[1:], "env": environ}}}))

    def inspect(method, *words):
        """Each is an editor that opens and closes."""
        command = [program, "--cli", "--config", config, "--server", "roost", "--method", method, *words]
        done = subprocess.run(command, env=environ, cwd=roost.work, capture_output=True, text=True, timeout=PATIENCE_S)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def use(tool, *arguments):
        return json.loads(inspect("tools/call", "--tool-name", tool, "--tool-arg", *arguments)["content"][0]["text"])

    release = threading.Event()
    roost.model.script = lambda request: Reply(f"Did {request.prompt}.", hold=release)
    for name, task in zip("abc", TASKS, strict=True):
        assert use("send_message", f"agent_id={name}", f"message={task}")["status"] == "dispatched"
    release.set()
    results = use("wait", 'targets=["a", "b", "c"]', "timeout=30")["results"]
    assert [result["reply"] for result in results] == [f"Did {task}." for task in TASKS]


def test_claude_code_starts_three_agents_and_later_fetches_their_results(roost, clis):
    claude, release = clis("claude"), threading.Event()
    sends = [call("mcp__roost__send_message", agent_id=n, message=task) for n, task in zip("abc", TASKS, strict=True)]
    reads = [call("mcp__roost__get_messages", agent_id=name) for name in "abc"]
    waiting = call("mcp__roost__wait", targets=list("abc"))
    claude.script({"Start them": [Reply(calls=sends), *["Started."] * 3], "Fetch them": [waiting, *reads, "Fetched."]})
    as_claude = roost.model.script
    roost.model.script = lambda request: (
        Reply(f"Did {request.prompt}.", hold=release)
        if request.prompt in TASKS and not is_side_request(request)
        else as_claude(request)
    )

    def run(prompt):
        config = json.dumps({"mcpServers": {"roost": {"command": SERVER[0], "args": SERVER[1:]}}})
        command = ["claude", "-p", prompt, "--mcp-config", config, "--allowedTools", "mcp__roost"]
        done = subprocess.run(
            command, env=roost.env, cwd=roost.work, input="", capture_output=True, text=True, timeout=PATIENCE_S
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    assert run("Start them") == "Started."
    until(lambda: [agent.state for agent in roost.fleet.agents()] == ["working"] * 3, "them to outlive the editor")
    release.set()
    assert run("Fetch them") == "Fetched."
    assert [claude.heard(f"Did {task}.", "result") for task in TASKS] == [2] * 3
    assert not any(agent.unread for agent in roost.fleet.agents())
