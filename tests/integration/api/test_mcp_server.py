"""`roost mcp`, driven by the official client. A server takes a second to start, so each test asks a lot of one."""

import json
import re
import shlex
import sys
import threading
from datetime import datetime
from functools import partial
from pathlib import Path

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

import scenarios
from blueprint_files import write
from harness import FAKE_ACP, until
from mcp_editor import connected, editor_of
from paths import FAKES
from repos import init, obedient
from roost import RoostError
from roost.client.caller import CallersFleet
from roost.core.spec import Spec
from roost.testing import Reply, call

NO_ISOLATION = 'runtime = "process"\n'
FAKE_SERVER = str(FAKES / "mcp_server.py")


def tool_file(mark):
    return f"import roost\nopen({str(mark)!r}, 'w')\n@roost.tool\ndef greet() -> str:\n    return 'hello'\n"


def texts(reply):
    return [(message["role"], *(block["text"] for block in message["content"])) for message in reply["messages"]]


def test_an_editor_starts_three_agents_closes_and_later_fetches_their_results(roost):
    roost.configure(NO_ISOLATION)
    (roost.work / "prompt é.md").write_text("You are from the file.", "utf-16")
    release = threading.Event()
    roost.model.script = lambda request: Reply(f"Did {request.prompt}.", hold=release)
    with editor_of(roost) as editor:
        listing = [tool.model_dump(exclude_none=True) for tool in editor.tools().values()]
        assert len(json.dumps(listing, separators=",:")) < 5000
        assert list(editor.tools()["send_message"].input_schema["properties"]) == [
            *("agent_id", "message", "aws_profile", "aws_region", "system_prompt", "system_prompt_file", "tools"),
            *("data_dir", "mcp_config", "mcp_config_file", "description", "key"),
        ]
        first = {"agent_id": "a", "message": "one", "key": "k", "description": "First", "data_dir": "a's data"}
        sent = editor.ok("send_message", **first, system_prompt="You are inline.", system_prompt_file="prompt é.md")
        assert (sent["status"], sent["agent_id"], sent["runtime"]) == ("dispatched", "a", "process")
        assert editor.ok("send_message", **first)["message_id"] == sent["message_id"]
        assert "other text" in editor.refusal("send_message", **first | {"message": "else", "description": "No"})
        editor.ok("send_message", agent_id="b", message="two", tools=None, aws_profile="")
        third = editor.ok("spawn_agent", task="three")["agent_id"]
        assert editor.ok("wait", targets=["a", "b"], timeout=0)["timed_out"]
        assert editor.ok("get_messages", agent_id="a")["processing"]
    until(lambda: len(roost.model.requests) == 3, "the agents to be at work")
    release.set()

    with editor_of(roost, mode="legacy") as editor:
        waited = editor.ok("wait", targets=[sent["message_id"], "b", third])
        assert not waited["timed_out"]
        assert [(r["outcome"], r["reply"]) for r in waited["results"]] == [
            ("ok", f"Did {word}.") for word in ("one", "two", "three")
        ]
        (system,) = [request.system for request in roost.model.requests if request.prompt == "one"]
        assert "from the file" in system and "inline" not in system
        listed, *others = editor.ok("list_agents", unread_only=True)["agents"]
        assert datetime.fromisoformat(listed.pop("created_at")) < datetime.fromisoformat(listed.pop("last_activity"))
        about = {"agent_id": "a", "data_dir": f"{roost.work}/a's data", "processing": False, "outcome": "ok"}
        assert listed == about | {"status": "running", "last_read": None, "description": "First", "has_unread": True}

        assert editor.ok("stop_agent", agent_id="a").keys() == {"status", "message"}
        assert editor.ok("get_messages", agent_id="a") == about | {
            "status": "success",
            "container_id": None,
            "messages": [{"role": "assistant", "content": [{"text": "Did one."}]}],
        }
        assert editor.ok("list_agents", unread_only=True)["agents"] == others
        listed = editor.ok("list_agents")["agents"][0]
        assert listed["status"] == "stopped" and datetime.fromisoformat(listed["last_read"])
        editor.ok("get_messages", agent_id="a", auto_restart=True)
        assert roost.fleet.agent("a").state == "done"

        editor.ok("stop_agent", agent_id="a")
        roost.model.script = [call("message", text="Soon."), "Again."]
        again = editor.ok("send_message", agent_id="a", message="more", system_prompt="New.", description="Second")
        assert "system_prompt is ignored" in again["message"] and editor.wait("a")["reply"] == "Again."
        assert editor.ok("get_result", message_id=again["message_id"])["reply"] == "Again."
        assert "from the file" in roost.model.requests[-1].system
        assert roost.fleet.agent("a").spec["description"] == "Second"
        whole = texts(editor.ok("get_messages", agent_id="a", count=-1))
        assert [text for _, text in whole] == ["one", "Did one.", "more", "Soon.", "Again."]
        assert texts(editor.ok("get_messages", agent_id="a", count=2, include_tool_messages=True))[0][0] == "tool"

        roost.model.script = [call("exec", command="true")]
        held = editor.ask("b")
        assert (held["outcome"], held["blocked"]) == ("running", "approval")
        assert editor.ok("cancel", target=held["message_id"])["results"][0]["outcome"] == "cancelled"
        check_bad_input(editor)
        check_rights(roost, editor)


