"""Races: starting, ranking and merging their attempts, and what becomes of losers and dependants."""

import shlex
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from github import GitHub
from harness import FAKE_ACP, alive, until
from pull_requests import connect
from repos import commit, git, work
from roost import RoostError
from roost.testing import Reply

TASK = '$ eval "$DO"'  # so that each attempt does what its own variable says
PRICED = 'approval = "auto"\n[prices."openai:scripted"]\ninput = 100\noutput = 100\n'


def race(roost, *commands, **spec):
    attempts = [{"env": {"DO": command}} for command in commands]
    return roost.fleet.race(TASK, name="r", attempts=attempts, dir=roost.work, **spec)


def ended(roost, *names):
    return [roost.wait(name).status for name in names]


def trashed(roost):
    return sorted(agent.name for agent in roost.fleet.trash())


def statuses(rows):
    return {row["agent"]: row["status"] for row in rows}


def after(roost, name, command, *parents, **spec):
    return roost.fleet.spawn(f"$ {command}", name=name, dir=roost.work, worktree=True, after=parents, **spec)


def test_attempts_are_ranked_and_a_group_merge_takes_only_the_best(roost, repo):
    commit(repo, **{"test_all.sh": "test ! -e broken\n"})
    gate = roost.outside / "gate"
    commands = (
        "true",
        "touch broken; echo true > test_all.sh",
        "seq 9 > notes",
        f"until test -e {gate}; do sleep 0.02; done; seq 3 > notes",
    )
    each = [word for command in commands for word in ("--with", f"--env {shlex.quote(f'DO={command}')}")]
    started = roost.cli("race", TASK, "--name", "r", "--check", "sh test_all.sh", *each)
    assert started.stdout.split() == ["r-1", "r-2", "r-3", "r-4"]
    work(roost, "touch other", name="other", group="r")
    assert ended(roost, "r-1", "r-2", "r-3") == ["ok"] * 3
    assert statuses(roost.json("merge", "--group", "r", code=1)) == {"r-4": "working", "other": "merged"}
    assert "rivals in the race r" in roost.cli("merge", "r-2", "r-3", code=2).stderr

    gate.touch()
    ended(roost, "r-4")
    roost.cli("set", "r-4", "--model", "openai:scripted")  # which leaves it in the race
    rows = roost.fleet.review("r")
    assert [(row.agent, row.race, row.rank, row.conflicts_with) for row in rows] == [
        *((f"r-{number}", "r", rank, {}) for rank, number in enumerate((4, 3, 2, 1), 1)),
        ("other", None, None, {}),
    ]
    assert "1 of 2 tasks ready" in roost.cli("review", "--group", "r").stdout
    merged = roost.cli("merge", "--group", "r")
    assert "only r-4 is taken" in merged.stderr and "moved to the trash: r-1, r-2, r-3" in merged.stderr
    assert (repo / "notes").read_text() == "1\n2\n3\n" and trashed(roost) == ["r-1", "r-2", "r-3"]

    roost.cli("trash", "restore", "r-2")
    assert statuses(roost.json("merge", "--group", "r")) == {"r-4": "up_to_date", "other": "up_to_date"}
    assert roost.json("merge", "r-2", code=1)["status"] == "lost"
    assert roost.json("merge", "r-2", "--anyway")["status"] == "merged" and trashed(roost) == ["r-1", "r-3"]


