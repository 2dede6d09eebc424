"""Backlog files: all or nothing, applying again, and the budget of a run."""

import signal
import sqlite3

import psutil
import pytest

from harness import until
from repos import git, work
from roost.core import limits

PRICED = 'approval = "auto"\n[prices."openai:scripted"]\ninput = 0\noutput = 1000\n'  # a call costs two cents


def apply(roost, text, *flags, **options):
    (roost.work / "night.toml").write_text(text)
    return roost.cli("apply", "night.toml", *flags, **options)


def task(name, command, more=""):
    return f"[tasks.{name}]\ntask = '$ {command}'\n{more}\n"


def actions(roost, text):
    (roost.work / "night.toml").write_text(text)
    return {row["agent"]: row["action"] for row in roost.json("apply", "night.toml")["tasks"]}


def test_it_prints_the_order_and_the_most_that_it_can_cost(roost, repo):
    roost.configure(PRICED.replace('"auto"', '"ask"'))
    text = "budget_usd = 2\n" + task("api", "true", 'after = "schema"') + task("schema", "true", "budget_usd = 0.5")
    said = apply(roost, text, "--dry-run")
    assert said.stdout.index("schema") < said.stdout.index("api") and "at most $2.50" in said.stdout
    assert "every task will stop at the first command" in said.stderr and not roost.fleet.agents()
    said = apply(roost, 'run_budget_usd = "$1"\napproval = "auto"\n' + text)
    assert "at most $1.00" in said.stdout and not said.stderr
    assert [(agent.name, agent.group) for agent in roost.fleet.agents()] == [("schema", "night"), ("api", "night")]
    assert roost.fleet.agent("api").sources["budget_usd"] == "night.toml"


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (
            task("b", "true", 'after = ["c"]') + task("c", "true", 'after = ["b"]'),
            ":9: the tasks form a cycle (b after c",
        ),
        (task("b", "true", 'after = ["frist"]'), ":6: after: there is no task 'frist'; did you mean 'first'?"),
        (task("b", "true", "budget = 1"), ":6: unknown key 'budget'"),
        (task("first", "true"), ":4: [tasks.first] is there twice"),
        (task("First", "true"), ":4: First and first differ only in case"),
        (task("taken", "true"), ":4: an agent named taken exists"),
        (task("b", "true", 'model = "nobody:x"'), ":4: unknown provider"),
        (task("b", "true", 'base = "nowhere"'), ":4: 'nowhere' is no branch"),
        (task("b", "true", 'check = "no-such-program"'), ":4: check `no-such-program` cannot run"),
        ("run_budget_usd = 1", ":4: unknown key 'run_budget_usd'"),
    ],
)
def test_a_mistake_names_its_line_and_creates_nothing(roost, repo, bad, said):
    roost.fleet.create("taken")
    assert f"night.toml{said}" in apply(roost, task("first", "true") + bad, code=2).stderr
    assert [agent.name for agent in roost.fleet.agents()] == ["taken"] and not roost.fleet.trash()
    assert git(repo, "branch", "--format=%(refname:short)") == "main" and not roost.model.requests


@pytest.mark.limit("BACKLOG_TASKS")
def test_the_longest_file(roost, repo):
    def chain(length):
        return "".join(task(f"t{n}", "true", f'after = "t{n + 1}"' * (n < length)) for n in range(1, length + 1))

    assert f"{limits.BACKLOG_TASKS} tasks" in apply(roost, chain(limits.BACKLOG_TASKS), "--dry-run").stdout
    assert "split it" in apply(roost, chain(limits.BACKLOG_TASKS + 1), code=2).stderr