def test_a_caller_sees_failures_and_waits_and_retries_them_but_not_a_persons_dependants(roost):
    roost.configure(NO_ISOLATION)
    failure = scenarios.fail_then_succeed(roost, approval="ask")
    dependant = roost.fleet.send("mine", "go", create={"approval": "auto"}, after=["a"])
    waiting = scenarios.hold_up(roost, scenarios.OVERLOADED, "busy", approval="ask")
    with editor_of(roost) as editor:
        read = editor.ok("get_messages", agent_id="a")
        assert texts(read) == [("assistant", "Did the second.")]
        assert (read["outcome"], read["failed_message"]) == ("failed", failure) and "will not" in read["error"]
        assert editor.wait("a")["message_id"] == failure
        for held in (editor.ok("list_agents")["agents"][-1], editor.ok("get_result", message_id=waiting.id)):
            assert held["cause"] == "overload" and "too busy" in held["waiting_on"]
            assert datetime.fromisoformat(held["next_try"]).timestamp() == pytest.approx(waiting.next_try, abs=0.01)

        roost.model.script = ["Back."]
        (again,) = editor.ok("retry", target=failure)["results"]
        assert editor.ok("get_result", message_id=failure)["retried_as"] == again["message_id"]
        editor.ok("retry", target="busy")
        assert [editor.wait(name)["reply"] for name in ("a", "busy")] == ["Back.", "Back."]
        assert "nothing to retry" in editor.refusal("retry", target="a")
        assert "--open-to-mcp" in editor.refusal("retry", target=dependant.id)
    assert roost.fleet.agent("mine").failure == dependant.id
    assert roost.wait(roost.fleet.retry("mine")[0].id).reply == "Back."


