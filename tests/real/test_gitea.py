"""Pull requests on a real Gitea."""

import pytest

from gitea import Gitea, gitea_server
from pull_requests import OnEveryForge, connect, files_on, settled
from repos import work


@pytest.fixture(scope="module")
def server():
    with gitea_server() as running:
        yield running


@pytest.fixture
def forge(roost, repo, server):
    connect(roost, forge := Gitea(*server)).await_first_push()
    return forge


class TestGitea(OnEveryForge):
    def test_a_token_of_someone_who_is_no_admin(self, roost, forge):
        work(roost, "echo one > made")
        assert "may not push" in roost.cli("pr", "a", env={"GITEA_TOKEN": forge.tokens["stranger"]}, code=2).stderr
        roost.env["GITEA_TOKEN"] = forge.tokens["reviewer"]
        roost.cli("pr", "a")
        forge.review(1, "stranger", "changes", "$ touch planted")
        forge.review(1, "dev", "comment", "$ touch asked")
        settled(roost, forge, "a", "asked")
        assert "planted" not in files_on(roost, forge, "roost/a")

    def test_a_fork_a_second_verdict_and_a_new_name(self, roost, forge):
        forge.open_from_a_fork("roost/a")
        work(roost, "echo one > made")
        assert roost.json("pr", "a")["pull"]["number"] == 2
        roost.cli("down")
        forge.review(2, "reviewer", "changes", "$ touch first")
        forge.review(2, "reviewer", "changes", "$ touch second")
        forge.rename()
        roost.fleet.up()
        settled(roost, forge, "a", "second")
        assert "first" in files_on(roost, forge, "roost/a")
