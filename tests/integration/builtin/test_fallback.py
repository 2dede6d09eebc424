"""A built-in agent goes on with its fallbacks while its model is down. The two models here have a server each."""

import threading

import pytest

from harness import until
from roost import RoostError
from roost.testing import Cut, HttpError, Reply, ScriptedModel, call

MAIN, SPARE = "openai:scripted", "anthropic:spare"
AT_ONCE = {"retry-after-ms": "1"}  # so that the retries on the spot take no time
OVERLOADED = HttpError(529, "Overloaded", headers=AT_ONCE)
FOR_AN_HOUR = HttpError(429, "Slow down", headers={"Retry-After": "3600"})
NO_CREDIT = HttpError(429, "You exceeded your current quota", "insufficient_quota")
EFFECT = call("exec", command="echo x >> effects; echo made")
PRICES = f'[prices."{MAIN}"]\ninput = 1\noutput = 1\n[prices."{SPARE}"]\ninput = 10\noutput = 10\n'


@pytest.fixture
def spare(roost):
    with ScriptedModel(key="sk-dummy-key-of-the-spare") as model:
        roost.env |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": model.key}
        yield model


def waiting(roost, message):
    return until(lambda: (receipt := roost.fleet.result(message.id)).cause and receipt, "a wait")


def epochs(roost, agent="a"):
    return [event.data["model"] for event in roost.events("epoch.started", agent)]


@pytest.mark.parametrize("trouble", [OVERLOADED, FOR_AN_HOUR, NO_CREDIT], ids=["outage", "limit", "quota"])
def test_it_moves_in_mid_turn_and_each_model_has_its_own_key_and_price(roost, spare, trouble):
    roost.configure(PRICES)
    roost.model.script = [Reply(calls=[EFFECT], thinking="private to the first"), trouble]
    spare.script = ["Never.", "Done."]
    shown = roost.cli("run", "go", "--name", "a", "--approval", "auto", "--budget-usd", 1, "--fallback", SPARE)
    assert shown.stdout == "Done.\n" and f"the work was done by {MAIN} and {SPARE}" in shown.stderr
    assert f"it fell back to {SPARE}, rather than wait on" in shown.stderr and trouble.message in shown.stderr

    (request,), receipt = spare.requests, roost.wait("a")
    assert "made" in request.results[0] and "private to the first" not in str(request.body)
    assert (roost.work / "effects").read_text() == "x\n"
    assert (receipt.models, receipt.steps) == ([MAIN, SPARE], 2)
    assert receipt.cost_usd == pytest.approx(120 * 1e-6 + 120 * 10e-6)
    assert roost.model.key not in str(request.headers)
    assert all(spare.key not in str(request.headers) for request in roost.model.requests)


def test_the_tasks_own_failures_and_a_refused_key_do_not_fall_back(roost, spare):
    for name, step in {"bad": HttpError(400, "malformed"), "refused": Reply("No.", stop="refusal")}.items():
        assert roost.run(step, name=name, fallback=[SPARE]).status == "failed"
    assert roost.run(HttpError(401, "incorrect API key"), fallback=[SPARE]).reason == "authentication"
    assert not spare.requests


def test_a_fallback_is_held_to_the_caps(roost, spare):
    roost.configure(PRICES.replace("= 10", "= 100000"))
    receipt = roost.run(FOR_AN_HOUR, fallback=[SPARE], budget_usd=1)
    assert receipt.status == "limit" and "the budget of a" in receipt.error and not spare.requests

    unknown = "the cost of anthropic:unpriced is unknown"
    assert unknown in roost.cli("create", "b", "--budget-usd", 1, "--fallback", "anthropic:unpriced", code=2).stderr
    assert unknown in roost.cli("set", "a", "--fallback", "anthropic:unpriced", code=2).stderr