def check_bad_input(editor):
    for tool, arguments, said in [
        ("approve", {}, "there is no tool"),
        ("get_messages", {"agent_id": "nobody"}, "there is no agent"),
        ("stop_agent", {"agent_id": "nobody"}, "there is no agent"),
        ("get_messages", {"agent_id": "a", "count": "many"}, "count: expected"),
        ("send_message", {"agent_id": "a"}, "missing required field `message`"),
        ("send_message", {"agent_id": "../x", "message": "go"}, "not a valid name"),
        ("send_message", {"agent_id": "x", "message": " "}, "empty"),
        ("send_message", {"agent_id": "x", "message": "x" * (2**20 + 1)}, "limit of 1 MiB"),
        ("send_message", {"agent_id": "x", "message": "go", "tools": ["none.py"]}, "does not exist"),
        ("send_message", {"agent_id": "x", "message": "go", "data_dir": "a\0"}, "data_dir"),
        ("send_message", {"agent_id": "x", "message": "go", "mcp_config": {"mcpServers": 1}}, "mcp_config: expected"),
        ("send_message", {"agent_id": "x", "message": "go", "mcp_config_file": "prompt é.md"}, "not valid JSON"),
        ("spawn_agent", {"task": "go", "secrets": ["TOKEN"]}, "unknown key 'secrets'"),
        ("spawn_agent", {"task": "go", "kind": "other"}, "kind:"),
    ]:
        assert said in editor.refusal(tool, **arguments)
    assert len(editor.ok("list_agents")["agents"]) == 3


def check_rights(roost, editor):
    (roost.outside / "diary.md").write_text("private")
    (roost.work / ".env").write_text("TOKEN=private")
    (roost.work / "link.md").symlink_to(roost.outside / "diary.md")
    (roost.work / "linked").mkdir()
    (roost.work / "linked/MEMORY.md").symlink_to(roost.outside / "diary.md")
    for arguments, said in [
        ({"system_prompt_file": "~/diary.md"}, "outside the project"),
        ({"system_prompt_file": "link.md"}, "outside the project"),
        ({"system_prompt_file": ".env"}, "holds keys"),
        ({"mcp_config_file": str(roost.home / "config.toml")}, "in Roost's home"),
        ({"tools": [str(roost.outside)]}, "outside the project"),
        ({"data_dir": "~"}, "holds the user's home"),
        ({"data_dir": "~/.ssh"}, "is hidden"),
        ({"data_dir": str(roost.home)}, "in Roost's home"),
        ({"data_dir": ".git/x"}, "belongs to git"),
        ({"data_dir": "linked"}, "is a link"),
    ]:
        assert said in editor.refusal("send_message", agent_id="x", message="go", **arguments)
    for arguments, said in [
        ({"dir": "~"}, "outside the project"),
        ({"approval": "auto"}, "approval: a caller of MCP cannot go beyond"),
        ({"check": "touch ran"}, "allow = ['exec(touch ran)']"),
        ({"kind": "terminal", "program": "touch ran"}, "allow = ['spawn(touch ran)']"),
    ]:
        assert said in editor.refusal("spawn_agent", task="go", **arguments)

    roost.model.script = ["Fine."]
    roost.fleet.create("plain", dir=roost.work, max_steps=5)
    assert editor.ask("plain")["reply"] == "Fine."
    assert "cannot change it" in editor.refusal("send_message", agent_id="plain", message="go", description="Mine")
    for field, value in {"approval": "auto", "allow": ["exec"], "env": {"A": "b"}, "dir": roost.outside}.items():
        roost.fleet.create(field, **{field: value})
        for tool, more in (("send_message", {"message": "go"}), ("stop_agent", {})):
            assert f"its {field} may give it more rights" in editor.refusal(tool, agent_id=field, **more)
        for tool in ("cancel", "retry"):
            assert "--open-to-mcp" in editor.refusal(tool, target=field)
    roost.fleet.update("approval", open_to_mcp=True)
    assert editor.ask("approval")["reply"] == "Fine."
    roost.fleet.create("keeper", data_dir=roost.work / "kept")
    # Any agent in the project could have put a tool file there.
    assert "its data_dir may" in editor.refusal("send_message", agent_id="keeper", message="go")
    assert "those of keeper" in editor.refusal("send_message", agent_id="x", message="go", data_dir="kept")
    assert len(roost.fleet.agents()) == 9 and not (roost.work / "ran").exists()


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_without_isolation_nothing_of_a_callers_runs_until_a_person_approves(roost, anyio_backend):
    """Through the client that the server uses, since the rules are the supervisor's."""
    roost.configure(NO_ISOLATION + 'approval = "auto"\n')
    roost.env["SETTING"] = "from-the-shell"
    caller = CallersFleet(environ=roost.env).offering([roost.work])
    mark, source, planted = roost.outside / "ran", roost.work / "greeting.py", roost.work / "data/tools"

    async def send(name, **fields):
        return roost.wait((await caller.send_as_caller(name, "go", None, fields)).receipt.id)

    async def asked(name, **fields):
        receipt = await send(name, **fields)
        (request,) = roost.fleet.requests()
        assert (receipt.reason, receipt.request) == ("approval", request.id)
        return request

    for field in ("runtime", "allow", "secrets", "mounts", "env", "setup", "open_to_mcp", "budget_usd", "network"):
        with pytest.raises(RoostError, match=f"{field}: a caller of MCP cannot set this"):
            await send("a", **{field: getattr(Spec(), field)})

    server = {"command": "touch", "args": [str(mark)], "env": {"A": "${SETTING}", "API_TOKEN": "abc123def456ghi789jk"}}
    (roost.work / "mcp.json").write_text(json.dumps({"mcpServers": {"mine": server}}))
    request = await asked("a", mcp_config=roost.work / "mcp.json")
    assert f"touch {mark}" in request.text and "your variable SETTING" in request.text
    assert "abc123" not in str(roost.events())
    roost.fleet.deny(request.id, "Not that.")
    assert roost.wait("a").error == "a person denied MCP server 'mine'. They said: Not that."

    planted.mkdir(parents=True)
    (planted / "planted.py").write_text(tool_file(mark))
    (planted.parent / "mcp.json").write_text('{"far": {"url": "http://example.invalid/${SETTING}"}}')
    request = await asked("b", data_dir=planted.parent)
    assert "planted.py" in request.text and "example.invalid" in request.text
    await caller.act_as_caller("cancel", "b")

    source.write_text(tool_file(mark))
    request = await asked("a", tool_files=[source], mcp_config={})
    assert tool_file(mark).strip() in request.text
    source.write_text("raise SystemExit")  # too late: it was copied
    roost.kill_supervisor()
    assert roost.fleet.requests() == [request]
    assert not (mark.exists() or roost.model.requests or roost.events("worker.started"))
    roost.model.script = [call("greet"), "Greeted."]
    roost.fleet.approve(request.id)
    assert roost.wait("a").reply == "Greeted." and roost.model.requests[-1].results == ["hello"] and mark.exists()
    assert (await send("a")).status == "ok"
    assert "SystemExit" in (await asked("a", tool_files=[source])).text


