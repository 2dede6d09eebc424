"""Roost through its public client: one agent with all of its tools, a chat for each conversation."""

import asyncio

from benchmarks.contestants.driver import Say, Transcript, drive
from benchmarks.workload import HISTORY
from roost import AsyncFleet


async def main() -> None:
    fleet = AsyncFleet()
    # With room for the whole history, which would otherwise be consolidated.
    await fleet.create("bench", dir=".", memory_window=2 * HISTORY, context_window=1_000_000)

    async def open_chat(chat: str, history: Transcript) -> Say:
        assert not history, "Roost's history is made by playing turns"

        async def say(prompt: str) -> str:
            (receipt,) = await fleet.wait((await fleet.send("bench", prompt, chat=chat)).id)
            return (receipt.reply or "") if receipt.status == "ok" else repr(receipt)

        return say

    await drive(open_chat)


if __name__ == "__main__":
    asyncio.run(main())
