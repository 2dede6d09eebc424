"""The rows of the tables of kinds and runtimes name real classes."""

from pkgutil import resolve_name

import pytest

from roost.core.kinds import KINDS
from roost.core.runtimes import RUNTIMES
from roost.runtimes.runtime import Runtime
from roost.supervisor.workers.storage import AgentStorage


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_runtime_names_a_whole_runtime_and_storage(name):
    for path, base in ((RUNTIMES[name].factory, Runtime), (RUNTIMES[name].storage, AgentStorage)):
        assert issubclass(resolve_name(path), base)
        assert not resolve_name(path).__abstractmethods__


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_has_a_session_if_it_runs_in_its_worker(name):
    kind = KINDS[name]
    assert bool(kind.session and resolve_name(kind.session)) == kind.runs_in_worker
