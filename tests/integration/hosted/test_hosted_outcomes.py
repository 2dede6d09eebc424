"""How the turns of terminal and ACP agents end when something goes wrong, with the fake CLI and the fake agent."""

import os
import shlex
import signal
import time

import pytest

from fake_cli import create, install, reaches, say, shows, turns
from harness import FAKE_ACP, until
from repos import init

both = pytest.mark.parametrize("kind", ["terminal", "acp"])


def start(roost, kind, text, *features, **spec):
    install(roost, profile=True)
    program = shlex.join([*(FAKE_ACP if kind == "acp" else ["tui", "osc"]), *features])
    return roost.spawn(text=text, kind=kind, program=program, **spec).id


def ended(roost, message):
    return roost.wait(message, finished=True)


@both
def test_a_limit_holds_the_queue_until_the_time_that_the_program_names(roost, kind):
    (trouble := roost.work / "trouble").write_text("You've hit your limit. Try again in 7 seconds.")
    began = time.time()
    first, second = start(roost, kind, "say one", "offer"), roost.fleet.send("a", "say two").id
    waiting = until(lambda: (receipt := roost.fleet.result(first)).cause and receipt, "it to wait")
    trouble.unlink()
    assert (waiting.cause, waiting.cost_usd) == ("usage_limit", 0)
    assert began + 7 <= waiting.next_try <= time.time() + 7
    assert roost.fleet.result(second).status == "queued" and not roost.fleet.requests()
    assert [ended(roost, each).reply.removeprefix("re: ") for each in (first, second)] == ["one", "two"]
    assert roost.events("message.handed")[1].time >= waiting.next_try
    assert kind == "acp" or (roost.work / "offered").read_bytes() == b"\x1b"

    assert say(roost, "say API Error: 529 Overloaded").status == "ok"
    trouble.write_text("API Error: 400 that makes no sense")
    refused = say(roost, "say three")
    assert (refused.status, refused.reply, refused.cost_usd) == ("failed", None, 0)
    trouble.write_text("out of cheese")
    unknown = say(roost, "say four")
    assert (unknown.status, unknown.cost_usd) == ("failed", None)


def test_an_offer_that_follows_a_person_s_own_turn_is_left_to_them(roost):
    install(roost, profile=True)
    (roost.work / "trouble").write_text("You've hit your limit")
    create(roost, "tui osc offer")
    reaches(roost, "idle")
    roost.fleet.keys("a", "hello", "enter")
    until(roost.fleet.requests, "a person to be asked")
    roost.fleet.keys("a", "enter")
    assert until((roost.work / "offered").read_bytes) == b"\r"


@pytest.mark.parametrize("program", ["tui osc --prompt 'say opening'", "tui osc 'say opening'"])
def test_the_prompt_of_a_command_line_is_not_given_again_when_a_turn_goes_on_after_down(roost, program):
    install(roost, profile=True)
    message = roost.spawn(text="wait go", kind="terminal", program=program).id
    until(lambda: len(turns(roost)) == 2)
    roost.cli("down")
    (roost.work / "go").touch()
    assert ended(roost, message).reply == "re: go"
    opening, task, again = turns(roost)
    assert (opening["text"], task["text"]) == ("say opening", "wait go")
    assert again["text"].startswith("[You were interrupted") and again["argv"][:3] == ["--resume", "s1", "osc"]


@pytest.mark.parametrize(("kind", "features"), [("terminal", ()), ("acp", ()), ("acp", ["--forgetful"])])
def test_a_turn_that_cannot_be_resumed_is_interrupted(roost, kind, features):
    message = start(roost, kind, "wait never" if kind == "terminal" else "tool 1\nawait never", *features)
    until(lambda: roost.events("tool.finished") if kind == "acp" else roost.fleet.agent("a").session)
    session = roost.fleet.agent("a").session
    assert bool(session) != bool(features)
    roost.cli("down")
    (roost.work / "lost").touch()
    (roost.work / str(session)).unlink(missing_ok=True)
    receipt = ended(roost, message)
    assert receipt.status == "interrupted"
    assert ("worker ended" if features else "no such conversation") in receipt.error


def test_a_program_that_never_got_its_message_cost_nothing(roost):
    (roost.work / "broken.py").write_text("raise ImportError('no such thing')\n")
    programs = {"terminal": "no-such-program", "acp": "no-such-program", "python": f"{roost.work}/broken.py:Broken"}
    messages = [roost.spawn(name=kind, kind=kind, program=program).id for kind, program in programs.items()]
    assert [(receipt.status, receipt.cost_usd) for receipt in roost.fleet.wait(*messages)] == [("failed", 0)] * 3


