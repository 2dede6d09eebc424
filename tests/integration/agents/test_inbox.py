"""Order, keys, chats, unread, the cap on running turns, and an agent's life."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import until
from roost import RoostError
from roost.testing import Reply, call


@pytest.fixture
def release(roost):
    """The model echoes each message, but not until this is set."""
    event = threading.Event()
    roost.model.script = lambda request: Reply(f"re: {request.prompt}", hold=event)
    return event


def prompts(roost):
    return [request.prompt for request in roost.model.requests]


def test_messages_run_in_order_with_no_client_and_across_a_crash(roost, release):
    roost.cli("create", "a")
    ids = [roost.cli("send", "a", text).stdout.strip() for text in ("one", "two", "three")]
    until(lambda: roost.model.requests)
    agent = roost.json("show", "a")
    assert (agent["state"], agent["queued"], agent["outcome"]) == ("working", 2, None)
    assert roost.json("result", ids[2], code=124)["status"] == "queued"
    roost.kill_supervisor()
    roost.cli("up")
    release.set()
    until(lambda: "three" in prompts(roost))
    assert [receipt.reply for receipt in roost.fleet.wait(*ids)] == ["re: one", "re: two", "re: three"]
    assert prompts(roost) == ["one", "one", "two", "three"]


def test_chats_run_side_by_side_with_histories_of_their_own(roost, release):
    roost.fleet.create("a")
    for chat in ("main", "telegram:7"):
        roost.fleet.send("a", f"in {chat}", chat=chat)
    until(lambda: len(roost.model.requests) == 2)
    release.set()
    roost.wait(roost.fleet.send("a", "more", chat="telegram:7").id)
    history = json.dumps(roost.model.requests[-1].body)
    assert "re: in telegram:7" in history
    assert "in main" not in history
    assert len(roost.json("messages", "a", "--chat", "telegram:7")) == 4


def test_a_retry_with_the_same_key_makes_one_agent_and_one_message(roost):
    racers = [roost.popen("spawn", "the task", "--key", "k", "--json") for _ in range(4)]
    receipts = [json.loads(racer.communicate()[0]) for racer in racers]
    assert len({(receipt["id"], receipt["agent"]) for receipt in receipts}) == len(roost.json("ls")) == 1
    assert roost.cli("run", "the task", "--key", "k").stdout == "Done.\n"
    assert "other text" in roost.cli("spawn", "another task", "--key", "k", code=2).stderr
    assert len(roost.model.requests) == 1

    roost.cli("rm", receipts[0]["agent"])
    assert roost.json("spawn", "another task", "--key", "k")["id"] != receipts[0]["id"]


def test_the_key_of_a_message_is_its_agents_own(roost):
    first, again, other = (roost.json("send", name, "hi", "--key", "k", "--create")["id"] for name in "aab")
    assert first == again != other
    assert roost.json("send", "a", "bye", "--key", "k", code=2)["error"]["code"] == "conflict"


def test_concurrent_senders_each_get_one_receipt(roost):
    roost.fleet.create("a", memory_window=100)
    fleet = roost.fleet

    def send(number):
        try:
            return fleet.send("a", f"text {number}", key=f"k{number % 30}").id
        except RoostError as error:
            return error.code

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(send, range(60)))
    assert answers.count("conflict") == 30
    assert roost.wait("a").status == "ok"
    assert prompts(roost) == [event.data["text"] for event in roost.events("message.queued")]
    assert len(prompts(roost)) == 30


def test_a_reply_that_comes_after_a_read_is_unread(roost, release):
    roost.spawn()
    until(lambda: roost.model.requests)
    assert [entry["role"] for entry in roost.json("messages", "a")] == ["user"]
    assert not roost.fleet.agent("a").unread
    release.set()
    roost.wait("a")
    assert roost.json("messages", "a", "--peek", "-n", 1)[0]["text"] == "re: go"
    assert roost.fleet.agent("a").unread
    assert "re: go" in roost.cli("messages", "a").stdout
    assert not roost.fleet.agent("a").unread


def test_no_more_turns_run_than_the_cap_allows(roost, release):
    roost.configure("max_running = 2")
    for name in "abcde":
        roost.spawn(name=name, text=name)
    until(lambda: [agent.state for agent in roost.fleet.agents()] == ["working"] * 2 + ["blocked"] * 3)
    assert "a free slot" in roost.fleet.agent("e").waiting_on
    roost.fleet.cancel("c")
    release.set()
    assert [receipt.status for receipt in roost.fleet.wait(*"abcde")] == ["ok", "ok", "cancelled", "ok", "ok"]
    running = 0
    for event in roost.events():
        running += (event.type == "message.started") - (event.type == "message.ended" and event.agent != "c")
        assert running <= 2


def test_cancel_takes_the_current_message_or_all(roost, release):
    roost.spawn(text="one")
    for text in ("two", "three", "four"):
        roost.fleet.send("a", text)
    until(lambda: prompts(roost) == ["one"])
    assert len(roost.json("cancel", "a")) == 1
    until(lambda: prompts(roost) == ["one", "two"])
    assert len(roost.json("cancel", "a", "--queued")) == 3
    assert roost.json("cancel", "a") == []
    assert (roost.fleet.agent("a").state, roost.fleet.agent("a").outcome) == ("done", "cancelled")


@pytest.mark.parametrize("wake", [("start", "a"), ("send", "a", "three")])
def test_a_stopped_agent_keeps_its_queue(roost, release, wake):
    first, second = roost.spawn(text="one"), roost.fleet.send("a", "two")
    until(lambda: roost.model.requests)
    assert roost.json("stop", "a")[0]["state"] == "exited"
    release.set()
    roost.cli("restart")
    assert roost.fleet.result(first.id).status == "cancelled"
    assert "roost start a" in roost.cli("wait", second.id, code=3).stderr
    roost.cli(*wake)
    assert roost.cli("wait", second.id).stdout == "re: two\n"


def test_removal_gives_every_message_a_final_status(roost, release):
    receipts = [roost.spawn(), roost.fleet.send("a", "two"), roost.fleet.send("a", "three")]
    roost.cli("rm", "a")
    for receipt in roost.fleet.wait(*(receipt.id for receipt in receipts)):
        assert (receipt.status, receipt.error) == ("cancelled", "the agent was removed")
    assert roost.json("ls") == []


def test_the_trash_keeps_everything_until_it_is_emptied(roost):
    roost.results(call("write_file", path="draft", content="mine"), dir=None)
    own = Path(roost.fleet.agent("a").dir)
    roost.results(call("write_file", path="draft", content="yours"), name="b")
    roost.cli("rm", "a", "b")
    roost.cli("create", "a")
    assert [agent["name"] for agent in roost.json("trash")] == ["a", "b"]
    assert "--name" in roost.cli("trash", "restore", "a", code=2).stderr
    assert roost.json("trash", "restore", "a", "--name", "old")["dir"] == str(own)
    assert roost.json("messages", "old")[-1]["text"] == "Done."
    assert (own / "draft").read_text() == "mine"

    roost.cli("create", "lodger", "--dir", own)
    roost.cli("rm", "old")
    last_seq = roost.events()[-1].seq
    assert "--yes" in roost.cli("trash", "empty", code=2).stderr
    assert "lodger works in" in roost.cli("trash", "empty", "old", "--yes", code=2).stderr
    roost.cli("rm", "lodger")
    assert "old stays" in roost.cli("trash", "empty", "--yes").stderr
    roost.cli("trash", "empty", "old", "--yes")
    assert roost.json("trash", "ls") == []
    assert not own.exists()
    assert (roost.work / "draft").read_text() == "yours"
    roost.cli("stop", "a")
    assert roost.events()[-1].seq > last_seq + 1, "a seq is never used twice"


def test_wait_on_several(roost):
    roost.model.script = lambda request: Reply("Done.", hold=threading.Event() if request.prompt == "slow" else None)
    roost.spawn(name="quick")
    roost.spawn(name="slow", text="slow")
    roost.cli("create", "idle")
    assert [receipt["status"] for receipt in roost.json("wait", "quick", "slow", "--any")][0] == "ok"  # noqa: RUF015
    assert "running" in roost.cli("wait", "q", "sl", "--timeout", "0.2s", code=124).stdout
    assert roost.json("wait", "idle") == []
    roost.cli("cancel", "slow")
    roost.cli("wait", "quick", "slow", code=1)


def test_groups_scope_listings(roost):
    roost.cli("create", "a", env={"ROOST_GROUP": "red"})
    roost.cli("create", "b", "--group", "blue", env={"ROOST_GROUP": "red"})
    assert [agent["name"] for agent in roost.json("ls", env={"ROOST_GROUP": "red"})] == ["a"]
    assert [agent["group"] for agent in roost.json("ls")] == ["red", "blue"]