def test_one_agent_finds_the_model_down_for_all_and_a_fallback_releases_nobody(roost, spare):
    spare.script = [EFFECT, EFFECT, "Done."]
    alone = roost.spawn(FOR_AN_HOUR, name="alone")
    waiting(roost, alone)
    for name in "abc":
        assert roost.run(name=name, fallback=[SPARE]).models == [SPARE]
    assert len(roost.model.requests) == 1 and roost.fleet.result(alone.id).cause == "rate_limit"
    assert not roost.events("message.resumed", "alone")

    assert roost.wait(roost.fleet.send("a", "again").id).models == [SPARE]
    assert epochs(roost) == [MAIN, SPARE]

    roost.model.script = ["Back."]
    roost.fleet.retry("alone")
    assert roost.wait(alone.id).reply == "Back."
    receipt = roost.wait(roost.fleet.send("a", "and again").id)
    assert (receipt.models, receipt.warnings) == ([MAIN], [])


def test_it_goes_back_within_a_turn_and_a_failed_probe_leaves_no_trace(roost, spare):
    def work(request):
        return Reply(calls=[call("exec", command=f"sleep 0.2; echo {request.step}")], thinking="the spare's thought")

    spare.script = work
    roost.model.inject(NO_CREDIT, OVERLOADED)
    message = roost.spawn(Reply("Back.", hold=(hold := threading.Event())), fallback=[SPARE], max_steps=1000)
    until(lambda: len(roost.model.requests) == 3, "the second probe")
    steps, spare.script = list(spare.requests), ["Done."]
    assert roost.run(name="b", fallback=[SPARE]).models == [SPARE]  # since the model has its probe
    hold.set()
    receipt = roost.wait(message.id)
    assert (receipt.reply, receipt.models) == ("Back.", [SPARE, MAIN])
    assert len(roost.model.requests) == 3 and len(roost.model.requests[-1].results) == len(steps)
    assert len(steps) > 2 and epochs(roost) == [MAIN, SPARE, MAIN]
    assert str(steps[-1].body).count("'type': 'thinking'") == len(steps) - 1


def test_with_every_model_down_it_waits_through_a_crash_for_the_first_to_be_back(roost, spare):
    spare.script = [OVERLOADED]
    message = roost.spawn(NO_CREDIT, fallback=[SPARE])
    held = waiting(roost, message)
    assert (held.cause, held.needs_a_person, held.models, held.warnings) == ("overload", False, [], [])
    assert f"for {MAIN} at" in held.waiting_on and f"an overload for {SPARE} at" in held.waiting_on
    roost.kill_supervisor()
    spare.script = ["Done."]
    assert roost.wait(message.id).models == [SPARE]


@pytest.mark.parametrize("retried", ["a", "alone"])
def test_an_answer_from_a_model_releases_all_who_wait_for_it(roost, spare, retried):
    spare.script = [FOR_AN_HOUR]
    messages = roost.spawn(FOR_AN_HOUR, name="alone"), roost.spawn(fallback=[SPARE])
    for message in messages:
        waiting(roost, message)
    roost.model.script = ["Done."]
    roost.fleet.retry(retried)
    assert [roost.wait(message.id).models for message in messages] == [[MAIN], [MAIN]]


def test_retry_tries_each_model_at_once_and_max_wait_holds(roost, spare):
    spare.script = [FOR_AN_HOUR]
    message = roost.spawn(FOR_AN_HOUR, fallback=[SPARE])
    waiting(roost, message)
    assert "gave up after max_wait" in roost.run(name="b", fallback=[SPARE], max_wait=0).error
    assert (len(roost.model.requests), len(spare.requests)) == (1, 1)
    spare.script = ["Done."]
    roost.fleet.retry("a")
    assert roost.wait(message.id).models == [SPARE]


def test_a_kill_on_a_fallback_repeats_no_step(roost, spare):
    spare.script = [EFFECT, Reply("Done.", hold=(hold := threading.Event()))]
    message = roost.spawn(OVERLOADED, fallback=[SPARE])
    until(lambda: len(spare.requests) == 2, "its second step")
    roost.kill_supervisor()
    tries = len(roost.model.requests)
    hold.set()
    receipt = roost.wait(message.id)
    assert (receipt.reply, receipt.models, len(receipt.warnings)) == ("Done.", [SPARE], 1)
    assert (roost.work / "effects").read_text() == "x\n"
    assert len(roost.model.requests) == tries + 1 and epochs(roost) == [MAIN, SPARE]


