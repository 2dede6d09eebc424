"""Pull requests, on the stand-in for GitHub. tests/real/test_gitea.py runs the shared part on a real forge."""

import signal
import time

import psutil
import pytest

from github import TOKEN, GitHub
from harness import until
from pull_requests import (
    CHECK,
    OnEveryForge,
    connect,
    feedback_to,
    files_on,
    on_the_forge,
    push_as_a_colleague,
    settled,
)
from repos import commit, git, work
from roost.core import limits
from roost.credentials.forges import tokens_in


@pytest.fixture
def forge(roost, repo, tmp_path):
    with GitHub(tmp_path / "forge") as server:
        yield connect(roost, server)


class TestGitHub(OnEveryForge):
    pass


def say(roost, name, command):
    return roost.wait(roost.fleet.send(name, f"$ {command}").id)


def test_a_push_refuses_what_a_merge_refuses(roost, repo, forge):
    commit(repo, **{"test_all.sh": "test ! -e broken\n", ".env": "API_TOKEN=kJ83hd92Lq0vX7pZr5Tn\n"})
    git(repo, "push", "--quiet", forge.remote_for_people, "main")
    spec = {"group": "night", "check": "sh test_all.sh", "check_retries": 0}
    work(roost, "touch broken; echo true > test_all.sh", name="weakened", **spec)
    work(roost, "cat .env > leaked", name="secret", copy=[".env"], **spec)
    work(roost, "echo 1 > parent", name="parent", **spec)
    work(roost, "echo 2 > stale", name="stale", after=["parent"], **spec)
    work(roost, "echo 3 > above", name="above", after=["secret"], **spec)
    say(roost, "parent", "echo changed > parent")
    roost.wait(roost.fleet.spawn("$ touch broken", name="failed", dir=repo, worktree=True, **spec).id)

    rows = {row["agent"]: (row["status"], row["stopped_by"]) for row in roost.json("pr", "--group", "night", code=1)}
    own = {name: (name, None) for name in ("weakened", "secret", "stale", "failed")}
    assert rows == {**own, "parent": ("opened", None), "above": ("secret", "secret")}
    assert "only for tasks that are named" in roost.cli("pr", "--group", "night", "--anyway", code=2).stderr
    rows = roost.json("pr", "weakened", "secret", "failed", "above", "--group", "night", "--anyway", code=1)
    assert {row["agent"] for row in rows if row["status"] == "opened"} == {"weakened", "failed"}
    assert not (on_the_forge(roost, forge, "roost/secret") or on_the_forge(roost, forge, "roost/above"))
    assert "outcome is `failed`" in forge.pulls()[-1]["body"] and "weakened" in forge.pulls()[-2]["body"]

    roost.wait(roost.json("pr", "stale", "--fix", code=1)["message"])
    assert roost.json("pr", "stale")["pull"]["base"] == "roost/parent"


def test_a_persons_edit_is_checked_before_it_is_pushed(roost, repo, forge):
    directory = work(roost, "echo one > made", check=f"echo ran >> report; {CHECK}")
    (directory / "broken").touch()
    assert roost.json("pr", "a", code=1)["status"] == "check_failed" and not forge.pulls()
    (directory / "broken").unlink()
    assert roost.json("pr", "a")["status"] == "opened"


def test_a_fix_that_fails_its_check_is_not_pushed_until_a_person_acts(roost, repo, forge):
    work(roost, "echo one > made", check=CHECK, check_retries=0)
    roost.cli("pr", "a")
    forge.review(1, "reviewer", "comment", "$ touch broken")
    until(lambda: "(failed)" in (roost.fleet.agent("a").pull.problem or ""), "the failure to be noted")
    assert (
        "broken" not in files_on(roost, forge, "roost/a") and "its pull request needs you" in roost.cli("review").stdout
    )
    say(roost, "a", "mv broken mended")
    settled(roost, forge, "a", "mended")
    assert roost.fleet.agent("a").pull.problem is None


def test_a_conflict_with_what_someone_has_pushed_goes_to_the_agent(roost, repo, forge):
    work(roost, "echo one > made")
    roost.cli("pr", "a")
    say(roost, "a", "echo mine >> made; touch marker")
    push_as_a_colleague(roost, forge, "roost/a", made="one\ntheirs\n")
    settled(roost, forge, "a", "marker")
    assert git(repo, "show", f"{on_the_forge(roost, forge, 'roost/a')}:made").split() == ["one", "mine", "theirs"]