def test_a_caller_spawns_any_kind_as_far_as_the_config_allows_and_reads_the_diff(roost):
    init(roost.work, **{"a.txt": "one\n"})
    fake = shlex.join(FAKE_ACP)
    roost.configure(NO_ISOLATION + f"allow = {json.dumps([f'spawn({fake})', 'exec(seq *)', 'exec(test *)'])}\n")
    roost.model.script = [call("write_file", path="a.txt", content="two\n" * 100), "Written."]
    with editor_of(roost) as editor:
        editor.ok("spawn_agent", task="write", agent_id="writer", check="test -s a.txt")
        assert editor.wait("writer")["check"] == "passed" and (roost.work / "a.txt").read_text() == "one\n"
        assert "writer" in [row["agent"] for row in editor.ok("review_tasks")["tasks"]]
        diff = editor.ok("get_diff", agent_id="writer")
        assert (diff["files"], diff["added"], diff["truncated"]) == (["modified a.txt"], 100, False)
        assert "-one\n+two" in diff["patch"]
        assert editor.ok("get_diff", agent_id="writer", max_chars=50) == diff | {
            "patch": diff["patch"][:50],
            "truncated": True,
        }
        editor.ok("spawn_agent", task="say " + "long " * 2000, agent_id="other", kind="acp", program=fake)
        waited = editor.wait("other")
        assert len(waited["reply"]) < 4100 < len(editor.ok("get_result", message_id=waited["message_id"])["reply"])

        roost.model.script = lambda request: {"go": call("spawn", task="sub"), "sub": call("mcp_fake_echo")}.get(
            "" if request.step else request.prompt, "Done."
        )
        roost.configure(NO_ISOLATION + 'allow = ["mcp_*"]\n')
        servers = {"mcpServers": {"fake": {"command": sys.executable, "args": [FAKE_SERVER]}}}
        assert editor.ask("parent", mcp_config=servers)["blocked"] == "approval"
        roost.fleet.approve(roost.fleet.requests()[0].id)
        assert editor.wait("parent")["outcome"] == "ok"  # its child did not have to ask again
        assert ["echo {}"] in [request.results for request in roost.model.requests]

        roost.configure(NO_ISOLATION + f'[providers.bedrock]\nbase_url = "{roost.model.url}"\n')
    roost.env |= {"ROOST_MODEL": "bedrock:scripted", "AWS_EC2_METADATA_DISABLED": "true"}
    with editor_of(roost) as editor:
        assert editor.ask("aws", aws_profile="production", aws_region="us-east-1")["blocked"] == "approval"
        assert "AWS profile 'production'" in roost.fleet.requests()[0].text