def test_a_long_chat_is_made_to_fit_a_smaller_fallback(roost, spare):
    spare.context_size = 6000
    steps = [call("exec", command=f"seq {n} 1500") for n in range(6)]
    receipt = roost.run(*steps, FOR_AN_HOUR, text="count", fallback=[SPARE], context_window=1_000_000)
    assert (receipt.status, receipt.models) == ("ok", [MAIN, SPARE])
    (step,) = (request for request in spare.requests if request.body.get("tools"))
    assert spare.refused and "count" in step.prompt and "1500" in step.results[-1]
    assert len(roost.model.requests) == 7  # so its memory was not left to the model that is down


def test_a_fallback_that_cannot_be_used_is_skipped(roost, spare):
    with ScriptedModel(context_size=100) as tiny:
        keyless = f'[providers.keyless]\nbase_url = "{tiny.url}/v1"\napi_key_env = "OTHER_KEY"\n'
        roost.configure(f'{keyless}[providers.tiny]\nbase_url = "{tiny.url}/v1"\napi_key_env = "OPENAI_API_KEY"')
        roost.model.script = [FOR_AN_HOUR]
        spare.script = lambda request: HttpError(404, "model not found") if request.model == "typo" else "Done."
        said = roost.cli("create", "a", "--fallback", f"keyless:m,anthropic:typo,tiny:m,{SPARE}").stderr
        assert "the fallback keyless:m is skipped until there is a key" in said and "OTHER_KEY" in said
        assert said.count("is skipped") == 1
        receipt = roost.wait(roost.fleet.send("a", "go").id)
        assert receipt.models == [SPARE] and receipt.warnings[-1].count("is skipped") == 3
        assert not tiny.requests and not roost.events("chat.compacted")

        held = waiting(roost, roost.spawn(name="b", fallback=["keyless:m"]))
        assert held.cause == "rate_limit" and "keyless:m is skipped (no key" in held.waiting_on


def test_a_request_that_only_a_fallback_rejects_goes_on_or_waits_and_holds_up_no_other(roost, spare):
    def picky(request):
        return HttpError(400, "no tools here") if (request.model, request.prompt) == ("picky", "go") else "Done."

    spare.script = picky
    receipt = roost.run(FOR_AN_HOUR, fallback=["anthropic:picky", SPARE])
    assert receipt.models == [SPARE] and "anthropic:picky is skipped" in receipt.warnings[-1]
    held = waiting(roost, roost.spawn(name="b", fallback=["anthropic:picky"]))
    assert held.cause == "rate_limit" and "no tools here" in held.waiting_on
    other = roost.spawn(name="c", text="something else", fallback=["anthropic:picky"])
    assert roost.wait(other.id).models == ["anthropic:picky"] and len(roost.model.requests) == 1


def test_an_unpriced_fallback_is_skipped_under_a_cap_that_came_later(roost, spare):
    roost.fleet.create("a", dir=roost.work, fallback=["anthropic:unpriced", SPARE])
    roost.configure(f"daily_budget_usd = 5\n{PRICES}")
    roost.fleet.create("b", dir=roost.work)  # which reads the config again
    roost.model.script = [FOR_AN_HOUR]
    receipt = roost.wait(roost.fleet.send("a", "go").id)
    assert receipt.models == [SPARE] and "the cost of anthropic:unpriced is unknown" in receipt.warnings[-1]


@pytest.mark.parametrize("way", ["up", "restart"])
def test_a_key_for_a_fallback_ends_the_wait(roost, spare, way):
    roost.configure(f'[providers.other]\nbase_url = "{spare.url}/v1"\napi_key_env = "OTHER_KEY"\n')
    messages = [roost.spawn(FOR_AN_HOUR, name=name, fallback=["other:m"]) for name in "ab"]
    for message in messages:
        waiting(roost, message)
    if way == "restart":
        roost.fleet.down()
    roost.cli("up", env={"OTHER_KEY": spare.key})
    assert [roost.wait(message.id).models for message in messages] == [["other:m"]] * 2