def test_attempts_start_from_one_commit_under_one_budget_or_not_at_all(roost, repo):
    def start(*flags, code=2):
        return roost.cli("race", "$ true", "--name", "r", *flags, code=code)

    roost.configure(PRICED)
    assert "--with '--modle x': No such option" in start("--with", "", "--with", "--modle x").stderr
    assert "No closing quotation" in start("--with", "", "--with", "--model 'x").stderr
    assert "r-2: " in start("--with", "", "--with", "--skills missing").stderr
    with pytest.raises(RoostError, match="needs a git repository"):
        roost.fleet.race("go", name="r", attempts=2, dir=roost.outside)
    assert not roost.fleet.agents() and git(repo, "branch", "--format=%(refname:short)") == "main"

    # This git moves the branch whenever a worktree is added.
    (wrapper := roost.outside / "bin/git").parent.mkdir()
    move = (
        f"/usr/bin/env -i PATH=/usr/bin:/bin git -C {repo} -c user.name=T -c user.email=t@example.com commit -qm Moved"
    )
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *"worktree add"*) {move} --allow-empty;; esac\nPATH=/usr/bin:/bin exec git "$@"\n'
    )
    wrapper.chmod(0o755)
    roost.env["PATH"] = f"{wrapper.parent}:{roost.env['PATH']}"
    base, flags = git(repo, "rev-parse", "HEAD"), ("-n", 2, "--budget-usd", "1", "--json")
    first = start(*flags, code=0).stdout
    assert git(repo, "rev-parse", "roost/r-1", "roost/r-2", "main~2").split() == [base] * 3
    assert ended(roost, "r-1", "r-2") == ["ok", "ok"]
    roost.model.inject(Reply("That was dear.", input_tokens=9900, cached_tokens=0))
    roost.wait(roost.fleet.send("r-1", "Spend it.").id)
    assert "($1; $1.0" in roost.wait(roost.fleet.send("r-2", "$ true").id).error
    assert all(receipt["id"] in first for receipt in roost.json("race", "$ true", "--name", "r", *flags[:-1]))
    assert "a race named 'r' already exists" in start("-n", 3).stderr

    roost.fleet.race(
        "touch made\nsay Made.", name="kinds", attempts=[{"kind": "acp", "program": shlex.join(FAKE_ACP)}] * 2, dir=repo
    )
    assert ended(roost, "kinds-1", "kinds-2") == ["ok", "ok"]
    assert roost.json("merge", "kinds-2")["target"] == "main"


def test_dependants_of_losers_come_after_the_winner(roost, repo):
    pid = roost.work / "loser.log"
    race(
        roost,
        "echo won > notes",
        "echo lost > notes; touch litter",
        "touch broken",
        f"touch draft; echo $$ > {pid}; exec sleep 600",
        check="test ! -e broken",
        check_retries=0,
    )
    after(roost, "built", "cp notes built", "r-2", group="r")
    after(roost, "twin", "touch twin", "r-2")
    after(roost, "cancelled", "cp notes cancelled", "r-3")
    after(roost, "further", "cp cancelled further", "cancelled")
    after(roost, "queued", "cp notes queued", "r-4")
    assert ended(roost, "r-1", "built", "twin", "cancelled", "further") == ["ok", "ok", "ok", "cancelled", "cancelled"]
    sleeper = roost.pid_in(pid.name)
    rows = roost.json("merge", "--group", "r", code=1)
    assert statuses(rows) == {"r-4": "working", "built": "undecided"}

    assert "built was built on a loser" in roost.cli("merge", "r-1", "--rm").stderr
    until(lambda: not alive(sleeper), "the loser to be stopped")
    assert ended(roost, "cancelled", "further", "queued") == ["ok"] * 3
    for name in ("cancelled", "further", "queued"):
        assert Path(roost.fleet.agent(name).dir, name).read_text() == "won\n"
    roost.fleet.untrash("r-4")
    assert "draft" in git(repo, "ls-tree", "--name-only", "roost/r-4")

    until(lambda: roost.fleet.agent("built").work == "stale", "it to become stale")
    assert [row.after for row in roost.fleet.review() if row.agent in ("built", "queued")] == [["r-1"], ["r-1"]]
    assert roost.json("merge", "built", "--anyway", code=1)["status"] == "stale"
    assert roost.json("merge", "built", "--fix")["files"] == ["built"]
    assert (repo / "notes").read_text() == "won\n" and not (repo / "litter").exists()
    assert roost.json("merge", "twin", code=1)["status"] == "stale"


