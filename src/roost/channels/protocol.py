"""The interface of a chat service, and the types that channels and notifiers exchange with the supervisor."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, Protocol

import msgspec

from roost.core import limits
from roost.core.attachment_names import given_name, stored_name

Button = Literal["approve", "deny"]
Style = Literal["bold", "italic", "strike", "code"]

POST_UNITS = 2800  # UTF-16 code units. With a heading and a footer, this fits into one message of every service.


class DeliveryError(Exception):
    """A failed call to a service. Its text holds no token. Unless it is `final`, trying again may help."""

    def __init__(self, message: str, *, final: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.final = final
        self.retry_after = retry_after


class Notice(msgspec.Struct, frozen=True, kw_only=True):
    """A notification, as a webhook or a command receives it."""

    id: str
    cause: str
    time: float
    title: str
    text: str
    advice: str = ""  # the command to run next
    agent: str | None = None
    status: str | None = None
    message: str | None = None
    request: str | None = None


class Run(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stretch of text that has one look."""

    text: str
    styles: tuple[Style, ...] = ()
    url: str = ""  # where it links to: always http, https or mailto


class Block(msgspec.Struct, frozen=True, omit_defaults=True):
    """Some lines of a formatted post. Each block begins on a new line, and none is inside another."""

    kind: Literal["text", "quote", "code"]
    runs: tuple[Run, ...]
    language: str = ""  # of code


class OutgoingFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file that an agent sends."""

    path: str  # of Roost's copy, which is named HASH-name
    media_type: str = ""  # only a picture has one

    @property
    def name(self) -> str:
        return given_name(self.path) or "file"

    async def read(self) -> bytes:
        """Return the file's content. Raises a final DeliveryError if it is gone, or is not what the agent sent."""
        return await asyncio.to_thread(self._read)

    def _read(self) -> bytes:
        try:
            with open(self.path, "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
                data = file.read(limits.ATTACHMENT_BYTES) or b""
        except OSError as error:
            raise DeliveryError(f"Roost's copy cannot be read ({error.strerror})", final=True) from None
        if os.path.basename(self.path) != stored_name(given_name(self.path), data):
            raise DeliveryError("Roost's copy has been changed", final=True)
        return data


class Post(msgspec.Struct, frozen=True, omit_defaults=True):
    """One message in a chat. None of it is markup.

    A channel must show `text`, `exact` and `footer`. It may show `blocks` or `file` in place of `text`. If that ends
    in a final DeliveryError, Roost sends the post again without them.
    """

    text: str
    exact: str = ""  # shown in a fixed width, character for character
    footer: str = ""
    request: str = ""  # the id of the request that the buttons decide
    buttons: tuple[Button, ...] = ()
    quiet: bool = False
    blocks: tuple[Block, ...] = ()  # `text` with its formatting, if it has any
    file: OutgoingFile | None = None  # then `text` says that this chat cannot show it, and there is nothing else


class ChannelAccess(NamedTuple):
    """All that a connection to a chat service depends on."""

    kind: str
    base_url: str
    token: str
    app_token: str  # empty unless the service needs a second token


class IncomingFile(NamedTuple):
    """A file that is attached to a chat message."""

    name: str
    fetch: Callable[[], Awaitable[bytes]]  # only called for a listed sender


class ChatMessage(NamedTuple):
    """A message that a person wrote in a chat."""

    id: str  # the same each time that the service delivers this message, and unique in its chat
    sender: str
    chat: str  # it must match `config.outlets.CHAT_ID`, since it becomes part of an agent's name
    thread: str  # where the answer belongs, in letters, digits, '_', '.' and '-'; or nothing
    text: str
    files: list[IncomingFile]
    replies_to: str  # the reference of a post, or nothing
    addressed: bool  # to the bot; in a group, not every message is
    quoted: str = ""  # the text of the post that it replies to, or the part of it that the person chose
    described: str = ""  # in place of a text: a location, a contact or the like, in words
    private: bool = False  # only the sender and the bot are in the chat


class ButtonPress(NamedTuple):
    """A press of a button under a request."""

    sender: str
    chat: str
    request: str
    button: str


class Receiver(Protocol):
    """Takes what a channel receives. A channel acknowledges it only after the call, when it is on disk."""

    def connected(self) -> None:
        """Report that the connection works, so that `roost notify` shows the channel as ok."""

    async def message(self, incoming: ChatMessage) -> None: ...

    async def press(self, press: ButtonPress) -> str | None:
        """Act on a button, and return what to tell the person who pressed it. A stranger is told nothing."""


class Channel(Protocol):
    """A client of one chat service, made from an `http.Http` and a `ChannelAccess`. Methods raise DeliveryError.

    If the service cannot edit a post or show typing, those methods do nothing.
    """

    def interval(self, chat: str) -> float:
        """Return the seconds that the service wants between two posts to this chat."""

    async def identify(self) -> str:
        """Check the token, and learn the bot's own identity. Returns the name by which people find it, if known."""

    async def listen(self, receiver: Receiver) -> None:
        """Pass what arrives to `receiver`. Returns if the service asks for a new connection."""

    async def send(self, chat: str, thread: str, post: Post) -> str:
        """Send a post, and return the reference by which it can be edited or replied to."""

    async def edit(self, chat: str, reference: str, post: Post) -> None: ...

    async def show_typing(self, chat: str, thread: str, message: str) -> None:
        """Show that the agent is at work. Called every few seconds, with the `ChatMessage.id` in hand, or nothing."""


def utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2
