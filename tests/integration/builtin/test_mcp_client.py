"""MCP servers as an agent's tools."""

import contextlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import alive, kill, until
from paths import FAKES
from roost import RoostError
from roost.testing import call
from stored_secrets import files_with
from tool_turns import create, finish, turn, worker_pid

FAKE = str(FAKES / "mcp_server.py")


def fake(*quirks, **entry):
    return {"command": sys.executable, "args": ["-IS", FAKE, *quirks], **entry}


def write(path, **servers):
    path.write_text(json.dumps({"mcpServers": servers}, indent=1))


def test_tools_are_listed_called_and_bounded(roost):
    roost.env["MY_SETTING"] = "tangerine-42"
    entry = fake(env={"SETTING": "${env:MY_SETTING}", "MIX": "${NOPE:-plain} ${workspaceFolder}"}, timeout=1)
    create(roost, mcp_config={"servers": {"s": entry | {"disabledTools": ["pid"]}, "new": fake("modern")}})
    assert not roost.events("worker.started")
    done = turn(
        roost,
        call("mcp_s_echo", word="é"),
        call("mcp_new_echo"),
        call("mcp_s_env", name="MIX"),
        call("mcp_s_image"),
        call("mcp_s_fail"),
        call("mcp_s_long"),
        call("mcp_s_hang"),
        call("mcp_s_die"),
        call("mcp_s_odd_name"),
    )
    echo, modern, env, image, fail, long, hang, die, revived = done.results
    assert (echo, modern, revived) == ('echo {"word": "\\u00e9"}', "echo {}", "odd_name {}")
    assert (env, fail, done.warnings) == (f"plain {roost.work} in {roost.work}", "no such row", [])
    assert image.startswith("[image/png]") and done.images == [b"\x89PNG\r\n\x1a\npixels"]
    assert len(long) < 40_000 and len(Path(re.search(r"is in (\S+)\]", long)[1]).read_text()) == 200_010
    assert "timed out after 1 s" in hang and (roost.work / "cancelled").exists()
    assert "exited with code 1" in die and die.endswith("out of luck")
    assert [event.data["ok"] for event in roost.events("tool.finished")] == [1, 1, 1, 1, 0, 1, 0, 0, 1]

    names = [name for name in done.tools if name.startswith("mcp_s_")]
    assert len(names) == 10 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert done.tools["mcp_s_env"]["description"] == "Set up for ${MY_SETTING}."
    (odd,) = (name for name in names if name.startswith("mcp_s_odd_name_"))
    properties = {"_filter": {"type": "string"}, "ids": {"type": "array", "items": {}}}
    assert done.tools[odd]["parameters"] == {"type": "object", "properties": properties}
    again = turn(roost, call(odd, _filter="a"))
    assert (again.results, again.tools) == (['odd.name {"$filter": "a"}'], done.tools)


