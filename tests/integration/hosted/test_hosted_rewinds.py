"""Rewinds and forks of programs whose conversation cannot be cut. For real CLIs, see real/test_rewind_clis.py."""

from pathlib import Path

import fake_cli
from file_states import files_in
from repos import say, work


def test_a_program_is_told_what_was_undone_and_so_is_the_user(roost):
    fake_cli.install(roost, profile=True)
    fake_cli.create(roost, "tui")
    for text in ("first", "second"):
        assert fake_cli.say(roost, text).status == "ok"
    assert "its next message will say what was undone" in roost.cli("rewind", "a").stderr
    assert len(fake_cli.turns(roost)) == 1  # its record of them is a file in its directory
    fake_cli.say(roost, "third")
    told = str(fake_cli.turns(roost)[-1])
    assert "taken back these messages" in told and "- second" in told and "- first" not in told
    fake_cli.say(roost, "fourth")
    assert "From Roost" not in str(fake_cli.turns(roost)[-1])


def test_a_shell_has_its_files_rewound_and_is_sent_no_words(roost, repo):
    roost.fleet.create("a", kind="terminal", program="sh", dir=repo, worktree=True)
    tree = Path(roost.fleet.agent("a").dir)
    for command in ("touch one", "touch two"):
        roost.wait(roost.fleet.send("a", command).id, finished=True)
    assert "is not told" in roost.fleet.rewind("a").warnings[0]
    roost.wait(roost.fleet.send("a", "touch three").id, finished=True)
    assert files_in(tree).keys() - files_in(repo).keys() == {"one", "three"}
    assert "Roost" not in roost.fleet.screen("a").text


def test_a_fork_to_another_kind_gets_the_messages_and_replies(roost, repo):
    work(roost, "echo one > one")
    fake_cli.install(roost, profile=True)
    fork = roost.fleet.fork("a", name="b", kind="terminal", program="tui")
    assert "starts a new conversation" in fork.warnings[0] and Path(fork.dir, "one").exists()
    fake_cli.say(roost, "go on", "b")
    assert "Agent: Did $ echo one > one" in str(fake_cli.turns(roost, Path(fork.dir)))

    roost.fleet.fork("b", name="c", kind="builtin")
    say(roost, "true", "c")
    body = str(roost.model.requests[-1].body)
    assert "Did $ echo one > one" in body and "go on" in body
