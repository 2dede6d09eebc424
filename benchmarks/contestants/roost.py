"""Roost through its public client, with all of its tools."""

import asyncio
from functools import partial

from benchmarks.contestants.driver import Say, Transcript, drive
from benchmarks.workload import HISTORY
from roost import AsyncFleet


async def main() -> None:
    fleet = AsyncFleet()
    # With room for the whole history, which would otherwise be consolidated.
    await fleet.create("bench", dir=".", memory_window=2 * HISTORY, context_window=1_000_000)

    async def say(agent: str, chat: str, prompt: str) -> str:
        (receipt,) = await fleet.wait((await fleet.send(agent, prompt, chat=chat)).id)
        return (receipt.reply or "") if receipt.status == "ok" else repr(receipt)

    async def open_chat(chat: str, history: Transcript) -> Say:
        assert not history, "Roost's history is made by playing turns"
        return partial(say, "bench", chat)

    async def create(agent: str) -> Say:
        await fleet.create(agent, dir=".", runtime="task")
        return partial(say, agent, "main")

    await drive(open_chat, create)


if __name__ == "__main__":
    asyncio.run(main())
