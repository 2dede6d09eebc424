"""What the checks need from a stand-in for a chat service."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from roost.channels.protocol import Button, ChannelAccess

Trouble = Literal["outage", "rate_limit", "refusal"]


class Seen(NamedTuple):
    """A post of the bot's, as a person sees it now."""

    text: str  # all of it, without markup
    pings: Sequence[str] = ()  # the mentions in it that would alert someone
    buttons: Sequence[str] = ()  # their labels
    styled: Sequence[tuple[str, str]] = ()  # each a `Style` or a link's address, with its text
    file: tuple[str, bytes] | None = None  # its name and content


class StandIn(Protocol):
    """A chat service on loopback, with one person in it. It must serve from a thread or process of its own.

    The last four methods are only called for the feature that each names.
    """

    access: ChannelAccess  # with tokens that it accepts; it refuses any others
    user: str  # the person's id
    chat: str  # the id of their private chat with the bot

    def write(self, text: str) -> None:
        """Have the person write in that chat."""

    def unacknowledged(self) -> int:
        """Count what the service would deliver again on a new connection."""

    def seen(self) -> list[Seen]:
        """Return the bot's posts in that chat, oldest first."""

    def fail_next_post(self, trouble: Trouble) -> None:
        """Answer one post as the service does when it is down, wants a pause, or will never take that post."""

    def write_in_group(self, text: str, *, mention: bool) -> None:
        """`groups`: have the person write in a group, with or without a mention of the bot."""

    def attach(self, name: str, data: bytes) -> None:
        """`attachments`: have the person send a file."""

    def reply(self, text: str) -> None:
        """`quotes`: have the person reply to the newest post."""

    def press(self, button: Button) -> None:
        """`buttons`: have the person press a button under the newest post."""
