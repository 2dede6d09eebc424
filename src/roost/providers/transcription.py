"""One request to an OpenAI-compatible `/audio/transcriptions`, and what it has used."""

import asyncio
import io
import mimetypes
from typing import Annotated, NamedTuple

import aiohttp
import msgspec

from roost.core import headers, limits
from roost.core.audio import extension_for
from roost.core.models import Endpoint, Usage
from roost.credentials.keys import Key
from roost.providers.audio_prices import AudioPrice
from roost.providers.failure import ModelError, from_response
from roost.providers.transport import Attempt, ModelTransport, check_sendable, read_error_body
from roost.providers.wire import UsageReader

_FEWEST_BYTES_PER_S = 750  # of speech: 6 kbit/s, the least that Opus takes
_FEWEST_CREDIBLE_BYTES_PER_S = 50  # even of silence, so a header that claims a longer time is damaged
_MAX_READS = 400_000  # to find a duration; Ogg Opus takes about 50 for each second

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=10**6)]
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class _Habits(NamedTuple):
    """How a provider differs from OpenAI."""

    fields: tuple[tuple[str, str], ...] = ()  # that it needs in order to report the duration
    least_seconds: float = 0  # that it bills for a file


_HABITS = {"groq": _Habits((("response_format", "verbose_json"),), 10)}


class _Usage(msgspec.Struct):
    seconds: _Seconds | None = None
    prompt_audio_seconds: _Seconds | None = None  # Mistral's name
    input_tokens: _Tokens | None = None
    output_tokens: _Tokens = 0


class _Figures(msgspec.Struct):
    usage: _Usage | None = None
    duration: _Seconds | None = None


class _Words(msgspec.Struct):
    text: str


class _ReadSparingly(io.BytesIO):
    """Ends early for a parser that crawls through a damaged file, which would slow the supervisor for seconds."""

    reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self.reads += 1
        if self.reads > _MAX_READS:
            raise OSError("it has no header to be found")
        return super().read(size)


class Recording(NamedTuple):
    """An audio file, ready to be sent."""

    name: str  # to send it under; the sender's own may be private
    media_type: str
    data: bytes
    seconds: float  # as its header says, or else the most that a file of its size holds

    @classmethod
    def of(cls, path: str, data: bytes) -> "Recording":
        """Blocks."""
        from tinytag import TinyTag, TinyTagException

        name = f"audio.{extension_for(path, data)}"
        try:
            seconds = TinyTag.get(name, _ReadSparingly(data), tags=False).duration or 0
        except TinyTagException:
            seconds = 0
        if not 0 < seconds <= len(data) / _FEWEST_CREDIBLE_BYTES_PER_S:
            seconds = len(data) / _FEWEST_BYTES_PER_S
        return cls(name, mimetypes.guess_type(name)[0] or "application/octet-stream", data, seconds)

    def most_usd(self, endpoint: Endpoint, price: AudioPrice) -> float:
        return price.most_for(max(self.seconds, _habits_of(endpoint).least_seconds))


class TranscriptReader(UsageReader):
    """Reads a reply, and prices the usage that it reports."""

    written = 0
    usage_is_final = False

    def __init__(self, endpoint: Endpoint, price: AudioPrice | None) -> None:
        self._least_seconds = _habits_of(endpoint).least_seconds
        self._price = price
        self._tokens: Usage | None = None

    def usage(self) -> Usage | None:
        """None while a price is known and the cost is not, which makes the bill an estimate."""
        needs_an_estimate = self._price and self._price.most_for(1) and self.cost_usd is None
        return None if needs_an_estimate else self._tokens or Usage(0, 0)

    def read(self, body: bytes) -> str:
        try:
            text = msgspec.json.decode(body, type=_Words).text
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise ModelError("fatal", "its answer holds no transcript") from None
        try:
            figures = msgspec.json.decode(body, type=_Figures, strict=False)
        except msgspec.DecodeError:
            return text  # odd figures are no reason to lose the words
        usage = figures.usage or _Usage()
        if usage.input_tokens is not None:
            self._tokens = Usage(usage.input_tokens, usage.output_tokens)
        seconds = usage.seconds or usage.prompt_audio_seconds or figures.duration
        if self._price:
            self.cost_usd = self._price.of(max(seconds, self._least_seconds) if seconds else None, self._tokens)
        return text


async def request(
    transport: ModelTransport,
    endpoint: Endpoint,
    key: Key,
    recording: Recording,
    attempt: Attempt[TranscriptReader],
) -> str:
    """Returns the words, unmasked. Raises ModelError."""
    form = aiohttp.FormData([("model", endpoint.model), *_habits_of(endpoint).fields])
    form.add_field("file", recording.data, filename=recording.name, content_type=recording.media_type)
    body = form()
    sent = {"authorization": f"Bearer {key.secret}"} if key.secret else {}
    sent |= {name: headers.filled(template, key.in_headers) for name, template in endpoint.headers}
    check_sendable(*sent.values())
    sent["content-type"] = body.content_type
    url = f"{endpoint.base_url}/audio/transcriptions"
    async with transport.send("POST", url, sent, await body.as_bytes(), attempt) as response:
        if response.status == 413:
            raise ModelError("too_large", f"HTTP 413, for {len(recording.data):,} bytes")
        if response.status != 200:
            raise from_response(response.status, response.headers, await read_error_body(response))
        try:
            await response.content.readexactly(limits.MODEL_CONTENT_CHARS + 1)
        except asyncio.IncompleteReadError as whole:
            return attempt.reader.read(whole.partial)
    raise ModelError("fatal", f"its answer is over the limit of {limits.in_units(limits.MODEL_CONTENT_CHARS)}")


def _habits_of(endpoint: Endpoint) -> _Habits:
    return _HABITS.get(endpoint.provider, _Habits())
