"""A repository's roost.toml: trust, precedence, `init`, the preflight, `check`, and each worktree's port."""

import pytest

from harness import FAKE_ACP
from repos import commit, git, obedient, untouched, work
from roost import RoostError
from roost.testing import call


def trusted(roost, text):
    commit(roost.work, **{"roost.toml": text})
    roost.cli("trust")


def test_it_is_refused_until_it_is_trusted_and_again_after_each_change(roost, repo):
    commit(repo, **{"roost.toml": f'setup = "touch {roost.outside}/ran"\n'})
    for command in (["spawn", "$ true"], ["run", "$ true"], ["create", "a"], ["init"]):
        assert "not trusted yet" in roost.cli(*command, code=2).stderr
    assert not roost.fleet.agents() and not (roost.outside / "ran").exists()
    assert 'setup = "touch' in roost.cli("trust").stdout
    work(roost, "true")
    assert (roost.outside / "ran").exists()
    (repo / "roost.toml").write_text('setup = "true"\n')
    assert "has changed since it was trusted" in roost.cli("spawn", "$ true", code=2).stderr


def test_flags_win_and_show_names_each_source(roost, repo):
    roost.configure('approval = "auto"\nmax_steps = 7\ncheck_retries = 1\n')
    trusted(roost, 'check = "true"\ncheck_retries = 2\nsetup = "true"\nmodel = "openai:other"\nmax_time = "1h"\n')
    roost.cli("spawn", "$ echo $ROOST_PORT > port", "--name", "a", "--max-time", "90")
    assert roost.wait("a").check == "passed"
    shown = " ".join(roost.cli("show", "a").stdout.split())
    for line in ("max_steps 7 (from config.toml)", "check_retries 2 (from roost.toml)", "max_time 90.0 (as given)"):
        assert line in shown
    assert "model openai:other (from roost.toml)" in shown and "branch roost/a" in shown
    assert roost.fleet.update("a", check_retries=5).sources["check_retries"] == "given"

    # Its defaults for a worktree or a model do not get in the way of an agent that has neither.
    assert roost.fleet.create("b", dir=repo, kind="acp", program=" ".join(FAKE_ACP)).spec["model"] is None

    other = work(roost, "echo $ROOST_PORT > port", name="c")
    ports = {(place / "port").read_text() for place in (other, repo / roost.cli("path", "a").stdout.strip())}
    assert ports == {f"{roost.fleet.agent(name).port}\n" for name in "ac"} and len(ports) == 2


def test_an_agents_own_edit_has_no_effect(roost, repo):
    trusted(roost, 'check = "test ! -e broken"\ncheck_retries = 0\n[merge]\nsquash = true\n')
    edit = "echo 'check = \"true\"' > roost.toml"
    directory = work(roost, edit)
    work(roost, "echo 1 > made", name="b")
    assert roost.wait(roost.fleet.send("a", "$ touch broken").id).status == "failed"
    assert roost.fleet.create("inside", dir=directory).spec["check"] is None
    roost.wait(roost.fleet.send("a", "$ rm broken").id)
    roost.cli("merge", "a", "b")
    assert git(repo, "log", "-2", "--format=%B").count("Roost-Squashed") == 2
    assert "has changed" in roost.cli("spawn", "more", code=2).stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('check = "true"\nchek = 1\n', "roost.toml:2: unknown key 'chek'; did you mean 'check'?"),
        ("\n[merge]\nsquash = 1\n", "roost.toml:3: squash: expected `bool`"),
        ('dir = "/"\n', "roost.toml:1: dir cannot be set here"),
        ("check = \u201ctrue\u201d\n", "curly quotes"),
        ('setup = "echo \u201chi\u201d"\ncheck =\xa0"true"\n', "line 2 has a no-break space"),
    ],
)
def test_a_broken_file_is_not_trusted(roost, repo, text, said):
    (repo / "roost.toml").write_text(text)
    assert said in roost.cli("trust", code=2).stderr


def test_a_file_that_would_silently_not_hold_is_refused(roost, repo):
    (repo / "roost.toml.txt").write_text('runtime = "sandbox"\n')
    assert "rename it to roost.toml" in roost.cli("spawn", "go", code=2).stderr
    trusted(roost, "network = false\n")
    assert "for isolation" in roost.cli("spawn", "go", code=2).stderr