def test_an_acp_turn_keeps_the_usage_of_a_cancellation_and_warns_of_what_is_not_text(roost):
    (warning,) = ended(roost, start(roost, "acp", "draw\nsay Look\nstop end_turn")).warnings
    assert "not text" in warning
    message = roost.fleet.send("a", "touch began\nawait never").id
    until((roost.work / "began").exists)
    roost.fleet.cancel(message)
    until(lambda: [e for e in roost.events("usage.reported") if (e.data["usage"] or {}).get("input_tokens") == 100])


@pytest.mark.parametrize("kind", ["terminal", "acp", "python"])
def test_a_turn_whose_workspace_has_gone_is_not_ok(roost, kind):
    (doomed := roost.work / "doomed").mkdir()
    if kind == "python":
        source = "import roost, shutil\nclass A(roost.Agent):\n    def handle(self, m): shutil.rmtree(self.dir)\n"
        (roost.work / "agent.py").write_text(source)
        message = roost.spawn(kind=kind, program=f"{roost.work}/agent.py:A", dir=doomed).id
    else:
        message = start(roost, kind, f"shell rm -r {doomed}" + "\nsay Done" * (kind == "acp"), dir=doomed)
    receipt = ended(roost, message)
    assert receipt.status == "failed" and f"workspace {doomed} went away" in receipt.error


def test_a_worktree_that_was_deleted_and_made_again_as_a_folder_has_gone_too(roost):
    init(roost.work)
    receipt = ended(roost, start(roost, "acp", 'shell rm -r "$PWD"; mkdir "$PWD"\nsay Done', worktree=True))
    assert receipt.status == "failed" and "went away" in receipt.error
    assert os.path.isdir(roost.fleet.agent("a").dir)


def test_a_shell_s_long_output_is_cut_with_a_mark_and_a_warning(roost):
    create(roost, "bash --norc")
    for command, last in [("seq 6000", "6000"), ("seq -f %0100g 1000", "1000".zfill(100))]:
        receipt = say(roost, command)
        mark, first, *rest = receipt.reply.split("\n")
        assert rest[-1] == last and int(first) == int(last) - len(rest)
        assert "left out" in mark and mark.strip("[]") in receipt.warnings[0]
    whole = say(roost, "seq 4900")
    assert whole.reply.split() == [str(n) for n in range(1, 4901)] and not whole.warnings


def test_max_time_stands_still_at_a_login_and_while_the_worker_is_suspended(roost):
    def passes(seconds):
        deadline = time.monotonic() + seconds
        until(lambda: time.monotonic() > deadline)

    message = start(roost, "terminal", "login done", max_time=6)  # a dialog is believed only after 3 s
    until(lambda: [request for request in roost.fleet.requests() if request.kind == "action"])
    passes(6)
    (roost.work / "done").touch()
    assert ended(roost, message).status == "ok"
    roost.fleet.update("a", max_time=3)

    message, worker = roost.fleet.send("a", "wait go").id, roost.fleet.agent("a").worker_pid
    until(lambda: len(turns(roost)) == 2)
    roost.kill_supervisor()
    os.kill(worker, signal.SIGSTOP)
    try:
        passes(4.5)
    finally:
        os.kill(worker, signal.SIGCONT)
    (roost.work / "go").touch()
    assert ended(roost, message).status == "ok"


def test_a_suspension_is_not_taken_for_a_terminal_that_went_quiet(roost):
    assert ended(roost, start(roost, "terminal", "say one")).status == "ok"
    receipt = say(roost, "suspend two")
    assert (receipt.status, receipt.reply) == ("ok", "re: two")


def test_a_screen_that_only_a_person_can_leave_becomes_a_request(roost):
    def asked():
        return {request.agent: request.text for request in roost.fleet.requests()}

    install(roost, profile=True)
    for name, program in {"busy": "sh", "page": "tui first-run", "draft": "tui osc", "pause": "tui osc"}.items():
        create(roost, program, name=name)
    reaches(roost, "idle", "busy")
    roost.fleet.keys("busy", "sleep 600", "enter")
    until(lambda: roost.fleet.agent("busy").program == "sleep")
    reaches(roost, "idle", "draft")
    roost.fleet.keys("draft", "half a thought")
    shows(roost, "half a thought", "draft")
    messages = {name: roost.fleet.send(name, "pause now").id for name in ("busy", "page", "draft", "pause")}
    shows(roost, "Press Enter", "pause")
    assert not asked()

    told = until(lambda: len(now := asked()) >= 3 and now, "a person to be asked")
    assert told.keys() == {"page", "draft", "pause"}
    assert "no input box" in told["page"] and "a draft" in told["draft"] and "Press Enter" in told["pause"]
    roost.fleet.keys("pause", "enter")
    assert ended(roost, messages["pause"]).status == "ok" and "pause" not in asked()
