import contextlib

import pytest

from roost.testing import ScriptedModel

from clis import Cli, loopback_only
from cluster import cluster, namespace  # noqa: F401
from docker_engine import docker_engine, use_docker  # noqa: F401


@pytest.fixture
def model(request):
    """For a test of coding CLIs, the server and everything started after it can reach nothing but each other."""
    network = loopback_only() if "clis" in request.fixturenames else contextlib.nullcontext()
    with network, ScriptedModel() as server:
        yield server


@pytest.fixture
def clis(roost):
    """`clis("claude")` sets that CLI up for this test's agents. Call it before the first of them is created."""
    return lambda name, **options: Cli(name, roost, **options)


@pytest.fixture(params=["task", "thread", "process", "sandbox", "docker"])
def runtime(request, roost):
    """Each in turn, ready for use."""
    if request.param == "docker":
        use_docker(roost, request.getfixturevalue("docker_engine"))
    return request.param
