"""Which chat and thread a message came from.

The key of an incoming message says so. It is committed with the message, and makes a second delivery the same message.
"""

import re
from collections.abc import Mapping

from roost.channels.protocol import Incoming
from roost.core.outlets import CHAT_ID, ChannelConfig
from roost.store.outbox import Address, Outbox
from roost.store.queries import Queries
from roost.store.rows import MessageRow

_KEY = re.compile(rf"chat/([\w-]+):({CHAT_ID})/([\d.]*)/.+")


def key_for(channel: str, incoming: Incoming) -> str:
    return f"chat/{channel}:{incoming.chat}/{incoming.thread}/{incoming.id}"


def address(channel: str, chat: str, thread: str) -> Address:
    return Address(f"channels.{channel}", f"{channel}:{chat}", thread)


def own_agent(channel: str, chat: str) -> str:
    """The name of the agent that a blueprint makes for a chat."""
    return f"{channel}-{chat}"


def origin_of(db: Queries, message: MessageRow, channels: Mapping[str, ChannelConfig]) -> Address | None:
    """A child's task has that of the message that it works for."""
    if not channels:
        return None
    while message.parent_id and (parent := db.message(message.parent_id)):
        message = parent
    if keyed := _KEY.fullmatch(Outbox(db).key_of(message.id)):
        channel, chat, thread = keyed.groups()
    else:
        channel, _, chat = message.chat.partition(":")
        thread = Outbox(db).thread_of(message.schedule_id) if message.schedule_id else ""
    if message.schedule_id and message.hosted:  # its one chat is `main`, so only its name can tell
        for name, config in channels.items():
            if config.blueprint and message.agent.startswith(prefix := own_agent(name, "")):
                channel, chat = name, message.agent.removeprefix(prefix)
    return address(channel, chat, thread) if channel in channels and re.fullmatch(CHAT_ID, chat) else None
