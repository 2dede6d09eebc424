"""Each stated limit is tried at its edge and just past it, by a test that is marked with its name.

Such a test runs under a memory cap. Those in this folder share one supervisor, which has to come through all of them.
A few are elsewhere, beside the stand-ins that they need.
"""

import itertools

import pytest

from harness import Roost
from limit_checks import cap_memory
from roost.testing import ScriptedModel

_numbers = itertools.count()


@pytest.fixture(scope="session")
def capped(tmp_path_factory):
    with ScriptedModel() as model:
        private = Roost(tmp_path_factory.mktemp("limits").resolve(), model)
        cap_memory(private)
        private.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
        private.first = private.run(name="first")
        yield private
        private.close()


@pytest.fixture
def roost(capped, tmp_path):
    pid = capped.fleet.status().pid
    capped.work, capped.model.script = tmp_path.resolve(), ["Done."]
    capped.configure('runtime = "task"\n[web]\nallow_private = true\n')
    yield capped
    capped.configure("")
    capped.model.requests.clear()
    assert (capped.fleet.status().pid, capped.fleet.result(capped.first.id).reply) == (pid, "Done.")
    log = (capped.home / "roost.log").read_text()
    (capped.home / "roost.log").write_text("")
    assert "Traceback" not in log, log


@pytest.fixture
def name():
    """One that no agent of the shared supervisor has."""
    return f"a{next(_numbers)}"