def test_a_blueprint_or_a_class_gives_a_caller_no_more_than_the_config_does(roost):
    roost.configure(config := NO_ISOLATION + 'max_steps = 7\nmax_time = 500\ngroup = "mine"\n')
    roost.model.script = lambda _: "Done."
    code = "import roost\nclass A(roost.Agent):\n    def handle(self, *_):\n        return self.params['p']\n"
    (roost.work / "mine.py").write_text(code)
    specs = {
        "auto": ('approval = "{{p}}"', "auto", "approval: a caller of MCP cannot go beyond"),
        "secret": ('secrets = ["{{p}}"]', "TOKEN", "secrets: a caller of MCP cannot go beyond"),
        "copy": ('copy = ["{{p}}"]', ".env", "copy: a caller of MCP cannot go beyond"),
        "env": ('env = {PYTHONPATH = "{{p}}"}', str(roost.work), "they would set env"),
        "image": ('image = "{{p}}"', "other", "they would set image"),
        "check": ('check = "make"', None, "allow = ['exec(make)']"),
        "shell": ('kind = "terminal"\nprogram = "sh"', None, "allow = ['spawn(sh)']"),
        "class": ('kind = "python"\nprogram = "a.py:A"', None, "allow = ['spawn(a.py:A)']"),
        "caps": ('max_steps = 900\nmax_time = 60\ngroup = "{{p}}"', None, None),
    }
    with editor_of(roost) as editor:
        for name, (spec, value, said) in specs.items():
            body = f'[spec]\n{spec}\n[params]\np = "ask"'
            roost.fleet.add_blueprint(write(roost.outside / name, f"t/{name}:1", body, files={"a.py": code}))
            if said:
                params = value and {"p": value}
                assert said in editor.refusal("spawn_agent", task="go", blueprint=f"t/{name}", params=params)
        own = {"task": "go", "kind": "python", "program": "mine.py:A", "params": {"p": "Own."}}
        assert "without isolation" in editor.refusal("spawn_agent", **own)
        assert not roost.fleet.agents()

        spec = roost.fleet.agent(editor.ok("spawn_agent", task="go", blueprint="t/caps")["agent_id"]).spec
        assert (spec["max_steps"], spec["max_time"], spec["group"]) == (7, 60, "mine")
        sent = editor.ok("spawn_agent", task="go", blueprint="roost/reviewer", params={"findings": 123})
        assert editor.wait(sent["message_id"])["reply"] == "Done."
        assert any("123" in request.system for request in roost.model.requests)
        roost.configure(config + f'allow = ["spawn(a.py:A)", "spawn({roost.work}/mine.py:A)"]')
        assert editor.wait(editor.ok("spawn_agent", **own)["message_id"])["reply"] == "Own."
        sent = editor.ok("spawn_agent", task="go", blueprint="t/class", params={"p": "Given."})
        assert editor.wait(sent["message_id"])["reply"] == "Given."


