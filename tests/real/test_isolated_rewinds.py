"""Checkpoints, rewinds and forks of isolated agents, whose files only their workers may touch."""

import pytest

from file_states import files_in
from repos import git, say, work

pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize("runtime", ["sandbox", "docker", "kubernetes"], indirect=True)
def test_a_clone_is_rewound_and_forked_though_its_agent_has_deleted_its_checkpoints(roost, repo, runtime, workspace):
    fleet = roost.fleet
    work(roost, "echo one > one; chmod 600 one; ln -s /etc link", runtime=runtime)
    first, tip = files_in(workspace()), git(repo, "rev-parse", "roost/a")
    commit = "git -c user.name=A -c user.email=a@example.com commit -qm Two"
    say(roost, f"rm -r link one ~/.roost-checkpoints; echo two > two; git add two; {commit}")
    assert [file.path for file in fleet.diff("a@2").files] == ["link", "one", "two"]

    assert not fleet.rewind("a").warnings
    assert files_in(workspace()) == first and git(repo, "rev-parse", "roost/a") == tip
    fleet.fork("a", 2, name="b")
    assert files_in(workspace("b")).keys() == {".gitignore", "notes", "two"}
    assert fleet.agent("b").work_size == (1, 1, 0) and fleet.agent("b").runtime == runtime


@pytest.mark.parametrize("runtime", ["sandbox"], indirect=True)
def test_work_in_place_is_rewound_and_the_host_runs_nothing_of_the_agents(roost, repo, runtime):
    start, repository = files_in(repo), files_in(repo / ".git")
    planted = f"git init -q sub; git -C sub config core.fsmonitor 'touch {roost.outside}/ran'; echo x > sub/file"
    roost.run(text=f"$ {planted}; echo two >> notes; ln -s {roost.outside} out", runtime=runtime, worktree=False)
    (repo / "mine").write_text("mine")
    assert roost.fleet.rewind("a").files == ["notes", "out", "sub/file"]
    assert files_in(repo).keys() == {*start, "mine"} and files_in(repo)["notes"] == start["notes"]
    assert files_in(repo / ".git") == repository and not (roost.outside / "ran").exists()
