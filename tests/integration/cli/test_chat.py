"""`roost chat` on a real pseudo-terminal and in a pipe, and what `run` and `send --wait` share with it."""

import os
import shlex
import stat
import sys
import threading

import pytest

import fake_cli
from harness import until
from paths import FAKES
from pseudo_terminal import Display
from roost import RoostError
from roost.client.watching import watching
from roost.testing import Cut, Reply, call

UP, CTRL_C, CTRL_D, CTRL_U = "\x1b[A", "\x03", "\x04", "\x15"
ALLOW = "Allow? [y]es"


def play(roost, **scripts):
    """A script for each first word of a prompt. Anything else is echoed."""

    def script(request):
        steps = scripts.get(request.prompt.split()[0])
        return steps[request.step] if steps else f"Heard {request.prompt!r}."

    roost.model.script = script


def chat(roost, *arguments, **options):
    screen = Display(roost, "chat", *arguments, **options)
    screen.expect(" · ")
    return screen


def leave(screen):
    screen.type(CTRL_D)
    assert screen.finish() == 0
    assert "Traceback" not in screen.shown


def sent(roost):
    return [event.data["text"] for event in roost.events("message.queued")]


def test_typing_history_and_coming_back(roost):
    roost.env["SERVICE_TOKEN"] = "tok-0123456789"
    (roost.work / "my notes.txt").write_text("notes")
    play(roost)
    screen = chat(roost)
    assert "Created assistant in" in screen.shown
    lines = {
        "one\\\rtwo\x1b\rthree": "one\ntwo\nthree",
        "\x1b[200~pasted\r/exit\rlines\x1b[201~": "pasted\n/exit\nlines",
        "use tok-0123456789": "use tok-0123456789",
    }
    for count, keys in enumerate(lines, 1):
        screen.type(f"{keys}\r")
        screen.expect("Heard", count)
        roost.wait(roost.fleet.agents()[0].name)
    assert sent(roost) == list(lines.values())
    screen.type("/he\t\r/attach missing\r/attach 'my notes.txt'\r")
    for words in ("Alt-Enter", "cannot attach missing", "1 attached"):
        screen.expect(words)
    screen.type("read it\r")
    screen.expect("Heard", 4)
    (agent,) = roost.fleet.agents()
    roost.wait(agent.name)
    assert len(roost.events("message.queued")[-1].data["attachments"]) == 1
    roost.fleet.send(agent.name, "from elsewhere")
    screen.expect("Heard 'from elsewhere'")
    roost.wait(agent.name)
    until(lambda: not roost.fleet.agent(agent.name).unread, "the reply to be marked read")
    leave(screen)
    history = roost.home / "chat_history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert "tok-0123456789" not in history.read_text()

    roost.wait(roost.fleet.send(agent.name, "while away").id)
    roost.wait(roost.fleet.send(agent.name, "other business", chat="other").id)
    roost.fleet.messages(agent.name, chat="other")
    assert "roost set" in roost.cli("chat", "--max-steps", "3", code=2).stderr
    screen = chat(roost)
    assert screen.shown.count("Heard") == 3
    assert "Heard 'while away'" in screen.shown
    assert not roost.fleet.agent(agent.name).unread
    screen.type(UP)
    screen.expect("> read it", 2)
    roost.fleet.remove(agent.name)
    assert screen.finish() == 1
    assert "was removed" in screen.shown


def test_which_agent_a_chat_is_with(roost):
    def talk(directory, *arguments):
        roost.work = roost.outside / directory
        roost.work.mkdir(exist_ok=True)
        roost.cli("chat", *arguments, input="hi\n")
        agent = roost.fleet.agent(roost.events("message.queued")[-1].agent)
        return agent, (agent.spec["blueprint"] or "").partition(":")[0]

    roost.configure("worktree = true\n")
    assistant, blueprint = talk("one", "--max-steps", "7")
    assert (assistant.name, blueprint, assistant.spec["max_steps"]) == ("assistant", "roost/assistant", 7)
    assert assistant.dir.startswith(str(roost.home)) and assistant.spec["heartbeat"]
    roost.configure("")

    own, blueprint = talk("two", "--kind", "builtin")
    assert own.name.startswith("two-") and (own.dir, blueprint) == (str(roost.work), "")
    assert talk("two")[0].id == own.id
    assert talk("three")[0].id == assistant.id
    assert talk("three", "--blueprint", "roost/reviewer")[1] == "roost/reviewer"

    for arguments in (["helper"], ["--dir", "."]):
        agent, blueprint = talk("four", *arguments)
        assert (agent.dir, blueprint, agent.spec["heartbeat"]) == (str(roost.work), "roost/assistant", 0)
    assert agent.name.startswith("four-")


