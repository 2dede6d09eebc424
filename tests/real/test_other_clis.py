"""The real Copilot CLI, Qwen Code and Aider against the scripted server."""

import threading

import pytest

from cli_turns import outcome, send, spawn
from harness import alive, kill, until
from roost.testing import HttpError, Reply, call

pytestmark = pytest.mark.timeout(180)
TERMINALS = ["copilot", "qwen", "aider"]
SCREENFUL = "".join(f"- point {number}\n" for number in range(60))  # so that a scroll bar is drawn beside a dialog
each_terminal = pytest.mark.parametrize("name", TERMINALS)
each_way = pytest.mark.parametrize(("name", "kind"), [*((name, "terminal") for name in TERMINALS), ("qwen", "acp")])


def asked(roost, message):
    assert roost.wait(message).reason == "approval"
    (request,) = roost.fleet.requests()
    assert request.kind == "approval"
    return request


def under_way(roost, cli, phrase):
    message = send(roost, phrase)
    until(lambda: cli.heard(phrase) and roost.fleet.agent("a").state == "working", "the model to be asked")
    return message


def program_pid(roost):
    return roost.events("program.started")[-1].data["pid"]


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
    if name == "aider":  # it counts the tokens of a streamed reply by itself
        assert first.input_tokens > 1000 and first.output_tokens == 9
    else:
        assert (first.input_tokens, first.output_tokens) == ((100, 20) if kind == "terminal" else (None, None))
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

    message, killed = under_way(roost, cli, "be-cut-off"), program_pid(roost)
    cli.script({"the agent's worker ended": ["I went on."], "come-back": ["I am back."]})
    kill(fleet.agent("a").worker_pid)
    assert outcome(roost, message) == ("ok", "I went on.")
    assert cli.heard("say-hello") == cli.heard("Hello there.", "assistant") == 1
    assert cli.heard("be-cut-off")
    assert not alive(killed) and alive(stopped := program_pid(roost))

    fleet.stop("a")
    assert not alive(stopped)
    assert outcome(roost, send(roost, "come-back")) == ("ok", "I am back.")
    assert cli.heard("say-hello") == cli.heard("I went on.", "assistant") == 1
    assert fleet.agent("a").session == session


@pytest.mark.parametrize(
    ("name", "kind", "after_a_denial"),
    [("copilot", "terminal", "cancelled"), ("qwen", "terminal", "cancelled"), ("qwen", "acp", "ok")],
)
def test_a_command_runs_only_when_it_is_approved_or_allowed(roost, clis, name, kind, after_a_denial):
    cli, fleet = clis(name), roost.fleet
    command = "echo 'a  b' | tee made.txt"
    cli.script(
        {
            "make-it": [Reply(SCREENFUL, [cli.shell(command)]), "Made."],
            "do-the-usual": [cli.shell("mkdir usual"), "As usual."],
            "spoil-it": [cli.shell("touch spoiled.txt"), "I was refused."],
            "come-back": ["I am back."],
        }
    )

    request = asked(roost, message := spawn(roost, name, "make-it", kind, allow=["exec(mkdir *)"]))
    assert (request.tool, request.text) == ("exec", command) and not (roost.work / "made.txt").exists()
    fleet.approve(request.id)
    assert outcome(roost, message) == ("ok", "Made.")
    assert (roost.work / "made.txt").read_text() == "a  b\n"
    assert [event.data["ok"] for event in roost.events("tool.finished")] == [True]

    assert outcome(roost, send(roost, "do-the-usual")) == ("ok", "As usual.")
    assert (roost.work / "usual").is_dir()

    fleet.deny(asked(roost, message := send(roost, "spoil-it")).id)
    assert outcome(roost, message)[0] == after_a_denial

    asked(roost, message := send(roost, "spoil-it again"))
    fleet.cancel(message)
    assert outcome(roost, message)[0] == "cancelled"
    assert outcome(roost, send(roost, "come-back")) == ("ok", "I am back.")
    assert not (roost.work / "spoiled.txt").exists() and not fleet.requests()


