"""All that a chat service or a notifier has to do, and all that it is given."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple, Protocol

import msgspec

Button = Literal["approve", "deny"]

POST_UNITS = 2800  # of UTF-16. With a heading and a footer, this fits into one message of every service.


class DeliveryError(Exception):
    """Its text holds no token. Unless it is `final`, trying again may help."""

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


class Post(msgspec.Struct, frozen=True, omit_defaults=True):
    """One message in a chat. None of it is markup."""

    text: str
    exact: str = ""  # shown in a fixed width, character for character
    footer: str = ""
    request: str = ""  # that the buttons decide
    buttons: tuple[Button, ...] = ()
    quiet: bool = False


class IncomingFile(NamedTuple):
    name: str
    fetch: Callable[[], Awaitable[bytes]]  # only called for a listed sender


class Incoming(NamedTuple):
    id: str  # the same each time that the service delivers this message, and unique in its chat
    sender: str
    chat: str
    thread: str  # where the answer belongs, or nothing
    text: str
    files: list[IncomingFile]
    replies_to: str  # the reference of a post, or nothing
    addressed: bool  # to the bot, which not all talk in a group is


class Press(NamedTuple):
    sender: str
    chat: str
    request: str
    button: str


class Receiver(Protocol):
    """What has come is on disk when these return, and only then may it be acknowledged."""

    def connected(self) -> None: ...

    async def message(self, incoming: Incoming) -> None: ...

    async def press(self, press: Press) -> str | None:
        """Gives what to tell the person who pressed. A stranger is told nothing."""


class Channel(Protocol):
    """These raise Trouble."""

    def interval(self, chat: str) -> float:
        """The seconds that the service wants between two posts to this chat."""

    async def identify(self) -> None:
        """Check the token."""

    async def listen(self, receiver: Receiver) -> None:
        """Returns if the service asks for a new connection."""

    async def send(self, chat: str, thread: str, post: Post) -> str:
        """Gives the post's reference."""

    async def edit(self, chat: str, reference: str, post: Post) -> None: ...

    async def show_typing(self, chat: str, thread: str) -> None: ...


def units(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2
