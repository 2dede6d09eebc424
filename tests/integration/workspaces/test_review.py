"""The morning: `review`, narrower diffs, a reviewer's diff, and deciding requests by name."""

import subprocess

import pytest

from harness import until
from repos import commit, git, obedient, work
from roost.core import limits
from roost.testing import call

LINES = "".join(f"{number}\n" for number in range(1, 21))


def rows_of(roost):
    return {row["agent"]: row for row in roost.json("review")}


def test_a_row_is_about_the_whole_task_and_names_the_next_command(roost, repo):
    roost.configure('approval = "auto"\n[prices."openai:scripted"]\ninput = 0\noutput = 1000\n')
    spec = {"dir": repo, "worktree": True, "check": "test ! -e broken", "check_retries": 1}
    work(roost, "touch broken made; echo rm broken > remedy", name="retried", check=spec["check"])
    roost.wait(roost.fleet.send("retried", "$ echo more > more").id)
    work(roost, "true", name="idle")
    roost.fleet.spawn("$ touch broken", name="failed", **spec)
    roost.wait(roost.fleet.spawn("$ true", name="later", after=["failed"], **spec).id)
    roost.wait(roost.fleet.spawn("$ touch made", name="asking", approval="ask", **spec).id)
    directory = work(roost, "touch own", name="edited", check="true")
    commit(directory, mine="by hand\n")

    rows = rows_of(roost)
    assert {name: (row["outcome"], row["work"], row["check"], row["next"]) for name, row in rows.items()} == {
        "retried": ("ok", "unmerged", "passed", "roost merge retried"),
        "idle": ("ok", "none", None, "roost messages idle"),
        "failed": ("failed", "unmerged", "failed", "roost retry failed"),
        "later": ("cancelled", None, "unchecked", "roost retry failed"),
        "asking": ("running", None, "unchecked", "roost requests"),
        "edited": ("ok", "unmerged", "unchecked", "roost check edited"),
    }
    retried = rows["retried"]
    assert retried["summary"].startswith("Did $ touch broken") and retried["cost_usd"] == pytest.approx(0.12)
    assert (retried["files"], retried["added"], rows["edited"]["files"]) == (2, 1, 2) and retried["seconds"] > 0
    assert "1 of 6 tasks ready" in roost.cli("review").stdout
    assert "no agent in the group" in roost.cli("review", "--group", "nigth", code=2).stderr


def test_the_cost_of_a_task_includes_its_children(roost, repo):
    roost.configure('approval = "auto"\n[prices."openai:scripted"]\ninput = 0\noutput = 1000\n')
    roost.model.script = lambda r: call("spawn", task="$ true") if (r.prompt, r.step) == ("lead", 0) else obedient(r)
    roost.run(text="lead")
    (row,) = roost.fleet.review()
    assert row.cost_usd == pytest.approx(0.02 * len(roost.model.requests)) and len(roost.fleet.agents()) == 2


def test_conflicts_are_predicted_with_the_target_and_between_tasks(roost, repo):
    commit(repo, lines=LINES)
    for name, line in {"top": 2, "beside": 3, "middle": 10}.items():
        work(roost, f"sed -i '{line}s/$/ {name}/' lines", name=name)
    work(roost, "sed -i '10s/$/ again/; 18s/$/ above/' lines", name="above", after=["middle"])
    work(roost, "sed -i '18s/$/ bottom/' lines", name="bottom")
    work(roost, "echo mine > notes", name="late")
    commit(repo, notes="two\n")
    rows = rows_of(roost)
    pairs = {(name, other) for name, row in rows.items() for other in row["conflicts_with"] if name < other}
    assert pairs == {("beside", "top"), ("above", "bottom")}
    assert (rows["late"]["conflicts"], rows["late"]["next"]) == (["notes"], "roost merge late --fix")

    before = git(repo, "rev-parse", "main")
    tried = {row["agent"]: row["status"] for row in roost.json("merge", *rows, "--dry-run", code=1)}
    assert git(repo, "rev-parse", "main") == before
    assert {name for name in tried if tried[name] != "would_merge"} == {"beside", "bottom", "late"}
    done = {row["agent"]: row["status"] for row in roost.json("merge", *rows, code=1)}
    assert done == {name: status.replace("would_merge", "merged") for name, status in tried.items()}
    assert rows_of(roost)["beside"]["conflicts"] == ["lines"]


