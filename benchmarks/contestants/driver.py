"""What the contestants' programs share.

Given CHAT and PROMPT, a program prints one reply. Otherwise it answers each line of JSON on its input with one:
`["open", CHAT, N]` starts a conversation that holds N messages, and `["say", CHAT, PROMPT]` plays a turn of it.
`["create", CHAT]` starts one that has an agent to itself, and `["together", {CHAT: [PROMPT...]}]` plays many at once.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable

from benchmarks.workload import transcript

Transcript = list[tuple[str, str]]  # role and text
Say = Callable[[str], Awaitable[str]]


async def drive(
    open_chat: Callable[[str, Transcript], Awaitable[Say]], create: Callable[[str], Awaitable[Say]] | None = None
) -> None:
    """`create` is for a contestant to which a new agent is more than a new conversation."""
    if sys.argv[1:]:
        chat, prompt = sys.argv[1:]
        say = await open_chat(chat, [])
        print(await say(prompt), flush=True)
        return
    chats: dict[str, Say] = {}
    # Read in a thread, so that a contestant's background tasks go on between turns.
    while line := await asyncio.to_thread(sys.stdin.readline):
        answer: object = None
        match json.loads(line):
            case ["open", chat, length]:
                chats[chat] = await open_chat(chat, transcript(length))
            case ["say", chat, prompt]:
                answer = await chats[chat](prompt)
            case ["create", chat]:
                chats[chat] = await (create(chat) if create else open_chat(chat, []))
            case ["together", prompts]:
                answer = await asyncio.gather(*(_one_by_one(chats[chat], some) for chat, some in prompts.items()))
        print(json.dumps(answer), flush=True)


async def _one_by_one(say: Say, prompts: list[str]) -> list[str]:
    return [await say(prompt) for prompt in prompts]


def read(path: str) -> str:
    """For peers that are given a tool. They call it on the event loop, which spares them a thread."""
    with open(path) as file:
        return file.read()
