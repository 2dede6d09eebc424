"""diff, merge, --after and the trash for isolated agents, whose clones the host must never trust."""

import os
import shlex
from pathlib import Path

import msgspec
import pytest

from harness import FAKE_ACP, until
from repos import commit, git, init, obedient

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.parametrize("runtime", ["sandbox", "docker"], indirect=True),
]


@pytest.fixture
def repo(roost):
    roost.configure('approval = "auto"')
    roost.model.script = obedient
    (roost.work / "sub").mkdir()
    init(roost.work, notes="one\n", **{".gitignore": ".env\n", "sub/file": "file\n"})
    git(roost.work, "config", "user.name", "Ann")
    git(roost.work, "config", "user.email", "ann@example.com")
    return roost.work


@pytest.fixture
def work(roost, repo, runtime):
    """Has a new agent run a command, and gives its directory."""

    def work(command, name="a", **spec):
        receipt = roost.fleet.spawn(
            f"$ {command}", name=name, **{"dir": repo, "worktree": True, "runtime": runtime, **spec}
        )
        assert (ended := roost.wait(receipt.id)).status == "ok", ended
        return Path(roost.fleet.agent(name).dir)

    return work


def tell(roost, command, name="a"):
    receipt = roost.wait(roost.fleet.send(name, f"$ {command}").id)
    assert receipt.status == "ok"
    assert "[exit code 0]" in str(roost.model.requests[-1].results[-1])
    return receipt


def changed(roost, name="a"):
    return {file["path"]: file["status"] for file in roost.json("diff", name)["files"]}


def test_a_clone_is_private_and_its_work_is_diffed_checked_and_merged(roost, repo, work):
    git(repo, "switch", "--quiet", "-c", "secret")
    secret = commit(repo, hidden="hidden\n")
    git(repo, "switch", "--quiet", "main")
    (repo / ".env").write_text("A=1\n")
    (repo / ".git/info/exclude").write_text("*.tmp\n")
    (roost.outside / "marker").touch()
    check = f"test -f .env -a -f made.tmp -a ! -e {roost.outside}/marker && mkdir -p ro.tmp/x && chmod 500 ro.tmp"
    task = "echo two >> notes; git commit -qam mine; echo 3 >> notes; echo n > new"
    clone = work(task, copy=[".env"], setup="touch made.tmp", check=check)
    assert git(clone, "for-each-ref", "--format=%(refname)") == "refs/heads/roost/a"
    assert secret not in git(clone, "cat-file", "--batch-all-objects", "--batch-check")
    assert str(repo) not in (clone / ".git/config").read_text()
    assert {file.stat().st_nlink for file in (clone / ".git").rglob("*") if file.is_file()} == {1}
    assert len(git(repo, "worktree", "list").splitlines()) == 1

    commit(repo, other="theirs\n")
    before = (clone / ".git/index").read_bytes(), git(clone, "rev-parse", "HEAD"), git(repo, "for-each-ref")
    assert changed(roost) == {"notes": "modified", "new": "added"}
    assert "+two\n+3\n" in roost.cli("diff", "a").stdout
    assert before == ((clone / ".git/index").read_bytes(), git(clone, "rev-parse", "HEAD"), git(repo, "for-each-ref"))

    roost.cli("stop", "a")
    assert roost.json("merge", "a", "--squash")["status"] == "merged"
    assert (repo / "notes").read_text() == "one\ntwo\n3\n"
    assert git(repo, "log", "-2", "--format=%an", "roost/a") == "Ann\nAnn"
    assert changed(roost) == {}
    assert roost.fleet.status().workers == 0
    left = [*clone.parent.glob("home/.roost-*"), *clone.parent.glob("outputs/git-*")]
    assert [path.name for path in left] == [".roost-checkpoints"]  # so that the next one sends only what is new

    roost.cli("start", "a")
    tell(roost, "echo 4 >> notes")
    assert roost.cli("diff", "a", "--stat").stdout.splitlines()[-1] == "1 file changed, +1 -0"
    assert roost.json("merge", "a")["status"] == "merged"
    roost.cli("rm", "a")
    roost.cli("trash", "empty", "--yes")
    assert not clone.parent.exists()
    assert git(repo, "branch", "--list", "roost/*") == ""


def test_a_conflict_and_a_failing_check_go_back_to_the_agent(roost, repo, work):
    clone = work("echo mine > notes", check="test ! -e bad")
    commit(repo, notes="theirs\n", remedy="grep -q '<<<<<<<' notes && echo both > notes")
    outcome = msgspec.to_builtins(roost.fleet.merge("a", fix=True))
    assert (outcome["status"], outcome["files"]) == ("conflict", ["notes"])
    assert roost.wait(outcome["message"]).status == "ok"
    commit(repo, bad="", **{"sub/file": "newer\n"})
    assert roost.json("merge", "a", code=1)["status"] == "check_failed"
    (clone / "remedy").write_text("rm bad")
    assert roost.wait(roost.fleet.merge("a", fix=True).message).status == "ok"
    assert roost.json("merge", "a")["status"] == "merged"
    assert (repo / "notes").read_text() == "both\n"
    assert not (repo / "bad").exists()


