"""What the client is told while an outlet is being added."""

from typing import Literal

import msgspec


class TokenNeed(msgspec.Struct, frozen=True, kw_only=True):
    """A token or secret URL that an outlet needs."""

    variable: str
    description: str  # what to ask a person for
    is_set: bool  # as a stored secret or a variable


class OutletNeeds(msgspec.Struct, frozen=True, kw_only=True):
    """What it takes to add an outlet."""

    is_channel: bool  # else it is a notification target
    tokens: list[TokenNeed]


class Pairing(msgspec.Struct, frozen=True, kw_only=True):
    """An invitation to a channel, for whoever sends its code first."""

    id: str
    channel: str
    state: Literal["waiting", "paired", "expired", "cancelled", "failed"]
    expires_at: float
    agent: str | None  # that answers on the channel
    code: str | None = None  # only in the answer that begins a pairing, like the next two
    bot: str | None = None
    link: str | None = None  # opens the chat with the bot, ready to send the code
    user: str | None = None  # the id of the person who was paired
    chat: str | None = None  # theirs, as CHANNEL:CHAT_ID
    is_owner: bool = False
    error: str | None = None  # why it has ended with no one paired
    warnings: tuple[str, ...] = ()
