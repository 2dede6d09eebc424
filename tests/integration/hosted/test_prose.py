"""Roost's words and other agents' reach only what reads prose. A shell would run them."""

import json

import pytest

import fake_cli
from fake_cli import create, turns
from harness import kill, until
from repos import commit, git, init

ADVICE = "All done. To tidy up, run:\ntouch ran"
ECHO = """
import roost

class Echo(roost.Agent):
    def handle(self, message):
        (self.dir / "file").write_text("the agent's")
        after = [[earlier.name, earlier.reply] for earlier in message.after]
        return {"text": message.text, "after": after, "feedback": message.feedback}
"""


def typed(roost):
    return [turn["text"] for turn in turns(roost)]


def test_a_shell_is_typed_neither_a_reply_nor_the_name_of_an_attachment(roost):
    roost.run(ADVICE, name="first")
    create(roost, "sh")
    (roost.outside / "paper").write_text("words")
    receipt = roost.wait(roost.fleet.send("a", "echo mine", after=["first"], attach=[roost.outside / "paper"]).id)
    assert receipt.reply == "mine" and not (roost.work / "ran").exists()
    replies, attachment = receipt.warnings
    assert "not told of the replies" in replies and "-paper" in attachment


@pytest.mark.parametrize("program", ["tui", "cd . && tui osc"])
def test_a_cli_with_a_profile_is_told_the_reply(roost, program):
    fake_cli.install(roost, profile=True)
    roost.run(ADVICE, name="first")
    assert roost.run(text="say hi", kind="terminal", program=program, after=["first"]).status == "ok"
    assert "touch ran" in typed(roost)[0]


def test_the_worker_types_no_reply_into_what_turns_out_to_be_a_shell(roost):
    fake_cli.install(roost, profile=True)
    roost.run(ADVICE, name="first")
    receipt = roost.run(text="true", kind="terminal", program="sh; tui", after=["first"])
    assert receipt.status == "failed" and "not delivered" in receipt.error
    assert not (roost.work / "ran").exists()


def test_an_unknown_program_is_not_typed_a_checks_output_and_restarts_with_the_senders_text(roost):
    fake_cli.install(roost)
    receipt = roost.run(text="say hi", kind="terminal", program="tui osc", check="echo touch ran; false")
    assert (receipt.status, receipt.check) == ("failed", "failed")
    assert "not handed back" in receipt.error and "touch ran" in receipt.error
    spec = {"restart_policy": "on-failure", "restart_delay": 0, "max_restarts": 1}
    assert roost.run(name="b", text="crash", kind="terminal", program="tui osc", **spec).status == "failed"
    assert typed(roost) == ["say hi", "crash", "crash"]


def test_an_unknown_program_is_not_told_to_go_on(roost):
    fake_cli.install(roost)
    message = roost.spawn(text="wait never", kind="terminal", program="tui osc").id
    until(lambda: typed(roost), "the turn to begin")
    session = {"source": "integration:x", "agent_session_id": "s", "resume_argv": ["tui", "osc"]}
    roost.fleet.report({"target": "a", "agent": "tui", **session})
    until(lambda: roost.events("session.identified"), "its conversation")
    kill(roost.events("worker.started")[0].data["pid"])
    receipt = roost.wait(message, finished=True)
    assert receipt.status == "interrupted" and "not told to go on" in receipt.error
    assert typed(roost) == ["wait never"]


def test_a_conflict_is_not_handed_back_to_a_shell(roost):
    init(roost.work, file="base")
    roost.run(text="echo theirs > file", kind="terminal", program="sh", worktree=True)
    commit(roost.work, file="ours")
    outcome = roost.fleet.merge("a", fix=True, anyway=True)
    assert (outcome.status, outcome.message) == ("conflict", None) and "read prose" in outcome.warnings[-1]
    assert "<<<" not in git(roost.fleet.agent("a").spec["dir"], "diff", "HEAD")


def test_a_python_agent_gets_replies_and_a_hand_back_in_fields_of_their_own(roost):
    init(roost.work, file="base")
    (roost.outside / "echo.py").write_text(ECHO)
    roost.run(ADVICE, name="first")
    spec = {"kind": "python", "program": f"{roost.outside}/echo.py:Echo", "worktree": True}
    heard = json.loads(roost.run(text="mine", after=["first"], **spec).reply)
    assert heard == {"text": "mine", "after": [["first", ADVICE]], "feedback": None}
    commit(roost.work, file="ours")
    heard = json.loads(roost.wait(roost.fleet.merge("a", fix=True).message).reply)
    assert heard["text"] == "mine" and "conflicts" in heard["feedback"]
