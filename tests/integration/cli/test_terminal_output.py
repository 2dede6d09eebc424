"""The CLI on a real pseudo-terminal, and what it prints in a pipe."""

import os
import signal
import threading

import pytest

import scenarios
from harness import PATIENCE_S, alive
from pseudo_terminal import Screen
from roost.testing import Cut, Reply, call


def test_text_streams_and_calls_are_hinted_and_approved(roost):
    hold = threading.Event()
    touch = [call("exec", command=f"touch {name}") for name in "xyz"]
    roost.model.inject(Cut(Reply("A false start")))
    roost.model.script = [call("read_file", path="setup.py"), *touch, Reply("It is all done.", hold=hold)]
    screen = Screen(roost, "run", "go")
    screen.expect("Allow?")
    assert b'read_file("setup.py")' in screen.text
    assert b"retrying" in screen.text
    screen.type("maybe\n")
    screen.expect("Allow?", 2)
    screen.type("y\n")
    screen.expect("Allow?", 3)
    screen.type("no, not that one\n")
    screen.expect("Allow?", 4)
    roost.cli("approve", roost.fleet.requests()[0].id)
    screen.expect("approved elsewhere")
    screen.expect("It is all done.")
    assert screen.process.poll() is None, "the text was shown before its stream had ended"
    hold.set()
    assert screen.finish() == 0
    assert screen.text.count(b"It is all done.") == 1
    assert sorted(os.listdir(roost.work)) == ["x", "z"]
    assert "not that one" in roost.model.requests[-1].results[2]


def test_what_is_being_typed_as_a_request_appears_is_no_answer(roost):
    roost.model.script = [call("exec", command="touch x"), "Done."]
    screen = Screen(roost, "run", "go")
    screen.type("oka")
    screen.expect("│ touch x")
    screen.type("y\n")
    screen.expect("Allow?")
    screen.type("n\n")
    assert screen.finish() == 0
    assert roost.model.requests[-1].results == ["The user denied this call."]


def test_a_question_is_asked_on_the_terminal_through_a_crash(roost):
    roost.model.script = [call("ask_user", question="Which colour?"), "Done."]
    screen = Screen(roost, "run", "go")
    screen.expect("Answer:")
    roost.kill_supervisor()
    screen.type("blue\n")
    assert screen.finish() == 0
    assert roost.model.requests[-1].results == ["blue"]


@pytest.mark.parametrize("approval", ["auto", "ask"])
def test_ctrl_c_cancels_the_turn(roost, approval):
    roost.model.script = [call("exec", command="echo $$ > pid; sleep 600")]
    screen = Screen(roost, "run", "go", "--name", "a", "--approval", approval)
    pid = roost.pid_in("pid") if approval == "auto" else screen.expect("Allow?")
    screen.interrupt()
    assert screen.finish() == 1
    assert roost.fleet.agent("a").outcome == "cancelled"
    assert not (pid and alive(pid))
    assert b"Traceback" not in screen.text


def test_ctrl_c_does_not_undo_down(roost):
    roost.model.script = [call("list_dir"), Reply("Never.", hold=threading.Event())]
    screen = Screen(roost, "run", "go")
    screen.expect("list_dir")
    roost.cli("down")
    screen.expect("roost up")
    screen.interrupt()
    assert screen.finish() == 1
    assert b"still open" in screen.text
    assert roost.fleet.status() is None


def test_closing_the_terminal_does_not(roost):
    hold = threading.Event()
    roost.model.script = [call("list_dir"), Reply("Done.", hold=hold)]
    screen = Screen(roost, "run", "go", "--name", "a")
    screen.expect("list_dir")
    os.close(screen.keyboard)
    screen.process.wait()
    hold.set()
    assert roost.wait("a").status == "ok"


def test_escape_sequences_from_a_model_stay_text(roost):
    hostile = "safe\x1b]0;owned\x07\x9b2J\rhidden\u202e"
    roost.model.script = [Reply(hostile, [call("exec", command=f"echo {hostile}")]), hostile]
    shown = roost.cli("run", "go", "--name", "a", "--description", hostile, code=3).stderr
    for command in (["requests"], ["ls"], ["show", "a"], ["why", "a"], ["events"], ["messages", "a", "--tools"]):
        shown += roost.cli(*command).stdout
    roost.fleet.approve(roost.fleet.requests()[0].id)
    shown += roost.cli("wait", "a").stdout
    assert r"safe\x1b]0;owned\x07\x9b2J\rhidden\u202e" in shown
    assert not set(shown) & set("\x1b\x07\x9b\u202e")
    assert roost.json("wait", "a")[0]["reply"] == hostile


def test_why_names_the_source(roost):
    roost.run(call("ask_user", question="Well?"), name="asker")
    why = roost.json("why", "ask")
    (report,) = why["reports"]
    assert (why["state"], why["reason"]) == ("blocked", "question")
    assert (report["source"], report["priority"], report["decides"]) == ("integration:roost", 60, True)


def test_some_commands_do_not_start_the_supervisor(roost):
    roost.cli("status", code=1)
    roost.cli("down")
    assert {finding["status"] for finding in roost.json("doctor")} <= {"ok", "warning"}
    assert not list(roost.home.iterdir())


def test_the_demo_needs_no_key_and_leaves_nothing(roost):
    done = roost.cli("demo", env={**dict.fromkeys(roost.model.environ), "TMPDIR": str(roost.outside)})
    for words in ("A script plays the model", "kill -9", "tests:    pass", "6 asked for, 6 run"):
        assert words in done.stdout
    assert not list(roost.outside.iterdir()) + list(roost.home.iterdir())


def test_the_demo_tells_of_an_outage_and_stops_at_what_only_a_person_can_mend(roost):
    def as_in_a_terminal():  # a job in the background ignores SIGINT, and so would all that it starts
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    errors = [scenarios.OVERLOADED]
    roost.model.script = lambda _: errors[0]
    demo = roost.popen("demo", "--model", "openai:lazy", preexec_fn=as_in_a_terminal)
    assert any("waits on an overload" in line for line in demo.stdout)
    demo.send_signal(signal.SIGINT)
    assert "Traceback" not in demo.communicate(timeout=PATIENCE_S)[1]

    errors[0] = scenarios.NO_CREDIT
    said = roost.cli("demo", "--model", "openai:lazy", code=2).stderr
    assert "top it up" in said and "then run the demo again" in said and "roost retry" not in said


def test_the_table_of_a_wait_keeps_failures_waits_and_estimates_in_sight(roost):
    roost.configure(scenarios.A_DOLLAR_A_CALL)
    failure = scenarios.fail_then_succeed(roost)
    cut = scenarios.cut_a_call(roost, "cut")
    scenarios.hold_up(roost, scenarios.OVERLOADED, "busy")
    done = roost.cli("wait", "a", "cut", "busy", "--timeout", "0", code=124)
    rows = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert "failed" in rows["a"] and roost.fleet.result(failure).error[:15] in rows["a"]
    assert f"~${cut.cost_usd:.2f}" in rows["cut"] and "overload; next try" in rows["busy"]
    for words in (f"cost ~${cut.cost_usd:.2f}", "busy is waiting on an overload", "too busy", "`roost retry a`"):
        assert words in done.stderr


def test_the_demo_can_use_a_model_of_the_users(roost):
    done = roost.cli("demo", "--model", "openai:lazy", code=1)
    assert "tests:    fail" in done.stdout
    assert {request.body["model"] for request in roost.model.requests} == {"lazy"}