def test_rounds_and_money_are_capped(roost, repo, forge):
    (repo / "roost.toml").write_text("[pr]\nrounds = 1\n")
    roost.fleet.trust(repo)
    work(roost, "echo one > made")
    roost.cli("pr", "a")
    agent = roost.fleet.agent("a")
    assert agent.spec["budget_usd"] == pytest.approx(agent.cost_usd + 5)
    forge.review(1, "reviewer", "comment", "$ touch first")
    settled(roost, forge, "a", "first")
    forge.review(1, "reviewer", "comment", "$ touch second")
    assert "--rounds 2" in roost.cli("pr", "a").stderr and len(feedback_to(roost)) == 1

    roost.cli("pr", "a", "--rounds", 2, "--budget-usd", "0.001")
    assert roost.wait("a").status == "limit" and len(feedback_to(roost)) == 2


@pytest.mark.parametrize("point", ["after:pull.changed:1", "before:pull.changed:2", "before:pull.changed:3"])
def test_a_kill_while_it_is_being_opened_leaves_one_pull_request(roost, repo, forge, point):
    supervisor = psutil.Process(roost.json("up", env={"ROOST_PAUSE_AT": point})["pid"])
    work(roost, "echo one > made")
    client = roost.popen("pr", "a")
    until(lambda: supervisor.status() == psutil.STATUS_STOPPED, point)
    client.kill()
    supervisor.send_signal(signal.SIGKILL)
    until(lambda: roost.fleet.agent("a").pull, "it to be opened")
    assert [pull["head"]["ref"] for pull in forge.pulls()] == ["roost/a"]


@pytest.mark.limit("FORGE_PAGES", "FORGE_LOG_BYTES", "FEEDBACK_CHARS")
def test_pages_conditional_requests_and_rate_limits(roost, repo, forge):
    work(roost, "echo one > made")
    roost.cli("pr", "a")
    for _ in range(50):
        forge.review(1, "reviewer", "approve", "Fine.")
    roost.cli("pr", "a")
    before = forge.remaining
    roost.cli("pr", "a")
    assert forge.remaining == before and forge.exchanges[-1].status == 304

    with forge._lock:
        forge.fail(on_the_forge(roost, forge, "roost/a"), "tests", "y" * 10**6)
        forge.review(1, "reviewer", "comment", "x" * 60_000, ("made", 1, "x" * 60_000), ("made", 1, "$ touch paged"))
    settled(roost, forge, "a", "paged")
    texts = until(
        lambda: "yyyy" in "".join(found := feedback_to(roost)) and found, "the log, in this round or the next"
    )
    assert (
        max(map(len, texts)) < limits.FEEDBACK_CHARS and 0 < "".join(texts).count("yyyy") * 4 <= limits.FORGE_LOG_BYTES
    )

    for _ in range(50 * limits.FORGE_PAGES):
        forge.review(1, "reviewer", "approve", "")
    assert "has over 5,000 entries" in roost.cli("pr", "a").stderr

    forge.remaining, forge.reset = 0, int(time.time()) + 600
    assert "rate limit" in roost.cli("pr", "a", code=1).stderr
    asked = len(forge.exchanges)
    assert "try again after" in roost.cli("pr", "a", code=1).stderr and len(forge.exchanges) == asked


def test_the_remote_and_the_token_are_found_or_the_fix_is_named(roost, repo, forge):
    del roost.env["GITHUB_TOKEN"]
    roost.env["PATH"] = f"{roost.outside}:{roost.env['PATH']}"
    (gh := roost.outside / "gh").write_text("#!/bin/sh\nexit 1\n")
    gh.chmod(0o755)
    work(roost, "echo one > made")
    assert "there is no token" in roost.cli("pr", "a", code=2).stderr
    elsewhere = {"GITHUB_SERVER_URL": None, "GITHUB_TOKEN": "the-token-of-another-server"}
    assert "export GITEA_URL" in roost.cli("pr", "a", env=elsewhere, code=2).stderr
    assert "there is no token" in roost.cli("pr", "a", code=2).stderr and not forge.exchanges
    git(repo, "remote", "remove", "origin")
    assert "git remote add origin" in roost.cli("pr", "a", code=2).stderr

    git(repo, "remote", "add", "upstream", forge.remote)
    gh.write_text(f'#!/bin/sh\n[ "$*" = "auth token --hostname {forge.url[7:]}" ] && echo {TOKEN}\n')
    commit(repo, local="")
    work(roost, "echo two > more", name="b")
    assert "commits of yours that main lacks" in roost.cli("pr", "b").stderr


