import contextlib

import pytest
from docker_engine import docker_engine  # noqa: F401

from roost.testing import ScriptedModel

from clis import Cli, loopback_only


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
