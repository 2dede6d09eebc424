"""Real ACP agents against the scripted server."""

import json
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from harness import alive, until
from roost.testing import HttpError, Reply

pytestmark = pytest.mark.timeout(240)


@pytest.mark.parametrize(("name", "after_denial"), [("claude", "ok"), ("codex", "cancelled")])
def test_an_acp_agent_from_its_first_reply_to_a_resume(roost, clis, name, after_denial):
    def send(text):
        return fleet.send("a", text).id

    def outcome(message):
        receipt = roost.wait(message, finished=True)
        return receipt.status, receipt.reply

    def asked(message):
        assert roost.wait(message).needs_a_person
        (request,) = fleet.requests()
        until(lambda: fleet.agent("a").reason == "approval", "it to be blocked")
        return request

    cli = clis(name)
    roost.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    fleet, never, later = roost.fleet, threading.Event(), threading.Event()
    command = "echo 'a  b' | tee made.txt"
    cli.script(
        {
            "say-hello": ["Hello there."],
            "make-it": [Reply("I will make it.", [cli.shell(command)]), "Made."],
            "spoil-it": [cli.shell("touch spoiled.txt"), "I was refused."],
            "take-forever": [Reply("Slowly", hold=never)],
            "take-a-while": [Reply("Worth the wait.", hold=later)],
            "lose-the-key": [HttpError(401, "the key was revoked")],
            "go-wrong": [HttpError(400, "the request was malformed")],
            "come-back": ["I am back."],
        }
    )

    first = roost.wait(roost.spawn(text="say-hello", kind="acp", program=name, approval="ask").id)
    assert (first.status, first.reply, first.input_tokens, first.output_tokens) == ("ok", "Hello there.", 100, 20)
    session = fleet.agent("a").session
    assert session

    request = asked(message := send("make-it"))
    assert (request.tool, request.text) == ("exec", command) and not (roost.work / "made.txt").exists()
    fleet.approve(request.id)
    assert outcome(message) == ("ok", "Made.")
    assert fleet.result(message).input_tokens == 200  # its own two calls, and not the conversation's three
    assert (roost.work / "made.txt").read_text() == "a  b\n"
    (finished,) = roost.events("tool.finished")
    assert finished.data["ok"] and "a  b" in finished.data["output"]

    fleet.deny(asked(message := send("spoil-it")).id)
    assert outcome(message)[0] == after_denial
    assert not (roost.work / "spoiled.txt").exists() and not roost.events("tool.finished")[-1].data["ok"]

    message = send("take-forever")
    until(lambda: cli.heard("take-forever"), "the model to be asked")
    fleet.cancel(message)
    assert outcome(message)[0] == "cancelled"

    message = send("take-a-while")
    until(lambda: cli.heard("take-a-while"), "the model to be asked")
    roost.kill_supervisor()
    later.set()
    assert outcome(message) == ("ok", "Worth the wait.")
    assert cli.heard("take-a-while") == 1
    (started,) = roost.events("program.started")

    fleet.stop("a")
    assert not alive(started.data["pid"])
    replies = len(roost.events("model.replied"))
    assert outcome(send("come-back")) == ("ok", "I am back.")
    assert cli.heard("say-hello") == cli.heard("Hello there.", "assistant") == 1
    assert fleet.agent("a").session == session
    assert not any("Hello there." in event.data["text"] for event in roost.events("model.replied")[replies:])

    failed = roost.wait(send("go-wrong"))
    assert failed.status == "failed" and "the request was malformed" in failed.error

    refused = roost.wait(send("lose-the-key"))
    assert (refused.ended, refused.cause, fleet.agent("a").reason) == (False, "login", "authentication")
    cli.script({"lose-the-key": ["I am back."]})
    assert outcome(refused.id) == ("ok", "I am back.")
    assert fleet.agent("a").session == session


def test_codex_starts_with_only_a_key_and_never_touches_the_users_login(roost, clis, monkeypatch):
    # Any other answer to its WebSocket would have it try again for ten seconds.
    monkeypatch.setattr(BaseHTTPRequestHandler, "do_GET", lambda handler: handler.send_error(426), raising=False)
    cli = clis("codex")
    cli.use_only_a_key()
    login, kept = cli.home / ".codex/auth.json", cli.home / "kept.json"
    login.symlink_to(kept)  # so that even a key that is saved and then removed would show
    assert (ended := roost.run(kind="acp", program="codex")).reply == "Done.", ended.waiting_on
    roost.fleet.stop("a")
    assert roost.wait(roost.fleet.send("a", "more").id).reply == "Done."
    assert cli.heard("Done.", "assistant") == 1
    files = [file for file in login.parent.rglob("*") if file.is_file()]
    assert not [file for file in files if roost.model.key.encode() in file.read_bytes()]

    (roost.home / "profiles").mkdir(exist_ok=True)
    (roost.home / "profiles/mine.toml").write_text('acp = ["env", "codex-acp", "--ignored"]\nenv = ["OPENAI_*"]')
    assert roost.run(name="b", kind="acp", program="mine").reply == "Done."
    assert login.is_symlink() and not kept.exists()

    roost.model.key = "sk-the-dummy-key-of-a-login"
    kept.write_text(own := json.dumps({"OPENAI_API_KEY": roost.model.key}))
    assert roost.run(name="c", kind="acp", program="codex").reply == "Done."
    assert login.read_text() == own
    roost.fleet.down()
    assert not list(roost.home.glob("run/*.sh"))