def test_a_diff_takes_paths(roost, repo):
    work(roost, "mkdir -p src/deep; echo 1 > src/deep/a.py; echo 2 > 'src/b c.txt'; echo 3 > src2; ln -sf src2 notes")

    def files(*paths):
        patch = roost.cli("diff", "a", *paths).stdout.encode()
        listed = subprocess.run(["git", "apply", "--numstat"], input=patch, cwd=repo, capture_output=True).stdout
        found = {line.split("\t")[2] for line in listed.decode().splitlines()}
        assert found == {file.path for file in roost.fleet.diff("a", paths=paths, patch=False).files}
        return found

    assert files("./src/") == {"src/deep/a.py", "src/b c.txt"}
    assert files("*.py", "src2") == {"src/deep/a.py", "src2"}
    assert files("notes") == {"notes"} and files("nothing") == set()


def test_a_diff_since_the_last_review_leaves_out_what_came_from_the_target(roost, repo):
    def news(*flags):
        return [file["path"] for file in roost.json("diff", "a", "--since-review", *flags)["files"]]

    directory = work(roost, "touch first")
    assert news("--stat") == ["first"] == news() and news() == []
    commit(repo, theirs="")
    git(directory, "merge", "--quiet", "--no-edit", "main")
    roost.wait(roost.fleet.send("a", "$ touch second").id)
    roost.cli("diff", "a", "first")
    roost.fleet.diff("a")
    assert news() == ["second"]
    (directory / "unsaved").touch()
    assert news() == ["unsaved"]


@pytest.mark.limit("DEPENDENCY_DIFF_CHARS")
def test_a_reviewer_is_given_the_diff_of_the_task(roost, repo):
    (repo / ".env").write_text("API_TOKEN=kJ83hd92Lq0vX7pZr5Tn\n")
    work(roost, "echo earlier > earlier", name="earlier")
    work(roost, "cat .env > leaked; seq 10000 > numbers", after=["earlier"], copy=[".env"])
    roost.model.script = ["Looks good."]
    roost.wait(roost.fleet.spawn("Review it.", name="reviewer", approval="readonly", after=["a"]).id)
    prompt = roost.model.requests[-1].prompt
    assert "+API_TOKEN=[key hidden]" in prompt and "+earlier" not in prompt
    assert len(prompt) < limits.DEPENDENCY_DIFF_CHARS + 1000
    (whole,) = roost.home.glob("agents/*/outputs/diff-*.patch")
    assert str(whole) in prompt and "+5000\n" in whole.read_text()


def test_requests_are_decided_by_name_by_prefix_and_several_at_once(roost, repo):
    for name in "abcd":
        roost.spawn(text=f"$ git status --short && git log -1 --oneline; touch {name}", name=name, approval="ask")
    until(lambda: len(roost.fleet.requests()) == 4)
    ids = {request.agent: request.id for request in roost.fleet.requests()}
    assert "there is no request 'zz'" in roost.cli("approve", "a", "zz", code=2).stderr
    assert "could be" in roost.cli("approve", "r_", code=2).stderr and len(roost.fleet.requests()) == 4
    assert "touch a" in roost.cli("approve", "a", ids["b"][:12]).stdout
    assert [row["answer"] for row in roost.json("deny", "c", "d", "not now")] == ["not now"] * 2
    for name in "ef":
        roost.spawn(text=f"$ touch {name}", name=name, approval="ask")
    until(lambda: len(roost.fleet.requests()) == 2)
    assert len(roost.json("deny", *(request.id[2:10] for request in roost.fleet.requests()))) == 2
    roost.fleet.wait(*ids)
    assert {file.name for file in repo.glob("?")} == {"a", "b"}
    assert "has no open request" in roost.cli("approve", "a", code=2).stderr

    assert roost.wait(roost.fleet.send("a", "$ git status --short && git log -1 --oneline").id).status == "ok"
    roost.model.script = [call("ask_user", question="Which?"), "Thanks."]
    roost.wait(roost.fleet.send("a", "ask").id)
    assert roost.json("answer", "a", "That one.")["answer"] == "That one."