def test_init_drafts_and_trusts_the_file_and_tries_the_model_and_the_check(roost, repo):
    commit(repo, Makefile="test:\n\ttest -e notes\n")
    roost.model.script = lambda request: (
        call("list_dir", path=".") if "list_dir" in request.prompt else obedient(request)
    )
    said = roost.cli("init", "--max-time", "1h").stdout
    assert 'check = "make test"' in said and "`make test` passes in a new worktree" in said and "answers" in said
    assert (
        not (roost.fleet.agents() or roost.fleet.trash()) and git(repo, "branch", "--format=%(refname:short)") == "main"
    )
    work(roost, "true")
    assert roost.fleet.agent("a").spec["max_time"] == 3600 and not roost.fleet.agent("a").warnings

    assert "exists" in roost.cli("init", "--check", "false", code=2).stderr
    trusted(roost, 'check = "no-such-program"\n')
    assert "cannot run on the base commit" in roost.cli("init", code=1).stdout
    with pytest.raises(RoostError, match="git init"):
        roost.fleet.init(roost.outside)


def test_the_preflight_runs_once_for_a_commit_and_a_failing_check_is_only_reported(roost, repo):
    log = roost.outside / "runs"
    spec = {"dir": repo, "worktree": True, "check": f"test -e made || {{ echo base >> {log}; false; }}"}
    receipts = roost.fleet.wait(*(roost.fleet.spawn("$ touch made", **spec).id for _ in range(3)))
    assert [(r.status, "before any work" in r.warnings[0]) for r in receipts] == [("ok", True)] * 3
    roost.cli("down")
    roost.wait(roost.fleet.spawn("$ touch made", **spec).id)
    assert log.read_text() == "base\n"
    commit(repo, notes="two\n")
    roost.wait(roost.fleet.spawn("$ touch made", **spec).id)
    assert log.read_text() == "base\nbase\n"


@pytest.mark.parametrize("check", ["no-such-program -q", "python -m no_such_module", "make test"])
def test_a_check_that_cannot_run_stops_the_work_before_it_costs_anything(roost, repo, check):
    commit(repo, Makefile="test:\n\tno-such-program | cat; no-such-program\n")
    receipt = roost.wait(roost.fleet.spawn("$ true", name="a", dir=repo, worktree=True, check=check).id)
    assert receipt.status == "failed" and "install it" in receipt.error and not roost.model.requests
    roost.fleet.update("a", check="true")
    assert roost.wait(roost.fleet.retry("a")[0].id).status == "ok"


def test_the_task_may_be_to_write_the_check(roost, repo):
    work(roost, "echo true > mine; chmod +x mine", check="./mine", preflight=False)


def test_check_runs_again_without_a_turn(roost, repo):
    gate, before = roost.outside / "gate", untouched(repo)
    spec = {"dir": repo, "worktree": True, "check": f"test -e {gate} -a ! -e broken", "check_retries": 0}
    roost.fleet.spawn("$ touch made", name="a", **spec)
    roost.fleet.spawn("$ touch later", name="b", after=["a"], **spec)
    assert roost.wait("b").status == "cancelled"
    calls = len(roost.model.requests)
    assert "failed" in roost.cli("check", "a", code=1).stderr and roost.fleet.agent("a").outcome == "failed"
    gate.touch()
    assert "has passed" in roost.cli("check", "a").stdout and len(roost.model.requests) == calls
    row = roost.fleet.review()[0]
    assert (row.outcome, row.check, row.ready, row.summary) == ("ok", "passed", True, "Did $ touch made")
    assert roost.wait(roost.fleet.retry("b")[0].id).status == "ok"

    (repo / roost.fleet.agent("a").dir / "broken").touch()
    assert roost.fleet.check("a").check == "failed" == roost.fleet.review()[0].check
    assert untouched(repo) == before


def test_a_pass_does_not_hide_another_kind_of_failure(roost, repo):
    receipt = roost.run(call("give_up", reason="Too hard."), worktree=True, check="true")
    assert receipt.status == "failed" and roost.fleet.check("a").check == "passed"
    assert roost.fleet.agent("a").outcome == "failed" and roost.fleet.merge("a").status == "failed"


def test_an_edit_during_a_check_is_checked_too(roost, repo):
    edits = roost.outside / "edits"
    folder = work(roost, "touch made", check=f"test ! -e broken && if test -e {edits}; then touch broken; fi")
    edits.touch()
    assert roost.fleet.check("a").check == "failed" and (folder / "broken").exists()
