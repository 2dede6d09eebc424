"""The steps that a script is made of, and the request that a script function is given."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ToolCall:
    """A step in which the model calls one tool. Several can go in the `calls` of a `Reply`."""

    name: str
    arguments: Mapping[str, Any] | str  # text is sent as it is, well-formed or not
    namespace: str | None = None  # the group that the tool was offered in, which only OpenAI Responses has


def call(name: str, /, **arguments: Any) -> ToolCall:
    """Return a call of the tool `name` with these arguments, as in `call("exec", command="ls")`."""
    return ToolCall(name, arguments)


@dataclass(frozen=True)
class Reply:
    """A step in which the model answers, with any of text, tool calls and thinking."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    thinking: str = ""  # sent in the format's own way, signed or encrypted
    stop: Literal["end", "length", "refusal"] = "end"
    hold: threading.Event | None = None  # the stream pauses just short of its end until this is set
    pace: float = 0.0  # seconds between the pieces of the stream, which are words unless the text is long
    input_tokens: int = 100  # the usage that it reports
    cached_tokens: int = 40  # which are part of the input
    output_tokens: int = 20


@dataclass(frozen=True)
class HttpError:
    """A step in which the server refuses the request, with an error body in the API's own format."""

    status: int
    message: str = "a scripted error"
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)  # laid over those of the error in the body


@dataclass(frozen=True)
class Cut:
    """A step whose stream stops before its finish reason: closed properly, dropped, or with an error event."""

    reply: Reply = field(default_factory=lambda: Reply("This reply is cut"))
    how: Literal["close", "drop", "error"] = "close"


@dataclass(frozen=True)
class RawStream:
    """A step that streams events of your own, to imitate a server's quirks. Bytes are sent as they are."""

    events: Sequence[Mapping[str, Any] | bytes]


@dataclass(frozen=True)
class ModelRequest:
    """A request that the server received, with its conversation parsed the same way for every API."""

    api: str  # openai-chat, openai-responses, anthropic or bedrock
    headers: Mapping[str, str]  # with names in lower case
    body: dict[str, Any]
    prompt: str  # the last thing that the user said, without the line of time and chat that Roost adds
    step: int  # how many replies the model has made since then
    results: list[str]  # of the tool calls since then
    images: list[bytes] = field(default_factory=list)  # all that the request holds, in order
    system: str = ""  # the system prompt
    model: str = ""


Step = str | ToolCall | Reply | HttpError | Cut | RawStream
Script = Sequence[Step] | Callable[[ModelRequest], Step]