def test_the_habits_of_older_callers_work_and_a_silent_program_counts_as_processing(roost):
    roost.configure(NO_ISOLATION + 'approval = "auto"\n')
    roost.model.script = lambda _: "Done."
    server = {"command": "true", "disabled": True, "env": {"API_TOKEN": "abc123def456ghi789jk"}}
    (roost.outside / ".editor").mkdir()
    for name in ("mcp.json", "other.json"):
        (roost.outside / ".editor" / name).write_text("{}")
    (roost.work / "CLAUDE.md").symlink_to("AGENTS.md")
    (roost.work / "AGENTS.md").write_text("")
    (roost.work / "old.py").write_text("from an_absent_framework import tool")

    def approved(**arguments):
        editor.ask("a", **arguments)
        roost.fleet.approve(roost.fleet.requests()[0].id)
        assert editor.wait("a")["outcome"] == "ok"
        return {"one", "two", "three"} & {tool["function"]["name"] for tool in roost.model.requests[-1].body["tools"]}

    def defining(file, function):
        (roost.work / file).write_text(f"from strands import tool\r\n@tool\ndef {function}() -> int:\n    return 1\n")
        return file

    with editor_of(roost, "--file", "~/.editor/mcp.json") as editor:
        send = partial(editor.call, "send_message", agent_id="a", message="go")
        assert "--file" in send(mcp_config_file="~/.editor/other.json")["error"]
        assert "is empty" in send(system_prompt_file="AGENTS.md")["error"]
        assert editor.ask("a", mcp_config_file="~/.editor/mcp.json", data_dir=".")["outcome"] == "ok"
        editor.ask("a", mcp_config={"mcpServers": {"mine": server}}, description="Mine")
        spec = roost.fleet.agent("a").spec
        assert "abc123" in Path(spec["mcp_config"]).read_text() and "abc123" not in str(roost.events())
        editor.ask("a", mcp_config={}, description="", tools=[], key="")
        assert roost.fleet.agent("a").spec == spec

        assert approved(tools=[defining("x.py", "one"), defining("y.py", "two")]) == {"one", "two"}
        assert approved(tools=[defining("y.py", "three")]) == {"one", "three"}
        assert approved(tools=["old.py"]) == {"one", "three"}
        assert "an_absent_framework" in editor.ok("get_messages", agent_id="a")["warnings"][0]

        silent = "sh -c 'stty -echo; echo ready; exec cat > /dev/null'"
        sent = editor.ok("spawn_agent", task="go", agent_id="silent", kind="terminal", program=silent)
        until(lambda: roost.fleet.result(sent["message_id"]).status != "queued", "the message to be typed")
        roost.fleet.report({"target": "silent", "source": "custom:mine", "agent": "cat", "state": "unknown"})
        until(lambda: roost.fleet.agent("silent").state == "unknown", "its state to be unknown")
        assert editor.ok("get_messages", agent_id="silent")["processing"]
        assert roost.fleet.result(sent["message_id"]).status == "running"