def test_work_passes_along_every_pairing_and_to_a_read_only_agent(roost, repo, work, runtime):
    names = []
    for name, its_runtime in zip("abcde", (runtime, runtime, "process", "process", runtime), strict=True):
        work(f"cat {' '.join(names)} notes > {name}", name, runtime=its_runtime, after=names[-1:])
        names.append(name)
    reader = work("true", "reader", after=["e"], approval="readonly")
    assert (reader / "e").read_text() == "one\n" * 16
    roost.wait(roost.fleet.send("reader", "$ touch written").id)
    assert changed(roost, "reader") == dict.fromkeys(names, "added")
    assert roost.json("merge", "e", "--squash")["status"] == "merged"
    assert changed(roost, "a") == changed(roost, "c") == changed(roost, "reader") == {}


def test_an_agent_that_works_in_place_is_diffed_in_its_worker(roost, repo, work):
    git(repo, "config", "filter.mine.clean", f"touch {roost.outside}/ran; cat")
    work("echo 'notes filter=mine' > .gitattributes; echo two >> notes", worktree=False)
    assert changed(roost) == {"notes": "modified", ".gitattributes": "added"}
    assert not (roost.outside / "ran").exists()


def test_a_persons_commits_on_the_branch_stay_and_the_agent_may_rewrite_its_own(roost, repo, work):
    work("echo two >> notes")
    git(repo, "branch", "side")
    roost.cli("merge", "a", "--into", "side")
    tell(roost, "git commit -q --amend -m reworded")
    roost.cli("merge", "a", "--into", "side")
    assert git(repo, "log", "-1", "--format=%s", "roost/a") == "reworded"
    git(repo, "switch", "--quiet", "roost/a")
    mine = commit(repo, mine="mine\n")
    assert "checked out" in roost.cli("merge", "a", code=2).stderr
    git(repo, "switch", "--quiet", "main")
    assert "commits of yours" in roost.cli("merge", "a", code=2).stderr
    assert git(repo, "rev-parse", "roost/a") == mine


def test_what_an_agent_plants_has_no_effect_on_the_host(roost, repo, work, tmp_path_factory):
    folder = roost.outside / "folder"
    folder.mkdir()
    (folder / "file").write_text("private\n")
    (folder / "answer.json").write_text('{"failure": {"code": "conflict", "message": "private"}}')
    folder.chmod(0o500)

    def state():
        return {path: (path.stat().st_mode, path.is_file() and path.read_text()) for path in roost.outside.rglob("*")}

    before = state()
    (repo / ".env").write_text("A=1\n")
    decoy = f"{tmp_path_factory.mktemp('decoy')}:{folder}:rw"  # so that a link to the folder also works inside
    clone = work("true", dir=repo / "sub", copy=[".env"], check="true", mounts=[decoy]).parent
    (clone / "trap").write_text(f"#!/bin/sh\ntouch {clone}/.git/sprung {roost.outside}/ran 2>/dev/null\ncat\n")
    hooks = "pre-commit post-commit post-checkout post-merge reference-transaction post-index-change"
    tell(
        roost,
        f"cd ..; chmod +x trap; mkdir .git/hooks; for h in {hooks}; do cp trap .git/hooks/$h; done; "
        f"git config core.fsmonitor {clone}/trap; git config filter.x.clean {clone}/trap; "
        f"git config filter.x.smudge {clone}/trap; echo '* filter=x' > .gitattributes; "
        f"ln -sf {folder}/file notes; ln -sf {folder}/file .env; ln -s {folder} link; ln -s {folder} ~/.roost-merging",
    )
    assert "private\n" not in roost.cli("diff", "a").stdout
    assert roost.json("merge", "a")["status"] == "merged"
    assert (clone / ".git/sprung").exists()  # in the worker
    assert "isolated agent a" in roost.cli("spawn", "x", "--dir", clone, "--worktree", code=2).stderr
    assert os.readlink(repo / "notes") == f"{folder}/file"

    # A filter runs in the middle of a transfer.
    for plant in (
        f"ln -sf {folder}/file ~/.roost-transfer/commits.bundle",
        f"rm -r ~/.roost-transfer; ln -s {folder} ~/.roost-transfer",
    ):
        receipt = tell(roost, f"git config filter.x.clean '{plant}; cat'; echo more >> file")
        assert "leads out" in " ".join(receipt.warnings)

    tell(roost, f"cd ..; git config --unset filter.x.clean; mv sub moved; ln -s {folder} sub")
    assert changed(roost)["sub"] == "added"
    assert "private\n" not in roost.cli("diff", "a").stdout
    (clone / ".git").rename(clone / "old")
    refs = git(repo, "for-each-ref")
    for replace in (
        lambda path: path.write_text(f"gitdir: {repo}/.git\n"),
        lambda path: path.symlink_to(repo / ".git"),
    ):
        (clone / ".git").unlink(missing_ok=True)
        replace(clone / ".git")
        for command in ("diff", "merge"):
            assert "replaced" in roost.cli(command, "a", code=2).stderr
    (clone / "moved").chmod(0o500)
    roost.cli("rm", "a")
    assert git(repo, "for-each-ref") == refs
    roost.cli("trash", "empty", "a", "--yes")
    assert not clone.parent.exists()
    assert git(repo, "status", "--short") == ""
    assert state() == before


