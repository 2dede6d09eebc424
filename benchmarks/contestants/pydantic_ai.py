"""pydantic-ai with one tool. Its history stays in memory."""

import asyncio
from collections.abc import AsyncIterable

from pydantic_ai import Agent, ModelRequest, ModelResponse, RunContext, TextPart, UsageLimits, UserPromptPart
from pydantic_ai.models.openai import OpenAIChatModel

from benchmarks.contestants.driver import Say, Transcript, drive, read
from benchmarks.workload import MODEL

agent = Agent(OpenAIChatModel(MODEL))


@agent.tool_plain
async def read_file(path: str) -> str:
    """Read a text file."""
    return read(path)


async def drain(_: RunContext[None], events: AsyncIterable[object]) -> None:
    """With a handler, it streams."""
    async for _event in events:
        pass


async def open_chat(chat: str, history: Transcript) -> Say:
    messages = [
        ModelRequest([UserPromptPart(text)]) if role == "user" else ModelResponse([TextPart(text)])
        for role, text in history
    ]

    async def say(prompt: str) -> str:
        limits = UsageLimits(request_limit=None)
        result = await agent.run(prompt, message_history=messages, event_stream_handler=drain, usage_limits=limits)
        messages[:] = result.all_messages()
        return result.output

    return say


if __name__ == "__main__":
    asyncio.run(drive(open_chat))
