"""Work is on its branch when its message ends, its state is listed, and nothing erases the only copy of anything."""

import shutil
from pathlib import Path

import psutil

from harness import kill, until
from repos import commit, git, work
from roost.testing import HttpError, call


def state(roost, name="a"):
    return roost.fleet.agent(name).work


def test_each_message_is_committed_without_hooks_or_a_signature_whatever_its_end(roost, repo):
    (hook := repo / ".git/hooks/pre-commit").write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    git(repo, "config", "commit.gpgSign", "true")
    receipt = roost.run(call("exec", command="echo 1 > one"), "Wrote the first file.", worktree=True)
    assert (receipt.work, git(repo, "log", "-1", "--format=%s", "roost/a")) == ("unmerged", "Wrote the first file")

    roost.model.script = [call("exec", command="echo 2 > two"), HttpError(400)]
    assert roost.wait(roost.fleet.send("a", "fail").id).status == "failed"
    roost.model.script = [call("exec", command="echo 3 > three; sleep 600")]
    roost.fleet.send("a", "hang")
    until(Path(roost.fleet.agent("a").dir, "three").exists)
    roost.fleet.stop("a")
    assert git(repo, "log", "-2", "--format=%s", "roost/a").split("\n") == ["Unfinished: hang", "Unfinished: fail"]
    assert roost.fleet.agent("a").work_size == (3, 3, 0)

    roost.run(call("exec", command="echo 4 > four"), "Done.", name="in-place")
    assert (git(repo, "status", "--short"), state(roost, "in-place")) == ("?? four", None)


def test_a_save_that_a_crash_cut_off_is_made_before_the_next_message(roost, repo):
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": "after:message.ended:1"})["pid"])
    gate = roost.outside / "gate"
    roost.spawn(text=f"$ until [ -e {gate} ]; do sleep 0.02; done; touch first", worktree=True)
    second = roost.fleet.send("a", "$ rm first")
    gate.touch()
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    kill(supervisor.pid)
    assert roost.wait(second.id).work == "none"
    assert git(repo, "ls-tree", "--name-only", "roost/a~", "first") == "first"


def test_what_an_agent_resets_away_stays_reachable(roost, repo):
    work(roost, "echo precious > file")
    finished = git(repo, "rev-parse", "roost/a")
    roost.wait(roost.fleet.send("a", "$ git reset -q --hard main").id)
    assert git(repo, "for-each-ref", "--format=%(refname)", "--contains", finished) == f"refs/roost/kept/{finished}"


def test_the_state_follows_what_a_person_does_with_git_and_a_listing_runs_none(roost, repo):
    (counting := roost.outside / "git").write_text(f'#!/bin/sh\necho >> "$HOME/runs"\nexec {shutil.which("git")} "$@"')
    counting.chmod(0o755)
    roost.env["PATH"] = f"{roost.outside}:{roost.env['PATH']}"
    work(roost, "echo mine > notes")
    work(roost, "true", name="idle")
    assert "no changes" in roost.cli("wait", "idle").stderr
    assert "unmerged: 1 file +1 -1" in roost.cli("wait", "a", "idle").stdout
    runs = (roost.outside / "runs").read_text()
    assert [line.split()[4] for line in roost.cli("ls").stdout.splitlines()[1:]] == ["unmerged", "no"]
    assert (roost.outside / "runs").read_text() == runs

    commit(repo, notes="theirs\n")
    until(lambda: roost.wait("a").work == "conflicts")
    git(repo, "reset", "-q", "--hard", "HEAD~")
    commit(repo, other="")
    git(repo, "cherry-pick", "roost/a")
    until(lambda: state(roost) == "merged")
    roost.kill_supervisor()
    git(repo, "revert", "--no-edit", "HEAD")
    until(lambda: state(roost) == "unmerged")
    assert state(roost, "idle") == "none"


def test_rm_names_what_it_leaves_and_frees_the_branch(roost, repo):
    tree = work(roost, "echo precious > file")
    roost.fleet.send("a", "$ sleep 600")
    roost.spawn(name="next", after=["a"])
    said = roost.cli("rm", "a").stderr
    assert "stays on the branch roost/a" in said and "cancelled the work of next" in said
    git(repo, "switch", "-q", "roost/a")
    commit(repo, file="mended\n")
    git(repo, "switch", "-q", "main")
    roost.cli("trash", "restore", "a")
    assert (git(tree, "branch", "--show-current"), (tree / "file").read_text()) == ("roost/a", "mended\n")


def test_only_naming_an_agent_erases_an_only_copy(roost, repo):
    (work(roost, "echo saved > file", name="saved") / "late").write_text("a person's\n")
    work(roost, "git bisect start; echo unsaved > file", name="unsaved")
    assert state(roost, "unsaved") is None and "is not on roost/unsaved" in roost.fleet.agent("unsaved").warnings[0]
    (repo / "draft").write_text("an outline\n")
    work(roost, "echo the essay >> draft", name="copier", copy=["draft"])
    roost.run(text="$ echo own > file", name="own", dir=None)
    roost.run(text="$ true", name="wise")
    (memory := Path(roost.fleet.agent("wise").data_dir, "MEMORY.md")).parent.mkdir(parents=True, exist_ok=True)
    memory.write_text("- a year of notes\n")
    roost.fleet.batch("remove", ["saved", "unsaved", "copier", "own", "wise"])

    assert roost.fleet.prune(trash=0).erased == []
    emptied = roost.cli("trash", "empty", "--yes")
    assert emptied.stdout == "erased saved; its unmerged work stays on roost/saved\n"
    assert git(repo, "show", "roost/saved:file", "roost/saved:late") == "saved\na person's"
    assert [line.split()[0] for line in emptied.stderr.splitlines()] == [
        "wise",
        "own",
        "copier",
        "unsaved",
    ] and memory.exists()
    listed = roost.cli("trash", "empty", "wise", "unsaved", code=2).stderr
    assert "takes its memory (MEMORY.md)" in listed and "is not on roost/unsaved" in listed
    roost.cli("trash", "empty", "wise", "unsaved", "own", "copier", "--yes")
    assert not memory.exists() and roost.fleet.trash() == []
