"""Every call that a provider may bill is counted, and all totals agree. A whole call is 100 tokens in and 20 out."""

import threading

import pytest

from harness import until
from roost.testing import Cut, HttpError, RawStream, Reply, call

CALL_USD = 0.12
PRICES = "".join(f'[prices."{name}:scripted"]\ninput = 200\noutput = 5000\n' for name in ("openai", "anthropic"))
AT_ONCE = {"retry-after-ms": "1"}


@pytest.fixture
def priced(roost):
    roost.configure(f"max_tokens = 30\n{PRICES}")


def total(roost, by="day", **which):
    return sum(cost.known_usd for cost in roost.fleet.costs(by, **which))


@pytest.mark.parametrize("name", ["openai:scripted", "anthropic:scripted"])
def test_a_cut_call_is_estimated_high_and_a_refused_one_is_free(roost, priced, name):
    roost.model.inject(HttpError(500, headers=AT_ONCE), HttpError(429, headers=AT_ONCE))
    refused = roost.run(name="refused", model=name)
    assert (refused.cost_usd, refused.estimated_usd) == (pytest.approx(CALL_USD), 0)

    roost.model.inject(Cut(how="drop"))
    cut = roost.run(model=name)
    assert cut.estimated_usd >= CALL_USD and cut.cost_usd == pytest.approx(CALL_USD + cut.estimated_usd)
    assert "estimate" in cut.warnings[0]
    assert "~$" in roost.cli("ls").stdout and "of it estimated" in roost.cli("cost").stdout


@pytest.mark.parametrize("how", ["cancel", "stop", "max_time", "kill", "down"])
def test_a_call_that_is_abandoned_counts_once(roost, priced, how):
    hold = threading.Event()
    roost.model.inject(Reply("Slowly", hold=hold))
    receipt = roost.spawn(max_time=1 if how == "max_time" else None)
    until(lambda: roost.model.requests)
    if how == "kill":
        roost.kill_supervisor()
    elif how != "max_time":
        roost.cli(how, *["a"] * (how != "down"))
    ended = roost.wait(receipt.id, finished=True)
    hold.set()
    assert ended.estimated_usd >= CALL_USD
    assert ended.cost_usd - ended.estimated_usd == pytest.approx(CALL_USD * (len(roost.model.requests) - 1))
    roost.kill_supervisor()
    assert total(roost) == pytest.approx(ended.cost_usd)
    assert len(roost.events("usage.reported")) == 1


def test_an_estimate_is_not_held_to_a_limit_that_was_never_sent(roost):
    roost.configure(PRICES)
    roost.model.inject(Cut(Reply("word " * 40_000), how="drop"))
    assert roost.run().output_tokens > 40_000


def test_a_cap_holds_against_calls_that_are_all_cut(roost):
    roost.configure('max_tokens = 22\n[prices."openai:scripted"]\ninput = 0\noutput = 5000\n')
    receipt = roost.run(Cut(), budget_usd=0.25)
    assert (receipt.status, len(roost.model.requests)) == ("limit", 2)
    assert "$0.25; $0.22 is spent, and the next call could cost $0.11" in receipt.error


def test_a_call_that_waits_for_room_under_a_cap_says_so(roost):
    roost.configure('max_tokens = 22\ndaily_budget_usd = 0.215\n[prices."openai:scripted"]\ninput = 0\noutput = 5000\n')
    roost.spawn(Reply("Done.", hold=(hold := threading.Event())))
    until(lambda: roost.model.requests)
    second = roost.spawn(name="b")
    assert "reserved $0.11" in until(lambda: roost.fleet.agent("b").waiting_on)
    hold.set()
    assert roost.wait(second.id).status == "ok"


def test_reasoning_that_only_the_total_holds_is_output(roost, priced):
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 1120}
    chunk = {"choices": [{"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}], "usage": usage}
    receipt = roost.run(RawStream([chunk]))
    assert (receipt.output_tokens, receipt.cost_usd) == (1020, pytest.approx(CALL_USD + 5))


def test_a_keyless_model_on_loopback_is_free_unless_it_is_priced(roost):
    roost.model.key = ""
    local = f'[providers.local]\nbase_url = "{roost.model.url}/v1"\n'
    roost.configure(f'{local}[prices."local:priced"]\ninput = 200\noutput = 5000')
    assert roost.run(model="local:gpt-5", budget_usd=1).cost_usd == 0
    assert roost.run(model="local:priced", name="b").cost_usd == pytest.approx(CALL_USD)


def test_a_python_agent_s_tokens_are_priced_by_either_name_and_a_warning_says_if_not(roost):
    (roost.work / "agent.py").write_text(
        "import json, roost\n"
        "class A(roost.Agent):\n"
        "    def handle(self, message):\n"
        "        self.spent(input_tokens=1000, output_tokens=100, **json.loads(message.text))\n"
    )
    roost.fleet.create("a", kind="python", program=f"{roost.work}/agent.py:A")
    bare, prefixed, cached, unknown, wrong = (
        roost.wait(roost.fleet.send("a", text).id)
        for text in [
            '{"model": "gpt-5"}',
            '{"model": "openai:gpt-5"}',
            '{"model": "openai:gpt-5", "cache_read_tokens": 800}',
            '{"model": "home-made"}',
            '{"model": "gpt-5", "cache_read_tokens": 1001}',
        ]
    )
    assert bare.cost_usd == prefixed.cost_usd == pytest.approx(1000 * 1.25e-6 + 100 * 10e-6)
    assert cached.cost_usd == pytest.approx(200 * 1.25e-6 + 800 * 0.125e-6 + 100 * 10e-6)
    assert unknown.cost_usd is None and "home-made" in unknown.warnings[0] and not bare.warnings
    assert "has to include the cached tokens" in wrong.error


def test_totals_agree_after_a_change_of_group_a_removal_and_an_erasure(roost, priced):
    for name in ("moved", "removed", "erased"):
        roost.run(call("list_children"), "Done.", name=name, group="night")
    roost.fleet.update("moved", group="day")
    roost.wait(roost.fleet.send("moved", "again").id)
    asking = roost.run(call("ask_user", question="Well?"), "Done.", name="midway", group="night")
    roost.fleet.update("midway", group="day")
    roost.fleet.answer(asking.request, "Yes.")
    roost.wait(asking.id)
    roost.fleet.remove("removed")
    roost.fleet.purge(roost.fleet.remove("erased").id)

    for group, calls in [(None, 10), ("night", 7), ("day", 3)]:
        sums = [total(roost, by, group=group) for by in ("day", "group", "agent", "message")]
        assert sums == pytest.approx([calls * CALL_USD] * 4)
