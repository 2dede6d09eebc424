"""Fixtures for the real coding CLIs and runtimes."""

import contextlib
from pathlib import Path

import pytest

from clis import Cli, loopback_only
from cluster import cluster, namespace, use_kubernetes  # noqa: F401
from docker_engine import docker_engine, use_docker  # noqa: F401
from harness import until
from roost.core.runtimes import RUNTIMES
from roost.testing import ScriptedModel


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


@pytest.fixture(params=RUNTIMES)
def runtime(request, roost):
    """Each in turn, ready for use."""
    if request.param == "docker":
        use_docker(roost, request.getfixturevalue("docker_engine"))
    if request.param == "kubernetes":
        use_kubernetes(roost, space := request.getfixturevalue("namespace"))
        # `down` would wait two seconds for the node to confirm their end, as it does in test_kubernetes.py.
        pods = f"/api/v1/namespaces/{space.name}/pods?gracePeriodSeconds=0"
        request.addfinalizer(lambda: space.cluster.api.call("DELETE", pods))
    return request.param


@pytest.fixture
def workspace(request, roost, runtime):
    """Gives the place where an agent's files really are. For a pod that is on the node, once its volume is filled."""

    def find(name="a"):
        agent = roost.fleet.agent(name)
        if runtime != "kubernetes":
            return Path(agent.dir)
        until(Path(agent.dir).with_name("on-its-volume").exists, "its volume to be filled")
        owner, folder = Path(agent.dir).parts[-2:]
        space = request.getfixturevalue("namespace")
        claims = {claim["metadata"]["labels"]["roost/agent"]: claim for claim in space.list("persistentvolumeclaims")}
        return space.volume(claims[owner]) / folder

    return find