class Unhelpful(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/huge":
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(b" " * (17 << 20))
            return
        self.server.seen = self.path, self.headers["Authorization"]
        self.send_error(401)

    def log_message(self, *_):
        pass


def test_a_failed_server_is_reported_alone_and_tried_again(roost):
    roost.env["MY_SETTING"] = "tangerine-42"
    with HTTPServer(("127.0.0.1", 0), Unhelpful) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/${{MY_SETTING}}"
        write(
            roost.home / "mcp.json",
            asks=fake("${input:token}"),
            endless=fake("endless"),
            fragile=fake("fragile", env={"SETTING": "${MY_SETTING}"}),
            good=fake(),
            huge={"url": f"http://127.0.0.1:{http.server_port}/huge"},
            locked={"serverUrl": url, "headers": {"Authorization": "Bearer ${MY_SETTING}"}},
            missing={"command": "no-such-program"},
            mute=fake("mute", startupTimeout=0.3),
            unset=fake("${NOT_SET}"),
        )
        create(roost)
        first = turn(roost, call("mcp_good_pid"))
        (roost.work / "mended").touch()
        second = turn(roost, call("mcp_good_pid"), call("mcp_fragile_echo"))
        http.shutdown()
    expected = {
        "asks": "only an editor can fill in ${input:token}",
        "endless": "100 pages",
        "fragile": "cannot log in with ${MY_SETTING}",
        "huge": "over the limit of 16 MiB",
        "locked": "HTTP 401",
        "missing": "not found on the agent's PATH",
        "mute": "did not answer within 0.3 s",
        "unset": "NOT_SET is not set; export it",
    }
    for warning, (name, cause) in zip(first.warnings, expected.items(), strict=True):
        assert warning.startswith(f"MCP server {name} is unavailable") and cause in warning
    assert http.seen == ("/tangerine-42", "Bearer tangerine-42")
    assert second.results == [*first.results, "echo {}"] and len(second.warnings) == 7
    assert not files_with("tangerine", roost.home)


def test_a_change_applies_from_the_next_turn_and_a_bad_one_takes_nothing_away(roost):
    config, data = roost.work / "my mcp.json", roost.outside
    write(roost.home / "mcp.json", off=fake(), same=fake(), edited={"command": "overridden"})
    write(data / "mcp.json", off={"disabled": True})
    write(config, edited=fake())
    create(roost, mcp_config=config, data_dir=data)
    pids = call("mcp_same_pid"), call("mcp_edited_pid")
    first = turn(roost, *pids)
    assert "mcp_off_pid" not in first.tools and not first.warnings

    write(config, edited=fake("changed"))
    same, edited = turn(roost, *pids).results
    assert same == first.results[0] and edited != first.results[1] and not alive(int(first.results[1]))

    config.write_text('{\n  // a remark\n  "edited": {"command" "x"}\n}')
    broken = turn(roost, *pids)
    (warning,) = broken.warnings
    assert broken.results == [same, edited] and warning.startswith(f"{config}: line 3:")
    for bad, cause in ((config, f"{config}: line 3"), (data / "no.json", "No such file"), ('{"x": {}}', "command")):
        with pytest.raises(RoostError, match=cause):
            create(roost, "b", mcp_config=bad)

    roost.fleet.update("a", mcp_config='{"same": {"disabled": true}, "edited": {"disabled": true},}')
    assert not [name for name in turn(roost).tools if name.startswith("mcp_")]
    assert not alive(int(same)) and not alive(int(edited))


def test_a_call_outlasts_an_approval_a_new_supervisor_and_a_new_worker(roost):
    write(roost.home / "mcp.json", s=fake(env={"SETTING": "old"}, autoApprove=["env"]))
    roost.model.script = [call("mcp_s_env", name="SETTING"), "Done."]
    create(roost, approval="ask")
    parked = roost.wait(roost.fleet.send("a", "go").id)
    write(roost.home / "mcp.json", s=fake(env={"SETTING": "new"}))
    worker = worker_pid(roost)
    roost.kill_supervisor()
    kill(worker)
    roost.fleet.approve(parked.request)
    assert finish(roost, parked.id).results == [f"old in {roost.work}"]

    roost.fleet.update("a", approval="auto")
    roost.model.script = [call("mcp_s_hang")]
    hanging = roost.fleet.send("a", "go")
    server = roost.pid_in("hanging")
    beside = turn(roost, call("mcp_s_env", name="SETTING"), call("mcp_s_pid"), chat="other")
    assert beside.results == [f"new in {roost.work}", str(server)]
    roost.fleet.cancel(hanging.id)
    until((roost.work / "cancelled").exists)
    roost.fleet.stop("a")
    assert not alive(server)


def test_chats_share_one_connection_and_a_surplus_of_tools_is_reported(roost):
    create(roost, mcp_config={f"s{number:02}": fake() for number in range(11)})
    roost.model.script = lambda request: request.results[0] if request.results else call("mcp_s00_pid")
    sent = [roost.fleet.send("a", "go", chat=f"chat {number}") for number in range(4)]
    turns = [finish(roost, each.id) for each in sent]
    (pid,) = {roost.fleet.result(each.id).reply for each in sent}
    assert alive(int(pid)) and sum(name.startswith("mcp_") for name in turns[0].tools) == 108
    assert all("so 13 are left out" in done.warnings[0] for done in turns)


def test_only_a_worker_with_servers_loads_the_sdk(roost):
    (roost.outside / "mcp").mkdir()
    loaders = roost.outside / "loaders"
    poison = f"import os\nwith open({str(loaders)!r}, 'a') as file: print(os.getpid(), file=file)\nos._exit(1)"
    (roost.outside / "mcp/__init__.py").write_text(poison)
    (roost.work / "t.py").write_text("import roost\n@roost.tool\ndef one(): return 1")
    roost.env["PYTHONPATH"] = str(roost.outside)
    create(roost, "plain")
    create(roost, "reader", approval="readonly", mcp_config={"s": fake()}, tool_files=[roost.work])
    turn(roost, name="plain")
    assert "one" not in turn(roost, name="reader").tools and not roost.events("worker.started")
    roost.fleet.update("plain", tool_files=[roost.work])
    assert turn(roost, call("exec", command="true"), call("one"), name="plain").results == ["[exit code 0]", "1"]

    create(roost, mcp_config={"s": fake()})
    assert not loaders.exists()
    assert turn(roost).warnings == ["MCP server s is unavailable: the worker died while it was looking for tools"]
    assert loaders.read_text().split() == [str(worker_pid(roost))]


def test_a_bad_entry_costs_only_its_server_wherever_it_is_written(roost):
    blank, shared, named = {"type": "http", "url": ""}, roost.home / "mcp.json", roost.work / "named.json"
    write(shared, shared=blank)
    write(named, s=fake(includeTools=["echo"]), later=blank)
    create(roost, mcp_config=named)
    first = turn(roost)
    assert [name for name in first.tools if name.startswith("mcp_")] == ["mcp_s_echo"]
    for warning, (path, name) in zip(first.warnings, [(shared, "shared"), (named, "later")], strict=True):
        assert re.fullmatch(rf"{path}: line \d+: server '{name}': it needs a .url.; that server is left out", warning)

    write(named, s={"comand": "x"})
    for _ in range(2):
        broken = turn(roost)
        assert "mcp_s_echo" in broken.tools and broken.warnings[1].endswith("its last working version is used")
    shared.unlink()
    roost.cli("snapshot", "a", "../a.roost")
    roost.cli("restore", "../a.roost", "--name", "restored")
    assert "server 's': it needs a" in turn(roost, name="restored").warnings[0]

    (roost.outside / "blueprint.toml").write_text('id = "acme/two:1"\n[spec]\nmcp_config = "mcp.json"\n')
    write(roost.outside / "mcp.json", s=fake(), later=blank)
    create(roost, "b", blueprint=roost.fleet.add_blueprint(roost.outside).id)
    packed = turn(roost, name="b")
    assert "mcp_s_echo" in packed.tools
    assert packed.warnings[0] == """mcp_config: server 'later': it needs a "url"; that server is left out"""


def test_structured_data_reaches_the_model_once(roost):
    def answer(data, *texts):
        content = [{"type": "text", "text": text} for text in texts]
        return call("mcp_s_echo", answer={"content": content, "structuredContent": data})

    create(roost, mcp_config={"s": fake()})
    calls = [answer({"n": ["é"]}, "One row"), answer({"n": 1}, '{ "n":1 }'), answer({"result": ["a", "b"]}, "a", "b")]
    assert turn(roost, *calls, answer({"n": 2})).results == ['One row\n{"n": ["é"]}', '{ "n":1 }', "a\nb", '{"n": 2}']


class OnlySse(BaseHTTPRequestHandler):
    """The transport of 2024-11-05: answers come on the stream that a GET of /STATUS opens."""

    def do_GET(self):
        if self.path == "/nothing":
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.server.streams[f"/messages{self.path}"] = self.wfile
        self.wfile.write(f"event: endpoint\ndata: /messages{self.path}\n\n".encode())
        self.rfile.read()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (stream := self.server.streams.get(self.path)):
            self.send_error(int(self.path[1:].replace("nothing", "404")))
            return
        self.send_response(202)
        self.end_headers()
        hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "serverInfo": {"name": "old", "version": "1"}}
        results = {"initialize": hello, "tools/list": {"tools": [{"name": "t", "inputSchema": {}}]}}
        if "id" in request:
            result = results.get(request["method"], {"content": [{"type": "text", "text": self.path}]})
            stream.write(f"data: {json.dumps({'jsonrpc': '2.0', 'id': request['id'], 'result': result})}\n\n".encode())

    def log_message(self, *_):
        pass


