"""spawn in a repository, diff, merge and the trash, through the CLI."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from harness import kill, until
from pseudo_terminal import Screen
from repos import commit, git, untouched, work


def test_spawn_makes_a_worktree_and_leaves_the_checkout_alone(roost, repo):
    (repo / "notes").write_text("uncommitted\n")
    (repo / ".env").write_text("A=1\n")
    before = untouched(repo)
    task = "$ echo two >> notes; git -c user.name=x -c user.email=x@y commit -qam x; echo 3 >> notes; echo n > new"
    spawned = roost.cli("spawn", task, "--name", "a", "--copy", ".env", "--setup", "cat .env >> setup.log")
    assert "left behind" in spawned.stderr
    roost.cli("send", "a", "$ true", "--wait")
    agent = roost.json("show", "a")
    assert agent["branch"] == "roost/a"
    assert Path(agent["dir"]).is_relative_to(roost.home)
    assert Path(agent["dir"], "setup.log").read_text() == "A=1\n"  # once
    assert "+two\n+3\n" in roost.cli("diff", "a").stdout
    assert roost.cli("diff", "a", "--stat").stdout.splitlines()[-1] == "2 files changed, +3 -0"
    assert untouched(repo) == before

    assert roost.json("show", roost.cli("spawn", "$ true", "--dir", ".").stdout.strip())["dir"] == str(repo)
    assert roost.json("create", "c", "--worktree", "--base", "roost/a", "--branch", "mine")["branch"] == "mine"
    assert "settled" in roost.cli("set", "c", "--dir", ".", code=2).stderr


def test_a_diff_on_a_terminal_is_coloured_and_inert(roost, repo):
    work(roost, r"printf 'new\033]0;title\a\n' >> notes")
    roost.env["PAGER"] = "cat"
    screen = Screen(roost, "diff", "a")
    assert screen.finish() == 0
    assert b"\x1b[32m+new\\x1b]0;title" in screen.text


def test_many_spawns_at_once_and_a_repeated_one(roost, repo):
    def spawn(number):
        return roost.fleet.spawn("$ true", key=str(number % 6), dir=repo, worktree=True).agent

    with ThreadPoolExecutor(12) as pool:
        assert len(set(pool.map(spawn, range(12)))) == 6
    assert len(git(repo, "worktree", "list").splitlines()) == len(git(repo, "branch").splitlines()) == 7
    assert len(list(roost.home.glob("agents/a_*"))) == 6


def test_what_is_refused_or_cut_off_leaves_nothing_behind(roost):
    assert "repository" in roost.cli("spawn", "x", "--worktree", code=2).stderr
    assert "is for a worktree" in roost.cli("spawn", "x", "--base", "main", code=2).stderr
    git(roost.work, "init", "--quiet", "--initial-branch=main")
    assert "commit" in roost.cli("spawn", "x", code=2).stderr
    commit(roost.work)
    for flags in (("--branch", "main"), ("--base", "nowhere"), ("--after", "nobody"), ("--copy", "../x")):
        roost.cli("spawn", "x", *flags, code=2)

    roost.fleet.down()
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "before:message.queued:1"})["pid"])
    client = roost.popen("spawn", "x")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    assert len(git(roost.work, "branch").splitlines()) == 2
    client.kill()
    kill(supervisor.pid)
    assert roost.fleet.agents() == []
    assert git(roost.work, "branch") == "* main"
    assert len(git(roost.work, "worktree", "list").splitlines()) == 1
    assert not list(roost.home.glob("agents/a_*"))


def test_a_worktree_that_vanishes_is_reported_and_never_replaced_by_the_checkout(roost, repo):
    shutil.rmtree(work(roost, "true"))
    assert "is gone" in roost.wait(roost.fleet.send("a", "$ touch made").id).error
    assert "gone" in roost.cli("merge", "a", code=1).stderr
    for command in (["diff"], ["merge", "--anyway"]):
        assert "gone" in roost.cli(*command, "a", code=2).stderr
    assert not (repo / "made").exists()


def test_the_trash_keeps_edited_untracked_and_ignored_files(roost, repo):
    tree = work(roost, "echo edited > notes; echo untracked > new; echo ignored > x.log")
    roost.cli("rm", "a")
    roost.cli("trash", "restore", "a")
    assert [(tree / name).read_text() for name in ("notes", "new", "x.log")] == ["edited\n", "untracked\n", "ignored\n"]
    roost.cli("rm", "a")
    roost.cli("trash", "empty", "--yes")
    assert not tree.exists()
    assert len(git(repo, "worktree", "list").splitlines()) == 1


def test_merge_changes_nothing_until_the_result_passes_and_nothing_of_yours_is_in_the_way(roost, repo):
    tree = work(roost, "echo two >> notes; echo new > new", check="! test -e forbidden -a -e new")
    commit(repo, forbidden="")
    before = untouched(repo)
    failed = roost.json("merge", "a", code=1)
    assert (failed["status"], untouched(repo)) == ("check_failed", before)

    (tree / "remedy").write_text("rm forbidden")
    assert roost.wait(roost.fleet.merge("a", fix=True).message).check == "passed"
    (repo / "new").write_text("mine")
    assert "  new\n" in roost.cli("merge", "a", code=1).stderr
    assert (repo / "new").read_text() == "mine"

    os.rename(repo / "new", repo / "unrelated")
    assert "merged a into main" in roost.cli("merge", "a", "--squash", "-m", "Add two").stdout
    assert git(repo, "log", "-1", "--format=%s %P") == f"Add two {before[1]}"
    assert git(repo, "status", "--short") == "?? unrelated"
    assert roost.json("merge", "a")["status"] == "up_to_date"


def test_markers_that_an_agent_leaves_are_handed_back_again(roost, repo):
    work(roost, "echo mine > notes")
    commit(repo, notes="theirs\n")
    roost.wait(roost.fleet.merge("a", fix=True).message)
    again = roost.fleet.merge("a", fix=True)
    assert (again.status, "markers remain" in again.output) == ("conflict", True)
    assert roost.wait(again.message).status == "ok"


def test_an_agent_that_is_at_work_or_has_no_worktree_is_not_merged_and_sharing_is_warned_of(roost, repo):
    roost.cli("spawn", "$ sleep 600", "--name", "a")
    assert "still at work" in roost.cli("merge", "a", code=2).stderr
    assert not roost.cli("spawn", "$ sleep 600", "--name", "b", "--no-worktree").stderr
    assert "also the directory of b" in roost.cli("spawn", "$ true", "--no-worktree").stderr
    assert "no worktree" in roost.cli("merge", "b", code=2).stderr


def test_a_dependant_starts_from_the_work_of_its_very_message_and_its_program_after_that(roost, repo):
    gate = roost.outside / "gate"
    roost.fleet.spawn(f"$ until [ -e {gate} ]; do sleep 0.02; done", name="slow")
    work(roost, "echo 'exec cat' > agent")
    spec = {"dir": repo, "worktree": True, "kind": "terminal", "program": "sh ./ready", "setup": "cp agent ready"}
    dependant = roost.fleet.spawn("hello", name="b", after=["a", "slow"], **spec)
    roost.wait(roost.fleet.send("a", "$ touch later").id)
    roost.fleet.remove("a")
    assert "b has yet to start" in roost.cli("trash", "empty", "--yes", code=2).stderr
    gate.touch()
    assert "hello" in roost.wait(dependant.id).reply
    assert [change.path for change in roost.fleet.diff("b").files] == ["agent"]