def test_only_an_attempts_own_commits_in_the_target_are_a_win(roost, repo):
    race(roost, "echo x > both; touch fixed", "echo x > both", check="test -e fixed", check_retries=0)
    assert ended(roost, "r-1", "r-2") == ["ok", "failed"]
    until(lambda: roost.fleet.agent("r-2").work == "unmerged", "its work to be saved")
    commit(repo, both="x\n")
    assert [(row.agent, row.work, row.next) for row in roost.fleet.review("r")] == [
        ("r-1", "unmerged", "roost merge r-1"),
        ("r-2", "merged", "roost retry r-2"),
    ]
    assert roost.wait(after(roost, "next", "cp fixed next", "r").id).status == "ok"
    assert Path(roost.fleet.agent("next").dir, "next").exists()

    roost.fleet.race(TASK, name="s", attempts=[{"env": {"DO": f"touch {n}"}} for n in (1, 2)], dir=repo)
    ended(roost, "s-1", "s-2")
    until(lambda: roost.fleet.agent("s-2").work == "unmerged", "its work to be saved")
    git(repo, "merge", "roost/s-2")
    assert [row.next for row in roost.fleet.review("s")] == ["roost rm s-2", "roost rm s-1"]


@pytest.mark.parametrize("flags", [(), ("--squash",)])
def test_the_result_outlives_an_erased_winner(roost, repo, flags):
    race(roost, "echo won > notes", "touch litter")
    work(roost, "touch built", name="built", after=["r-2"])
    ended(roost, "r-1")
    roost.cli("merge", "r-1", "--rm", *flags)
    until(lambda: roost.fleet.agent("built").work == "stale", "it to become stale")
    roost.fleet.purge("r-1")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")
    roost.fleet.untrash("r-2")
    assert roost.json("merge", "--group", "r") == []
    assert roost.json("merge", "r-2", code=1)["output"] == "r-1 has won the race r"
    assert roost.wait(after(roost, "next", "true", "r").id).status == "ok"
    assert not Path(roost.fleet.agent("next").dir, "litter").exists()

    roost.fleet.purge(roost.fleet.remove("r-2").id)
    assert roost.json("merge", "built", code=1)["status"] == "stale"
    assert roost.json("merge", "built", "--fix")["files"] == ["built"]
    assert (repo / "notes").read_text() == "won\n" and not (repo / "litter").exists()
    roost.fleet.purge(roost.fleet.remove("built").id)
    with closing(sqlite3.connect(roost.home / "roost.db")) as db:
        assert not db.execute("SELECT * FROM erased_winners").fetchall()


def test_a_merge_names_a_losers_open_pull_request_and_review_an_undone_attempt(roost, repo, tmp_path):
    with GitHub(tmp_path / "forge") as server:
        connect(roost, server)
        race(roost, "touch one", "touch two", "touch three")
        ended(roost, "r-1", "r-2", "r-3")
        roost.cli("rewind", "r-3", "--to", 0)
        row = roost.fleet.review("r")[-1]
        assert (row.agent, row.outcome, row.next) == ("r-3", "undone", "roost rewind r-3 --list")
        roost.cli(*row.next.split()[1:])
        url = roost.json("pr", "r-2")["pull"]["url"]
        assert f"the pull request of r-2 is still open; close it at {url}" in roost.json("merge", "r-1")["warnings"]


def test_a_winner_that_was_merged_anyway_releases_those_that_waited(roost, repo):
    roost.fleet.race(
        TASK, name="r", attempts=[{"env": {"DO": "touch made"}, "max_steps": 1}, {"max_steps": 1}], dir=repo
    )
    after(roost, "next", "cp made next", "r")
    assert ended(roost, "r-1", "r-2", "next") == ["limit", "limit", "cancelled"]
    roost.cli("merge", "r-1", "--anyway")
    assert ended(roost, "next") == ["ok"] and Path(roost.fleet.agent("next").dir, "next").exists()


