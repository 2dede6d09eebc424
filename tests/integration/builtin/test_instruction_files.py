"""Which AGENTS.md and CLAUDE.md files reach the model."""

import re

import pytest

from repos import init


def plant(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


@pytest.mark.parametrize("worktree", [False, True])
def test_each_folder_from_the_top_down_gives_one_file(roost, worktree):
    plant(roost.work.parent, {"AGENTS.md": "Rule above"})
    files = {"AGENTS.md": "top", "CLAUDE.md": "unused", "a/CLAUDE.md": "a", "a/b/c/AGENTS.md": "c", "d/AGENTS.md": "d"}
    plant(roost.work, {name: f"Rule {text}" for name, text in files.items()})
    init(roost.work)
    assert not roost.run("Done.", dir=roost.work / "a/b/c", worktree=worktree).warnings
    system = roost.model.requests[-1].system
    assert re.findall(r"Rule (\w+)", system) == ["top", "a", "c"]
    assert f"{roost.fleet.agent('a').dir}/AGENTS.md" in system
