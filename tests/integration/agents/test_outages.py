"""The world's failures make work wait, and the task's end it. For coding CLIs, see test_hosted_outcomes.py."""

import os
import signal
import socket
import threading
import time

import pytest

from chat_services import notices
from harness import until
from roost.testing import Cut, HttpError, Reply, call

AT_ONCE = {"retry-after-ms": "1"}  # so that the retries on the spot take no time
OVERLOADED = HttpError(529, "Overloaded", headers=AT_ONCE)
FOR_AN_HOUR = HttpError(429, "Slow down", headers={"Retry-After": "3600"})
NO_CREDIT = HttpError(429, "You exceeded your current quota", "insufficient_quota")
TOO_LARGE = "Request too large for gpt-5 in organization org-1 on tokens per min (TPM): Limit 30000, Requested 45000."


def waiting(roost, message, cause):
    return until(lambda: (receipt := roost.fleet.result(message.id)).cause == cause and receipt, f"a wait on {cause}")


def asked(roost, prompt):
    return sum(request.prompt.startswith(prompt) for request in roost.model.requests)


def passes(seconds):
    """For a test of what the passing of time does not do."""
    deadline = time.monotonic() + seconds
    until(lambda: time.monotonic() > deadline)


def test_a_fleet_waits_behind_one_probe_and_goes_on_by_itself(roost, hook):
    fleet = roost.fleet
    roost.configure(hook.config + 'on = ["waiting", "failed", "needs_person"]')
    first = roost.spawn(OVERLOADED, text="first", max_time=2)
    queued, dependant = fleet.send("a", "queued"), roost.spawn(name="b", text="dependant", after=["a"])
    held = waiting(roost, first, "overload")
    assert held.next_try > time.time() and "Overloaded" in held.waiting_on and "next try at" in held.waiting_on
    assert (fleet.agent("a").state, fleet.agent("a").reason) == ("blocked", "external_wait")

    others = [roost.spawn(name=f"other{n}", text="other") for n in range(5)]
    for message in (queued, dependant, *others):
        waiting(roost, message, "overload")
    assert not fleet.requests()
    until(lambda: asked(roost, "other"), "the probe")
    roost.model.script = ["Done."]
    assert asked(roost, "other") == 1 and not asked(roost, "queued")

    receipts = fleet.wait(*(message.id for message in (first, queued, dependant, *others)))
    assert [receipt.status for receipt in receipts] == ["ok"] * 8
    assert [notice["cause"] for notice in notices(roost, hook)] == ["waiting"]


def test_someone_who_waits_is_told_at_once_and_the_wait_outlasts_a_crash(roost):
    roost.model.script = [FOR_AN_HOUR]
    client = roost.popen("run", "go", "--name", "a")
    assert "a is waiting on a rate limit" in client.stderr.readline()
    before = roost.fleet.agent("a").next_try
    assert before == pytest.approx(time.time() + 3600, abs=60)
    roost.kill_supervisor()
    assert roost.fleet.agent("a").next_try == pytest.approx(before, abs=1)
    assert (len(roost.model.requests), roost.fleet.status().running) == (1, 0)

    roost.model.script = ["Done."]
    roost.cli("retry", "a")
    assert (client.stdout.read(), client.wait()) == ("Done.\n", 0)
    assert len(roost.events("message.queued")) == 1


def test_a_wait_goes_on_from_the_last_step(roost):
    receipt = roost.spawn(call("exec", command="echo x >> effects"), FOR_AN_HOUR)
    waiting(roost, receipt, "rate_limit")
    roost.model.script = ["Never.", "Done."]
    roost.fleet.retry(receipt.id)
    assert roost.wait(receipt.id).reply == "Done."
    assert (roost.work / "effects").read_text() == "x\n"


@pytest.mark.parametrize("max_wait", [0, 1])
def test_a_message_gives_up_after_max_wait(roost, max_wait):
    receipt = roost.run(FOR_AN_HOUR, max_wait=max_wait)
    assert receipt.status == "failed" and f"gave up after max_wait ({max_wait} s) on a rate limit" in receipt.error
    assert receipt.ended_at - receipt.created_at >= max_wait


