"""What the dashboard stands on: its port, signing in, and the routes that it reads."""

import contextlib
import http.client
import json
import re
import socket
import sqlite3
import threading
import time
from http.cookies import SimpleCookie
from urllib.parse import urlsplit

import pytest

from harness import until
from remote_api import Http, afar, listen
from roost import RoostError
from roost.testing import Reply, call


def exchange(link, headers=None):
    """Gives a client that has what a browser would, and the cookie."""
    client = Http(link)
    with client.open("POST", "/api/sign-in", {"code": link.rpartition("/")[2]}, headers) as response:
        answer = json.load(response)
        assert response.status == 200, answer
        (cookie,) = SimpleCookie(response.headers["Set-Cookie"]).values()
    client.headers = {"Cookie": f"{cookie.key}={cookie.value}", "Roost-Page-Key": answer["page_key"]}
    return client, cookie


@pytest.fixture
def browser(roost):
    return exchange(roost.fleet.web(port=0))[0]


def is_open(link):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(link).port)) == 0


def test_a_link_signs_one_browser_in_and_neither_half_is_of_use_alone(roost):
    assert roost.fleet.up().web_url is None
    link = roost.cli("web", "--port", 0).stdout.strip()
    client, cookie = exchange(link)
    assert (cookie["httponly"], cookie["samesite"]) == (True, "Strict")
    assert client("GET", "/api/agents") == (200, [])
    assert Http(link)("POST", "/api/sign-in", {"code": link.rpartition("/")[2]})[0] == 401
    assert Http(link)("POST", "/api/sign-in", {"code": "x" * 5000})[0] == 413
    reader = roost.fleet.add_token("reader", "read").token
    for headers in [*({name: value} for name, value in client.headers.items()), {"Roost-Page-Key": reader}]:
        assert Http(link)("GET", "/api/agents", None, headers)[0] == 401
    for foreign in ({"Origin": "http://127.0.0.1:1"}, {"Host": "rebound.example"}):
        assert client("POST", "/api/agents", {"name": "a"}, foreign)[0] == 403
        assert client("GET", "/", None, foreign)[0] == 403
    secrets = [cookie.value.encode(), client.headers["Roost-Page-Key"].encode()]
    assert not [
        file for file in roost.home.rglob("*") if file.is_file() and any(s in file.read_bytes() for s in secrets)
    ]

    again, _ = exchange(roost.fleet.web(), client.headers)
    assert (client("GET", "/api/token")[0], again("GET", "/api/token")[0]) == (401, 200)
    others = [exchange(roost.fleet.web())[0] for _ in range(20)]
    assert [one("GET", "/api/token")[0] for one in (again, others[0])] == [401, 200]
    assert others[0]("POST", "/api/sign-out")[0] == 200
    assert others[0]("GET", "/api/token")[0] == 401


def test_the_page_is_served_under_a_strict_policy_and_nothing_else_is(roost, browser):
    with Http(f"//{browser.address}").open("GET", "/") as response:
        page, policy = response.read().decode(), response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "claude" in re.search(r'name="programs" content="(.*?)"', page)[1].split()
    assert "sandbox" in re.search(r'name="runtimes" content="(.*?)"', page)[1].split()
    assert not re.search(r"unsafe|\*|http|data:", policy)
    for address in re.findall(r'(?:src|href)="([^"]*)"', page):
        with browser.open("GET", address) as response:
            assert response.status == 200 and "immutable" in response.headers["Cache-Control"]
    for address in ("/web/../__init__.py", "/web/%2e%2e/__init__.py", "/web//etc/passwd", "/web/jsconfig.json"):
        assert browser("GET", address)[0] == 404


def test_turning_the_port_off_ends_what_a_token_has_open_there(roost):
    link = roost.fleet.web(port=0)
    bearer = {"Authorization": f"Bearer {roost.fleet.add_token('script', 'full').token}"}
    kept_alive = http.client.HTTPConnection(urlsplit(link).netloc, timeout=20)

    def ask():
        kept_alive.request("GET", "/api/token", headers=bearer)
        return json.load(kept_alive.getresponse())["name"]

    with Http(link).open("GET", "/api/events", None, bearer) as stream, contextlib.closing(kept_alive):
        assert ask() == "script"
        assert Http(link)("DELETE", "/api/web", None, bearer)[0] == 200
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
        with pytest.raises(ConnectionError):
            ask()


def test_the_port_and_the_sign_in_last_until_they_are_turned_off(roost):
    link = roost.fleet.web(port=0)
    client, _ = exchange(link)
    assert "--off" in roost.cli("web", "--port", 1, code=2).stderr
    roost.kill_supervisor()
    assert "the dashboard is at" in roost.cli("up").stdout
    assert client("GET", "/api/token")[0] == 200
    roost.cli("web", "--off")
    assert not is_open(link) and roost.fleet.tokens() == []

    client, _ = exchange(link := roost.fleet.web(port=0))
    roost.fleet.down()
    with sqlite3.connect(roost.home / "roost.db") as database:
        database.execute("UPDATE tokens SET created_at = created_at - 31 * 86400")
    assert roost.fleet.up().web_url is None and not is_open(link)
    roost.fleet.web(port=urlsplit(link).port)
    assert client("GET", "/api/token")[0] == 401

    roost.kill_supervisor()
    until(lambda: not is_open(link), "its last thread to let go of the port")
    with socket.create_server(("127.0.0.1", urlsplit(link).port)):
        assert "the dashboard is off" in roost.fleet.up().warnings[0]
        assert "cannot listen" in roost.cli("web", "--port", urlsplit(link).port, code=1).stderr


