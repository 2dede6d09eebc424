"""Which chat and thread a message came from.

The key of an incoming message says so. It is committed with the message, and makes a second delivery the same message.
"""

import re

from roost.channels.protocol import ChatMessage
from roost.config.config import Config
from roost.config.outlets import CHAT_ID
from roost.core.events import MessageQueued
from roost.store.outbox import Address, Outbox
from roost.store.queries import Queries
from roost.store.rows import MessageRow

_KEY = re.compile(rf"chat/([\w-]+):({CHAT_ID})/([\w.-]*)/(.+)")


def key_for(channel: str, incoming: ChatMessage) -> str:
    return key_prefix(address(channel, incoming.chat, incoming.thread)) + incoming.id


def key_prefix(origin: Address) -> str:
    """Return how the keys of all messages from one thread begin."""
    return f"chat/{origin.lane}/{origin.thread}/"


def id_in_chat(db: Queries, message: MessageRow) -> str:
    """Return the id that a chat service has for a message, or nothing if it came from elsewhere."""
    return keyed[4] if (keyed := _KEY.fullmatch(Outbox(db).key_of(message.id))) else ""


def address(channel: str, chat: str, thread: str) -> Address:
    return Address(f"channels.{channel}", f"{channel}:{chat}", thread)


def agent_name_for(channel: str, chat: str) -> str:
    """Return the name of the agent that a blueprint makes for a chat."""
    return f"{channel}-{chat}"


def channel_of(agent: str, config: Config) -> str | None:
    """Return the name of a channel whose messages go to this agent, if there is one."""
    for name, bound in config.channels.items():
        pattern = agent_name_for(name, f"({CHAT_ID})") if bound.blueprint else re.escape(bound.agent or "")
        if re.fullmatch(pattern, agent, re.IGNORECASE):
            return name
    return None


def origin_of(db: Queries, message: MessageRow, config: Config) -> Address | None:
    """Find the chat that a message came from. A child's task has its parent's, and a retry its first try's."""
    if not config.channels:
        return None
    while message.parent_id and (parent := db.message(message.parent_id)):
        message = parent
    while first := db.message(db.data_at(message.seq, MessageQueued).retry_of or ""):
        message = first
    if keyed := _KEY.fullmatch(Outbox(db).key_of(message.id)):
        channel, chat, thread, _ = keyed.groups()
    else:
        channel, _, chat = message.chat.partition(":")
        thread = Outbox(db).thread_of(message.schedule_id) if message.schedule_id else ""
    if message.schedule_id and message.kind_traits.runs_in_worker:  # its one chat is `main`, so only its name can tell
        for name, bound in config.channels.items():
            if bound.blueprint and (named := re.fullmatch(agent_name_for(name, f"({CHAT_ID})"), message.agent)):
                channel, chat = name, named[1]
    return address(channel, chat, thread) if is_served(db, config, channel, chat) else None


def is_served(db: Queries, config: Config, channel: str, chat: str) -> bool:
    """Whether Roost may post to a chat.

    Any sender can make up a key or a chat's name, and must not be able to have the reply posted to a stranger.
    """
    if channel not in config.channels:
        return False
    lane = f"{channel}:{chat}"
    people = {chat, *Outbox(db).senders_in(lane)}  # on some services, a private chat has the id of its user
    is_target = any(target.chat == lane for target in config.notify.values())
    return is_target or not people.isdisjoint(config.channels[channel].allow)