def test_no_credit_needs_a_person_and_the_work_is_kept(roost):
    roost.model.script = [NO_CREDIT]
    said = roost.cli("run", "go", "--name", "a", "--max-wait", 0, code=3).stderr
    assert "more credit" in said and "The message is kept" in said
    roost.cli("wait", "a", code=3)
    (request,) = roost.fleet.requests()
    assert (request.kind, request.agent) == ("action", "a") and "more credit" in roost.cli("requests").stdout
    assert "takes no decision" in roost.cli("approve", request.id, code=2).stderr

    roost.model.script = ["Done."]
    assert roost.cli("run", "another").stdout == "Done.\n"  # which shows that the account is mended
    assert roost.wait("a", finished=True).status == "ok" and not roost.fleet.requests()


def test_a_server_that_has_never_answered_needs_a_person_and_one_that_has_does_not(roost):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        roost.configure(f'[providers.typo]\nbase_url = "http://127.0.0.1:{unused.getsockname()[1]}/v1"')
        assert roost.run(name="known").status == "ok"
        roost.kill_supervisor()
        roost.model.__exit__()
        known = roost.fleet.send("known", "again")
        assert "start the server" in roost.cli("run", "go", "--model", "typo:m", code=3).stderr
        held = waiting(roost, known, "network")
    assert not held.needs_a_person and held.input_tokens == 0


def test_a_request_that_no_wait_lets_through_holds_up_nobody(roost):
    too_large = HttpError(429, TOO_LARGE, "rate_limit_exceeded", {"Retry-After": "3600"})
    roost.model.script = lambda request: too_large if request.prompt == "huge" else "Done."
    receipt = roost.run(text="huge")
    assert receipt.status == "failed" and "shorten it" in receipt.error
    assert roost.run(name="b").status == "ok" and len(roost.model.requests) == 2


def test_a_request_on_which_alone_the_server_fails_waits_alone(roost):
    roost.model.script = lambda request: HttpError(500, headers=AT_ONCE) if request.prompt == "poison" else "Done."
    poison = roost.spawn(text="poison")
    waiting(roost, poison, "outage")
    assert roost.run(name="b").status == "ok"
    until(lambda: len(roost.events("message.blocked", "a")) == 2, "it to fail again")
    assert roost.run(name="c").status == "ok" and not roost.events("message.blocked", "c")
    assert roost.fleet.result(poison.id).cause == "outage"


def test_a_stream_that_is_always_cut_is_given_up_since_each_try_may_be_billed(roost):
    def script(request):  # only the last try before each wait is cut, which spares the pauses between the others
        waits, tries = divmod(len(roost.model.requests), 6)
        return OVERLOADED if tries or waits <= 3 else Cut(Reply("Half a"), "close" if waits % 2 else "error")

    roost.model.script = script
    receipt = roost.spawn()
    for waits in range(1, 3 + 7):
        until(lambda waits=waits: len(roost.events("message.blocked")) == waits)
        roost.fleet.retry("a")
    receipt = roost.wait(receipt.id)
    assert (receipt.status, receipt.reply) == ("failed", None)
    assert "gave up after 7 waits on replies that break off" in receipt.error
    assert len(roost.model.requests) == 6 * (3 + 7)


def test_those_that_fail_again_after_a_lull_still_share_a_probe(roost):
    roost.model.script = lambda request: "Done." if request.prompt == "lucky" else OVERLOADED
    roost.model.inject(*[Reply(calls=[call("list_children")], hold=(hold := threading.Event()))] * 4)
    messages = [roost.spawn(name=f"a{n}") for n in range(4)]
    until(lambda: len(roost.model.requests) == 4)
    hold.set()
    for message in messages:
        waiting(roost, message, "overload")
    assert roost.run(name="lucky", text="lucky").status == "ok"
    lull = roost.events("message.ended", "lucky")[0].seq
    until(lambda: len({event.agent for event in roost.events("message.blocked") if event.seq > lull}) == 4)
    # Each failure moves the time, and the receipts are read one after another.
    until(lambda: len({waiting(roost, message, "overload").next_try for message in messages}) == 1, "one probe")


