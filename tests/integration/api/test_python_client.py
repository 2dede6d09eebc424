import asyncio
import inspect
import subprocess
import sys
import threading

import pytest

import roost as package
from roost import AsyncFleet, Fleet, RoostError
from roost.testing import Reply, call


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


def test_the_async_client_follows_and_waits_through_a_crash(roost):
    hold = threading.Event()
    roost.model.script = [call("exec", command="echo hi"), Reply("Done.", hold=hold)]

    async def main():
        async with AsyncFleet(environ=roost.env) as fleet:
            receipt = await fleet.run("go", name="a", dir=roost.work)
            assert receipt.needs_a_person
            await fleet.approve(receipt.request)
            waiting = asyncio.create_task(fleet.wait(receipt.id))
            seen = []
            async for event in fleet.events(message=receipt.id, follow=True):
                seen.append(event)
                if event.type == "tool.finished":
                    await asyncio.to_thread(roost.kill_supervisor)
                    hold.set()
            assert [(done.status, done.reply) for done in await waiting] == [("ok", "Done.")]
            assert seen == [event async for event in fleet.events(message=receipt.id)]
            with pytest.raises(RoostError) as refusal:
                await fleet.agent("nobody")
            assert refusal.value.code == "not_found"

    asyncio.run(main())


def test_the_blocking_client_works_inside_an_event_loop(roost):
    async def main():
        with Fleet(roost.home, environ=roost.env) as fleet:
            return fleet.run("go").reply, next(fleet.events()).type

    assert asyncio.run(main()) == ("Done.", "agent.created")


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