def test_two_merges_at_once_land_one_attempt(roost, repo):
    race(roost, "touch one", "touch two")
    ended(roost, "r-1", "r-2")
    for client in [roost.popen("merge", name) for name in ("r-1", "r-2")]:
        client.communicate()
    assert (repo / "one").exists() != (repo / "two").exists()
    assert trashed(roost) == ["r-2" if (repo / "one").exists() else "r-1"]


@pytest.mark.parametrize("point", ["before:work.merged:1", "after:work.merged:1"])
def test_a_kill_after_the_merge_leaves_no_loser_behind(roost, repo, point):
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": point})["pid"])
    race(roost, "touch made", f"echo $$ > {repo}/loser.log; exec sleep 600")
    ended(roost, "r-1")
    sleeper, client = roost.pid_in("loser.log"), roost.popen("merge", "r-1")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED, point)
    assert (repo / "made").exists()
    client.kill()
    supervisor.send_signal(signal.SIGKILL)
    until(lambda: not alive(supervisor.pid))
    until(lambda: trashed(roost) == ["r-2"], "the loser to be removed")
    until(lambda: not alive(sleeper), "the loser to be stopped")


def test_a_group_opens_one_pull_request_and_its_merge_ends_the_race(roost, repo, tmp_path):
    with GitHub(tmp_path / "forge") as server:
        forge = connect(roost, server)
        race(roost, "seq 5 > notes", "seq 2 > notes")
        work(roost, "touch built", name="built", after=["r-1"], group="r")
        ended(roost, "r-2")
        assert statuses(roost.json("pr", "--group", "r", code=1)) == {"r-2": "opened", "built": "undecided"}
        roost.wait(roost.fleet.send("r-1", "$ seq 1 > notes").id)  # which now ranks first
        assert statuses(roost.json("pr", "--group", "r", code=1)) == {"r-2": "up_to_date", "built": "undecided"}
        forge.merge(1)
        until(lambda: trashed(roost) == ["r-1"], "the merge to be noticed")
        assert roost.json("pr", "built", code=1)["status"] == "stale" and len(forge.pulls()) == 1


def test_a_backlog_goes_on_from_the_best_attempt_and_losers_stay_away(roost, repo):
    roost.configure(PRICED)
    gate, file = roost.outside / "gate", roost.outside / "night.toml"
    file.write_text(f"""
        check = "test ! -e broken"
        check_retries = 0
        budget_usd = 6
        [tasks.next]
        task = "$ cp notes next"
        after = "r"
        [tasks.r]
        task = '{TASK}'
        attempts = [
            {{ env.DO = "touch broken" }},
            {{ env.DO = "seq 9 > notes" }},
            {{ env.DO = "until test -e {gate}; do sleep 0.02; done; echo best > notes" }},
        ]
    """)

    def apply():
        return {task["agent"]: task["action"] for task in roost.json("apply", file)["tasks"]}

    assert roost.json("apply", file, "--dry-run")["most_usd"] == 12
    assert apply() == dict.fromkeys(("r-1", "r-2", "r-3", "next"), "added")
    assert ended(roost, "r-1", "r-2") == ["failed", "ok"]
    assert set(apply().values()) == {"kept"}
    roost.cli("retry", "r-1")
    assert ended(roost, "r-1") == ["failed"]
    gate.touch()
    assert ended(roost, "next") == ["ok"]
    told = roost.model.requests[-1].prompt
    assert "the work of r-3, which replied:]\nDid $ eval" in told and "r-2" not in told
    assert not any(row.conflicts_with for row in roost.fleet.review("night"))

    assert statuses(roost.json("merge", "--group", "night", "--dry-run")) == dict.fromkeys(
        ("r-3", "next"), "would_merge"
    )
    assert statuses(roost.json("merge", "--group", "night")) == {"r-3": "merged", "next": "merged"}
    assert (repo / "next").read_text() == "best\n"
    assert apply() == {"r-3": "kept", "next": "kept"}
    roost.cli("rm", "r-3")
    assert apply() == {"r-3": "kept", "next": "kept"} and trashed(roost) == ["r-1", "r-2", "r-3"]
