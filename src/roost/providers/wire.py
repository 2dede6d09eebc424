"""The types and helpers that all wire formats share."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import Any, ClassVar, Protocol

import msgspec

from roost.core.events import Call, EpochStarted, Stop
from roost.core.images import Image
from roost.core.models import Endpoint, Usage
from roost.core.parsing import json_object
from roost.core.spec import Spec
from roost.providers.adjustments import Adjustments
from roost.system.sse import EventParser

Json = dict[str, Any]

CACHE = {"type": "ephemeral"}


class UserEntry(msgspec.Struct, frozen=True):
    """A user's message in a conversation."""

    text: str
    images: Sequence[Image] = ()


class AssistantEntry(msgspec.Struct, frozen=True):
    """A model's reply in a conversation."""

    text: str
    calls: Sequence[Call] = ()
    opaque: Any = None  # signed reasoning and the like, which only its wire format understands


class ToolAnswer(msgspec.Struct, frozen=True):
    """The result of one tool call."""

    wire_id: str
    text: str
    ok: bool
    images: Sequence[Image] = ()


class ToolResultsEntry(msgspec.Struct, frozen=True):
    """The results of all of the previous reply's calls."""

    answers: Sequence[ToolAnswer]


Entry = UserEntry | AssistantEntry | ToolResultsEntry


class RawCall(msgspec.Struct):
    """A tool call as the model wrote it, before any checks."""

    wire_id: str = ""
    name: str = ""
    arguments: str = ""


class ModelReply(msgspec.Struct, frozen=True):
    """All of a complete reply except its text."""

    calls: Sequence[RawCall]
    stop: Stop
    usage: Usage | None
    opaque: Any
    cut_reason: str | None = None  # the server's, if it cut the reply for another reason than its length
    stop_is_implied: bool = False  # the server gave no finish reason


class UsageReader(Protocol):
    """Knows what a reply has used so far."""

    written: int  # characters so far, of text, reasoning and calls. Any other sign of progress counts as one.
    usage_is_final: bool
    cost_usd: float | None = None  # if the server has said what it charges
    searches: int = 0  # of the web, by the provider's own tool

    def usage(self) -> Usage | None:
        """Return the usage that has been reported so far."""


class StreamReader(UsageReader, Protocol):
    """Assembles one streamed reply. `feed` and `finish` raise ModelError."""

    done: bool

    def feed(self, data: bytes) -> str:
        """Take one event, and give the text that it adds."""

    def finish(self) -> ModelReply: ...


class Framing(Protocol):
    """Splits a response body into events."""

    def feed(self, chunk: bytes) -> list[bytes]:
        """Take bytes that may be split anywhere, and give the events that they complete."""


class Wire(Protocol):
    """A wire format, which encodes requests for one model API and reads its replies."""

    path: str
    history_field: ClassVar[str]
    default_max_tokens: ClassVar[int | None] = None  # for a format that demands an output limit
    _endpoint: Endpoint
    _spec: Spec
    _adjustments: Adjustments

    def __init__(self, endpoint: Endpoint, spec: Spec, adjustments: Adjustments) -> None:
        self._endpoint = endpoint
        self._spec = spec
        self._adjustments = adjustments

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def envelope(self, epoch: EpochStarted, cache_key: str) -> Json:
        """Return the request without the conversation. It may hold the first items of `history_field`."""

    def encode(self, entry: Entry) -> list[Json]: ...

    def reader(self) -> StreamReader: ...

    def as_last(self, item: Json) -> Json | None:
        """Return what to send in place of `item` while it is the last in the history, or None to leave it."""
        return None

    def framing(self) -> Framing:
        return EventParser()


def without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def wire_id_for(call_id: str) -> str:
    """An id that every server takes. Mistral demands exactly nine letters and digits."""
    return b64encode(blake2b(call_id.encode(), digest_size=9).digest(), altchars=b"Aa")[:9].decode()


def marked_for_cache(item: Json) -> Json:
    """A message with a cache breakpoint on its last part."""
    content = item["content"]
    *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return item | {"content": [*parts, last | {"cache_control": CACHE}]}


def output_tokens(stated: int, input_tokens: int, total: int | None) -> int:
    """Some servers count reasoning, which is billed as output, only in the total."""
    return max(stated, (total or 0) - input_tokens)


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"


def content_of(
    text: str, images: Sequence[Image], image_part: Callable[[Image], Json], text_type: str = "text"
) -> str | list[Json]:
    """Plain text unless there are images, because not every server takes a list. A blank part would be refused."""
    if not images:
        return text
    return [*([{"type": text_type, "text": text}] if text.strip() else []), *map(image_part, images)]


def labelled_images(answers: Iterable[ToolAnswer], image_part: Callable[[Image], Json]) -> list[Json]:
    """Return labelled content parts for the images of tool results that cannot hold images themselves."""
    parts: list[Json] = []
    for one in answers:
        if one.images:
            parts += [{"type": "text", "text": f"[Images from tool call {one.wire_id}]"}, *map(image_part, one.images)]
    return parts


def arguments_object(arguments: str) -> Json:
    """Parse arguments, giving {} for malformed ones, which servers refuse. The call's result names the fault."""
    try:
        return json_object(arguments)
    except ValueError:
        return {}


def arguments_text(arguments: str) -> str:
    return arguments if arguments_object(arguments) else "{}"