def test_a_probe_that_finds_no_slot_holds_up_nobody(roost):
    roost.configure("[groups.full]\nmax_running = 1")
    roost.model.inject(*[OVERLOADED] * 6)
    waiting(roost, first := roost.spawn(Reply("Done."), group="full"), "overload")
    roost.model.inject(Reply("Long.", hold=(hold := threading.Event())))
    roost.spawn(name="long", group="full", model="openai:other")
    until(lambda: "slot" in (roost.fleet.result(first.id).waiting_on or ""), "its turn to probe")
    assert roost.run(name="b").status == "ok"
    hold.set()
    assert roost.wait(first.id).status == "ok"


def test_waiting_for_a_person_uses_up_no_max_wait_and_one_answer_frees_all(roost):
    roost.model.script = [NO_CREDIT]
    messages = [roost.spawn(name=f"a{n}", group="night", max_wait=2) for n in range(3)]
    roost.fleet.wait(*(message.id for message in messages))
    passes(2)
    roost.fleet.retry(group="night")
    until(lambda: len(roost.events("message.blocked")) >= 6)
    roost.model.script = lambda request: "Done." if request.prompt == "new" else FOR_AN_HOUR
    assert roost.run(name="new", text="new").status == "ok"
    for receipt in roost.fleet.wait(*(message.id for message in messages), finished=True):
        assert "on a rate limit" in receipt.error and receipt.ended_at - receipt.created_at >= 2 + 2


def test_a_refused_key_is_told_once_for_all_its_agents(roost, hook):
    roost.configure(hook.config)
    assert [roost.run(HttpError(401), name=name).cause for name in "abc"] == ["login"] * 3
    assert [notice["cause"] for notice in notices(roost, hook)] == ["needs_person"]


def test_a_schedule_is_not_paused_by_outages(roost):
    roost.model.script = [FOR_AN_HOUR]
    roost.fleet.create("a", max_wait=0)
    schedule = roost.fleet.schedule("a", "report", every="1d")
    assert {roost.wait(roost.fleet.run_schedule(schedule.id).id).status for _ in range(6)} == {"failed"}
    assert roost.fleet.schedules()[0].next_run


def test_a_parent_shows_that_its_child_waits(roost):
    def script(request):
        if request.prompt == "help":
            return FOR_AN_HOUR
        return [call("spawn", task="help", model="openai:other"), "Waiting."][min(request.step, 1)]

    roost.model.script = script
    assert "which waits on a rate limit" in waiting(roost, roost.spawn(), "rate_limit").waiting_on


def test_a_python_agent_can_ask_to_wait(roost):
    (roost.work / "agent.py").write_text(
        "import roost\n"
        "class A(roost.Agent):\n"
        "    def handle(self, message):\n"
        "        if not message.feedback:\n"
        "            raise roost.Unavailable('the index is down', retry_after=600)\n"
        "        return message.text\n"
    )
    receipt = roost.spawn(kind="python", program=f"{roost.work}/agent.py:A")
    held = waiting(roost, receipt, "outage")
    assert "the index is down" in held.waiting_on and held.next_try == pytest.approx(time.time() + 600, abs=60)
    (other := roost.work / "other").mkdir()
    (other / "agent.py").write_text("import roost\nclass A(roost.Agent):\n    def handle(self, message): return 1")
    assert roost.run(name="namesake", kind="python", program=f"{other}/agent.py:A").reply == "1"
    roost.fleet.retry("a")
    assert roost.wait(receipt.id).reply == "go"


def test_max_time_does_not_count_a_suspension(roost):
    hold = threading.Event()
    receipt = roost.spawn(Reply("Done.", hold=hold), max_time=3)
    until(lambda: roost.model.requests)
    os.kill(pid := roost.fleet.status().pid, signal.SIGSTOP)
    try:
        passes(4)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert roost.fleet.result(receipt.id).status == "running"
    hold.set()
    done = roost.wait(receipt.id)
    assert done.status == "ok" and done.seconds < 3
