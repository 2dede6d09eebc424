"""The real Copilot CLI, Qwen Code and Aider against the scripted server.

.ci/install-components copilot qwen aider
scripts/test tests/real/test_optional_clis.py --numprocesses=1
"""

import threading

import pytest

from harness import alive, kill, until
from roost.testing import HttpError, Reply

pytestmark = pytest.mark.timeout(300)
TERMINALS = ["copilot", "qwen", "aider"]
each_terminal = pytest.mark.parametrize("name", TERMINALS)
each_way = pytest.mark.parametrize(
    ("name", "kind"), [*((name, "terminal") for name in TERMINALS), ("copilot", "acp"), ("qwen", "acp")]
)


def spawn(roost, program, text, kind="terminal", **spec):
    return roost.spawn(text=text, kind=kind, program=program, **{"approval": "ask", **spec}).id


def send(roost, text):
    return roost.fleet.send("a", text).id


def outcome(roost, message):
    receipt = roost.wait(message, finished=True)
    return receipt.status, receipt.reply


def asked(roost, message):
    assert roost.wait(message).needs_a_person
    (request,) = roost.fleet.requests()
    until(lambda: roost.fleet.agent("a").reason == "approval", "it to be blocked")
    return request


def under_way(roost, cli, phrase):
    message = send(roost, phrase)
    until(lambda: cli.heard(phrase) and roost.fleet.agent("a").state == "working", "the model to be asked")
    return message


@each_way
def test_one_conversation_outlives_a_cancel_a_killed_worker_and_a_stop(roost, clis, name, kind):
    cli, fleet, never = clis(name), roost.fleet, threading.Event()
    cli.script(
        {
            "say-hello": ["Hello there.\n\n- it is *me*"],
            "read-this": ["I have read it."],
            "take-forever": [Reply(hold=never)],
            "talk-forever": [Reply("Slowly\n\nand surely\n\n", hold=never)],
            "be-cut-off": [Reply("Slowly", hold=never)],
            "come-back": ["I am back."],
        }
    )

    first = roost.wait(spawn(roost, name, "say-hello", kind))
    assert (first.status, first.reply) == ("ok", "Hello there.\n\n- it is *me*")
    print("TOKENS", first.input_tokens, first.output_tokens)
    session = fleet.agent("a").session
    assert session

    short = "read-this\n\n  indented, 'quoted' $HOME é 漢\nthe end"
    for text in (short, short + "".join(f"\nline {number} of a long paste" for number in range(120))):
        assert outcome(roost, send(roost, text)) == ("ok", "I have read it.")
        assert cli.heard(text) == 1

    for phrase in ("take-forever", "talk-forever"):
        fleet.cancel(message := under_way(roost, cli, phrase))
        assert outcome(roost, message)[0] == "cancelled"
        assert outcome(roost, send(roost, f"come-back from {phrase[:4]}")) == ("ok", "I am back.")
        assert not cli.heard("forevercome-back")

    message = under_way(roost, cli, "be-cut-off")
    cli.script({"the agent's worker ended": ["I went on."], "come-back": ["I am back."]})
    kill(fleet.agent("a").worker_pid)
    assert outcome(roost, message) == ("ok", "I went on.")
    assert cli.heard("say-hello") == cli.heard("Hello there.", "assistant") == 1
    assert cli.heard("be-cut-off")
    before, after = roost.events("program.started")
    assert not alive(before.data["pid"])

    fleet.stop("a")
    assert not alive(after.data["pid"])
    assert outcome(roost, send(roost, "come-back")) == ("ok", "I am back.")
    assert cli.heard("say-hello") == cli.heard("I went on.", "assistant") == 1
    assert fleet.agent("a").session == session


@each_way
def test_a_command_runs_only_when_it_is_approved(roost, clis, name, kind):
    cli, fleet = clis(name), roost.fleet
    command = "echo 'a  b' | tee made.txt"
    cli.script(
        {
            "make-it": [cli.shell(command), "Made."],
            "spoil-it": [cli.shell("touch spoiled.txt"), "I was refused."],
            "come-back": ["I am back."],
        }
    )

    request = asked(roost, message := spawn(roost, name, "make-it", kind))
    print("REQ", request)
    assert command in request.text and not (roost.work / "made.txt").exists()
    fleet.approve(request.id)
    print("R", roost.wait(message), fleet.requests())
    for r in fleet.requests():
        fleet.approve(r.id)
    print("OUT", outcome(roost, message), roost.events("tool.finished"))
    assert (roost.work / "made.txt").read_text() == "a  b\n"

    fleet.deny(asked(roost, message := send(roost, "spoil-it")).id)
    print("DENIED", outcome(roost, message))

    asked(roost, message := send(roost, "spoil-it again"))
    fleet.cancel(message)
    assert outcome(roost, message)[0] == "cancelled"
    assert outcome(roost, send(roost, "come-back")) == ("ok", "I am back.")
    assert not (roost.work / "spoiled.txt").exists() and not fleet.requests()


@each_terminal
def test_a_question_of_trust_or_set_up_is_left_to_a_person_even_when_approval_is_automatic(roost, clis, name):
    cli, fleet = clis(name, trusted=False), roost.fleet
    receipt = roost.wait(spawn(roost, name, "go", approval="auto"))
    assert (receipt.status, receipt.reason) == ("queued", "approval")
    assert fleet.agent("a").state == "blocked"
    assert not roost.events("request.opened") and not cli.requests

    until(lambda: any(each.decides and each.age_s > 1 for each in fleet.why("a").reports), "the dialog to age")
    fleet.keys("a", "enter")
    assert outcome(roost, receipt.id) == ("ok", "Done.")


@each_way
def test_a_bad_request_fails_and_a_refused_key_holds_the_message_until_it_works_again(roost, clis, name, kind):
    cli = clis(name)
    cli.script(
        {
            "go-wrong": [HttpError(400, "the request was malformed")],
            "lose-the-key": [HttpError(401, "the key was revoked")],
            "say-too-much": [Reply("Half", stop="length")],
        }
    )
    failed = roost.wait(spawn(roost, name, "go-wrong", kind), finished=True)
    assert failed.status == "failed" and "the request was malformed" in failed.error

    message = send(roost, "lose-the-key")
    receipt = until(lambda: ((now := roost.fleet.result(message)).cause or now.ended) and now, "it to wait")
    assert (receipt.cause, receipt.needs_a_person) == ("login", True)
    cli.script({"lose-the-key": ["I am back."], "say-too-much": [Reply("Half", stop="length")]})
    assert outcome(roost, message) == ("ok", "I am back.")
    print("CUT", outcome(roost, send(roost, "say-too-much")))
