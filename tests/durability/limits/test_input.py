"""What a person or a client sends."""

import io
import json
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import until
from limit_checks import FAR, bomb, many, refused, shrunk, sparse
from remote_api import Http
from roost import RoostError
from roost.core import limits
from roost.testing import call


@pytest.fixture
def http(roost, name):
    return Http(roost.fleet.web(port=0), roost.fleet.add_token(name, "full").token)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces it")
def test_the_cap_holds_in_the_supervisor_and_its_workers(roost, name):
    (result,) = roost.results(call("exec", command="python -S -c 'bytearray(2**29)'"), name=name)
    assert "MemoryError" in result
    assert psutil.Process(roost.fleet.status().pid).rlimit(psutil.RLIMIT_DATA) == (2**29, 2**29)


@pytest.mark.limit("MESSAGE_BYTES")
def test_a_message(roost, name):
    most = "é" * (limits.MESSAGE_BYTES // 2)
    roost.cli("send", name, "-", "--create", "--wait", input=most)
    with refused("limit of 1 MiB"):
        roost.fleet.send(name, most + "x")
    for command in (["send", name, "-"], ["chat", name]):
        with open("/dev/zero", "rb") as endless:
            client = roost.popen(*command, stdin=endless)
        assert "limit of 1 MiB" in client.communicate()[1] and client.returncode == 2
    assert [request.prompt for request in roost.model.requests] == [most]


@pytest.mark.limit("ATTACHMENT_BYTES", "ATTACHMENTS")
def test_attachments(roost, name):
    *files, surplus = sorted(many(roost.work / "files", limits.ATTACHMENTS + 1).iterdir())
    sparse(files[0], limits.ATTACHMENT_BYTES)
    assert roost.run(name=name, attach=files).status == "ok"
    with refused("at most 20 attachments"):
        roost.fleet.send(name, "go", attach=[*files, surplus])
    with refused("limit of 20 MiB"):
        roost.fleet.send(name, "go", attach=[files[0], sparse(surplus, 1)])
    assert "limit of 20 MiB" in roost.cli("send", name, "go", "--attach", sparse(surplus, FAR), code=2).stderr


@pytest.mark.limit("HTTP_BODY_BYTES", "HTTP_BODY_MARKS", "PUBLIC_BODY_BYTES", "REPORT_BYTES")
def test_bodies(roost, http, name):
    def refusal(body, headers=None, path="/api/agents"):
        return http("POST", path, body, headers)[1]["error"]["message"]

    most = json.dumps({"name": name}).encode().ljust(limits.HTTP_BODY_BYTES)
    assert http("POST", "/api/agents", most)[0] == 201
    assert "limit of 32 MiB" in refusal(None, {"Content-Length": str(len(most) + 1)})
    assert "limit of 32 MiB" in refusal(iter([most, b" "]))
    assert "must be a JSON object" in refusal(bomb(), {"Content-Encoding": "gzip"})  # no body is unpacked

    lists = b'{"x":[' + b",".join([b"[[[[]]]]"] * ((limits.HTTP_BODY_MARKS - 1) // 5)) + b",0" * 4
    assert "unknown key 'x'" in refusal(lists + b"]}")
    assert "limit of 2,500,000 commas" in refusal(lists + b",0]}")

    code = b'{"code": "wrong"}'.ljust(limits.PUBLIC_BODY_BYTES)
    assert "has been used" in refusal(code, path="/api/sign-in")
    assert "limit of 4 KiB" in refusal(code + b" ", path="/api/sign-in")

    for room, words in ((500, "no agent"), (0, "limit of 1 MiB")):  # the fields that are left out count too
        assert words in refusal({"target": "x" * (limits.REPORT_BYTES - room)}, path="/api/agent-reports")


@pytest.mark.limit("NAME_CHARS", "LABEL_CHARS", "DURATION_S", "SPEC_BYTES", "PARAMS_BYTES", "NESTING")
def test_a_spec(roost):
    def nested(depth):
        return json.loads('{"a":' * depth + "1" + "}" * depth)

    (roost.work / "bot.py").touch()
    name, fleet = "n" * limits.NAME_CHARS, roost.fleet
    with refused("1 to 63"):
        fleet.create(name + "n")
    spec = fleet.create(name, kind="python", program=f"{roost.work}/bot.py:Bot", description="", stopped=True).spec
    room = limits.SPEC_BYTES - len(json.dumps(spec, separators=(",", ":"), ensure_ascii=False).encode())
    params = limits.PARAMS_BYTES - len('{"a":""}')
    for field, most, more, words in (
        ("description", "x" * room, "x" * (room + 1), "limit of 1 MiB"),
        ("group", "g" * limits.LABEL_CHARS, "g" * (limits.LABEL_CHARS + 1), "1 to 200"),
        ("max_time", limits.DURATION_S, limits.DURATION_S + 1, "at most 366d"),
        ("params", {"a": "x" * params}, {"a": "x" * (params + 1)}, "limit of 64 KiB"),
        ("params", nested(limits.NESTING - 1), nested(limits.NESTING), "more than 64 deep"),  # the body is one level
    ):
        fleet.update(name, **{field: most})
        with refused(words):
            fleet.update(name, **{field: more})
        assert fleet.agent(name).spec[field] == most
        fleet.update(name, **{field: None})


@pytest.mark.limit("SCHEDULES", "SHORTEST_INTERVAL_S", "DEPENDENCIES")
def test_schedules_and_dependencies(roost, name):
    fleet = roost.fleet
    fleet.create(name)
    with refused("1 s"):
        fleet.schedule(name, "go", every=limits.SHORTEST_INTERVAL_S - 0.01)
    fleet.pause_schedule(fleet.schedule(name, "go", every=limits.SHORTEST_INTERVAL_S).id)
    for _ in range(limits.SCHEDULES - 1):
        fleet.schedule(name, "go", every="1d")
    with refused("limit of 100 schedules"):
        fleet.schedule(name, "go", every="1d")
    assert len(fleet.schedules(name)) == limits.SCHEDULES

    assert roost.wait(fleet.send(name, "go", after=["first"] * limits.DEPENDENCIES).id).status == "ok"
    with refused("at most 100"):
        fleet.send(name, "go", after=["first"] * (limits.DEPENDENCIES + 1))


@pytest.mark.limit("INBOX_MESSAGES")
def test_an_inbox(roost, name):
    """A snapshot brings all but the last 20 in one commit, and senders race for those places."""
    fleet, template, full = roost.fleet, roost.outside / "template.tgz", roost.outside / "full.tgz"
    roost.run(name=f"{name}.template")
    fleet.snapshot(f"{name}.template", template)
    with tarfile.open(template) as source, tarfile.open(full, "w:gz", compresslevel=1) as target:
        for member in source:
            data = source.extractfile(member).read() if member.isfile() else b""
            if member.name == "events.jsonl":
                queued = next(
                    event for event in map(json.loads, data.splitlines()) if event["type"] == "message.queued"
                )
                queued["data"]["key"] = None
                copies = (queued | {"seq": seq + 1, "message": f"m_{seq}"} for seq in range(limits.INBOX_MESSAGES - 20))
                data = "".join(f"{json.dumps(event)}\n" for event in copies).encode()
            member.size = len(data)
            target.addfile(member, io.BytesIO(data))
    roost.model.script = [call("ask_user", question="Well?")]
    fleet.restore(full, name=name)

    def refusal(number):
        try:
            fleet.send(name, str(number))
        except RoostError as error:
            return error.code
        return None

    with ThreadPoolExecutor(16) as pool:
        assert [code for code in pool.map(refusal, range(25)) if code] == ["inbox_full"] * 5
    until(lambda: fleet.agent(name).state == "blocked")
    assert fleet.agent(name).queued == limits.INBOX_MESSAGES - 1
    assert "limit of 10,000 messages" in roost.cli("send", name, "more", code=2).stderr
    fleet.cancel(name)
    assert fleet.send(name, "more").status == "queued"
    until(lambda: fleet.agent(name).state == "blocked")  # or it would work through them, under the next test's script


@pytest.mark.limit("TOKENS")
def test_tokens(roost):
    fleet = roost.fleet
    with shrunk(roost, TOKENS=len(fleet.tokens()) + 1):
        fleet.add_token("last", "read")
        with refused("there may be at most", "tokens"):
            fleet.add_token("more", "read")
    assert {"last", "more"} & {token.name for token in fleet.tokens()} == {"last"}


@pytest.mark.limit("BROWSERS", "BROWSER_S", "SIGN_IN_CODE_S")
def test_browsers(roost):
    def sign_in(link):
        client = Http(link)
        with client.open("POST", "/api/sign-in", {"code": link.rpartition("/")[2]}) as response:
            cookie, answer = response.headers.get("Set-Cookie", "").partition(";")[0], json.load(response)
        client.headers = {"Cookie": cookie, "Roost-Page-Key": answer.get("page_key", "")}
        return client

    def are_in(*browsers):
        return [browser("GET", "/api/status")[0] == 200 for browser in browsers]

    browsers = [sign_in(roost.fleet.web(port=0)) for _ in range(limits.BROWSERS + 1)]
    assert are_in(*browsers) == [False] + [True] * limits.BROWSERS
    with shrunk(roost, SIGN_IN_CODE_S=0):
        assert are_in(sign_in(roost.fleet.web(port=0)), browsers[-1]) == [False, True]
    with shrunk(roost, BROWSER_S=0):
        assert are_in(browsers[-1]) == [False]


@pytest.mark.limit("SECRETS", "SECRET_BYTES")
def test_secrets(roost):
    most = "s" * limits.SECRET_BYTES
    roost.fleet.set_secret("A", most, password="correct horse battery")
    with refused("limit of 32 KiB"):
        roost.fleet.set_secret("A", most + "x")
    with open("/dev/zero", "rb") as endless:
        assert "limit of 32 KiB" in roost.popen("secret", "set", "A", stdin=endless).communicate()[1]
    with shrunk(roost, SECRETS=1), refused("limit is 1 secrets"):
        roost.fleet.set_secret("B", "one too many")
    assert [secret.name for secret in roost.fleet.secrets()] == ["A"]
    roost.fleet.remove_secret("A")


@pytest.mark.limit("HISTORY_EVENTS", "HISTORY_BYTES", "TIMELINE_EVENTS")
def test_pages_of_events(roost, http, name):
    began = time.time()
    roost.fleet.create(name, stopped=True, max_steps=1)
    for letter in "abcdef":
        roost.fleet.update(name, description=letter * (limits.HISTORY_BYTES // 4 - 10_000))
    status, page = http("GET", f"/api/agents/{name}/history?last={limits.HISTORY_EVENTS}")
    assert (status, len(page)) == (200, 5)  # the one that crosses the limit is the last
    assert "5000" in http("GET", f"/api/agents/{name}/history?last={limits.HISTORY_EVENTS + 1}")[1]["error"]["message"]

    for most, truncated in ((page[-1]["seq"] + 20, False), (5, True)):
        with shrunk(roost, TIMELINE_EVENTS=most):
            timeline = http("GET", "/api/timeline")[1]
        assert (timeline["truncated"], timeline["start"] > began - 1) == (truncated, truncated)