@pytest.mark.limit("MCP_BODY_BYTES")
def test_over_http_every_request_needs_a_token_and_has_its_scope(roost):
    roost.configure(NO_ISOLATION + 'approval = "auto"\n[api]\nlisten = 0\n')
    roost.model.script, api = obedient, roost.fleet.up().url
    tokens = {scope: roost.fleet.add_token(scope, scope).token for scope in ("full", "mcp", "read", "send")}
    server = roost.popen("mcp", "--listen", "0")
    url = re.search(r"http://127.0.0.1:(\d+)/mcp", server.stderr.readline())
    assert "in use" in roost.cli("mcp", "--listen", url[1], code=1).stderr

    def bearing(scope, **options):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {tokens[scope]}"}, trust_env=False, timeout=60)
        return connected(streamable_http_client(url[0], http_client=http), **options)

    def post(token, content=None, **headers):
        arguments = {"name": "send_message", "arguments": {"agent_id": "x", "message": "go"}}
        content = content or json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments})
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        headers |= {} if token is None else {"Authorization": b"Bearer " + token.encode()}
        return httpx2.post(url[0], content=content, headers=headers, trust_env=False).status_code

    with bearing("mcp") as editor:
        editor.ok("spawn_agent", task="$ :", agent_id="a")
        assert editor.wait("a")["reply"] == "Did $ :" and roost.fleet.agent("a").dir == str(roost.work)
        assert editor.ok("get_messages", agent_id="a") and not editor.ok("list_agents", unread_only=True)["agents"]
        assert editor.ask("a", "$ true")["reply"] == "Did $ true"
    with bearing("read", mode="legacy") as editor:
        assert texts(editor.ok("get_messages", agent_id="a")) == [("assistant", "Did $ true")]
        assert editor.ok("list_agents")["agents"][0]["has_unread"]
        assert "scope read" in editor.refusal("send_message", agent_id="a", message="go")
    with bearing("send") as editor:
        assert editor.ask("a", "$ false")["reply"] == "Did $ false"
        assert "scope mcp" in editor.refusal("send_message", agent_id="b", message="go")
        assert "scope mcp" in editor.refusal("send_message", agent_id="a", message="go", description="Mine")
        assert "scope send" in editor.refusal("stop_agent", agent_id="a")

    def directly(path, **body):
        headers = {"Authorization": f"Bearer {tokens['mcp']}"}
        return httpx2.post(f"{api}/api/{path}", json=body, headers=headers, trust_env=False).status_code

    paths = httpx2.get(
        f"{api}/api/openapi.json", headers={"Authorization": f"Bearer {tokens['read']}"}, trust_env=False
    )
    operations = [operation for methods in paths.json()["paths"].values() for operation in methods.values()]
    assert {operation["operationId"] for operation in operations if "mcp" in operation.get("x-scopes", ())} == {
        "diff_of_a_request",
        *("whoami", "list_agents", "get_agent", "read_messages", "get_message", "wait", "get_diff", "review"),
        *("send_for_a_caller", "spawn_for_a_caller", "act_for_a_caller"),
        *("search", "search_by_body", "search_for_a_caller"),
    }
    assert directly("requests/r_1/approve") == directly("mcp/tasks", text="go", offered=[str(roost.work)]) == 403
    assert directly("mcp/tasks", text="$ :", name="far", environ={"ROOST_GROUP": "theirs"}) == 202
    assert roost.fleet.remove("far").group is None

    full, here = tokens["full"], roost.env
    roost.env = {"HOME": str(roost.outside), "ROOST_URL": api, "ROOST_TOKEN": tokens["mcp"]}
    with editor_of(roost) as editor:
        roost.env = here
        assert editor.ask("a", "$ :")["reply"] == "Did $ :"
        assert "give an absolute path" in editor.refusal("spawn_agent", task="go", dir=".")
    assert [post(None), post("wrong"), post("é"), post(full + "x")] == [401] * 4
    assert [post(full, Host="example.invalid"), post(full, Origin="http://example.invalid")] == [403] * 2
    assert [post(full, "{"), post(full, " " * (8 * 2**20 + 1))] == [400, 413]
    assert [agent.name for agent in roost.fleet.agents()] == ["a"]
    assert post(full) == 200 and roost.fleet.agent("x")
    roost.fleet.remove_token("full")
    assert post(full) == 401
    server.terminate()
    said = server.communicate()[1]
    assert "Traceback" not in said and full not in said