def test_qwen_asks_before_it_writes_a_file_and_takes_an_answer_to_its_question(roost, clis):
    cli, fleet, file = clis("qwen"), roost.fleet, roost.work / "new.txt"
    options = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]
    question = {"header": "Colour", "question": "Which colour?", "options": options, "multiSelect": False}
    write = Reply(SCREENFUL, [call("write_file", file_path=str(file), content="some words\n")])
    cli.script({"write-it": [write, call("ask_user_question", questions=[question]), "Thanks."]})

    request = asked(roost, message := spawn(roost, "qwen", "write-it"))
    assert "new.txt" in request.text and "some words" in request.text and not file.exists()
    fleet.approve(request.id)
    assert roost.wait(message).reason == "question"
    (request,) = fleet.requests()
    assert request.kind == "question" and "Which colour?" in request.text
    fleet.answer(request.id, "Blue")
    assert outcome(roost, message) == ("ok", "Thanks.")
    assert cli.heard("Blue", "result") == 1 and file.read_text() == "some words\n"
    assert [event.data["name"] for event in roost.events("tool.finished")] == ["write_file"]


def test_aider_runs_a_suggested_command_only_when_it_is_approved(roost, clis):
    cli, fleet = clis("aider"), roost.fleet
    command = "echo 'a  b' | tee made.txt"
    make, spoil = cli.shell(command), cli.shell("touch spoiled.txt")
    cli.script({"make-it": [make], "spoil-it": [spoil], "come-back": ["I am back."]})

    request = asked(roost, message := spawn(roost, "aider", "make-it"))
    assert request.text.endswith(f"{command}\nRun shell command?") and not (roost.work / "made.txt").exists()
    fleet.approve(request.id)
    request = asked(roost, message)
    assert request.text == "Add command output to the chat?"
    fleet.approve(request.id)
    assert outcome(roost, message) == ("ok", make)
    assert (roost.work / "made.txt").read_text() == "a  b\n"

    fleet.deny(asked(roost, message := send(roost, "spoil-it")).id)
    assert outcome(roost, message) == ("ok", spoil)
    assert cli.heard(f"Output from {command}\na  b")

    asked(roost, message := send(roost, "spoil-it again"))
    fleet.cancel(message)
    assert outcome(roost, message)[0] == "cancelled"
    assert outcome(roost, send(roost, "come-back")) == ("ok", "I am back.")
    assert not (roost.work / "spoiled.txt").exists() and not fleet.requests()


def test_every_call_is_counted_when_aider_asks_again_by_itself(roost, clis):
    cli = clis("aider")
    roost.model.inject("new.txt\n```\n<<<<<<< SEARCH\nan edit with no end\n```")
    receipt = roost.wait(spawn(roost, "aider", "go"))
    assert (receipt.status, receipt.reply, len(cli.requests)) == ("ok", "Done.", 2)
    first, second = (event.data["usage"]["input_tokens"] for event in roost.events("usage.reported"))
    assert 0 < first < second and receipt.input_tokens == first + second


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
        }
    )
    failed = roost.wait(spawn(roost, name, "go-wrong", kind), finished=True)
    assert failed.status == "failed" and "the request was malformed" in failed.error

    message = send(roost, "lose-the-key")
    receipt = until(lambda: ((now := roost.fleet.result(message)).cause or now.ended) and now, "it to wait")
    assert (receipt.cause, receipt.needs_a_person) == ("login", True)
    cli.script({"lose-the-key": ["I am back."]})
    assert outcome(roost, message) == ("ok", "I am back.")


@pytest.mark.parametrize("name", ["copilot", "aider"])  # Qwen Code tells nobody
def test_a_reply_that_is_cut_at_the_token_limit_is_not_ok(roost, clis, name):
    clis(name).script({"say-too-much": [Reply("Half", stop="length")]})
    assert outcome(roost, spawn(roost, name, "say-too-much")) == ("limit", "Half")
