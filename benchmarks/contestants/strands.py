"""Strands with one tool and file sessions."""

import asyncio

from openai import AsyncOpenAI
from strands import Agent, tool
from strands.agent.conversation_manager import NullConversationManager
from strands.models.openai import OpenAIModel
from strands.session.file_session_manager import FileSessionManager

from benchmarks.contestants.driver import Say, Transcript, drive, read
from benchmarks.workload import MODEL

# Left to itself, it builds a client and reloads the CA bundle for every request.
model = OpenAIModel(client=AsyncOpenAI(), model_id=MODEL)


@tool
async def read_file(path: str) -> str:
    """Read a text file."""
    return read(path)


async def open_chat(chat: str, history: Transcript) -> Say:
    agent = Agent(
        model=model,
        tools=[read_file],
        messages=[{"role": role, "content": [{"text": text}]} for role, text in history],
        session_manager=FileSessionManager(chat),
        conversation_manager=NullConversationManager(),  # the default drops old messages
        callback_handler=None,
    )

    async def say(prompt: str) -> str:
        return str(await agent.invoke_async(prompt)).strip()

    return say


if __name__ == "__main__":
    asyncio.run(drive(open_chat))
