"""A lost link is not a dead worker."""

import asyncio
import socket

import pytest

from roost.core.jobs import LOAD_JOB, Job
from roost.link.stream import StreamLink
from roost.runtimes import handle
from roost.worker.children import Children
from roost.worker.server import Server


class Unsteady:
    """A real worker's server, whose links are cut as the test says: at once, after a while, or never."""

    def __init__(self, directory, lifetimes):
        self.server = Server("w_1", directory, 60, Children({}))
        self.lifetimes = iter(lifetimes)
        self.attending = []

    async def connect(self, agent_id):
        ours, theirs = [StreamLink(*await asyncio.open_unix_connection(sock=end)) for end in socket.socketpair()]
        if (lifetime := next(self.lifetimes, None)) == 0:
            theirs.close()
        elif lifetime:
            theirs.send(handle.Hello(handle.VERSION, "w_1", 1, {}))
            asyncio.get_running_loop().call_later(lifetime, theirs.close)
        else:
            self.attending.append(asyncio.create_task(self.server.attend(theirs)))
        return ours

    async def pid_of(self, agent_id):
        return None

    async def stop(self, agent_id):
        return None


def test_a_worker_from_before_an_upgrade_is_sent_only_the_jobs_that_it_knows(tmp_path, monkeypatch):
    async def run(*calls):
        worker = await handle.Handle.connect(Unsteady(str(tmp_path), ()), "a")
        results = [await worker.run(Job(f"j{n}", "m", *call, str(tmp_path), {}, 60)) for n, call in enumerate(calls)]
        worker.detach()
        return [result.output for result in results]

    monkeypatch.setenv("ROOST_WORKER", "w_1")
    monkeypatch.setattr("roost.worker.server.REVISION", 0)
    new = (
        ("exec", {"command": "true", "background": True}),
        ("background", {"action": "list"}),
        (LOAD_JOB, {"paths": []}),
    )
    known, *refused = asyncio.run(run(("list_dir", {"path": str(tmp_path.parent)}), *new))
    assert tmp_path.name in known
    assert ["started before Roost was upgraded" in output for output in refused] == [True] * 3


@pytest.mark.parametrize("lifetimes", [[0.01, 0, 0], [0.02] * 8], ids=["as it opens", "often, while it is quiet"])
def test_a_job_outlasts_a_link_that_is_cut(tmp_path, monkeypatch, lifetimes):
    async def read():
        worker = await handle.Handle.connect(Unsteady(str(tmp_path), lifetimes), "a")
        result = await worker.run(Job("j", "m", "read_file", {"path": f"{tmp_path}/file"}, str(tmp_path), {}, 60))
        worker.detach()
        return result.output

    monkeypatch.setenv("ROOST_WORKER", "w_1")
    monkeypatch.setattr(handle, "_SOUND_LINK_S", 0.001)
    (tmp_path / "file").write_text("still there")
    assert asyncio.run(read()) == "still there"