def test_applying_again_adds_and_updates_and_leaves_the_rest(roost, repo):
    gate = roost.outside / "gate"
    first = task("first", f"until test -e {gate}; do sleep 0.02; done")
    third = task("third", "cp second third", 'after = "second"')
    assert set(actions(roost, first + task("second", "echo old > second", 'after = "first"') + third).values()) == {
        "added"
    }
    outside = roost.fleet.spawn("$ cp third fourth", name="outside", dir=repo, worktree=True, after=["third"])
    roost.fleet.update("second", max_steps=9)
    until(lambda: roost.events("tool.started"))

    text = (
        first.replace("0.02", "0.03") + task("second", "echo new > second", 'after = "first"\ncheck = "true"') + third
    )
    assert actions(roost, text + task("new", "true")) == {
        "first": "kept",
        "second": "updated",
        "third": "kept",
        "new": "added",
    }
    assert "has begun with another task" in roost.cli("apply", "night.toml").stderr
    assert set(actions(roost, text).values()) == {"kept"}
    assert "roost rm third" in apply(roost, text + 'base = "main"', code=2).stderr

    gate.touch()
    assert roost.wait(outside.agent).status == "ok"
    assert git(repo, "show", "roost/outside:fourth") == "new"
    rows = {row.agent: row for row in roost.fleet.review("night")}
    assert {row.outcome for row in rows.values()} == {"ok"}
    assert (rows["second"].task, rows["second"].check) == ("$ echo new > second", "passed")
    assert roost.fleet.agent("second").spec["max_steps"] == 9

    roost.cli("merge", "second", "third", "--rm")
    assert set(actions(roost, text).values()) == {"kept"}


def test_a_kill_leaves_all_or_nothing(roost, repo):
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "before:message.queued:1"})["pid"])
    (repo / "night.toml").write_text(task("a", "true") + task("b", "true"))
    client = roost.popen("apply", "night.toml")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    client.kill()
    supervisor.send_signal(signal.SIGKILL)
    assert not roost.fleet.agents() and git(repo, "branch", "--format=%(refname:short)") == "main"


def test_each_run_has_a_budget_of_its_own(roost, repo):
    roost.configure(PRICED)

    def night(budget, *names):
        apply(roost, f"run_budget_usd = {budget}\nmax_tokens = 20\n" + "".join(task(name, "true") for name in names))
        return sorted(receipt.status for receipt in roost.fleet.wait(*names))

    assert "limit" in night(0.07, "a", "b") and roost.fleet.costs("group")[0].cost_usd <= 0.07
    night(0.15, "a", "b")
    assert {receipt.status for receipt in roost.fleet.wait(*(r.id for r in roost.fleet.retry(group="night")))} == {"ok"}
    assert night(0.05, "c") == ["ok"]

    roost.configure('approval = "auto"')
    assert (
        "cost of openai:scripted is unknown" in apply(roost, "run_budget_usd = 1\n" + task("d", "true"), code=2).stderr
    )


def test_a_groups_cap_with_a_period_and_costs_since_a_time(roost, repo):
    roost.configure(f'max_tokens = 20\n{PRICED}[groups.night]\nbudget_usd = 0.05\nperiod = "day"\n')
    work(roost, "true", group="night")
    assert "for this day" in roost.wait(roost.fleet.send("a", "$ true").id).error
    assert "$0.05 a day ($0.04 used)" in roost.cli("cost", "--by", "group").stdout

    roost.cli("down")
    with sqlite3.connect(roost.home / "roost.db") as db:
        db.execute("UPDATE ledger SET day = date(day, '-2 days')")
        db.execute("UPDATE charges SET time = time - 2 * 86400")
    db.close()
    assert roost.wait(roost.fleet.send("a", "$ true").id).status == "ok"
    spent = {since: roost.json("cost", "--since", since)[0] for since in ("12h", "3d", "2020-01-01 10:00")}
    assert [(round(row["cost_usd"], 2), row["output_tokens"]) for row in spent.values()] == [
        (0.04, 40),
        (0.08, 80),
        (0.08, 80),
    ]
    assert "is not a date" in roost.cli("cost", "--since", "2027-13-01", code=2).stderr
