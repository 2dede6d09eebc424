"""Merging several agents: order, fixes, and a queue that is cut off."""

import signal

import psutil
import pytest

from harness import until
from pull_requests import feedback_to, heedful
from repos import git, work
from roost.core import limits
from roost.testing import call


@pytest.fixture
def rivals(roost, repo):
    """Three tasks of one group, each of which conflicts with the others."""
    roost.model.script = heedful
    for name in "abc":
        work(roost, f"echo {name} >> notes", name=name, group="night")


def statuses(rows):
    return {row["agent"]: row["status"] for row in rows}


def test_each_is_checked_on_the_result_so_far_and_only_finished_work_is_taken(roost, repo):
    spec = {"group": "night", "check": "test ! -e left -o ! -e right"}
    work(roost, "touch left", name="left", **spec)
    work(roost, "touch right", name="right", **spec)
    work(roost, "touch above", name="above", after=["left"], **spec)
    work(roost, "true", name="idle", **spec)
    for name in ("cancelled", "busy"):
        roost.fleet.spawn(f"$ touch {name}; sleep 600", name=name, dir=repo, worktree=True, **spec)
        until((repo / roost.fleet.agent(name).dir / name).exists)
    roost.fleet.cancel("cancelled")

    rows = roost.json("merge", "above", "--group", "night", "--rm", code=1)
    assert list(statuses(rows).items()) == [
        *(("left", "merged"), ("above", "merged"), ("right", "check_failed")),
        *(("idle", "up_to_date"), ("cancelled", "unfinished"), ("busy", "working")),
    ]
    assert {agent.name for agent in roost.fleet.trash()} == {"left", "above"}
    said = roost.cli("merge", "--group", "night", code=1)
    assert (
        "right      check_failed  the check fails on the result" in said.stdout and "merge right --fix" in said.stderr
    )
    for flags in (["--anyway"], ["-m", "One for all"]):
        roost.cli("merge", "--group", "night", *flags, code=2)


@pytest.mark.parametrize(
    "point", ["after:merge.queued:1", "after:message.queued:4", "before:merge.ended:3", "before:merge.dequeued:2"]
)
def test_the_queue_waits_for_fixes_and_survives_a_kill(roost, repo, point, request):
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": point})["pid"])
    request.getfixturevalue("rivals")
    client = roost.popen("merge", "--group", "night", "--fix", "--squash", "--rm")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED, point)
    client.kill()
    supervisor.send_signal(signal.SIGKILL)
    until(lambda: len(roost.events("merge.dequeued")) == 3, "the queue to end")
    assert sorted((repo / "notes").read_text().split()) == ["a", "b", "c", "one"] and not roost.fleet.agents()
    assert git(repo, "rev-list", "--count", "main") == "4"
    assert [event.agent for event in roost.events("message.queued") if event.data["by_roost"]] == ["b", "c"]


def test_a_fix_that_needs_a_person_ends_the_wait_but_not_the_queue(roost, repo, rivals):
    roost.fleet.update("b", approval="ask")
    for _ in range(2):
        assert "b is waiting on" in roost.cli("merge", "--group", "night", "--fix", code=3).stderr
    roost.cli("approve", "b")
    until(lambda: len(roost.events("merge.dequeued")) == 6, "both queues to end")
    assert {agent.work for agent in roost.fleet.agents()} == {"merged"} and len(feedback_to(roost, "b")) == 1


def test_stopping_an_agent_takes_it_out_of_the_queue(roost, repo, rivals):
    roost.fleet.update("b", approval="ask")
    roost.fleet.merge_all(group="night", fix=True, key="k")
    roost.fleet.stop("c")
    roost.fleet.stop("b")
    assert [row.status for row in roost.fleet.merge_all(group="night", key="k")] == ["merged", "failed", "stopped"]
    assert (repo / "notes").read_text() == "one\na\n"


@pytest.mark.limit("MERGE_FIXES")
def test_a_fix_that_never_helps_is_given_up(roost, repo):
    work(roost, "touch made", check='test "${PWD##*/}" != merging -o ! -e made')
    roost.model.script = lambda request: "Done." if request.step else call("exec", command="true")
    row = roost.json("merge", "a", "--fix", code=1)
    assert (row["status"], row["fixes"], len(feedback_to(roost))) == ("check_failed", *[limits.MERGE_FIXES] * 2)


def test_a_parent_that_was_cancelled_halfway_does_not_land_with_its_dependant(roost, repo):
    roost.model.script = heedful
    folder = work(roost, "touch whole", name="parent", group="night")
    work(roost, "touch above", name="above", after=["parent"], group="night")
    roost.fleet.send("parent", "$ touch half; sleep 600")
    until((folder / "half").exists)
    roost.fleet.cancel("parent")
    rows = roost.json("merge", "--group", "night", "--fix", code=1)
    assert [(row["status"], row["stopped_by"]) for row in rows] == [("unfinished", None), ("unfinished", "parent")]
    assert not (repo / "half").exists() and not feedback_to(roost, "above")


def test_a_second_queue_with_other_options_makes_its_own_attempt(roost, repo):
    gate = roost.outside / "gate"
    gate.touch()
    git(repo, "branch", "release")
    work(roost, "touch made", check=f"until test -e {gate}; do sleep 0.02; done")
    gate.unlink()
    first = roost.popen("merge", "a")
    until(lambda: roost.events("merge.due"))
    second = roost.popen("merge", "a", "--into", "release")
    until(lambda: len(roost.events("merge.queued")) == 2)
    gate.touch()
    assert (first.wait(), second.wait()) == (0, 0)
    assert all("made" in git(repo, "ls-tree", branch) for branch in ("main", "release"))
