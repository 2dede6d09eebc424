"""The real Claude Code and Codex, each in a terminal, against the scripted server."""

import subprocess
import threading

import pytest

from cli_turns import outcome, send, spawn
from harness import alive, until
from roost.testing import HttpError, Reply, call

pytestmark = pytest.mark.timeout(180)
both = pytest.mark.parametrize("name", ["claude", "codex"])


def asked(roost, message, reason="approval"):
    assert roost.wait(message).reason == reason
    (request,) = roost.fleet.requests()
    return request


def press_in_dialog(roost, *keys):
    """Claude ignores keys while a dialog is new, and nothing on its screen shows when that ends."""
    until(lambda: any(each.decides and each.age_s > 1 for each in roost.fleet.why("a").reports), "the dialog to age")
    roost.fleet.keys("a", *keys)


def question(name):
    options = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]
    fields = {"header": "Colour", "question": "Which colour?", "options": options}
    if name == "claude":
        return call("AskUserQuestion", questions=[fields | {"multiSelect": False}])
    return call("request_user_input", questions=[fields | {"id": "colour"}])


@both
def test_messages_arrive_whole_and_one_conversation_outlives_a_cancel_a_kill_and_a_stop(roost, clis, name):
    cli, fleet, never, later = clis(name), roost.fleet, threading.Event(), threading.Event()
    cli.script(
        {
            "say-hello": ["Hello there.\n\n- it is *me*"],
            "read-this": ["I have read it."],
            "take-forever": [Reply(hold=never)],
            "talk-forever": [Reply("Slowly\n\nand surely\n\n", hold=never)],
            "take-a-while": [Reply("Worth the wait.", hold=later)],
            "come-back": ["I am back."],
        }
    )

    first = roost.wait(spawn(roost, name, "say-hello"))
    assert (first.status, first.reply) == ("ok", "Hello there.\n\n- it is *me*")
    assert (first.input_tokens, first.output_tokens) == (100, 20)
    session = fleet.agent("a").session
    assert session

    short = "read-this\n\n  indented, 'quoted' $HOME é 漢\nthe end"
    for text in (short, short + "".join(f"\nline {number} of a long paste" for number in range(120))):
        assert outcome(roost, send(roost, text)) == ("ok", "I have read it.")
        assert cli.heard(text) == 1

    for phrase in ("take-forever", "talk-forever"):
        message = send(roost, phrase)
        until(lambda: cli.heard(phrase) and fleet.agent("a").state == "working", "the model to be asked")  # noqa: B023
        fleet.cancel(message)
        assert outcome(roost, message)[0] == "cancelled"
        assert outcome(roost, send(roost, f"come-back from {phrase[:4]}")) == ("ok", "I am back.")
        assert not cli.heard("forevercome-back")

    message = send(roost, "take-a-while")
    until(lambda: cli.heard("take-a-while"), "the model to be asked")
    roost.kill_supervisor()
    later.set()
    assert outcome(roost, message) == ("ok", "Worth the wait.")
    assert cli.heard("take-a-while") == 1
    (started,) = roost.events("program.started")

    fleet.stop("a")
    assert not alive(started.data["pid"])
    resumed = roost.wait(send(roost, "come-back"))
    assert (resumed.status, resumed.reply, resumed.input_tokens) == ("ok", "I am back.", 100)
    assert cli.heard("say-hello") == cli.heard("Hello there.", "assistant") == 1
    assert fleet.agent("a").session == session


