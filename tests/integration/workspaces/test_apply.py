"""Backlog files: all or nothing, applying again, and the budget of a run."""

import shutil
import signal
import sqlite3

import psutil
import pytest

from harness import until
from repos import commit, git, work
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


@pytest.mark.parametrize("parent_of_b", ["a", "c"])
def test_the_order_of_waiting_tasks_can_change(roost, repo, parent_of_b):
    gate = roost.outside / "gate"
    first = task("a", f"until test -e {gate}; do sleep 0.02; done")
    apply(roost, first + task("b", "true", 'after = "a"') + task("c", "true", 'after = "b"'))
    apply(roost, first + task("c", "true", 'after = "a"') + task("b", "touch b", f'after = "{parent_of_b}"'))
    gate.touch()
    roost.fleet.wait("a", "b", "c")
    assert [row.outcome for row in roost.fleet.review()] == ["ok"] * 3


def test_a_task_that_was_cancelled_for_its_parent_can_be_changed(roost, repo):
    first = "check_retries = 0\n" + task("a", "touch broken", 'check = "test ! -e broken"')
    apply(roost, first + task("b", "touch old", 'after = "a"\ncheck = "true"'))
    assert roost.wait("b").status == "cancelled" and "never began" in roost.cli("check", "b", code=2).stderr
    assert actions(roost, first + task("b", "touch old", 'after = "a"\ncheck = "true"'))["b"] == "kept"
    assert "b is cancelled" in apply(roost, first + task("b", "touch newer", 'after = "a"\ncheck = "true"')).stderr
    assert actions(roost, first + task("b", "touch new", 'check = "true"'))["b"] == "updated"
    assert roost.wait("b").status == "ok" and [file.path for file in roost.fleet.diff("b").files] == ["new"]


def test_waiting_tasks_follow_roost_toml_and_its_commands_run_at_the_top(roost, repo):
    roost.configure(PRICED)
    commit(repo, **{"run-tests": "test -e sub/made\n"})
    (repo / "sub").mkdir()
    commit(repo, **{"sub/file": ""})
    gate = roost.outside / "gate"
    tasks = task("a", f"touch made; until test -e {gate}; do sleep 0.02; done") + task("b", "true", 'after = "a"')
    for budget in (90, 50):
        (repo / "roost.toml").write_text(f'check = "sh run-tests"\nbudget_usd = {budget}\n')
        roost.cli("trust")
        apply(roost, f'dir = "sub"\n{tasks}')
        until(lambda: roost.events("tool.started"))
    assert [roost.fleet.agent(name).spec["budget_usd"] for name in "ab"] == [90, 50]
    gate.touch()
    assert (roost.wait("b").status, roost.fleet.review()[1].check) == ("ok", "passed")


def test_a_group_serves_one_file(roost, repo):
    roost.configure(PRICED)
    apply(roost, "run_budget_usd = 1\nmax_tokens = 20\n" + task("a", "true"))
    (other := roost.outside / "night.toml").write_text(task("b", "true"))
    assert f"has the tasks of {repo}/night.toml" in roost.cli("apply", str(other), code=2).stderr
    roost.wait("a")
    roost.cli("rm", "a")
    roost.cli("apply", str(other))


def test_a_refusal_lasts_no_longer_than_its_cause(roost, repo):
    program = roost.outside / "program"
    apply(roost, text := task("a", "true", f'check = "{program}"'), code=2)
    program.symlink_to(shutil.which("true"))
    apply(roost, text)


def test_a_kill_during_the_preflight_leaves_no_worktree(roost, repo):
    supervisor, begun = psutil.Process(roost.fleet.up().pid), roost.outside / "begun"
    (repo / "night.toml").write_text(task("a", "true", f'check = "touch {begun}; sleep 600"'))
    client = roost.popen("apply", "night.toml")
    until(begun.exists)
    client.kill()
    supervisor.send_signal(signal.SIGKILL)
    until(lambda: not roost.fleet.agents() and len(git(repo, "worktree", "list").splitlines()) == 1)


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
    assert night(0.01, "d") == ["limit"]
    night(1, "d", "e")  # a new run, which the older task joins
    assert roost.wait(roost.fleet.retry("d")[0].id).status == "ok"

    roost.configure('approval = "auto"')
    assert (
        "cost of openai:scripted is unknown" in apply(roost, "run_budget_usd = 1\n" + task("f", "true"), code=2).stderr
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