def test_a_shallow_repository_and_a_spawn_that_is_undone(roost, repo, work, runtime):
    commit(repo, notes="two\n")
    git(roost.outside, "clone", "--quiet", "--depth=1", f"file://{repo}", shallow := roost.outside / "a shallow: one")
    work("echo three > notes", dir=shallow, check="git log")
    commit(shallow, other="other\n")
    assert changed(roost) == {"notes": "modified"}
    assert roost.json("merge", "a")["status"] == "merged"
    assert (shallow / "notes").read_text() == "three\n"

    roost.cli("spawn", "x", "--runtime", runtime, "--after", "nobody", code=2)
    assert git(repo, "branch") == "* main"
    assert len(list(roost.home.glob("agents/a_*"))) == 1


def test_a_commit_that_names_dot_git_is_refused(roost, repo, work):
    clone = work(
        "t=$(printf '100644 blob %s\\t.GIT\\n' $(git rev-parse HEAD:notes) | git mktree); "
        "git update-ref HEAD $(git commit-tree -p HEAD -m bad $t)"
    )
    bad = git(clone, "rev-parse", "HEAD")
    assert "hasDotgit" in roost.json("merge", "a", code=1)["output"]
    assert git(repo, "rev-parse", "roost/a") == git(repo, "rev-parse", "main")
    assert bad not in git(repo, "cat-file", "--batch-all-objects", "--batch-check")


def test_git_in_the_worker_ends_with_the_request(roost, repo, work):
    clone = work("echo 'notes filter=x' > .gitattributes; git config filter.x.clean 'sh slow'; echo two >> notes")
    (clone / "slow").write_text("exec flock .git/held sh -c 'touch .git/begun; sleep 600'")
    (clone / "notes").write_text("one\nsix\n")
    client = roost.popen("diff", "a")
    until((clone / ".git/begun").exists)
    client.kill()
    tell(roost, "flock -w 50 .git/held git config --unset filter.x.clean")
    assert "notes" in changed(roost)


def test_a_program_starts_from_earlier_work_and_is_merged(roost, repo, work, runtime):
    work("echo two >> notes")
    (repo / ".git/info/exclude").write_text("?" * 32)  # the file in which this program keeps its conversation
    program = {
        "kind": "acp",
        "program": shlex.join(["python3", FAKE_ACP[-1]]),
        "mounts": [FAKE_ACP[-1]],
        "runtime": runtime,
    }
    receipt = roost.fleet.spawn(
        "touch made\nsay done", name="b", dir=repo, worktree=True, after=["a"], check="ls made", **program
    )
    assert (ended := roost.wait(receipt.id)).status == "ok", ended
    assert changed(roost, "b") == {"notes": "modified", "made": "added"}
    assert roost.json("merge", "b")["status"] == "merged"
    assert (repo / "made").exists()


def test_all_that_a_clone_holds_outlives_it_and_hooks_run_in_its_isolation(roost, repo, work):
    (hook := repo / ".git/hooks/commit-msg").write_text(f'#!/bin/sh\ntest ! -e {repo}/notes && echo Isolated >> "$1"\n')
    hook.chmod(0o755)
    own = "git -c user.name=x -c user.email=x@example.com"
    aside = f"git switch -qc idea; {own} commit -q --allow-empty -m idea; git switch -q roost/a"
    work(f"{aside}; echo aside > notes; {own} stash -qm stashed; echo new > new")
    assert git(repo, "show", "roost/a:new") == "new"
    assert roost.fleet.merge("a").status == "merged" and "Isolated" in git(repo, "log", "-1")
    roost.fleet.remove("a")
    assert roost.fleet.empty_trash().spared == []
    kept = git(repo, "log", "--glob=refs/roost/kept", "--format=%s")
    assert "idea" in kept and "stashed" in kept
