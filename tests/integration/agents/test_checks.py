"""check, after and restart_policy: what sits above the driver, for every kind."""

import shlex
import threading

import pytest

import fake_cli
from harness import FAKE_ACP, alive, kill, until
from repos import obedient
from roost.testing import HttpError, Reply

WAIT = "echo $$ > pid; echo x >> runs; until [ -e go ]; do sleep 0.02; done"


def test_a_failing_check_goes_back_until_it_passes_or_the_retries_are_spent(roost):
    roost.model.script = obedient
    (roost.work / "remedy").write_text("touch fixed")
    passed = roost.run(text="$ true", check="ls fixed")
    assert (passed.status, passed.check) == ("ok", "passed")
    assert "No such file" in roost.model.requests[-1].prompt

    failed = roost.json(
        "run",
        "$ true",
        "--check",
        "echo x >> runs; echo 2 failed; false",
        "--check-retries",
        2,
        "--approval",
        "auto",
        code=1,
    )
    assert (failed["status"], failed["check"]) == ("failed", "failed")
    assert "2 failed" in failed["error"]
    assert (roost.work / "runs").read_text() == "x\n" * 3

    slow = roost.run(name="slow", check="sleep 600", check_timeout=0.2, check_retries=0)
    assert "timed out" in slow.error


@pytest.mark.parametrize("kind", ["terminal", "acp"])
def test_a_program_is_told_of_its_failing_check_too(roost, kind):
    fake_cli.install(roost, profile=True)
    program = "tui" if kind == "terminal" else shlex.join(FAKE_ACP)
    check = "echo x >> runs; test $(wc -l < runs) = 2"
    receipt = roost.run(text="say hello", kind=kind, program=program, check=check)
    assert (receipt.status, receipt.check) == ("ok", "passed")
    assert len(roost.events("message.handed")) == len(roost.events("model.replied")) == 2


@pytest.mark.parametrize(("victim", "runs"), [("supervisor", 1), ("worker", 2), ("nobody", 1)])
def test_a_check_is_a_durable_job(roost, victim, runs):
    receipt = roost.spawn(check=WAIT)
    pid = roost.pid_in("pid")
    assert (roost.fleet.result(receipt.id).check, roost.fleet.agent("a").activity[:6]) == ("running", "check(")
    if victim == "nobody":
        assert roost.fleet.cancel("a")[0].check is None
        assert not alive(pid)
        return
    roost.kill_supervisor() if victim == "supervisor" else kill(roost.fleet.agent("a").worker_pid)
    until(lambda: (roost.work / "runs").read_text() == "x\n" * runs)
    (roost.work / "go").touch()
    assert roost.wait(receipt.id).status == "ok"
    assert (roost.work / "runs").read_text() == "x\n" * runs
    assert len(roost.model.requests) == 1


def test_a_dependant_waits_is_told_the_reply_and_is_cancelled_by_any_other_end(roost):
    release = threading.Event()
    roost.model.script = lambda r: (
        Reply("It is 42.", hold=release) if r.prompt == "go" else HttpError(400) if "bad" in r.prompt else "Fine."
    )
    first = roost.spawn()
    second = roost.json("spawn", "use it", "--name", "b", "--after", "a")
    assert (second["status"], second["waiting_on"]) == ("queued", f"a ({first.id})")
    assert roost.fleet.agent("b").waiting_on == second["waiting_on"]
    roost.fleet.send("a", "a later message, which b is not bound to: bad")
    chain = [roost.fleet.spawn("bad", after=second["id"])]
    chain += [roost.fleet.spawn("never", after=["b", chain[-1].agent])]
    chain += [roost.fleet.spawn("never", after=chain[-1].id)]
    roost.kill_supervisor()
    release.set()
    assert [roost.wait(receipt.id).status for receipt in chain] == ["failed", "cancelled", "cancelled"]
    assert f"{chain[0].agent} ({chain[0].id}), which ended failed" in roost.fleet.result(chain[1].id).error
    assert any(r.prompt.startswith("use it") and r.prompt.endswith("It is 42.") for r in roost.model.requests)
    assert not any("never" in request.prompt for request in roost.model.requests)

    assert "cancelled" in roost.cli("spawn", "late", "--after", chain[0].id).stderr
    roost.fleet.create("idle")
    assert "no message" in roost.cli("spawn", "x", "--after", "idle", code=2).stderr


def test_whoever_waits_for_a_dependant_learns_that_a_person_is_needed(roost):
    roost.model.script = obedient
    roost.spawn(text="$ true", approval="ask")
    waiting = roost.wait(roost.spawn(text="$ true", name="b", after="a").id)
    assert (waiting.agent, waiting.reason, waiting.request) == ("b", "approval", roost.fleet.requests()[0].id)


def test_a_turn_that_breaks_off_is_restarted_with_back_off_until_roost_gives_up(roost):
    policy = {"restart_policy": "on-failure", "restart_delay": 0.05, "max_restarts": 3}
    roost.model.inject(HttpError(400, "hiccup"))
    assert roost.run(**policy).status == "ok"
    assert "hiccup" in roost.model.requests[-1].prompt

    hopeless = roost.run(HttpError(400, "broken"), name="b", **policy)
    assert (hopeless.status, hopeless.error[:24]) == ("failed", "gave up after 3 restarts")
    waits = [event.data["until"] - event.time for event in roost.events("message.blocked", "b")]
    assert waits == pytest.approx([0.05, 0.1, 0.2], abs=0.02)


def test_an_interrupted_program_is_started_again_for_its_message(roost):
    text = "touch began\nawait go\nsay finished"
    receipt = roost.spawn(
        text=text, kind="acp", program=shlex.join(FAKE_ACP), restart_policy="on-failure", restart_delay=0
    )
    until((roost.work / "began").exists)
    kill(roost.fleet.agent("a").worker_pid)
    (roost.work / "go").touch()
    assert roost.wait(receipt.id).reply == "finished"


def test_a_program_that_ends_is_started_again_as_its_policy_says(roost):
    for name, policy, code in (("crashes", "on-failure", 3), ("quits", "on-failure", 0), ("daemon", "always", 0)):
        program = f"echo x >> {name}; exit {code}"
        fake_cli.create(roost, program, name, restart_policy=policy, restart_delay=0.02, max_restarts=2)
    for name in ("crashes", "daemon"):
        assert "gave up" in until(lambda name=name: roost.fleet.agent(name).warnings)[0]
    assert [(roost.work / name).read_text().count("x") for name in ("crashes", "quits", "daemon")] == [3, 1, 3]
