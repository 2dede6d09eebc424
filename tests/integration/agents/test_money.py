"""Cost, caps on it, and caps on running turns. Each scripted call uses 100 tokens of input and 20 of output."""

import shlex
import threading

import pytest

from harness import FAKE_ACP, kill, until
from roost.testing import HttpError, Reply, call

# A call costs $0.10, and may cost $0.11 at the most with these settings.
PRICED = 'max_tokens = 22\n{}\n[prices."openai:scripted"]\ninput = 0\noutput = 5000\n'


def endless(request):
    return call("list_children", child=str(request.step))


def spent(roost, by="day"):
    return sum(cost.cost_usd for cost in roost.fleet.costs(by))


def test_cost_by_message_agent_group_and_day(roost):
    roost.run(group="team", model="anthropic:claude-sonnet-4-5")
    roost.wait(roost.fleet.send("a", "again").id)
    roost.run(name="unpriced")
    listed = 60 * 3e-6 + 40 * 0.3e-6 + 20 * 15e-6  # some of the input is cached
    assert [cost["cost_usd"] for cost in roost.json("cost", "a")] == pytest.approx([listed] * 2)
    by_agent = roost.json("cost")
    assert [(cost["name"], cost["input_tokens"]) for cost in by_agent] == [("a", 200), ("unpriced", 100)]
    assert by_agent[1]["cost_usd"] is None
    assert [cost["name"] for cost in roost.json("cost", "--by", "group")] == [None, "team"]
    assert [cost["name"] for cost in roost.json("cost", "--group", "team")] == ["a"]
    roost.fleet.purge(roost.fleet.remove("a").id)
    (day,) = roost.fleet.costs("day")
    assert (day.cost_usd, day.known_usd) == (None, pytest.approx(2 * listed))
    assert "over $0.0010" in roost.cli("cost", "--by", "day").stdout


def test_what_is_known_of_a_cost_stays_when_the_rest_is_not(roost):
    handle = "def handle(self, message):\n        self.spent(0.25)\n        self.spent(input_tokens=1)"
    (roost.work / "spender.py").write_text(f"import roost\nclass Spender(roost.Agent):\n    {handle}\n")
    for name in "ab":
        receipt = roost.run(name=name, kind="python", program=f"{roost.work}/spender.py:Spender")
        assert (receipt.cost_usd, receipt.known_usd) == (None, 0.25)
    assert [cost["known_usd"] for cost in roost.json("cost", "a")] == [0.25]
    assert "$0.50 and more that is unknown" in roost.cli("wait", "a", "b").stderr


def test_a_cap_on_an_unknown_cost_is_refused_with_the_fix(roost):
    assert '[prices."openai:scripted"]' in roost.cli("spawn", "x", "--budget-usd", 1, code=2).stderr
    assert "no usage" in roost.cli("spawn", "x", "--terminal", "cat", "--budget-usd", 1, code=2).stderr
    assert roost.fleet.agents() == []
    roost.fleet.create("a", group="team")
    roost.configure("[groups.team]\nbudget_usd = 5")
    assert "is unknown" in roost.wait(roost.fleet.send("a", "go").id).error
    assert roost.model.requests == []


@pytest.mark.parametrize("scope", ["agent", "group", "day"])
def test_at_a_cap_a_message_ends_limit_and_raising_it_lets_work_go_on(roost, scope):
    def set_cap(usd):
        lines = {"agent": "", "group": f"[groups.team]\nbudget_usd = {usd}", "day": f"daily_budget_usd = {usd}"}
        roost.configure(PRICED.format(lines[scope]))
        return {"budget_usd": usd} if scope == "agent" else {}

    roost.model.script = endless
    stopped = roost.run(group="team", **set_cap(0.35))
    assert (stopped.status, stopped.steps) == ("limit", 3)
    assert "raise" in stopped.error
    roost.kill_supervisor()
    assert roost.wait(roost.fleet.send("a", "go on").id).steps == 0
    if raised := set_cap(0.55):
        roost.fleet.update("a", **raised)
    assert roost.wait(roost.fleet.send("a", "go on").id).steps == 2
    assert roost.fleet.costs(scope)[0].cap_usd == 0.55


def test_a_cap_that_is_set_in_the_middle_of_a_turn_holds(roost):
    roost.configure(PRICED.format(""))
    release = threading.Event()
    roost.model.script = lambda request: Reply(calls=[endless(request)], hold=release)
    receipt = roost.spawn()
    until(lambda: roost.model.requests)
    roost.cli("set", "a", "--budget-usd", "0.25")
    assert "not a number" in roost.cli("set", "a", "--budget-usd", "nan", code=2).stderr
    release.set()
    assert roost.wait(receipt.id).steps == 2


