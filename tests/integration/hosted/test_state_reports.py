"""Reports from outside, and how they are weighed."""

import json
from itertools import dropwhile

import pytest

from fake_cli import create, install, reaches, say, shows, turns
from harness import until
from roost import RoostError

GOOD = {"target": "a", "source": "custom:script", "agent": "tui", "state": "working"}
RESUMABLE = {"source": "integration:x", "agent_session_id": "s", "resume_argv": ["tui"]}
REFUSALS = [
    ({"target": "nobody"}, "not_found"),
    ({"target": None}, "not_found"),
    *(({"source": source}, "invalid_source") for source in (None, "heuristic:x", "custom:", "custom:UP", "x:y", 3)),
    *(({"agent": agent}, "agent_mismatch") for agent in (None, "claude")),
    *(({"state": state}, "invalid_state") for state in (None, "busy", [])),
    ({"blocked_reason": "approval"}, "invalid_blocked_reason"),
    ({"state": "blocked", "blocked_reason": "bored"}, "invalid_blocked_reason"),
    *(({"ttl_ms": ttl}, "invalid_ttl") for ttl in (0, True, 1.5, "9")),
    ({"detail": 3}, "invalid_detail"),
    *(({"metadata": metadata}, "invalid_metadata") for metadata in ("x", {"title": 3})),
    *(
        ({"metadata": {"tokens": tokens}}, "invalid_tokens")
        for tokens in ([], {"A": 1}, {"a": True}, dict.fromkeys("abcdefghi", 1))
    ),
    *(({**RESUMABLE, "agent_session_id": id}, "invalid_agent_session_id") for id in (None, "", "a\n", "x" * 201)),
    ({**RESUMABLE, "source": "custom:x"}, "resume_not_allowed"),
    *(
        ({**RESUMABLE, "resume_argv": argv}, "invalid_resume_argv")
        for argv in (None, [], ["/bin/tui"], ["tui", 1], ["tui", "\x1b"], ["tui"] * 17, ["tui", "é" * 512])
    ),
    ({**RESUMABLE, "resume_argv": ["rm"]}, "resume_agent_mismatch"),
    *(({"activity": activity}, "invalid_activity") for activity in ("ls", {}, {"command": "ls", "ok": 1})),
]


@pytest.fixture
def tui(roost):
    install(roost)
    create(roost, "tui")
    reaches(roost, "idle")


def test_each_refusal_has_its_code_and_changes_nothing(roost, tui):
    before = roost.events()
    for fields, code in REFUSALS:
        with pytest.raises(RoostError) as refusal:
            roost.fleet.report(GOOD | fields)
        assert refusal.value.code == code, fields
    assert roost.json("report", "[]", code=2)["error"]["code"] == "invalid_payload"
    assert roost.events() == before
    roost.fleet.create("builtin")
    assert roost.json("report", json.dumps(GOOD), "--target", "builtin", code=2)["error"]["code"] == "agent_mismatch"


def test_the_highest_tier_decides_and_the_newest_metadata_shows(roost, tui):
    roost.fleet.report(GOOD | {"source": "integration:hook-x", "state": "blocked", "blocked_reason": "tool_error"})
    metadata = {"title": " a\x1btitle ", "tokens": {"ctx": 12.5, "long": "x" * 50}}
    roost.fleet.report(GOOD | {"ttl_ms": 10**9, "metadata": metadata, "activity": {"command": "make", "ok": False}})
    roost.kill_supervisor()

    first, second, third = roost.json("why", "a")["reports"]
    assert (first["source"], first["reason"], first["decides"]) == ("integration:hook-x", "tool_error", True)
    assert (second["priority"], second["decides"], third["priority"]) == (50, False, 20)
    assert 60 < second["expires_in_s"] <= 120
    shown = roost.json("show", "a")
    assert (shown["metadata"]["title"], shown["metadata"]["tokens"]) == ("a title", {"ctx": "12.5", "long": "x" * 40})
    assert [(call["hint"], call["ok"]) for call in shown["recent"]] == [('exec("make")', False)]
    assert roost.events("agent.metadata")[0].data["metadata"]["title"] == "a title"


def test_a_report_expires_with_nobody_looking_and_the_queue_moves_on(roost, tui):
    roost.cli("report", "--target", "a", "--agent", "tui", "--state", "working", "--ttl-ms", 2500)
    roost.fleet.send("a", "say hi")
    until(lambda: turns(roost))
    states = dropwhile(lambda event: event.data["source"] != "custom:cli", roost.events("agent.state"))
    reported, afresh, *_ = states
    assert afresh.data["source"] == "heuristic:prompt"
    assert roost.events("message.started")[0].time - reported.time > 2


def test_a_script_inside_the_terminal_can_prove_the_end_of_a_turn(roost):
    create(roost, "bash --norc")
    assert say(roost, "echo built; roost report --agent bash --state done").status == "ok"
    assert say(roost, "roost report --agent bash --state busy; echo $?").reply.endswith("2")


def test_the_last_conversation_that_was_reported_is_resumed(roost, tui):
    for session in "AB":
        argv = ["tui", "--resume", session]
        roost.fleet.report(GOOD | {**RESUMABLE, "state": None, "agent_session_id": session, "resume_argv": argv})
    assert roost.fleet.agent("a").state == "idle"
    roost.cli("stop", "a")
    say(roost, "say hi")
    assert turns(roost)[0]["argv"] == ["--resume", "B"]


def test_a_cli_that_is_typed_into_a_shell_is_recognised_until_it_quits(roost):
    install(roost, profile=True)
    create(roost, "bash --norc")
    reaches(roost, "idle")
    roost.cli("keys", "a", "tui osc", "enter")
    until(lambda: roost.fleet.agent("a").program == "tui")
    assert say(roost, "say hi").status == "ok"
    assert "manifest:tui" in [report.source for report in roost.fleet.why("a").reports]
    roost.cli("keys", "a", "crash", "enter")
    shows(roost, "out of cheese")
    until(lambda: roost.fleet.agent("a").program == "bash")
    assert [report.source[:9] for report in roost.fleet.why("a").reports] == ["heuristic"]


def test_words_in_a_reply_are_not_taken_for_a_dialog(roost):
    install(roost, profile=True)
    create(roost, "tui")
    assert say(roost, "say Run <rm -rf x>?\n[1 yes, 2 no]\n1. a\n2. b").status == "ok"
    assert roost.events("request.opened") == []


def test_the_terminal_answers_queries(roost):
    program = r"""python -c 'import os, time, tty
tty.setraw(0); os.write(1, b"\x1b]7501;?\x1b\\\x1b[c\x1b[6n"); got = b""
while not got.endswith(b"R"): got += os.read(0, 99)
print(got); time.sleep(600)'"""
    create(roost, program)
    shows(roost, r"\x1b]7501;?\x1b\\\x1b[?62;22c\x1b[1;1R")