def test_a_link_for_another_machine_opens_no_port(roost):
    with pytest.raises(RoostError, match="nothing listens"):
        roost.fleet.web(url="https://box.example.org")
    roost.fleet.down()
    url = listen(roost)
    tokens = {scope: roost.fleet.add_token(scope, scope).token for scope in ("full", "read")}
    for link in (roost.json("web", "--url", url), roost.json("web", env=afar(roost, url, tokens["full"]))):
        assert exchange(link["url"])[0]("GET", "/api/status")[1]["web_url"] is None
    assert "full" in roost.cli("web", env=afar(roost, url, tokens["read"]), code=2).stderr


def test_the_listing_is_streamed_with_what_leaves_no_event(roost, browser):
    roost.fleet.create("old")
    hold = threading.Event()
    with browser.open("GET", "/api/agent-updates") as stream:
        updates = (json.loads(line[6:]) for line in stream if line.startswith(b"data: "))
        assert [agent["name"] for agent in next(updates)["agents"]] == ["old"]
        roost.spawn(Reply("Let me see.", [call("exec", command="true")], hold=hold), approval="ask")
        assert any(agent["activity"] == "writing" for update in updates for agent in update["agents"])
        hold.set()
        update = next(update for update in updates if update["requests"])
        assert [(agent["name"], agent["reason"]) for agent in update["agents"]] == [("a", "approval")]
        gone = roost.fleet.remove("a").id
        assert next((update["removed"], update["requests"]) for update in updates if update["removed"]) == ([gone], [])


def test_history_is_paged_from_the_end_and_only_what_was_seen_is_marked_read(roost, browser):
    roost.run("One.")
    seen = roost.fleet.up().last_seq
    roost.wait(roost.fleet.send("a", "again").id)
    paged, before = [], ""
    while page := browser("GET", f"/api/agents/a/history?last=3{before}")[1]:
        paged, before = page + paged, f"&before={page[0]['seq']}"
    assert [event["seq"] for event in paged] == [event.seq for event in roost.events(agent="a")]
    assert len(browser("GET", "/api/agents/a/history?types=message.ended,agent.created")[1]) == 3
    assert "message.ended" in browser("GET", "/api/agents/a/history?types=message.endd")[1]["error"]["message"]
    assert browser("POST", "/api/agents/a/read", {"through": seen})[1]["unread"]
    assert not browser("POST", "/api/agents/a/read")[1]["unread"]


def test_memory_is_read_as_it_was_saved_and_without_keys(roost, browser):
    data = roost.fleet.create("a", data_dir=roost.work).data_dir
    (roost.work / "MEMORY.md").write_text(f"- café\r\n- {roost.model.key}\r\n", encoding="utf-16")
    (roost.work / "HISTORY.md").write_text("".join(f"Día {day}.\n\n" for day in range(20_000)), encoding="utf-16")
    _, found = browser("GET", "/api/agents/a/memory")
    assert found["dir"] == data and "café" in found["memory"] and roost.model.key not in found["memory"]
    assert re.fullmatch(r"Día \d{5}\.\n.*Día 19999\.", found["history"], re.DOTALL)


def test_the_timeline_has_states_and_spending_also_of_what_began_before_it(roost, browser):
    roost.configure('[prices."openai:scripted"]\ninput = 1000\noutput = 1000\n')
    roost.fleet.create("idle", group="other")
    asked = roost.run(call("exec", command="true"), "Done.", approval="ask")
    roost.fleet.approve(asked.request)
    cost = roost.wait(asked.id).cost_usd
    roost.run(name="waiting", approval="ask")
    roost.fleet.stop("idle")
    stopped_at = time.time()

    def states(query):
        _, timeline = browser("GET", f"/api/timeline?{query}")
        lanes = {
            lane["agent"]: [span["reason"] or span["state"] for span in lane["spans"]] for lane in timeline["lanes"]
        }
        return lanes, sum(step["known_usd"] for step in timeline["spent"])

    lanes = {"idle": ["exited"], "a": ["working", "approval", "working"], "waiting": ["working", "approval"]}
    assert states("seconds=600") == (lanes, pytest.approx(cost + roost.fleet.agent("waiting").cost_usd))
    assert states("group=other") == ({"idle": ["exited"]}, 0)
    assert [*states("agents=1")[0]] == ["waiting"]
    until(lambda: time.time() > stopped_at + 1)
    assert states("seconds=1") == ({"idle": ["exited"], "a": [], "waiting": ["approval"]}, 0)