def test_a_program_that_reports_no_cost_is_unknown_and_gets_one_turn_under_a_cap(roost):
    roost.fleet.create("a", kind="acp", program=shlex.join(FAKE_ACP), dir=roost.work, budget_usd=1)
    first = roost.fleet.send("a", "touch began\nhang")
    until((roost.work / "began").exists)
    kill(roost.fleet.agent("a").worker_pid)
    assert roost.wait(first.id).cost_usd is None
    assert "is unknown" in roost.wait(roost.fleet.send("a", "say hello").id).error
    roost.fleet.update("a", budget_usd=2)
    assert roost.wait(roost.fleet.send("a", "say hello").id).cost_usd == 0.25


def test_a_call_is_given_no_more_output_than_the_cap_can_pay_for(roost):
    roost.configure('[prices."openai:scripted"]\ninput = 0\noutput = 100')
    cut = roost.run(Reply("As far as", stop="length"), budget_usd=0.5)
    assert roost.model.requests[0].body["max_tokens"] == 5000
    assert (cut.status, cut.reply, cut.error[:23]) == ("limit", "As far as", "reached the budget of a")


def test_fifty_parallel_children_spend_no_more_than_one_cap(roost):
    roost.configure(PRICED.format("max_running = 64"))
    spawns = Reply(calls=[call("spawn", task=f"task {n}") for n in range(50)])
    roost.model.script = lambda r: [spawns, "Waiting."][r.step] if r.prompt == "go" else endless(r)
    assert roost.run(budget_usd=3).status == "limit"
    assert len(roost.fleet.agents()) == 51
    assert len(roost.model.requests) * 0.1 == pytest.approx(spent(roost))
    assert 2.85 < spent(roost) <= 3
    assert f"(${spent(roost):.2f} with children)" in roost.cli("cost").stdout


def test_a_program_is_counted_by_what_it_reports_and_stopped_at_the_cap(roost):
    roost.fleet.create("a", kind="acp", program=shlex.join(FAKE_ACP), dir=roost.work, budget_usd=0.4)
    receipts = [roost.wait(roost.fleet.send("a", "say hello").id) for _ in range(3)]
    assert [(r.status, r.cost_usd) for r in receipts] == [("ok", 0.25), ("ok", 0.25), ("limit", 0)]


def test_a_schedule_stops_at_its_cap_and_pauses_once(roost):
    roost.configure(PRICED.format(""))
    roost.fleet.create("a", budget_usd=1)
    schedule = roost.fleet.schedule("a", "daily report", every="1d")
    days = [roost.wait(roost.fleet.run_schedule(schedule.id).id).status for _ in range(12)]
    assert days == ["ok"] * 9 + ["limit"] * 3
    assert len(roost.model.requests) == 9
    assert "budget" in roost.fleet.schedules()[0].reason
    assert len([event for event in roost.events("schedule.moved") if event.data["paused"]]) == 1

    roost.fleet.update("a", budget_usd=2)
    assert not roost.fleet.schedules()[0].paused
    roost.model.inject(HttpError(401))
    assert roost.wait(roost.fleet.run_schedule(schedule.id).id).reason == "authentication"
    assert roost.fleet.schedules()[0].paused


def test_a_group_keeps_to_its_cap_and_cannot_starve_a_chat(roost):
    roost.configure("max_running = 3\n[groups.pair]\nmax_running = 2")
    holds = {f"{group} {n}": threading.Event() for group in ("pair", "big") for n in range(4)}
    roost.model.script = lambda request: Reply("Done.", hold=holds.get(request.prompt))
    for text in holds:
        roost.fleet.spawn(text, name=text.replace(" ", ""), group=text.split()[0])
    until(lambda: len(roost.model.requests) == 3)
    assert sorted(request.prompt for request in roost.model.requests) == ["big 0", "pair 0", "pair 1"]
    assert "of the group pair is 2" in roost.fleet.agent("pair2").waiting_on

    chat = roost.fleet.send("me", "hello", create={})
    until(lambda: roost.fleet.result(chat.id).waiting_on)
    holds["pair 0"].set()
    assert roost.wait(chat.id).status == "ok"

    assert len(roost.json("stop", "--group", "big")) == 4
    for hold in holds.values():
        hold.set()
    table = roost.cli("wait", "--group", "pair").stdout.splitlines()
    assert table[0].split() == ["AGENT", "STATUS", "CHECK", "WORK", "TIME", "COST", "DETAIL"]
    assert [line.split()[:2] for line in table[1:]] == [[f"pair{n}", "ok"] for n in range(4)]
    roost.cli("rm", "--group", "big")
    assert len(roost.fleet.agents()) == 5
    assert "no agent in the group" in roost.cli("rm", "--group", "big", code=2).stderr
