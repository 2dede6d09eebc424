"""A subclass of ProcessRuntime, as someone who adds a runtime would write it."""

import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest

from roost.core.names import new_id
from roost.core.runtimes import RuntimeType
from roost.home.layout import Home
from roost.link.worker_config import WorkerConfig
from roost.runtimes.handle import greet
from roost.runtimes.process import ProcessRuntime
from roost.runtimes.runtime import RuntimeSignals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a wrapper's children are read from /proc")

TRAITS = RuntimeType("unused", ".worker", isolated=True)
FORKING = ["/bin/sh", "-c", '"$@"; exit', "sh"]


def make_old(path):
    record = json.loads(path.read_text())
    del record["wrapper_processes"]
    path.write_text(json.dumps(record | {"sandboxed": True}))


@pytest.mark.parametrize(("forks", "old_record"), [(0, False), (1, False), (2, True)])
def test_the_next_supervisor_finds_a_worker_below_its_wrapper(tmp_path, forks, old_record):
    class Wrapped(ProcessRuntime):
        _wrapper_processes = forks

        def _wrapper(self, worker_config):
            return ["/usr/bin/env", *FORKING * forks]

    async def start_and_find():
        home, agent_id = Home(tmp_path / "home"), new_id("a")
        runtime = Wrapped(home, TRAITS, RuntimeSignals())
        config = WorkerConfig(runtime="wrapped", idle_seconds=60, outputs=home.outputs(agent_id), home=str(tmp_path))
        await runtime.start(agent_id, config, lambda _: None)
        try:
            link, _ = await greet(runtime, agent_id)
            link.close()
            if old_record:
                make_old(Path(home.run, f"{agent_id}.worker"))
            pid = await ProcessRuntime(home, TRAITS, RuntimeSignals()).pid_of(agent_id)
            assert pid
            return psutil.Process(pid).cmdline()
        finally:
            await runtime.stop(agent_id)

    assert asyncio.run(start_and_find())[:4] == [sys.executable, "-P", "-m", "roost.worker"]
