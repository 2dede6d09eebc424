"""AGENTS.md and CLAUDE.md, from a repository's top down to the workspace."""

from roost.builtin.fitting import fit_instructions
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.home.agent.instructions import keep_instructions, read_instructions
from roost.home.layout import Home


def plant(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def read(top, workspace, runtime="process", root=None):
    setup = ResolvedSpec(Spec(dir=str(top / workspace), runtime=runtime), None, {}, root=root and str(top / root))
    found = read_instructions(Home(str(top / "home")), setup, warnings := [])
    return list(found.values()), warnings


def test_only_the_projects_own_repository_counts(tmp_path):
    plant(tmp_path, {"AGENTS.md": "Above", "plain/.claude/CLAUDE.md": "Own", "home/agents/a/workspace/file": ""})
    assert read(tmp_path, "plain") == (["Own"], [])
    (tmp_path / ".git").mkdir()
    assert read(tmp_path, "plain") == (["Above", "Own"], [])
    assert read(tmp_path, "home/agents/a/workspace") == ([], [])


def test_an_isolated_agent_is_given_nothing_from_above_its_workspace(tmp_path):
    plant(tmp_path, {".git/HEAD": "", ".claude/CLAUDE.md": "Private", "a/AGENTS.md": "Own", "a/b/AGENTS.md": "Child's"})
    assert read(tmp_path, "a", "sandbox", root="a") == (["Own"], [])
    assert read(tmp_path, "a/b", "sandbox", root="a") == (["Own", "Child's"], [])


def test_no_link_leads_to_more_of_the_repository(tmp_path):
    plant(tmp_path, {".git/HEAD": "", "AGENTS.md": "Top", "private": "Private", "a/b/file": ""})
    (tmp_path / "a/CLAUDE.md").symlink_to("../AGENTS.md")
    (tmp_path / "a/b/AGENTS.md").symlink_to(tmp_path / "private")
    for expected, isolation in ((["Top"], ()), ([], ("sandbox", "a/b"))):
        texts, (warning,) = read(tmp_path, "a/b", *isolation)
        assert texts == expected and "a/b/AGENTS.md: it is a link that leads out" in warning


def test_what_was_last_seen_on_a_volume_wins_over_the_copy_here(tmp_path):
    plant(tmp_path, {"worktree/AGENTS.md": "Top", "worktree/a/AGENTS.md": "Deleted", "worktree/a/b/CLAUDE.md": "Old"})
    setup = ResolvedSpec(Spec(), None, {}, root=str(tmp_path / "worktree"))
    for folder, content in (("a", b""), ("a/b", b"New")):
        keep_instructions(setup, f"{setup.root}/{folder}", content)
    assert read(tmp_path, "worktree/a/b", "kubernetes", root="worktree") == (["Top", "New"], [])


def test_a_long_file_leaves_room_for_a_short_one():
    text, (warning,) = fit_instructions({"/AGENTS.md": "x" * 5000, "/a/AGENTS.md": "y" * 100}, 1000)
    assert (text.count("x"), "y" * 100 in text) == (900, True)
    assert "900 of the 5,000 characters of /AGENTS.md" in warning
