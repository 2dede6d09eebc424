"""The fixtures that all tests share."""

import pytest
from hypothesis import settings

from chat_services import SECRET, Hook
from harness import APIS, Roost
from limit_checks import cap_memory
from provider_streams import Servers
from repos import init, obedient
from roost.testing import ScriptedModel

pytest.register_assert_rewrite("pull_requests")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def roost(request, tmp_path, model):
    private = Roost(tmp_path.resolve(), model)
    if request.node.get_closest_marker("limit"):
        cap_memory(private)
    yield private
    private.close()


@pytest.fixture(params=APIS)
def api(request, roost):
    """Runs a test once for each wire format."""
    roost.speak(request.param)
    return request.param


@pytest.fixture
def servers(roost):
    return Servers(roost)


@pytest.fixture
def hook(roost):
    """A webhook's receiver. Its `config` makes it a target."""
    roost.env["HOOK_SECRET"] = SECRET
    with Hook() as server:
        server.config = f'[notify.webhook]\nurl = "{server.url}/hook"\ntoken_env = "HOOK_SECRET"\n'
        yield server


@pytest.fixture
def repo(roost):
    """The work directory as a repository, with a model that runs what each task says."""
    roost.configure('approval = "auto"')
    roost.model.script = obedient
    init(roost.work, notes="one\n", **{".gitignore": ".env\n*.log\n"})
    return roost.work
