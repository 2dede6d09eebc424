"""The blocking and the asynchronous Python client."""

import asyncio
import threading

import pytest

from roost import AsyncFleet, Fleet, RoostError
from roost.testing import Reply, call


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
