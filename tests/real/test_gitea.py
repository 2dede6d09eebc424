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
    return connect(roost, Gitea(*server))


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