def test_a_long_reply_streams_once_and_stays_text(roost):
    hold = threading.Event()
    hostile = "<b>tag</b> [red]markup[/red] [here](http://a.test/x) &#x202e; <http://a.test/%1b> \x1b]0;owned\x07"
    rows = [f"row-{number}." for number in range(90)]
    blocks = [*rows[:30], "\n".join(f"- {row}" for row in rows[30:60]), "\n".join(["```", *rows[60:], "```"])]
    blocks.insert(30, "| a |\n|---|\n| b | spare cell |")
    reply = "\n\n".join(["**Strong** start", hostile, "<!-- remark -->", "[ref]: http://b.test", *blocks])
    roost.model.inject(Cut(Reply("A false start\n\nthat goes on\n\nand on")))
    roost.model.script = [Reply(reply, hold=hold)]
    screen = chat(roost, "a", size=(24, 40))
    screen.type("go\r")
    screen.expect("row-89.")
    assert roost.fleet.agent("a").state == "working", "the text was shown before its stream had ended"
    hold.set()
    screen.expect("ready · ")
    leave(screen)
    shown = " ".join(screen.shown.split())
    assert [row for row in rows if shown.count(row) != 1] == []
    for words in ("Strong start", "<b>tag</b>", "[red]markup[/red]", "http://a.test/x", "<!-- remark -->", "b.test"):
        assert words in shown
    assert "spare cell" in shown
    assert "**" not in shown
    assert "retrying" in shown
    assert "false start" not in shown
    assert b"\x1b]" not in screen.text
    assert "\u202e".encode() not in screen.text


def test_approvals_steering_and_stopping(roost):
    touch = [call("exec", command=f"touch  {name}") for name in "xyz"]
    hold, never = threading.Event(), threading.Event()
    play(roost, go=[Reply("Starting.", touch[:1], hold=hold), *touch[1:], "Done."], stall=[Reply("Hm", hold=never)])
    screen = chat(roost, "a", "--keep-order")
    screen.type("go\r")
    screen.expect("Starting.")
    screen.type("y")
    screen.expect("> y")
    hold.set()
    screen.expect("Send or clear this line")
    assert "│ touch  x" in screen.shown
    screen.type(CTRL_U)
    screen.expect(ALLOW)
    roost.kill_supervisor()
    screen.type("maybe\r")
    screen.expect("Answer y, a or n")
    screen.type("y\r")
    screen.expect("touch  y")
    roost.fleet.deny(roost.fleet.requests()[0].id)
    screen.expect("denied elsewhere")
    screen.expect("touch  z")
    screen.type(CTRL_D)
    assert screen.finish() == 0
    assert "still waits for your answer" in screen.shown

    screen = chat(roost, "a")
    screen.expect(ALLOW)
    screen.type("n not that one\r")
    screen.expect("Done.")
    assert os.listdir(roost.work) == ["x"]
    assert "not that one" in roost.model.requests[-1].results[2]
    roost.wait("a")

    hold.clear()
    screen.type("go again\r")
    screen.expect("Starting.", 2)
    screen.type("y")
    screen.expect("> y")
    hold.set()
    screen.expect("Send or clear this line")
    screen.type("\r")
    screen.expect("1 queued")
    (request,) = roost.fleet.requests()  # the y that was typed before it went as a message
    roost.fleet.deny(request.id)
    screen.expect("Heard 'y'")
    assert len(roost.events("message.joined")) == 1
    roost.wait("a")

    screen.type("stall\r")
    screen.expect("Hm")
    screen.type(CTRL_C)
    screen.expect("Stopped.")
    assert roost.fleet.agent("a").outcome == "cancelled"
    screen.type("stall\r")
    screen.expect("Hm", 2)
    leave(screen)
    assert screen.shown.count("Heard 'y'") == 1
    assert "keeps working" in screen.shown
    assert roost.fleet.agent("a").state == "working"


def test_the_assistant_answers_while_its_request_stays_open_and_shows_only_quiet_runs_with_news(roost):
    play(roost, go=[call("exec", command="touch x"), "Done."])
    screen = chat(roost)
    screen.type("go\r")
    screen.expect(ALLOW)
    screen.type("meanwhile\r")
    screen.expect("Heard 'meanwhile'")
    roost.model.script = ["Done."]
    screen.type("y\r")
    screen.expect("Done.")
    assert os.path.exists(f"{roost.fleet.agent('assistant').dir}/x")

    schedule = roost.fleet.schedule("assistant", "check the sky", every="1d", quiet=True).id
    for reply in ("NOTHING_TO_REPORT", "Rain is coming."):
        roost.model.script = [call("list_dir", path="."), reply]
        roost.wait(roost.fleet.run_schedule(schedule).id)
    screen.expect("Rain is coming.")
    leave(screen)
    again = chat(roost)
    again.expect("Rain is coming.")
    leave(again)
    for shown in (screen.shown, again.shown):
        assert shown.count("from schedule") == 1 and "NOTHING" not in shown and "the sky" not in shown


