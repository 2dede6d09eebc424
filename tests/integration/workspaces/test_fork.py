"""`fork`, for the built-in agent."""

from pathlib import Path

import pytest

from file_states import files_in
from harness import until
from repos import commit, git, init, obedient, say, untouched, work
from roost import RoostError
from roost.supervisor.features.checkpoints.inheritance import relocation


def heard(roost):
    return str(roost.model.requests[-1].body)


def test_a_fork_has_the_files_conversation_and_spec_of_a_turn_and_none_of_its_cost(roost, repo):
    roost.configure('approval = "auto"\n[prices."openai:scripted"]\ninput = 1\noutput = 1')
    fleet = roost.fleet
    source = work(roost, "echo one > one; chmod 600 one; pwd", check="test -e one", max_steps=7)
    first = files_in(source)
    say(roost, "echo two > two")
    commit(repo, later="later\n")
    busy = fleet.send("a", "$ touch begun; sleep 60")
    until((source / "begun").exists)
    assert "is at work" in roost.cli("fork", "a", code=2).stderr

    assert roost.cli("fork", "a@1", "--max-steps", "9").stdout == "a-fork\n"
    fork = fleet.agent("a-fork")
    assert files_in(fork.dir) == first and fork.branch == "roost/a-fork"
    assert (fork.spec["check"], fork.spec["max_steps"], fork.cost_usd, fork.unread) == ("test -e one", 9, 0, False)
    assert (fork.outcome, fork.work, fork.work_size) == ("ok", "unmerged", (1, 1, 0))
    assert [(turn.turn, turn.files, turn.check) for turn in fleet.turns("a-fork")] == [(1, 1, "passed")]

    fleet.cancel(busy.id)
    assert say(roost, "echo other > other", "a-fork").turn == 2
    assert "echo one" in heard(roost) and "echo two" not in heard(roost)
    assert str(source) not in heard(roost) and "you are a fork" in heard(roost)
    assert not (source / "other").exists()

    fleet.remove("a")
    assert fleet.fork("a", 2).name == "a-fork-2"
    fleet.purge("a")
    assert "+one" in fleet.diff("a-fork@1").patch
    assert (
        fleet.merge("a-fork").ok and {"one", "other", "later"} < files_in(repo).keys() and not (repo / "two").exists()
    )
    fleet.rewind("a-fork-2")
    assert files_in(fleet.agent("a-fork-2").dir) == first


def test_a_fork_of_a_rewound_agent_lacks_what_is_undone_and_so_does_its_snapshot(roost, repo, tmp_path):
    work(roost, "echo one > one")
    say(roost, "echo two > two")
    roost.fleet.rewind("a")
    say(roost, "echo three > three")
    roost.fleet.snapshot("a", tmp_path / "a.tar.gz")
    roost.fleet.restore(tmp_path / "a.tar.gz", name="restored")
    roost.fleet.start("restored")
    roost.fleet.fork("a", name="b")
    for name in ("restored", "b"):
        assert say(roost, "test -e three -a ! -e two", name).turn == 4
        assert "echo three" in heard(roost) and "echo two" not in heard(roost)
        assert "[exit code 0]" in roost.model.requests[-1].results[-1]
    assert roost.fleet.rewind("b", 2).files == ["three", "two"]
    with pytest.raises(RoostError, match="came from a snapshot"):
        roost.fleet.rewind("restored", 2)


def test_work_in_a_checkout_is_forked_into_a_worktree(roost):
    (roost.work / "web").mkdir()
    init(roost.work, **{"web/page": "page\n"})
    (roost.work / "draft").write_text("mine\n")
    roost.model.script = obedient
    roost.run(text="$ echo one > ../one", dir=roost.work / "web")
    first = files_in(roost.work)
    say(roost, "echo two > page")
    before = untouched(roost.work)
    fork = roost.fleet.fork("a", 1, name="b")
    assert Path(fork.dir).name == "web" and files_in(Path(fork.dir).parent) == first
    (warning,) = fork.warnings
    assert "what you had not committed" in warning and untouched(roost.work) == before


def test_an_agent_outside_git_is_forked_into_a_directory_of_its_own_with_its_memory(roost):
    roost.model.script = obedient
    roost.run(text="$ echo one > one", dir=None)
    source = roost.fleet.agent("a")
    Path(source.data_dir, "MEMORY.md").write_text("- Likes tea\n")
    say(roost, "echo two > two")
    fork = roost.fleet.fork("a", 1, name="b")
    assert files_in(fork.dir).keys() == {"one"} and fork.data_dir != source.data_dir
    say(roost, "true", "b")
    assert "Likes tea" in roost.model.requests[-1].system