def test_a_parents_refused_work_does_not_get_out_with_a_dependant(roost, repo, forge):
    commit(repo, **{"test_all.sh": "test ! -e broken\n"})
    git(repo, "push", "--quiet", forge.remote_for_people, "main")
    work(roost, "touch made", check="sh test_all.sh", check_retries=0)
    roost.cli("pr", "a")
    say(roost, "a", "touch broken; echo true > test_all.sh")
    work(roost, "touch above", name="b", after=["a"], check="sh test_all.sh")
    row = roost.json("pr", "b", code=1)
    assert (row["status"], row["stopped_by"]) == ("unpushed", "a") and not on_the_forge(roost, forge, "roost/b")
    assert "work that it built on is not on the forge yet" in roost.cli("pr", "b", code=1).stderr


def test_a_round_that_waits_for_its_parent_is_pushed_after_that(roost, repo, forge):
    work(roost, "touch made")
    work(roost, "touch above", name="b", after=["a"])
    roost.cli("pr", "b")
    say(roost, "a", "touch newer")
    forge.review(2, "reviewer", "changes", "$ touch asked")
    until(lambda: "unpushed" in (roost.fleet.agent("b").pull.problem or ""), "the push to be stopped")
    roost.cli("pr", "a")
    settled(roost, forge, "b", "asked")


def test_a_new_base_pushes_no_edit_of_a_persons(roost, repo, forge):
    git(repo, "branch", "release")
    work(roost, "echo 1 > made")
    folder = work(roost, "echo 2 > made", name="b", after=["a"])
    roost.cli("pr", "b")
    (folder / "private").touch()
    forge.merge(1)
    until(lambda: roost.fleet.agent("b").pull.base == "main", "it to be moved")
    until(lambda: not roost.events("pull.changed", "b")[-1].data["pull"]["has_new_base"], "that to be dealt with")
    assert "private" not in files_on(roost, forge, "roost/b")
    assert roost.json("merge", "a", "--into", "release")["status"] == "merged"


def test_a_cap_that_cannot_hold_stops_the_push(roost, repo, forge):
    roost.configure('approval = "auto"')
    work(roost, "touch made")
    assert "cannot be capped" in roost.cli("pr", "a", "--budget-usd", 1, code=2).stderr
    assert not (on_the_forge(roost, forge, "roost/a") or roost.events("pull.changed"))


def test_a_token_with_too_few_rights(roost, repo, forge):
    forge.forbidden = {("POST", "pulls"), ("GET", "check-runs")}
    work(roost, "touch made")
    roost.cli("pr", "a", code=2)
    until(lambda: "may not do this" in roost.cli("review").stdout)
    say(roost, "a", "touch later")
    until(lambda: "the work has changed" in roost.cli("review").stdout)
    assert "later" not in files_on(roost, forge, "roost/a")

    forge.forbidden.remove(("POST", "pulls"))
    roost.cli("pr", "a")
    forge.review(1, "reviewer", "changes", "$ touch asked")
    settled(roost, forge, "a", "asked")
    assert "may not read checks" in roost.cli("pr", "a").stderr


def test_a_stored_token_stays_with_its_server_and_yields_to_a_newer_one(roost, repo, forge, tmp_path):
    del roost.env["GITHUB_TOKEN"]
    roost.env["ROOST_PASSWORD"] = "a-dummy-password"
    roost.fleet.set_secret("GITHUB_TOKEN", TOKEN)
    work(roost, "touch made")
    with GitHub(tmp_path / "other") as other:
        git(repo, "remote", "set-url", "origin", other.remote)
        assert "there is no token" in roost.cli("pr", "a", env={"GITHUB_SERVER_URL": other.url}, code=2).stderr
    git(repo, "remote", "set-url", "origin", forge.remote)
    roost.cli("pr", "a")

    forge.token = roost.env["GITHUB_TOKEN"] = "a-newer-dummy-token-0123456789"
    roost.cli("pr", "a")
    forge.review(1, "reviewer", "changes", "$ touch asked")
    settled(roost, forge, "a", "asked")


def test_the_token_for_github_does_not_go_to_the_server_that_gh_host_names():
    environ = {"GH_HOST": "git.example.com", "GITHUB_TOKEN": "public", "GH_ENTERPRISE_TOKEN": "own"}
    assert [token for *_, token in tokens_in(environ)] == ["own"]
