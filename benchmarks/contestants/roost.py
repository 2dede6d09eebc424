"""Roost as it comes, through its public client: one agent with all of its tools, a chat for each conversation."""

import asyncio

from benchmarks.contestants.driver import Say, Transcript, drive
from roost import AsyncFleet


async def main() -> None:
    fleet = AsyncFleet()
    await fleet.create("bench", dir=".")

    async def open_chat(chat: str, history: Transcript) -> Say:
        assert not history, "Roost's history is made by playing turns"

        async def say(prompt: str) -> str:
            (receipt,) = await fleet.wait((await fleet.send("bench", prompt, chat=chat)).id)
            return (receipt.reply or "") if receipt.status == "ok" else repr(receipt)

        return say

    await drive(open_chat)


if __name__ == "__main__":
    asyncio.run(main())
