"""The turn step that turns a message's audio into text.

A person may be waiting in a chat, with more messages behind this one. So trouble gets a few quick tries, and then the
turn goes on with the file and the reason, instead of waiting for the service.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from roost.config.transcription import EXAMPLE
from roost.core import events as e
from roost.core import limits, models
from roost.core.attachment_names import given_name
from roost.core.audio import is_audio
from roost.core.driver import CallLog, OverBudget, Payer, SpendLimiter
from roost.core.errors import RoostError, UnpricedError
from roost.core.failures import Kind
from roost.core.models import Endpoint, Price, Usage
from roost.core.text import one_line, printable_lines
from roost.credentials.keys import Key, Keyring
from roost.home.layout import Home
from roost.providers.billing import Bill
from roost.providers.client import TRANSIENT_KINDS
from roost.providers.failure import ModelError
from roost.providers.prices import Prices
from roost.providers.transcription import Recording, TranscriptReader, request
from roost.providers.transport import Attempt, ModelTransport
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.turns.turn import RunningTurn
from roost.system.safe_open import open_inside

_RETRY_DELAYS_S = (0.5, 2.0)
_MAX_RETRY_AFTER_S = 10.0
_TRY_LATER = "{server} failed ({why}); send it again later or in another format, or type it"
_EXPLANATIONS: dict[Kind, str] = {
    "login": "{server} refused the key ({why}); check the key of the provider {provider}",
    "credit": "the account at {server} needs more credit ({why})",
    "unknown_model": "{server} does not transcribe with {model}; check model under [transcription] in config.toml",
    "too_large": "it is too large for {server} ({why}); send it in shorter parts",
    "overflow": "it is too long for {model}; send it in shorter parts",
    "fatal": "{server} could not read it ({why}); try another recording, as MP3, M4A, Ogg or WAV",
}


class _NotTranscribed(Exception):
    """Holds the cause and the fix, in words for the sender."""

    def __init__(self, why: str, *, by_the_service: bool = False) -> None:
        super().__init__(why)
        self.by_the_service = by_the_service  # so the message's other files would fare the same


class Transcriber:
    """Transcribes each audio attachment once. Every attempt is held to the spending caps and counted."""

    def __init__(
        self,
        home: Home,
        source: ConfigSource,
        environments: ClientEnvironments,
        keyring: Keyring,
        transport: ModelTransport,
        prices: Prices,
        limiter: SpendLimiter,
        calls: CallLog,
    ) -> None:
        self._home = home
        self._source = source
        self._environments = environments
        self._keyring = keyring
        self._redactor = keyring.redactor
        self._transport = transport
        self._prices = prices
        self._limiter = limiter
        self._calls = calls

    async def run(self, turn: RunningTurn) -> None:
        outage = None
        for path in await turn.read(lambda db: _left_to_do(db, turn.message)):
            turn.activity = f"transcribing {given_name(path)}"
            try:
                if outage:
                    raise outage
                await self._transcribe(turn, path)
            except _NotTranscribed as failure:
                outage = failure if failure.by_the_service else None
                warning = f"{given_name(path)} was not transcribed: {failure}"
                await turn.record(e.AudioTranscribed(path, error=str(failure)), e.MessageWarned((warning,)))
        turn.activity = None

    async def _transcribe(self, turn: RunningTurn, path: str) -> None:
        endpoint = await self._endpoint_for(turn)
        recording = await asyncio.to_thread(_load, self._home.outputs(turn.agent_id), path)
        # A refusal is not remembered: nothing would clear it, and asking again is free.
        if not (keys := self._keyring.keys_for(endpoint)):
            raise _NotTranscribed(self._keyring.explain_missing_key(endpoint))
        await self._redactor.learn_project(turn.resolved)
        delays = list(_RETRY_DELAYS_S)
        while True:
            try:
                return await self._attempt(turn, endpoint, keys[0], path, recording)
            except ModelError as raised:
                failure, why = raised, one_line(self._redactor.mask(raised.message), 300)
            if failure.kind == "login" and len(keys) > 1:
                del keys[0]
            elif failure.kind in TRANSIENT_KINDS and delays and (failure.retry_after or 0) <= _MAX_RETRY_AFTER_S:
                with turn.waiting(f"another try at transcribing, after: {why}"):
                    await asyncio.sleep(max(delays.pop(0), failure.retry_after or 0))
            else:
                explanation = _EXPLANATIONS.get(failure.kind, _TRY_LATER).format(
                    server=endpoint.base_url, provider=endpoint.provider, model=endpoint.model, why=why
                )
                raise _NotTranscribed(explanation, by_the_service=failure.kind in TRANSIENT_KINDS)

    async def _endpoint_for(self, turn: RunningTurn) -> Endpoint:
        """As with a fallback, audio goes to the server at which the agent already reaches that provider."""
        await self._source.refresh()
        config, environ = self._source.config, self._environments.of_creator(turn.agent_id)
        if not config.transcription.model:
            raise _NotTranscribed(f"no transcriber is set up; in config.toml, put {EXAMPLE} under [transcription]")
        try:
            endpoint = models.resolve(config.transcription.model, config.providers, environ, turn.resolved.endpoint)
        except RoostError as error:
            raise _NotTranscribed(error.message) from None
        # Its provider may be newer than the last client, since a chat app brings none.
        self._keyring.take_from(environ, {endpoint.provider: config.providers[endpoint.provider]})
        return endpoint

    async def _attempt(self, turn: RunningTurn, endpoint: Endpoint, key: Key, path: str, recording: Recording) -> None:
        """Commits the words together with their cost, so that a crash cannot have them paid for and lost."""
        seconds = self._source.config.transcription.timeout
        async with self._billed(turn, endpoint, recording) as (attempt, bill):
            try:
                async with asyncio.timeout(seconds):
                    words = await request(self._transport, endpoint, key, recording, attempt)
            except TimeoutError:
                fix = "send it in shorter parts, or raise timeout under [transcription] in config.toml"
                why = f"{endpoint.base_url} did not answer within {seconds:g} s; {fix}"
                raise _NotTranscribed(why, by_the_service=True) from None
            bill.is_whole = True
            text = await asyncio.to_thread(lambda: printable_lines(self._redactor.mask(words)).strip())
            await turn.record(bill.spent(), e.AudioTranscribed(path, text))
            bill.is_logged = True

    @contextlib.asynccontextmanager
    async def _billed(
        self, turn: RunningTurn, endpoint: Endpoint, recording: Recording
    ) -> AsyncIterator[tuple[Attempt[TranscriptReader], Bill]]:
        """Wraps one attempt. To the caps and the bill, it is a call whose fee is the most that the file can cost."""
        price = await self._prices.of_audio(endpoint)
        fee = Price(0, 0, per_call=recording.most_usd(endpoint, price)) if price else None
        attempt = Attempt(TranscriptReader(endpoint, price))
        bill = Bill(endpoint, attempt, fee, Usage(0, 0), is_limited=True)
        try:
            async with (
                self._limiter.reserve(turn.agent_id, turn.resolved, fee, 0, 1, turn.waiting),
                bill.counted(self._calls, Payer(turn.agent_id, turn.message.chat, turn.message_id)),
            ):
                yield attempt, bill
        except OverBudget as over:
            raise _NotTranscribed(str(over).replace("send 'go on'", "send the audio again")) from None
        except UnpricedError:
            fix = "set usd_per_minute under [transcription] in config.toml"
            why = f"a cap on spending cannot hold while the price of {endpoint.name} is unknown; {fix}"
            raise _NotTranscribed(why) from None


def _left_to_do(db: Queries, message: MessageRow) -> list[str]:
    """Returns the audio that has no result yet. A program that reads no prose was told of none, and needs none."""
    events = list(db.data_backwards(message, (e.MessageStarted, e.AudioTranscribed)))
    done = {event.path for event in events if isinstance(event, e.AudioTranscribed)}
    attached = (file.path for event in events if isinstance(event, e.MessageStarted) for file in event.attachments)
    return [path for path in dict.fromkeys(attached) if is_audio(path) and path not in done]


def _load(outputs: str, path: str) -> Recording:
    try:
        with open_inside(outputs, path) as file:  # an isolated agent can write there
            data = file.read(limits.ATTACHMENT_BYTES)
    except OSError as error:
        raise _NotTranscribed(f"Roost's copy of it cannot be read ({error.strerror}); send it again") from None
    if not data:
        raise _NotTranscribed("the file is empty; record it again")
    return Recording.of(path, data)