@pytest.mark.parametrize("face", ["chat", "run"])
def test_told_text_and_children(roost, face):
    play(
        roost,
        go=[call("message", text="I will ask a child."), call("spawn", task="job", child="kid"), "I will ask a child."],
        job=[call("exec", command="touch x"), call("exec", command="touch y"), "Both are made."],
        **{"[Your": ["All is well."]},
    )
    if face == "chat":
        screen = chat(roost, "a")
        screen.type("go\r")
    else:
        screen = Display(roost, "run", "go", "--name", "a")
    screen.expect(ALLOW)
    assert "kid needs approval to run:\n  │ touch x" in screen.shown
    screen.type("y\r")
    screen.expect("│ touch y")
    roost.fleet.approve(roost.fleet.requests()[0].id)
    screen.expect("All is well.")
    screen.expect(" elsewhere)")
    screen.type(CTRL_D * (face == "chat"))
    assert screen.finish() == 0
    for words in ("I will ask a child.", "waiting on its child kid", "kid ended ok: Both are made.", "All is well."):
        assert screen.shown.count(words) == 1
    assert sorted(os.listdir(roost.work)) == ["x", "y"]


def test_send_wait_shows_a_steered_turn_and_a_commands_reply(roost):
    hold = threading.Event()
    play(roost, go=[Reply("", [call("list_dir")], hold=hold)], turn=[call("glob", pattern="*.md"), "Turned."])
    roost.spawn()
    until(lambda: roost.model.requests, "the turn to start")
    screen = Display(roost, "send", "a", "turn left", "--steer", "--wait")
    until(lambda: len(sent(roost)) == 2, "the steering message")
    hold.set()
    assert screen.finish() == 0
    assert "*.md" in screen.shown
    assert screen.shown.count("Turned.") == 1
    screen = Display(roost, "send", "a", "/new", "--wait")
    assert screen.finish() == 0
    assert "Started afresh" in screen.shown


def test_in_a_pipe_each_line_is_a_message(roost):
    play(roost, risk=[call("exec", command="touch x")])
    done = roost.cli(
        "chat", "a", input="\ufeff**one**\r\n\ndeux é\n/exit\nnever\n", env={"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert done.stdout == "Heard '**one**'.\nHeard 'deux é'.\n"
    assert "roost.cli.chat.piped" in done.stderr
    assert [name for name in ("prompt_toolkit", "rich.") if name in done.stderr] == []
    assert not roost.fleet.agent("a").unread
    assert "roost approve" in roost.cli("chat", "a", input="risk\nnever\n", code=3).stderr
    assert "never" not in sent(roost)
    roost.cli("chat", "b", "--acp", "cat", "--chat", "other", code=2)
    assert len(roost.fleet.agents()) == 1


def test_a_view_replaces_a_supervisor_that_died_but_not_one_that_was_stopped(roost):
    roost.cli("up")
    roost.kill_supervisor()
    with watching():
        assert roost.fleet.agents() == []
        roost.cli("down")
        with pytest.raises(RoostError, match="the supervisor is down"):
            roost.fleet.agents()
    assert roost.fleet.status() is None and roost.fleet.agents() == []


def test_a_chat_does_not_undo_down(roost):
    hold = threading.Event()
    roost.model.script = [Reply("First.\n\nSecond.\n\nThird.", hold=hold)]
    screen = chat(roost, "a")
    screen.type("go\r")
    screen.expect("Third.")
    roost.cli("down")
    screen.expect("the supervisor is down")
    screen.type(CTRL_C)
    screen.expect("nothing runs")
    assert roost.fleet.status() is None
    hold.set()
    roost.cli("up")
    screen.expect("ready · ")
    leave(screen)
    assert screen.shown.count("Third.") == 1


@pytest.mark.parametrize("kind", ["terminal", "acp"])
def test_a_hosted_agent_gets_lines_in_order(roost, kind):
    fake_cli.install(roost, profile=True)
    acp = shlex.join([sys.executable, "-I", "-S", str(FAKES / "acp_agent.py")])
    screen = chat(roost, "a", f"--{kind}", "tui" if kind == "terminal" else acp)
    risky, outcome = ("run touch x", "re: touch x") if kind == "terminal" else ("exec touch x", "allow_once")
    screen.type(f"say first\r{risky}\r")
    screen.expect(ALLOW)
    assert "│ touch x" in screen.shown
    screen.type("y\r")
    screen.expect(outcome)
    assert roost.wait("a").status == "ok"
    assert sent(roost) == ["say first", risky]
    leave(screen)
    assert screen.shown.count("first") == 2


def test_a_line_does_not_overtake_new(roost):
    hold = threading.Event()
    play(roost, go=[Reply("One.\n\nTwo", hold=hold)])
    screen = chat(roost, "a")
    screen.type("go\r")
    screen.expect("Two")
    screen.type("/status\r/new\rafter\r")
    screen.expect("2 queued")
    hold.set()
    screen.expect("Heard 'after'")
    assert screen.shown.index("a is working") < screen.shown.index("Started afresh") < screen.shown.index("Heard")
    assert screen.shown.count("Two") == 1
    leave(screen)
