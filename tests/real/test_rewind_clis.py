"""Rewinds and forks of the real Claude Code and Codex, which then resume a copy of the first turns of their log."""

from pathlib import Path

import pytest

from cli_turns import outcome, spawn
from repos import init

pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize(("name", "where"), [("claude", "process"), ("codex", "process"), ("claude", "sandbox")])
def test_a_cli_forgets_an_undone_turn_and_a_fork_remembers_the_earlier_ones(roost, clis, name, where):
    def turn(text, agent="a"):
        assert outcome(roost, fleet.send(agent, text).id)[0] == "ok", fleet.screen(agent).text
        return [phrase for phrase in ("make-one", "make-two", "say-three") if cli.heard(phrase)]

    cli, fleet = clis(name), roost.fleet
    init(roost.work, notes="one\n")
    cli.script(
        {f"make-{word}": [cli.shell(f"pwd > {word}; pwd"), f"Made {word}."] for word in ("one", "two")}
        | {"say-": ["Said."]}
    )
    assert outcome(roost, spawn(roost, name, "make-one", approval="auto", worktree=True, runtime=where)) == (
        "ok",
        "Made one.",
    )
    tree = Path(fleet.agent("a").dir)
    assert turn("make-two") == ["make-one", "make-two"] and (tree / "two").exists()

    rewound = fleet.rewind("a")
    assert (rewound.files, rewound.warnings) == (["two"], []) and not (tree / "two").exists()
    assert turn("say-three") == ["make-one", "say-three"]
    assert cli.heard("Made one.", "assistant") and not cli.heard("From Roost")

    fleet.rewind("a", 2)
    assert turn("say-four") == ["make-one", "make-two"] and (tree / "two").exists()

    fork = fleet.fork("a", 1, name="b")
    assert not fork.warnings and sorted(path.name for path in Path(fork.dir).glob("*")) == [".git", "notes", "one"]
    assert turn("say-five", "b") == ["make-one"]
    assert cli.heard(fork.dir, "result") and not cli.heard(str(tree), "result")
    assert fleet.result(fleet.turns("b")[-1].message).input_tokens == 100
