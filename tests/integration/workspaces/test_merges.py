"""What lands is what was shown and checked: parents, weakened checks, hooks, secrets, and merges that are cut off."""

import os
import subprocess

import psutil
import pytest

from harness import alive, kill, until
from repos import commit, git, init, untouched, work
from roost.testing import HttpError, call


def say(roost, name, command):
    return roost.wait(roost.fleet.send(name, f"$ {command}").id)


def subjects(repo, since):
    return git(repo, "log", "--format=%s", "--reverse", f"{since}..main").split("\n")


def add_hook(repo, name, script, folder=".git/hooks"):
    (path := repo / folder / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def test_a_dependant_is_shown_apart_from_its_parents_and_lands_after_them(roost, repo):
    base = git(repo, "rev-parse", "main")
    work(roost, "echo 1 > schema", name="schema", check="test ! -e forbidden")
    work(roost, "echo 2 > api", name="api", after=["schema"])
    work(roost, "echo 3 > docs", name="docs", after=["api"])
    shown = roost.fleet.diff("docs")
    assert [(part.agent, part.files[0].path, len(part.files)) for part in shown.parts] == [
        (name, name, 1) for name in ("schema", "api", "docs")
    ]
    assert roost.fleet.agent("docs").work_size == (1, 1, 0)
    patch = roost.cli("diff", "docs").stdout
    assert "# The work of api\n" in patch
    subprocess.run(["git", "apply", "--check"], input=patch.encode(), cwd=repo, check=True)

    commit(repo, forbidden="")
    before = untouched(repo)
    assert "because of schema" in roost.cli("merge", "docs", "--anyway", code=1).stderr and untouched(repo) == before
    git(repo, "reset", "-q", "--hard", base)
    assert "merged schema, then api, then docs into main" in roost.cli("merge", "docs", "--squash").stdout
    assert subjects(repo, base) == ["$ echo 1 > schema", "$ echo 2 > api", "$ echo 3 > docs"]
    assert git(repo, "diff", base, "main") == shown.patch.strip()

    say(roost, "schema", "echo more > unrelated")
    assert [agent.work for agent in roost.fleet.agents()] == ["unmerged", "merged", "merged"]


@pytest.mark.parametrize("correction", ["rm bug", "git reset -q --hard main"])
def test_a_dependant_of_work_that_has_changed_is_stale_until_it_is_fixed(roost, repo, correction):
    work(roost, "echo bug > bug", name="feature")
    work(roost, "echo words > docs", name="docs", after=["feature"])
    say(roost, "feature", f"{correction}; echo fixed > feature")
    assert (roost.fleet.agent("docs").work, roost.fleet.merge("docs", anyway=True).status) == ("stale", "stale")
    assert roost.wait(roost.fleet.merge("docs", fix=True).message).work == "unmerged"
    assert "latest of feature" in roost.model.requests[-1].prompt
    assert roost.fleet.merge("docs").parents == ["feature"]
    assert git(repo, "ls-tree", "--name-only", "main").split() == [".gitignore", "docs", "feature", "notes"]


def test_a_parent_that_failed_or_was_removed_blocks_its_dependant(roost, repo):
    work(roost, "touch a")
    work(roost, "touch b", name="b", after=["a"])
    roost.model.script = [HttpError(400)]
    say(roost, "a", "more")
    assert [(merge := roost.fleet.merge("b", anyway=True)).status, merge.stopped_by] == ["failed", "a"]
    roost.fleet.remove("a")
    assert "roost trash restore a" in roost.cli("merge", "b", code=1).stderr
    assert "b cannot be merged without it" in roost.fleet.empty_trash().spared[0].reason
    git(repo, "merge", "-q", "roost/a")
    assert [(merge := roost.fleet.merge("b")).status, merge.parents] == ["merged", []]


def test_parents_that_conflict_are_handed_to_the_dependant_one_after_another(roost, repo):
    names = ["left", "right", "third"]
    for name in names:
        work(roost, f"echo {name} > notes; touch {name}", name=name)
    lazy = roost.run("I did nothing.", name="lazy", text="task", worktree=True, after=names[:2], check_retries=1)
    assert lazy.status == "failed" and "markers remain in notes" in lazy.error
    assert roost.wait(roost.fleet.send("lazy", "go on").id).status == "failed"

    roost.model.requests.clear()
    both = roost.run(call("exec", command="sed -i /^[\\<=\\>]/d notes"), "Resolved.", worktree=True, after=names)
    first, second = (request.prompt for request in roost.model.requests if not request.step)
    assert both.status == "ok" and first.startswith("go") and "right is being merged" in first and "third is" in second
    assert roost.fleet.merge("a").parents == names
    assert (repo / "notes").read_text().split() == names and {agent.work for agent in roost.fleet.agents()[:3]} == {
        "merged"
    }


def test_a_commit_that_the_target_dropped_does_not_come_back_and_a_foreign_base_is_shown(roost, repo):
    dropped = commit(repo, oops="")
    work(roost, "touch new")
    work(roost, "touch other", name="b", base=dropped)
    git(repo, "reset", "-q", "--hard", "HEAD~")
    assert [[file.path for file in roost.fleet.diff(name).files] for name in "ab"] == [["new"], ["oops", "other"]]
    merge = roost.fleet.merge("a")
    assert merge.files == ["new"] and "no longer has" in merge.warnings[0]
    assert dropped not in git(repo, "rev-list", "main")


def test_a_check_that_passes_only_as_the_agent_changed_it_is_weakened(roost, repo, hook):
    roost.configure(f'approval = "auto"\n{hook.config}')
    (repo / "tests").mkdir()
    commit(repo, **{"check.sh": 'for t in tests/*; do sh "$t" || exit; done\n', "tests/one": "grep -q two notes\n"})
    work(roost, "echo two > notes; echo true > tests/new; echo true >> tests/one", name="honest", check="sh check.sh")
    work(roost, "rm tests/one; echo true > tests/new; echo true > check.sh", check="sh check.sh")
    receipts = roost.fleet.wait("honest", "a")
    assert [(r.check, r.weakened) for r in receipts] == [("passed", []), ("weakened", ["check.sh", "tests/one"])]
    for command in (["wait", "a"], ["wait", "a", "honest"], ["show", "a"], ["diff", "a"]):
        assert "check.sh, tests/one" in (done := roost.cli(*command)).stdout + done.stderr
    assert until(lambda: [body for _, body in hook.taken["/hook"] if b"check.sh, tests/one" in body])
    assert "  tests/one\n" in roost.cli("merge", "a", code=1).stderr
    roost.cli("merge", "a", "--anyway")
    assert roost.fleet.agent("a").weakened == []


def test_a_merge_goes_through_the_user_s_hooks_and_is_signed(roost, repo):
    base = git(repo, "rev-parse", "main")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", roost.outside / "key"], check=True)
    settings = {"gpg.format": "ssh", "user.signingKey": roost.outside / "key", "commit.gpgSign": "true"}
    for key, value in (settings | {"user.name": "U", "user.email": "u@example.com", "core.hooksPath": "hooks"}).items():
        git(repo, "config", key, str(value))
    hooked = {
        "pre-commit": "git diff --cached --name-only | grep forbidden && exit 1\n"
        "if [ -e untidy ]; then git rm -q -f untidy; fi",
        "commit-msg": 'echo "Change-Id: 1" >> "$1"',
    }
    for name, script in hooked.items():
        add_hook(repo, name, script, "hooks")
    work(roost, "touch first")
    work(roost, "touch forbidden untidy", name="b", after=["a"])
    assert [(merge := roost.fleet.merge("b")).status, "forbidden" in merge.output] == ["hook", True]
    say(roost, "b", "rm forbidden")
    assert "nobody has seen" in roost.fleet.merge("b").output and git(repo, "rev-parse", "main") == base
    say(roost, "b", "mv untidy second")
    assert roost.fleet.merge("b").status == "merged"
    landed = [git(repo, "cat-file", "commit", one) for one in git(repo, "rev-list", f"{base}..main").split()]
    assert [("gpgsig" in text, "Change-Id: 1" in text) for text in landed] == [(True, True)] * 2
    assert [agent.work for agent in roost.fleet.agents()] == ["merged"] * 2


def test_a_secret_in_any_commit_that_would_land_stops_the_merge(roost, repo):
    (roost.outside / "key").write_text(roost.model.key)
    work(roost, f"(head -c 3000000 /dev/zero; cat {roost.outside}/key) > 'a blob'")
    said = roost.cli("merge", "a", "--anyway", code=1).stderr
    assert "  a blob\n" in said and roost.model.key not in said
    say(roost, "a", "echo clean > 'a blob'")
    assert roost.fleet.merge("a").status == "secret"
    assert roost.fleet.merge("a", squash=True).status == "merged"
    assert roost.model.key not in git(repo, "log", "--patch", "--text", "main")

    commit(repo, public=roost.model.key)
    say(roost, "a", f"cp {roost.outside}/key again")
    assert roost.fleet.merge("a", squash=True).status == "merged"


def test_a_merge_outlasts_its_client_and_is_checked_again_if_the_target_moves(roost, repo):
    gate, runs = roost.outside / "gate", roost.outside / "runs"
    gate.touch()
    work(roost, "touch new", check=f"ls >> {runs}; until [ -e {gate} ]; do sleep 0.02; done")
    gate.unlink()
    client = roost.popen("merge", "a", "-m", "The new file")
    until(lambda: runs.read_text().count("new") == 2, "the check of the merge")
    client.kill()
    commit(repo, meanwhile="")
    later = roost.fleet.send("a", "$ touch later")
    until(lambda: "merged" in (roost.fleet.result(later.id).waiting_on or ""))
    gate.touch()
    roost.wait(later.id)
    assert "meanwhile" in runs.read_text() and git(repo, "log", "-1", "--format=%s") == "The new file"
    assert (repo / "new").exists() and not (repo / "later").exists()


@pytest.mark.parametrize("moment", ["after:merge.due:1", "after:merge.landing:1", "before:work.merged:1"])
def test_a_merge_that_a_crash_cut_off_lands_once(roost, repo, moment):
    roost.cli("up", env={"ROOST_PAUSE_AT": moment})
    supervisor, base = psutil.Process(roost.fleet.status().pid), git(repo, "rev-parse", "main")
    work(roost, "echo two >> notes; seq 1000 > new")
    client = roost.popen("merge", "a", "--squash")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    client.kill()
    kill(supervisor.pid)
    if moment == "after:merge.landing:1":  # as a power cut leaves it
        (repo / "notes").write_text("one\ntwo\n")
        (repo / "new").write_text("1\n2")
        (repo / ".git/index.lock").touch()
        os.utime(repo / ".git/index.lock", (0, 0))
    (ended,) = until(lambda: roost.events("merge.ended"))
    assert (ended.data["result"]["status"], len(subjects(repo, base))) == ("merged", 1)
    assert (git(repo, "status", "--short"), roost.fleet.agent("a").work) == ("", "merged")


def test_a_merge_that_cannot_write_a_file_leaves_the_checkout_as_it_was(roost, repo):
    commit(repo, gone="", **{".gitattributes": "zz filter=failing\n"})
    work(roost, "echo two >> notes; rm gone; mkdir new; ln -s x new/link; echo z > zz")
    for key, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        git(repo, "config", f"filter.failing.{key}", value)
    (repo / "mine").write_text("untracked")
    before = untouched(repo)
    assert "checkout is as it was" in roost.cli("merge", "a", code=2).stderr
    assert untouched(repo) == before and not (repo / "new").exists()


@pytest.mark.parametrize("how", ["stop", "rm"])
def test_stop_and_rm_end_a_merge_even_in_a_parent_s_check(roost, repo, how):
    gate, runs = roost.outside / "gate", roost.outside / "runs"
    gate.touch()
    work(roost, "touch one", check=f"echo $$ >> {runs}; until [ -e {gate} ]; do sleep 0.02; done")
    work(roost, "touch two", name="b", after=["a"])
    gate.unlink()
    runs.write_text("")
    before, client = untouched(repo), roost.popen("merge", "b")
    check = until(lambda: runs.read_text().split(), "the check of the merge")[0]
    roost.cli(how, "b")
    assert "stopped before it was merged" in client.communicate()[1] and untouched(repo) == before
    until(lambda: not alive(int(check)))


def test_a_parent_counts_for_as_long_as_the_target_lacks_what_was_taken_from_it(roost, repo):
    base = git(repo, "rev-parse", "main")
    work(roost, "touch one")
    roost.fleet.merge("a")
    work(roost, "touch two", name="b", after=["a"])
    say(roost, "a", "touch unrelated")
    assert roost.fleet.agent("b").work == "unmerged"
    roost.fleet.remove("a")
    git(repo, "reset", "-q", "--hard", base)
    assert roost.fleet.merge("b").status == "removed"


def test_a_check_is_weakened_through_a_parent_or_a_submodule_but_not_by_a_missing_setup(roost, repo):
    init(library := roost.outside, **{"check.sh": "exit 1\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    commit(repo, **{"check.sh": "test -e made.log\n"})
    work(roost, "echo true > check.sh", name="unchecked")
    work(roost, "touch two", name="b", after=["unchecked"], check="sh check.sh")
    work(roost, "echo true > lib/check.sh", name="c", check="sh lib/check.sh")
    work(roost, "touch made.log; echo >> check.sh", name="d", check="sh check.sh")
    assert [r.weakened for r in roost.fleet.wait(*"bcd")] == [["check.sh"], ["lib/check.sh"], []]
    assert [roost.fleet.merge(name).status for name in "bcd"] == ["weakened", "weakened", "check_failed"]
    assert "+++ b/lib/check.sh\n" in roost.fleet.diff("c").patch


def test_an_agent_cannot_call_another_s_work_merged(roost, repo):
    work(roost, "touch valuable")
    summary = f"Add the file x\n\nRoost-Squashed: {git(repo, 'rev-parse', 'roost/a')}"
    roost.run(call("exec", command="touch x"), summary, name="b", worktree=True)
    assert [roost.fleet.merge(name).files for name in "ba"] == [["x"], ["valuable"]]


def test_recovery_leaves_an_edit_that_looks_like_a_file_half_written(roost, repo):
    commit(repo, notes="one\ntwo\n")
    roost.cli("up", env={"ROOST_PAUSE_AT": "after:merge.landing:1"})
    supervisor = psutil.Process(roost.fleet.status().pid)
    work(roost, "echo three >> notes")
    client = roost.popen("merge", "a")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    client.kill()
    kill(supervisor.pid)
    (repo / "notes").write_text("one\n")
    assert until(lambda: roost.events("merge.ended"))[0].data["result"]["status"] == "blocked"
    assert (repo / "notes").read_text() == "one\n"
