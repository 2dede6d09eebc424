"""The API over TCP: tokens, scopes, refusals, and clients on another machine."""

import asyncio
import http.client
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from certificates import certify
from fake_cli import create, shows
from harness import PATIENCE_S, until
from pseudo_terminal import Screen
from remote_api import Http, afar, listen
from roost import AsyncFleet, Fleet, RoostError
from roost.testing import call


def refused(action, *arguments, **options):
    with pytest.raises(RoostError) as caught:
        action(*arguments, **options)
    return caught.value


def connect(url):
    return socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), PATIENCE_S)


def test_a_person_far_away_sees_the_exact_command_and_approves_it(roost):
    command = "printf '%s' \"né; $(pwd)\" > made   # and   nothing else"
    roost.model.script = [call("exec", command=command), "Done."]
    certify(roost.work)
    server = roost.popen("serve", "--listen", "0", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    url = until(roost.fleet.status).url
    assert re.fullmatch(r"https://127\.0\.0\.1:\d+", url)
    laptop = afar(roost, url, roost.cli("token", "add", "laptop").stdout.strip())
    assert "ROOST_CA_FILE" in refused(Fleet(url=url, environ={}).agents).message
    assert "ROOST_CA_FILE" in refused(asyncio.run, AsyncFleet(url=url, environ={}).agents()).message
    laptop["ROOST_CA_FILE"] = str(roost.work / "cert.pem")

    receipt = roost.json("run", "go", "--name", "a", env=laptop, code=3)
    assert command in roost.cli("requests", env=laptop).stdout
    remote = {name: value for name, value in laptop.items() if value}
    again = Fleet(environ=remote).restart()
    assert (again.url, server.wait(PATIENCE_S)) == (url, 0)

    async def approve():
        fleet = AsyncFleet(environ=remote)
        (request,) = await fleet.requests()
        await fleet.approve(request.id)
        return await fleet.wait(receipt["id"], finished=True), await fleet.agent("a")

    (ended,), agent = asyncio.run(approve())
    assert (ended.status, ended.reply) == ("ok", "Done.")
    assert (roost.home / "agents" / agent.id / "workspace/made").read_text() == f"né; {agent.dir}"

    assert Fleet(environ=remote).down().pid == again.pid
    assert "nothing is listening" in refused(Fleet(environ=remote).status).message
    assert not (roost.outside / "laptop").exists()


def test_strangers_and_bad_bodies_are_refused_and_change_nothing(roost):
    url = listen(roost, 'hosts = ["roost.test"]')
    token = roost.fleet.add_token("full", "full").token
    roost.fleet.create("a")
    before = roost.events()
    send = "POST", "/api/agents/a/messages"
    good = {"Authorization": f"Bearer {token}"}
    cases = [
        ({"text": "x"}, {}, 401, "unauthorized"),
        ({"text": "x"}, {"Authorization": f"Bearer {token}x"}, 401, "unauthorized"),
        ({"text": "x"}, {"Authorization": "Bearer "}, 401, "unauthorized"),
        ({"text": "x"}, {"Authorization": b"Bearer \xff"}, 401, "unauthorized"),
        ({"text": "x"}, {"Authorization": f"Basic {token}"}, 401, "unauthorized"),
        (None, {"Content-Length": str(2**20)}, 401, "unauthorized"),  # without waiting for the body
        ({"text": "x"}, good | {"Host": "other.test"}, 403, "forbidden"),
        ({"text": "x"}, good | {"Origin": "https://other.test"}, 403, "forbidden"),
        (None, good | {"Content-Length": str(33 * 2**20)}, 413, "too_large"),
        (iter([b" " * (32 * 2**20 + 1)]), good, 413, "too_large"),
        ('{"text": "x"', good, 400, "invalid_input"),
        (b"\x1f\x8bnot gzip", good | {"Content-Encoding": "gzip"}, 400, "invalid_input"),
        ({"text": "x", "key": "one"}, good | {"Idempotency-Key": "two"}, 400, "invalid_input"),
        ({"text": "x"}, good | {"Idempotency-Key": b"\xff"}, 400, "invalid_input"),
    ]
    for body, headers, status, code in cases:
        answer = Http(url)(*send, body, headers)
        assert (answer[0], answer[1]["error"]["code"]) == (status, code), (headers, answer)
    with connect(url) as connection:
        connection.sendall(f"GET /api/agents HTTP/1.1\r\nAuthorization Bearer {token}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert roost.events() == before
    assert Http(url, token)("GET", "/api/token", None, {"Host": "Roost.test:443"})[1]["name"] == "full"
    assert Http(url)("GET", "/healthz") == (200, {"status": "ok"})
    assert [file for file in roost.home.rglob("*") if file.is_file() and token.encode() in file.read_bytes()] == []


def test_each_scope_may_do_only_its_part(roost):
    url = listen(roost)
    roost.run("Done.")
    tokens = {scope: roost.fleet.add_token(scope, scope).token for scope in ("read", "send")}
    clients = {None: Http(url), **{scope: Http(url, token) for scope, token in tokens.items()}}
    allowed = {scope: set() for scope in clients}
    for path, operations in clients["read"]("GET", "/api/openapi.json")[1]["paths"].items():
        for method, operation in operations.items():
            for scope, client in clients.items():
                # The wrong instance stops a call right after it has been let in.
                status, _ = client(method.upper(), re.sub(r"{\w+}", "a", path), None, {"Roost-Instance": "other"})
                assert status in (412, 403 if scope else 401)
                allowed[scope] |= {(method, operation["operationId"])} if status == 412 else set()
                assert (status == 412) == (scope in operation.get("x-scopes", [scope]))
    assert allowed[None] == {("get", "health"), ("post", "sign_in")}
    sending = {"health", "status", "whoami", "openapi", "send_message", "send_for_a_caller", "get_message", "wait"}
    assert {name for _, name in allowed["send"]} == {*sending, "sign_in"}
    reading = {"wait", "sign_in", "search_by_body", "search_for_a_caller"}
    assert {name for method, name in allowed["read"] if method != "get"} == reading
    assert not {"attach", "list_tokens"} & {name for _, name in allowed["read"]}

    for place in ({"url": url, "environ": {}}, {"environ": roost.env}):
        reader, sender = (Fleet(**place, token=token) for token in tokens.values())
        assert (reader.whoami().name, sender.whoami().scope) == ("read", "send")
        assert reader.messages("a")[-1].text == "Done."
        assert reader.agent("a").unread
        (receipt,) = sender.wait(sender.send("a", "more", create={"approval": "ask"}).id)
        assert receipt.status == "ok"
        for error in (
            refused(reader.send, "a", "x"),
            refused(sender.send, "b", "x", create={}),
            refused(sender.send, "a", "x", after="a"),
            refused(sender.wait, "a"),
        ):
            assert error.code == "forbidden"
        assert refused(Fleet(**place, token="wrong").agents).code == "unauthorized"
    assert refused(Fleet, environ=roost.env, token="").code == "unauthorized"
    assert [agent.name for agent in roost.fleet.agents()] == ["a"]
    assert (roost.fleet.whoami().name, roost.fleet.whoami().scope) == (None, "full")


def test_webhooks_pages_metrics_and_revocation(roost):
    from prometheus_client.parser import text_string_to_metric_families

    url = listen(roost)
    full, hook = (Http(url, roost.fleet.add_token(scope, scope).token) for scope in ("full", "send"))
    roost.model.script = [call("ask_user", question="Well?")]
    for name in "abc":
        roost.fleet.create(name)
    receipts = [
        hook("POST", "/api/agents/a/messages", {"text": "built", **body}, headers)[1]
        for body, headers in [({}, {"Idempotency-Key": "k"}), ({}, {"Idempotency-Key": '"k"'}), ({"key": "k"}, {})]
    ]
    assert len({receipt["id"] for receipt in receipts}) == len(roost.events("message.queued")) == 1
    assert hook("POST", "/api/agents/a/messages", {"text": "other"}, {"Idempotency-Key": "k"})[0] == 409
    roost.wait("a")

    pages, link = [], "</api/agents?limit=2>"
    while link:
        with full.open("GET", link[1 : link.index(">")]) as page:
            pages.append([agent["name"] for agent in json.load(page)])
            link = page.headers["Link"]
            assert page.headers["X-Total-Count"] == "3"
    assert pages == [["a", "b"], ["c"]]

    with full.open("GET", "/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    numbers = {(sample.name, *sample.labels.values()): sample.value for one in families for sample in one.samples}
    assert [numbers["roost_agents", state] for state in ("idle", "blocked", "working")] == [2, 1, 0]
    assert numbers["roost_open_requests", "question"] == numbers["roost_messages", "running"] == 1

    assert refused(roost.fleet.add_token, "FULL", "read").code == "conflict"
    with full.open("GET", "/api/events") as stream, connect(url) as slow:
        body = b'{"name": "late"}'
        head = "POST /api/agents HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
        slow.sendall(f"{head}Authorization: {full.headers['Authorization']}\r\nContent-Length: 16\r\n\r\n".encode())
        assert b" 100 " in slow.recv(100)
        roost.fleet.remove_token("Full")
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
        slow.sendall(body)
        assert b" 401 " in slow.recv(100)
    assert [token.name for token in roost.fleet.tokens()] == ["send"]
    assert hook("GET", "/api/token")[0] == 200


def test_a_remote_client_gives_away_nothing_of_its_machine(tmp_path, caplog):
    seen = []

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(
                (self.path, self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_PUT = do_PATCH = do_POST

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/roost/"
        environ = {"ROOST_URL": url, "ROOST_TOKEN": "t", "OPENAI_API_KEY": "private", "HOME": str(tmp_path)}
        fleet = Fleet(environ=environ)
        try:
            refused(fleet.spawn, "x", dir="/there")
            refused(fleet.send, "a", "x", create={})
            refused(fleet.update, "a", model="x")
            refused(fleet.set_secret, "A", "b")
            assert "307" in refused(asyncio.run, AsyncFleet(environ=environ).create("a")).message
            for spec in ({"dir": "."}, {"skills": ["~/skills"]}):
                assert "absolute path on that machine" in refused(fleet.spawn, "x", **spec).message
            assert "absolute path on that machine" in refused(fleet.snapshot, "a", "a.tgz").message
            refused(Fleet(url=url + "other", environ=environ).create, "a")
        finally:
            server.shutdown()
    assert [token for _, token, _ in seen] == ["Bearer t"] * 5 + [None]
    assert (seen[0][0], json.loads(seen[0][2])["dir"]) == ("/roost/api/tasks", "/there")
    assert "private" not in str(seen)
    assert list(tmp_path.iterdir()) == []

    assert not caplog.text
    Fleet(url="http://roost.invalid", environ={})  # which connects to nothing yet
    assert "plain HTTP" in caplog.text
    for bad in ("localhost:1", "ftp://localhost", "http://me:hunter2@localhost", "http://localhost:port", "http://"):
        assert "hunter2" not in (error := refused(Fleet, url=bad, environ={})).message
        assert error.code == "invalid_input"


def test_a_listener_that_cannot_start_says_why_and_locks_nobody_out(roost):
    assert "HOST:PORT" in roost.cli("serve", "--listen", "70000", code=2).stderr
    roost.configure("[api]\nlisen = 1\n")
    assert "did you mean 'listen'" in roost.cli("ls", code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        roost.configure(f"[api]\nlisten = {port}\n")
        assert "already in use" in roost.cli("serve", code=1).stderr
        assert "already in use" in roost.cli("up").stderr
        assert "already in use" in roost.cli("doctor").stdout
    running = roost.fleet.restart()
    assert (running.url, running.warnings) == (f"http://127.0.0.1:{port}", [])

    remote = Fleet(url=running.url, token=roost.fleet.add_token("far", "full").token, environ={})
    (roost.home / "cert.pem").write_text("not one")
    roost.configure(f'[api]\nlisten = {port}\ntls_cert = "cert.pem"\n')
    assert "PEM" in refused(remote.restart).message
    assert remote.status().pid == running.pid


def test_remote_waits_and_terminals_outlast_a_crash_but_not_their_token(roost):
    url = listen(roost)
    roost.fleet.down()
    roost.configure(f'[api]\nlisten = "{urlsplit(url).netloc}"\n')
    laptop, hook = (afar(roost, url, roost.fleet.add_token(scope, scope).token) for scope in ("full", "send"))
    roost.model.script = [call("ask_user", question="Well?"), "Done."]
    roost.cli("create", "asker", env=laptop | {"ROOST_GROUP": "far"})
    assert roost.fleet.agent("asker").group == "far"
    assert "Well?" in roost.cli("send", "asker", "go", "--wait", env=hook, code=3).stderr
    waiter = roost.popen("wait", roost.wait("asker").id, "--finished", env=hook)
    follower = roost.popen("events", "-f", "--json", env=laptop)
    seen = [json.loads(follower.stdout.readline())]
    create(roost, "cat")
    local, roost.env = roost.env, {name: value for name, value in (roost.env | laptop).items() if value}
    viewer = Screen(roost, "attach", "a")
    roost.env = local
    viewer.expect("Attaching")
    roost.fleet.keys("a", "before")
    viewer.expect("before")

    roost.kill_supervisor()
    roost.fleet.answer(roost.fleet.requests()[0].id, "Yes")
    assert (waiter.communicate(timeout=PATIENCE_S)[0], waiter.returncode) == ("Done.\n", 0)
    viewer.expect("before", 2)
    viewer.type("after")
    shows(roost, "after")
    while seen[-1]["type"] != "message.ended":
        seen.append(json.loads(follower.stdout.readline()))
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))

    assert [token["scope"] for token in roost.json("token", "ls", env=laptop)] == ["full", "send"]
    assert roost.cli("token", "rm", "full", env=laptop).stdout == "revoked full\n"
    assert "revoked" in follower.communicate(timeout=PATIENCE_S)[1]
    assert (viewer.finish(), follower.returncode) == (2, 2)
    assert b"revoked" in viewer.text
    assert not (roost.outside / "laptop").exists()