def test_a_server_that_refuses_the_first_post_is_tried_over_sse(roost):
    with ThreadingHTTPServer(("127.0.0.1", 0), OnlySse) as http:
        http.streams = {}
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        paths = ("400", "404", "405", "500", "nothing")
        create(roost, mcp_config={path: {"url": f"http://127.0.0.1:{http.server_port}/{path}"} for path in paths})
        done = turn(roost, *(call(f"mcp_{path}_t") for path in paths[:3]))
        roost.fleet.stop("a")
        http.shutdown()
    assert done.results == [f"/messages/{path}" for path in paths[:3]]
    failing, absent = done.warnings
    assert "HTTP 500" in failing and "HTTP 404" in absent


def test_a_variable_without_braces_earns_a_warning_that_quotes_no_value(roost):
    env = {"TOKEN": "$MY_TOKEN", "PATHS": "/opt:$HOME/bin", "HASH": "$2b$10$ABC", "WORD": "pa$SWORD"}
    web = {"url": "${NOT_SET}", "headers": {"Authorization": "Bearer $MY_TOKEN"}}
    create(roost, mcp_config={"s": fake(env=env | {"MEANT": "${NOT_SET:-$ECRET}"}), "web": web})
    done = turn(roost, call("mcp_s_env", name="MEANT"))
    local, remote = (warning for warning in done.warnings if "write ${NAME}" in warning)
    assert "'s': $NAME in TOKEN, PATHS is" in local and "'web': $NAME in Authorization is" in remote
    assert done.results == [f"$ECRET in {roost.work}"] and "MY_TOKEN" not in local + remote
