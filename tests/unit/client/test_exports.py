"""What the package exports, and what importing it loads."""

import inspect
import subprocess
import sys

import pytest

import roost as package
from roost import AsyncFleet, Fleet


def test_both_clients_have_the_same_operations():
    def operations(client):
        public = (name for name in vars(client) if not name.startswith("_"))
        return {name: (inspect.signature(getattr(client, name)), getattr(client, name).__doc__) for name in public}

    assert "spawn" in operations(Fleet)
    assert operations(Fleet) == operations(AsyncFleet)


def test_the_exported_names():
    assert package.__all__ == [
        *("Agent", "AgentInfo", "AsyncFleet", "Event", "Fleet", "GiveUp", "Message", "MultiAgentManager"),
        *("ProjectCheckError", "ProjectNotFoundError", "ProjectPackageConsistencyCheckError", "PublicId"),
        *("Receipt", "Request", "RoostError", "Unavailable", "tool"),
    ]
    assert all(getattr(package, name).__name__ == name for name in package.__all__)


@pytest.mark.parametrize(
    ("module", "too_heavy"),
    [
        ("roost.cli.commands.work", {"asyncio", "aiohttp", "sqlite3", "psutil"}),
        ("roost.worker.server", {"aiohttp", "sqlite3", "click", "psutil"}),
    ],
)
def test_what_must_start_quickly_imports_little(module, too_heavy):
    listing = subprocess.check_output([sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"], text=True)
    assert not too_heavy & set(listing.split())
