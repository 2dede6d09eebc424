"""A program that leads children of its own, through the MCP server that its worker gives it."""

import json
import shlex
import threading

import pytest

import scenarios
from harness import FAKE_ACP, until
from roost import RoostError
from roost.testing import Reply


def script(*calls):
    return "\n".join(f"mcp {tool} {json.dumps(arguments)}" for tool, arguments in calls)


def replies(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_leader_directs_only_its_children_and_does_not_keep_the_one_slot_from_them(roost):
    roost.configure("max_running = 1\n")
    fleet, release = roost.fleet, threading.Event()
    roost.model.script = lambda request: Reply(f"Did {request.prompt}.", hold=release)
    fleet.create("stranger")
    with pytest.raises(RoostError, match="no team_args"):
        fleet.create("shell", kind="terminal", program="sh", team=True)
    text = script(
        ("send_message", {"agent_id": "one", "message": "first", "system_prompt": "You are one."}),
        ("send_message", {"agent_id": "stranger", "message": "second"}),
        ("spawn_agent", {"task": "third", "agent_id": "three"}),
        ("cancel", {"target": "three"}),
        ("wait", {"targets": ["one"], "timeout": 3600}),
        ("stop_agent", {"agent_id": "stranger"}),
        ("get_messages", {"agent_id": "stranger"}),
        ("spawn_agent", {"task": "fourth", "approval": "auto"}),
    )
    message = roost.spawn(text=text, kind="acp", program=shlex.join(FAKE_ACP), team=True, approval="ask").id
    (turn,) = until(lambda: roost.events("turn.ended"), "the leader to end its turn")
    one, renamed, _, _, waited, *refused = replies(turn.data["reply"])
    assert (one["status"], one["agent_id"]) == ("dispatched", "one") and renamed["agent_id"] != "stranger"
    assert waited["timed_out"] and "End your turn" in waited["message"]
    assert [reply["status"] for reply in refused] == ["error"] * 3 and "no child" in refused[0]["error"]
    assert (fleet.agent("one").parent, fleet.agent("one").spec["approval"]) == ("a", "ask")

    roost.kill_supervisor()
    release.set()
    assert roost.wait(message, finished=True).status == "ok"
    heard = "".join(entry.text for entry in fleet.messages("a") if entry.role == "assistant")
    assert (heard.count("Did first."), heard.count("Did second."), heard.count("Did third.")) == (1, 1, 0)
    assert any("You are one." in request.system for request in roost.model.requests)
    assert fleet.messages("stranger") == []

    text = script(("list_agents", {}), ("get_messages", {"agent_id": "One"}), ("wait", {"targets": ["three"]}))
    listed, read, waited = replies(roost.wait(fleet.send("a", text).id).reply)
    assert [agent["outcome"] for agent in listed["agents"]] == ["ok", "ok", "cancelled"]
    assert read["messages"] == [{"role": "assistant", "content": [{"text": "Did first."}]}]
    assert not waited["timed_out"] and waited["results"][0]["error"] == "cancelled by a"
    again = fleet.send("a", script(("send_message", {"agent_id": "one", "message": "more"})))
    assert "Did more." in roost.wait(again.id).reply and len(fleet.agents()) == 5


def test_a_leader_is_told_what_a_child_waits_on(roost):
    text = script(("send_message", {"agent_id": "one", "message": "first"}))
    message = roost.spawn(scenarios.OVERLOADED, text=text, kind="acp", program=shlex.join(FAKE_ACP), team=True).id
    until(lambda: roost.fleet.result(message).cause, "the child to wait")
    (listed,) = replies(roost.wait(roost.fleet.send("a", script(("list_agents", {}))).id).reply)
    (child,) = listed["agents"]
    assert child["processing"] and "an overload" in child["waiting_on"]