@both
def test_approvals_carry_the_exact_command_and_are_decided_from_outside_or_in_the_terminal(roost, clis, name):
    cli, fleet = clis(name), roost.fleet
    command = "echo 'a  b' | tee made.txt"
    tall = "".join(f"echo 'line {number}' >> tall.txt\n" for number in range(60)) + "touch end.txt"
    cli.script(
        {
            "make-it": [Reply("I will make it.", [cli.shell(command)]), "Made."],
            "make-many": [cli.shell(tall), "Made many."],
            "make-two": [Reply(calls=[cli.shell("touch one.txt"), cli.shell("touch two.txt")]), "Made two."],
            "spoil-it": [cli.shell("touch spoiled.txt"), "I was refused."],
            "do-the-usual": [cli.shell("mkdir usual"), "As usual."],
            "ask-at-the-keyboard": [cli.shell("touch typed.txt"), "Typed."],
        }
    )

    request = asked(roost, message := spawn(roost, name, "make-it", allow=["exec(mkdir *)"]))
    assert (request.tool, request.text) == ("exec", command) and not (roost.work / "made.txt").exists()
    fleet.approve(request.id)
    assert outcome(roost, message) == ("ok", "Made.")
    assert (roost.work / "made.txt").read_text() == "a  b\n"
    (finished,) = roost.events("tool.finished")
    assert finished.data["ok"] and finished.data["output"] == command

    fleet.deny(asked(roost, message := send(roost, "spoil-it")).id)
    assert outcome(roost, message)[0] == "cancelled"
    assert not (roost.work / "spoiled.txt").exists()

    assert outcome(roost, send(roost, "do-the-usual")) == ("ok", "As usual.")
    assert (roost.work / "usual").is_dir() and roost.events("request.opened")[-1].data["automatic"]

    request = asked(roost, message := send(roost, "ask-at-the-keyboard"))
    press_in_dialog(roost, "enter")
    assert outcome(roost, message) == ("ok", "Typed.")
    assert (roost.work / "typed.txt").exists() and not fleet.requests()
    closed = roost.events("request.closed")[-1].data
    assert (closed["request"], closed["outcome"]) == (request.id, "closed")

    message = send(roost, "make-two")
    for _ in range(2):
        request = asked(roost, message)
        made = roost.work / request.text.removeprefix("touch ")
        assert request.tool == "exec" and not made.exists()
        fleet.approve(request.id)
        until(made.exists, "the approved command to run")
    assert outcome(roost, message) == ("ok", "Made two.")

    request = asked(roost, message := send(roost, "make-many"))
    assert request.text == tall
    fleet.cancel(message)
    assert outcome(roost, send(roost, "do-the-usual")) == ("ok", "As usual.")
    assert not (roost.work / "tall.txt").exists()


@both
def test_a_question_is_answered_with_an_option_or_with_free_text(roost, clis, name):
    cli, fleet = clis(name), roost.fleet
    cli.script({"ask-me": [question(name), "Noted."]})
    program = {"codex": "codex --enable default_mode_request_user_input"}.get(name, name)
    fleet.create("a", kind="terminal", program=program, dir=roost.work, approval="auto")
    for answer, heard in (("blue", "Blue"), ("1 shade of mauve", "1 shade of mauve")):
        request = asked(roost, message := send(roost, "ask-me"), "question")
        assert request.kind == "question" and all(word in request.text for word in ("Which colour?", "Red", "Blue"))
        fleet.answer(request.id, answer)
        assert outcome(roost, message) == ("ok", "Noted.")
        assert cli.heard(heard, "result") == 1
    assert not cli.heard("Red", "result")


@both
def test_a_question_of_trust_is_left_to_a_person_even_when_approval_is_automatic(roost, clis, name):
    cli, fleet = clis(name, trusted=False), roost.fleet
    subprocess.run(["git", "init", "-q", roost.work], env=roost.env, check=True)  # Codex asks only in a repository
    receipt = roost.wait(spawn(roost, name, "go", approval="auto"))
    assert (receipt.status, receipt.reason) == ("queued", "approval")
    assert fleet.agent("a").state == "blocked" and "Trust this folder?" in fleet.screen("a").text
    assert not roost.events("request.opened") and not cli.requests

    press_in_dialog(roost, *{"claude": ["down", "enter"], "codex": ["enter"]}[name])
    assert outcome(roost, receipt.id) == ("ok", "Done.")


@both
def test_a_refused_key_holds_the_message_until_it_works_again(roost, clis, name):
    cli = clis(name)
    roost.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    cli.script({"lose-the-key": [HttpError(401, "the key was revoked")]})
    message = spawn(roost, name, "lose-the-key")
    receipt = until(lambda: (now := roost.fleet.result(message)).cause and now, "it to wait")
    assert (receipt.cause, receipt.needs_a_person, receipt.cost_usd) == ("login", True, 0)
    assert "401" in receipt.waiting_on and "the key was revoked" in receipt.waiting_on
    assert [request.kind for request in roost.fleet.requests()] == ["action"]
    cli.script({"lose-the-key": ["I am back."]})
    assert outcome(roost, message) == ("ok", "I am back.")


