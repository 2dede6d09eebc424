"""What a subscription pays for is marked as notional wherever a cost is shown, and counts towards caps."""

import pytest

import scenarios
from harness import until
from remote_api import Http, listen

TURN_USD = 0.25  # as the fake agent reports it


@pytest.fixture
def login(roost):
    return scenarios.subscribe(roost)


def run(roost, program="codex", **spec):
    return roost.run(text="say Hello", kind="acp", program=program, **spec)


def say(roost, name="a"):
    return roost.wait(roost.fleet.send(name, "say Again").id)


def test_only_what_was_spent_on_a_subscription_is_notional_in_every_listing(roost, login):
    listen(roost)
    first = run(roost, group="g")
    assert (first.cost_usd, first.notional_usd) == (TURN_USD, TURN_USD)
    assert "$0.25 notional" in roost.cli("ls").stdout
    assert "not a bill" in roost.cli("ls").stderr
    assert run(roost, "codex -c model_provider=other", name="b").notional_usd == 0

    login.write_text('{"OPENAI_API_KEY": "dummy"}')
    second = say(roost)
    assert (second.cost_usd, second.notional_usd) == (TURN_USD, 0)

    roost.kill_supervisor()
    assert (roost.fleet.agent("a").cost_usd, roost.fleet.agent("a").notional_usd) == (2 * TURN_USD, TURN_USD)
    assert roost.json("show", "a")["notional_usd"] == TURN_USD
    for by in ("agent", "group", "day", "message"):
        costs = roost.json("cost", "--by", by)
        assert [sum(cost[field] for cost in costs) for field in ("known_usd", "notional_usd")] == [0.75, TURN_USD], by
    assert "$0.75 ($0.25 notional)" in roost.cli("cost").stdout
    assert "$0.25 of that is a subscription's usage" in roost.cli("show", "a").stdout
    http = Http(listen(roost), roost.fleet.add_token("t", "read").token)
    assert sum(step["notional_usd"] for step in http("GET", "/api/timeline")[1]["spent"]) == TURN_USD
    with http.open("GET", "/metrics") as response:
        assert "roost_notional_cost_usd_total 0.25\n" in response.read().decode()

    roost.fleet.remove("a")
    roost.fleet.purge("a")
    until(lambda: not roost.fleet.trash(), "it to be erased")
    assert roost.fleet.costs(by="day")[0].notional_usd == TURN_USD


@pytest.mark.parametrize(("config", "spec"), [("", {"budget_usd": 0.2}), ("daily_budget_usd = 0.2", {})])
def test_it_counts_towards_caps(roost, login, config, spec):
    roost.configure(config)
    assert run(roost, **spec).notional_usd == TURN_USD
    refused = say(roost)
    assert (refused.status, refused.cost_usd) == ("limit", 0)
