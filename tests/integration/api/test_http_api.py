"""The API as a program with no Roost client sees it."""

import http.client
import json
import socket

import pytest

from remote_api import Http, listen
from roost.testing import call


class Api:
    def __init__(self, roost):
        self.path = roost.fleet.up().socket

    def open(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self.path)
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection.getresponse()

    def __call__(self, *request, **options):
        with self.open(*request, **options) as response:
            return response.status, json.load(response)


@pytest.fixture
def http_api(roost):
    return Api(roost)


def next_event(stream):
    fields = dict(line.decode().rstrip("\n").split(": ", 1) for line in iter(stream.readline, b"\n"))
    event = json.loads(fields["data"])
    assert int(fields["id"]) == event["seq"]
    return event


def test_the_life_of_an_agent(roost, http_api):
    roost.model.script = [call("exec", command="pwd"), "Done."]
    status, agent = http_api("POST", "/api/agents", {"name": "a", "approval": "auto", "max_time": "10m"})
    assert (status, agent["state"], agent["source"], agent["spec"]["max_time"]) == (
        201,
        "idle",
        "integration:roost",
        600,
    )
    promised = "id name kind runtime state reason source activity waiting_on outcome unread queued dir branch"
    assert {*promised.split(), "worker_pid", "cost_usd"} <= agent.keys()
    assert agent["dir"].startswith(str(roost.home / "agents" / agent["id"]))

    status, receipt = http_api("POST", "/api/agents/a/messages", {"text": "go", "key": "k"})
    assert (status, receipt["status"], receipt["agent"]) == (202, "queued", "a")
    _, receipt = http_api("GET", f"/api/messages/{receipt['id']}?wait=60")
    assert (receipt["status"], receipt["reply"], receipt["error"]) == ("ok", "Done.", None)
    assert roost.model.requests[-1].results == [f"{agent['dir']}\n[exit code 0]"]
    assert http_api("GET", "/api/agents")[1] == roost.json("ls")
    _, transcript = http_api("GET", "/api/agents/a/messages?tools=true")
    assert [entry["role"] for entry in transcript] == ["user", "tool", "assistant"]

    assert http_api("PATCH", "/api/agents/A", {"max_time": None})[1]["spec"]["max_time"] is None
    assert http_api("DELETE", "/api/agents/a")[0] == 200
    assert http_api("GET", "/api/agents/a")[0] == 404


def test_refusals_are_json_with_a_stable_code(roost, http_api):
    http_api("POST", "/api/agents", {"name": "a"})
    before = roost.events()
    cases = [
        (("POST", "/api/agents", "{"), 400, "invalid_input"),
        (("POST", "/api/agents", "[]"), 400, "invalid_input"),
        (("POST", "/api/agents", b'{"name": "\xff"}'), 400, "invalid_input"),
        (("POST", "/api/agents", '{"name": "\\ud800"}'), 400, "invalid_input"),
        (("POST", "/api/agents", '{"env": ' + "[" * 100_000), 400, "invalid_input"),
        (("POST", "/api/agents", {}), 400, "invalid_input"),
        (("POST", "/api/agents", {"name": "b", "max_step": 1}), 400, "invalid_input"),
        (("POST", "/api/agents", {"name": "b", "dir": "relative"}), 400, "invalid_input"),
        (("POST", "/api/agents", {"name": "b", "approval": ["ask"]}), 400, "invalid_input"),
        (("POST", "/api/agents", {"name": "b", "model": "nobody:x"}), 400, "unknown_model"),
        (("POST", "/api/agents", {"name": "a"}), 409, "conflict"),
        (("POST", "/api/agents/a/messages", {"text": 7}), 400, "invalid_input"),
        (("POST", "/api/agents/a/messages", {"text": "x" * (2**20 + 1)}), 413, "too_large"),
        (("POST", "/api/agents/a/messages", None, {"Content-Length": str(33 * 2**20)}), 413, "too_large"),
        (("POST", "/api/agents/b/messages", {"text": "x"}), 404, "not_found"),
        (("GET", "/api/agents/%ff%00"), 400, "invalid_input"),
        (("GET", "/api/agents/a/messages?last=-1"), 400, "invalid_input"),
        (("GET", "/api/messages/a"), 404, "not_found"),
        (("GET", "/api/messages/m_0?wait=nan"), 400, "invalid_input"),
        (("GET", "/api/events?agent=b"), 404, "not_found"),
        (("GET", "/nowhere"), 404, "not_found"),
        (("PUT", "/api/agents"), 405, "not_found"),
    ]
    for request, status, code in cases:
        answer = http_api(*request)
        assert (answer[0], answer[1]["error"]["code"]) == (status, code), (str(request)[:200], answer)
    assert roost.events() == before


def test_the_event_stream_resumes_without_gaps(roost, http_api):
    roost.run()
    with http_api.open("GET", "/api/events") as stream:
        assert stream.headers["Content-Type"] == "text/event-stream"
        seen = [next_event(stream) for _ in range(3)]
    with http_api.open("GET", "/api/events", headers={"Last-Event-ID": str(seen[-1]["seq"])}) as stream:
        roost.fleet.stop("a")
        while seen[-1]["type"] != "agent.stopped":
            seen.append(next_event(stream))
    assert seen == [json.loads(line) for line in roost.cli("events", "--json").stdout.splitlines()]
    assert {"seq", "agent", "time", "type", "data"} <= seen[0].keys()


@pytest.mark.parametrize("over", ["socket", "tcp"])
def test_a_reader_that_stalls_holds_nobody_up_and_misses_nothing(roost, over):
    http_api = Http(listen(roost), roost.fleet.add_token("slow", "read").token) if over == "tcp" else Api(roost)
    roost.model.script = [call("ask_user", question="Hold on")]
    with http_api.open("GET", "/api/events") as stream:
        roost.run()
        for number in range(30):
            roost.fleet.send("a", f"{number} " + "x" * 400_000)
        expected = [event.seq for event in roost.events()]
        assert [next_event(stream)["seq"] for _ in expected] == expected


def test_the_openapi_document_describes_the_routes(http_api):
    _, document = http_api("GET", "/api/openapi.json")
    assert document["paths"]["/api/agents/{name}"].keys() == {"get", "patch", "delete"}
    body = document["paths"]["/api/agents"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert body["required"] == ["name"]
    assert "max_steps" in body["properties"]
    references = {part.split('"')[0] for part in json.dumps(document).split("#/components/schemas/")[1:]}
    assert "Receipt" in references
    assert references <= document["components"]["schemas"].keys()
    assert "#/$defs" not in json.dumps(document)
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations if operation["summary"]}) == len(operations)
    listing = document["paths"]["/api/agents"]["get"]
    assert [parameter["name"] for parameter in listing["parameters"]] == ["group", "limit", "offset"]