@both
def test_a_failed_command_and_an_edit_are_logged_as_what_they_are(roost, clis, name):
    cli, file = clis(name), roost.work / "new.txt"
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: new.txt\n+one\n*** End Patch\nEND"
    write = call("Write", file_path=str(file), content="one\n") if name == "claude" else call("exec_command", cmd=patch)
    cli.script({"try-it": [cli.shell("touch tried.txt; false"), write, "Tried."]})
    assert outcome(roost, spawn(roost, name, "try-it", approval="auto")) == ("ok", "Tried.")
    assert file.read_text() == "one\n"
    finished = [(event.data["name"], event.data["output"], event.data["ok"]) for event in roost.events("tool.finished")]
    assert finished == [("exec", "touch tried.txt; false", False), ("write_file", str(file), True)]


@both
def test_a_conversation_that_the_user_resumed_by_its_id_can_be_resumed_again(roost, clis, name):
    cli, fleet = clis(name), roost.fleet
    assert outcome(roost, spawn(roost, name, "remember-me")) == ("ok", "Done.")
    session = fleet.agent("a").session
    fleet.stop("a")
    program = f"{name} {'--resume' if name == 'claude' else 'resume'} {session}"
    for_b = spawn(roost, program, "carry-on", name="b")
    assert outcome(roost, for_b) == ("ok", "Done.")
    fleet.stop("b")
    assert outcome(roost, fleet.send("b", "once-more").id) == ("ok", "Done.")
    assert cli.heard("remember-me") == cli.heard("carry-on") == 1 and fleet.agent("b").session == session


def test_claude_keeps_the_settings_that_its_user_gave_it(roost, clis):
    cli = clis("claude")
    cli.script({"make-it": [cli.shell("touch $FROM_SETTINGS"), "Made."]})
    (roost.work / "mine.json").write_text('{"env": {"FROM_SETTINGS": "made.txt"}}')
    request = asked(roost, message := spawn(roost, "claude --settings mine.json", "make-it"))
    assert (request.tool, request.text) == ("exec", "touch $FROM_SETTINGS")
    roost.fleet.approve(request.id)
    assert outcome(roost, message) == ("ok", "Made.") and (roost.work / "made.txt").exists()


def test_a_turn_of_claude_lasts_until_the_command_that_it_left_in_the_background_has_ended(roost, clis):
    cli, fleet = clis("claude"), roost.fleet
    command = "until [ -e go ]; do sleep 0.1; done"
    background = call("Bash", command=command, description="Waits", run_in_background=True)
    cli.script({"start-it": [background, "Started."], "task-notification": ["It has ended."]})
    message = spawn(roost, "claude", "start-it", approval="auto")
    until(lambda: any("still running" in (each.detail or "") for each in fleet.why("a").reports), "its first reply")
    assert fleet.agent("a").state == "working" and not fleet.result(message).ended
    assert not roost.events("tool.finished")
    (roost.work / "go").touch()
    assert outcome(roost, message) == ("ok", "It has ended.")


def test_claude_typed_into_a_shell_is_recognised(roost, clis):
    cli, fleet = clis("claude"), roost.fleet
    cli.script({"make-it": [cli.shell("touch made.txt"), "Made."]})
    # A shell has no profile to grant it variables, so its user sets them.
    wanted = {key: value for key, value in roost.env.items() if key.startswith(("ANTHROPIC", "DISABLE", "CLAUDE"))}
    (roost.outside / ".bashrc").write_text("".join(f"export {key}={value}\n" for key, value in wanted.items()))
    assert outcome(roost, spawn(roost, "bash", "echo $((6 * 7))"))[1].splitlines()[-1] == "42"

    fleet.keys("a", "claude --permission-mode default", "enter")
    until(lambda: fleet.agent("a").program == "claude", "claude to be recognised")
    request = asked(roost, message := send(roost, "make-it"))
    assert "touch made.txt" in request.text
    fleet.approve(request.id)
    assert outcome(roost, message) == ("ok", "Made.")
    assert (roost.work / "made.txt").exists() and fleet.agent("a").session

    fleet.keys("a", "/exit", "enter")
    until(lambda: fleet.agent("a").program == "bash", "the shell to come back")
    message = send(roost, "echo $((6 * 9))")
    until(lambda: "claude has quit" in (fleet.result(message).waiting_on or ""), "the message to be held back")
    fleet.keys("a", "enter")
    assert outcome(roost, message)[1].splitlines()[-1] == "54"