def test_a_key_that_arrives_in_mid_turn_is_used(roost, spare):
    roost.configure(f'[providers.other]\nbase_url = "{spare.url}/v1"\napi_key_env = "OTHER_KEY"\n')
    spare.script = [Reply(calls=[EFFECT], hold=(hold := threading.Event())), "Done."]
    message = roost.spawn(FOR_AN_HOUR, fallback=["other:m", SPARE])
    until(lambda: spare.requests, "the second fallback")
    roost.cli("up", env={"OTHER_KEY": spare.key})
    hold.set()
    assert roost.wait(message.id).models == [SPARE, "other:m"]


def test_a_reply_that_breaks_off_is_withdrawn(roost, spare):
    roost.model.inject(*[OVERLOADED] * 5)
    receipt = roost.run(Cut(Reply("Half a")), fallback=[SPARE])
    assert receipt.reply == "Done." and "Half a" not in str(spare.requests[0].body)
    assert len(roost.events("model.retried")) == 6


def test_it_is_set_shown_and_cleared(roost, spare):
    message = roost.spawn(FOR_AN_HOUR)
    waiting(roost, message)
    roost.cli("set", "a", "--fallback", SPARE)
    assert roost.wait(message.id).models == [SPARE]

    elsewhere = {"ANTHROPIC_BASE_URL": None, "ANTHROPIC_API_KEY": None}
    roost.cli("set", "a", "--fallback", "anthropic:second", "--fallback", SPARE, env=elsewhere)
    roost.cli("set", "a", "--model", MAIN, env=elsewhere)
    assert f'["anthropic:second","{SPARE}"]' in roost.cli("show", "a").stdout
    changed = roost.events("agent.changed")[-1].data["setup"]
    assert [endpoint["base_url"] for endpoint in changed["fallbacks"]] == [spare.url] * 2

    for clearing in (("--fallback", ""), ("--reset", "fallback")):
        roost.fleet.update("a", fallback=[SPARE])
        assert roost.json("set", "a", *clearing)["spec"]["fallback"] == []
    assert waiting(roost, roost.fleet.send("a", "again")).cause == "rate_limit"


def test_a_snapshot_keeps_it(roost, spare):
    roost.run(FOR_AN_HOUR, fallback=[SPARE])
    roost.cli("snapshot", "a", roost.outside / "a.tar.gz")
    restored = roost.json("restore", roost.outside / "a.tar.gz", "--name", "copy")
    assert restored["granted"]["fallback"] == [SPARE]
    assert roost.wait(roost.fleet.send("copy", "again").id).models == [SPARE]


def test_the_config_gives_it_to_built_in_agents_and_their_children(roost, spare):
    roost.configure(f'fallback = ["{MAIN}", "{SPARE}"]')
    spare.script = lambda r: call("spawn", task="part", child="kid") if (r.prompt, r.step) == ("go", 0) else "Done."
    assert roost.run(FOR_AN_HOUR).status == "ok"
    assert roost.wait("kid").models == [SPARE] and len(roost.model.requests) == 1
    assert not roost.fleet.create("shell", kind="terminal", program="sh", stopped=True).spec["fallback"]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"fallback": [SPARE], "kind": "terminal", "program": "sh"}, "fallback is only for built-in agents"),
        ({"fallback": ["opnai:m"]}, "fallback: unknown provider in 'opnai:m'"),
        ({"fallback": ["gpt"]}, "fallback: unknown model 'gpt'; write PROVIDER:MODEL"),
        ({"fallback": [SPARE] * 11}, "fallback.*10"),
    ],
)
def test_bad_input_is_refused(roost, fields, error):
    with pytest.raises(RoostError, match=error):
        roost.fleet.create("a", **fields)
