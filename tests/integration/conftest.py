"""Supervisors and `roost.cli` commands come from a fork server, unless a test is marked `cold_start`."""

import sys
import tempfile

import pytest

import fork_server
from harness import Roost
from roost.home import prestart


@pytest.fixture(scope="session")
def fork_servers():
    """The folder of their sockets, whose paths have to be short."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        fork_server.serving(folder, "roost"),
        fork_server.serving(folder, "roost.api"),
    ):
        yield folder


@pytest.fixture(autouse=True)
def warm_start(request):
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux" and not request.node.get_closest_marker("cold_start"):
            folder = request.getfixturevalue("fork_servers")
            patch.setattr(prestart, "command", fork_server.supervisor_command(folder))
            patch.setattr(Roost, "cli_launcher", fork_server.launcher(folder, "roost"))
        yield