def test_what_setup_made_does_not_become_the_forks_work(roost, repo):
    work(roost, "echo one > one", setup="echo $ROOST_PORT > made-by-setup")
    roost.fleet.fork("a", name="b")
    say(roost, "cat made-by-setup", "b")
    assert str(roost.fleet.agent("b").port) in roost.model.requests[-1].results[-1]
    assert [file.path for file in roost.fleet.diff("b").files] == ["one"]
    roost.fleet.rewind("b", 1)
    assert [file.path for file in roost.fleet.diff("b").files] == ["one"]
    assert roost.fleet.fork("a", 0).work == "none"

    roost.fleet.create("c", dir=repo, worktree=True, setup="touch made-by-setup")
    Path(roost.fleet.agent("c").dir, "mine").touch()
    say(roost, "true", "c")
    assert [file.path for file in roost.fleet.diff(roost.fleet.fork("c", 0).name).files] == ["mine"]


def test_with_no_turn_named_a_fork_has_the_files_as_they_are(roost, repo):
    tree = work(roost, "echo one > one")
    say(roost, "echo side > side", chat="side")
    roost.fleet.rewind("a", chat="main")
    (tree / "mine").write_text("by hand")
    assert files_in(roost.fleet.fork("a").dir) == files_in(tree) and not (tree / "one").exists()


def test_a_fork_of_an_attempt_is_not_merged_with_the_race_but_shares_its_budget(roost, repo):
    roost.configure('approval = "auto"\n[prices."openai:scripted"]\ninput = 1\noutput = 1')
    roost.fleet.wait(*(one.id for one in roost.fleet.race("$ touch one", name="r", attempts=2, dir=repo, budget_usd=1)))
    assert roost.fleet.fork("r-2", name="f").group is None
    roost.configure('approval = "auto"\n[prices."openai:scripted"]\ninput = 100000\noutput = 1')
    assert "the budget of its race" in say(roost, "true", "f", status="limit").error


def test_a_fork_has_the_turns_steering_and_no_memory_of_a_later_turn_that_is_running(roost, repo, tmp_path):
    (tmp_path / "data").mkdir()
    (memory := tmp_path / "data/MEMORY.md").write_text("- By hand\n")
    first = roost.spawn(
        text="$ touch begun; until test -e go; do sleep 0.05; done", worktree=True, data_dir=tmp_path / "data"
    )
    tree = Path(roost.fleet.agent("a").dir)
    until((tree / "begun").exists)
    roost.fleet.send("a", "$ echo steered", steer=True)
    (tree / "go").touch()
    roost.wait(first.id)
    roost.fleet.send("a", f"$ echo '- Later' >> {memory}; touch later; sleep 60")
    until((tree / "later").exists)
    roost.fleet.fork("a", 1, name="b")
    say(roost, "true", "b")
    assert "echo steered" in heard(roost) and "- By hand" in heard(roost) and "- Later" not in heard(roost)


def test_only_whole_paths_are_moved_to_the_fork():
    relocated = relocation({"/app": "/fork"})
    kept = "src/app/main.py https://example.com/app /apple /app.py"
    assert relocated(kept) == kept and relocated(r"/app/x 'file:///app'\n/app.") == r"/fork/x 'file:///fork'\n/fork."


def test_a_fork_that_is_refused_leaves_nothing(roost, repo):
    work(roost, "echo one > one")
    before = sorted(roost.home.glob("[ac]*/*")), git(repo, "branch")
    for arguments, why in (
        (["a", "--at", "3"], "has no turn 3"),
        (["a", "--name", "a"], "already exists"),
        (["a", "--dir", repo], "gets its files from its source"),
        (["a", "--model", "nowhere:x"], "nowhere"),
        (["nobody"], "there is no agent"),
    ):
        assert why in roost.cli("fork", *arguments, code=2).stderr
    assert (sorted(roost.home.glob("[ac]*/*")), git(repo, "branch")) == before


def test_search_finds_the_turn_that_changed_a_file(roost, repo):
    work(roost, "echo one > one")
    say(roost, "echo two >> notes")
    (hit,) = roost.json("search", "--file", "notes")["hits"]
    assert "+two" in roost.cli("diff", f"{hit['agent']}@{hit['turn']}").stdout
