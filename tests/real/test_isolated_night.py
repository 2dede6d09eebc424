"""A backlog of isolated agents: the preflight in the real runtime, the merge queue, and a pull request."""

import json
import os
import re

import pytest

from github import GitHub
from pull_requests import CHECK, connect, files_on, heedful, settled
from repos import git, init

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def repo(roost):
    roost.configure('approval = "auto"')
    roost.model.script = heedful
    init(roost.work, notes="one\n")
    git(roost.work, "config", "user.name", "Ann")
    git(roost.work, "config", "user.email", "ann@example.com")
    return roost.work


def test_the_mounts_that_the_preflight_names_show_the_program_and_no_credentials(roost, repo):
    local = roost.outside / ".local"
    (installed := local / "share/tools/tester/bin").mkdir(parents=True)
    (local / "share/credentials").touch()
    (installed / "tester").write_text(f"#!/bin/sh\ntest -e made -a ! -e {local}/share/credentials\n")
    (installed / "tester").chmod(0o755)
    (local / "bin").mkdir()
    (local / "bin/tester").symlink_to(installed / "tester")
    roost.env |= {"HOME": str(roost.outside), "PATH": f"{local}/bin{os.pathsep}{roost.env['PATH']}"}
    text = 'runtime = "sandbox"\ncheck = "tester"\n[tasks.a]\ntask = "$ touch made"\n'
    (backlog := repo / "night.toml").write_text(text)

    said = roost.cli("apply", "night.toml", code=2).stderr
    assert not roost.fleet.agents() and not roost.model.requests
    mounts = json.loads(re.search(r"mounts = (\[.*?\]) in roost.toml", said)[1])
    backlog.write_text(f"mounts = {json.dumps(mounts)}\n{text}")
    assert "before any work, the check failed" in roost.cli("apply", "night.toml").stderr
    assert roost.wait("a").status == "ok"


@pytest.mark.parametrize("runtime", ["sandbox", "docker"], indirect=True)
def test_private_clones_are_reviewed_merged_and_pushed(roost, repo, runtime, tmp_path):
    tasks = {"a": "echo a >> notes", "b": "echo b >> notes", "c": "env > seen"}
    tables = "".join(f'[tasks.{name}]\ntask = "$ {command}"\n' for name, command in tasks.items())
    (roost.outside / "night.toml").write_text(f'dir = "{repo}"\nruntime = "{runtime}"\ncheck = "{CHECK}"\n{tables}')
    with GitHub(tmp_path / "forge") as forge:
        connect(roost, forge)
        roost.cli("apply", str(roost.outside / "night.toml"))
        assert {receipt.status for receipt in roost.fleet.wait(*tasks)} == {"ok"}
        assert "has passed" in roost.cli("check", "a").stdout
        rows = {row.agent: (row.ready, list(row.conflicts_with)) for row in roost.fleet.review()}
        assert rows == {"a": (True, ["b"]), "b": (True, ["a"]), "c": (True, [])}

        roost.cli("pr", "c")
        assert files_on(roost, forge, "roost/c") == {"notes", "seen"}
        assert forge.token not in git(repo, "show", "roost/c:seen")
        forge.review(1, "reviewer", "changes", "$ touch asked")
        settled(roost, forge, "c", "asked")

        assert [row["status"] for row in roost.json("merge", "a", "b", "--fix")] == ["merged", "merged"]
        assert sorted((repo / "notes").read_text().split()) == ["a", "b", "one"]
