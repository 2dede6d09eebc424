"""nanobot through its Python interface, with its default tools and session files."""

import asyncio

from loguru import logger
from nanobot import Nanobot

from benchmarks.contestants.driver import Say, Transcript, drive


async def main() -> None:
    logger.disable("nanobot")  # as its CLI does
    async with Nanobot.from_config() as bot:

        async def open_chat(chat: str, history: Transcript) -> Say:
            key = f"sdk:{chat}"
            await bot.sessions.ingest(key, [{"role": role, "content": text} for role, text in history])

            async def say(prompt: str) -> str:
                run = await bot.run_streamed(prompt, session_key=key)
                return (await run.wait()).content

            return say

        await drive(open_chat)


if __name__ == "__main__":
    asyncio.run(main())
