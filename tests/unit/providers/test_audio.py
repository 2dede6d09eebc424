"""Which files are audio, how they are sent, and what that costs."""

import asyncio
import json
import tomllib
from datetime import UTC, datetime

import pytest

from roost.config.config import parse_config
from roost.core import limits
from roost.core.audio import extension_for, is_audio
from roost.core.errors import RoostError
from roost.core.models import PROVIDERS, Price, Usage, resolve
from roost.credentials.keys import Key
from roost.providers.audio_prices import AudioPrice
from roost.providers.failure import ModelError
from roost.providers.listings import listing_for
from roost.providers.transcription import Recording, TranscriptReader, request
from roost.providers.transport import Attempt, ModelTransport
from transcriptions import KEY, Transcriptions, wav

BY_MINUTE, BY_TOKEN = AudioPrice(0.6), AudioPrice(by_tokens=Price(6, 10))


def send(server, model, recording, price=BY_MINUTE):
    async def main():
        transport = ModelTransport()
        try:
            return await request(transport, endpoint, Key(KEY), recording, attempt)
        finally:
            await transport.close()

    table = {"providers": {model.partition(":")[0]: {"base_url": server.url}}}
    endpoint = resolve(model, parse_config(table).providers, {})
    attempt = Attempt(TranscriptReader(endpoint, price))
    return asyncio.run(main()), attempt.reader


@pytest.mark.parametrize(
    "name", ["voice.oga", "Memo.M4A", "PTT-1.opus", "a.b.mp3", "video_note.mp4", "voice-2.webm", "audio_message.webm"]
)
def test_audio_is_known_by_its_name(name):
    assert is_audio(f"/outputs/0123456789abcdef-{name}")


@pytest.mark.parametrize("name", ["holiday.mp4", "invoice.mp4", "voice_over_film.mp4", "demo.webm", "a.wav.txt", "wav"])
def test_a_video_or_a_document_is_not_audio(name):
    assert not is_audio(f"/voice/0123456789abcdef-{name}")


@pytest.mark.parametrize(
    ("name", "start", "extension"),
    [
        ("a.opus", b"OggS\0", "ogg"),
        ("a.ogg", b"\0\0\0\nftypM4A ", "m4a"),
        ("a.weba", b"\x1a\x45\xdf\xa3", "webm"),
        ("a.wav", b"\xff\xfb\x90", "mp3"),
        ("a.MP3", b"ID3", "mp3"),
        ("a.aac", b"\xff\xf1", "aac"),
    ],
)
def test_a_file_is_sent_under_the_extension_of_its_content(name, start, extension):
    assert extension_for(name, start) == extension


def test_a_recording_is_measured_by_its_header_or_bounded_by_its_size():
    assert Recording.of("a.wav", wav(2.5)).seconds == 2.5
    assert Recording.of("a.mp3", wav(2.5)).seconds == 2.5
    for name, start in (("voice.webm", b"\x1a\x45\xdf\xa3"), ("a.ogg", b"OggS"), ("a.m4a", b"")):
        assert Recording.of(name, start.ljust(7500, b"x")).seconds == 10
    assert Recording.of("a.wav", wav(1)[:36] + bytes(4 * 10**6) + wav(1)[36:]).seconds > 1000  # the search gave up
    claims_days = wav(1)[:40] + b"\xff\xff\xff\x7f" + bytes(7456)
    assert Recording.of("a.wav", claims_days).seconds <= 10


def test_the_request_is_the_one_that_openais_sdk_makes():
    import openai  # here, since another test of this file runs where only Roost's dependencies are

    with Transcriptions() as server, openai.OpenAI(base_url=server.url, api_key=KEY) as sdk:
        theirs = sdk.audio.transcriptions.create(model="gpt-transcribe", file=("audio.wav", wav()))
        text, reader = send(server, "openai:gpt-transcribe", Recording.of("private name.opus", wav()))
        for name, data in (("audio.opus", wav()), ("audio.wav", wav(0.05)), ("audio.wav", b"text")):
            with pytest.raises(openai.BadRequestError):
                sdk.audio.transcriptions.create(model="gpt-transcribe", file=(name, data))
    by_sdk, by_roost = (
        (c.path, c.headers["authorization"], c.fields, c.name, c.kind, c.data) for c in server.calls[:2]
    )
    assert by_roost == by_sdk
    assert (text, reader.cost_usd) == (theirs.text, pytest.approx(theirs.usage.seconds * 0.01))


def test_groq_is_asked_for_the_duration_and_bills_ten_seconds_at_least():
    with Transcriptions() as server:
        for seconds, usd in ((3, 0.1), (12, 0.12)):
            _, reader = send(server, "groq:whisper-large-v3-turbo", recording := Recording.of("a.wav", wav(seconds)))
            most = recording.most_usd(resolve("groq:m", PROVIDERS, {}), BY_MINUTE)
            assert reader.cost_usd == pytest.approx(usd) == most


@pytest.mark.parametrize(
    ("reply", "cause"),
    [({"words": "x"}, "no transcript"), ("x", "no transcript"), ({"text": "x" * limits.MODEL_CONTENT_CHARS}, "limit")],
    ids=["other fields", "no object", "huge"],
)
def test_an_answer_that_is_no_transcript_is_refused(reply, cause):
    with Transcriptions() as server, pytest.raises(ModelError, match=cause):
        server.faults.append((200, reply))
        send(server, "openai:whisper-1", Recording.of("a.wav", wav()))


@pytest.mark.parametrize(
    ("price", "figures", "usd", "usage"),
    [
        (BY_MINUTE, {"usage": {"type": "duration", "seconds": 30}}, 0.3, Usage(0, 0)),
        (BY_MINUTE, {"usage": {"prompt_audio_seconds": 30, "prompt_tokens": 4}}, 0.3, Usage(0, 0)),
        (BY_MINUTE, {"duration": "30.0"}, 0.3, Usage(0, 0)),
        (BY_TOKEN, {"usage": {"input_tokens": 1000, "output_tokens": 100}}, 0.007, Usage(1000, 100)),
        (None, {"usage": {"input_tokens": 1000, "output_tokens": 100}}, None, Usage(1000, 100)),
        (AudioPrice(0), {}, None, Usage(0, 0)),
        # With no usage, the bill is an estimate.
        (BY_MINUTE, {}, None, None),
        (BY_MINUTE, {"usage": {"seconds": -5}}, None, None),
        (BY_MINUTE, {"usage": {"input_tokens": 1000}}, None, None),
        (BY_TOKEN, {"usage": {"seconds": 30}}, None, None),
    ],
)
def test_a_reply_is_priced_by_what_it_reports(price, figures, usd, usage):
    reader = TranscriptReader(resolve("openai:m", PROVIDERS, {}), price)
    assert reader.read(json.dumps({"text": "hi", **figures}).encode()) == "hi"
    assert (reader.cost_usd, reader.usage()) == (usd and pytest.approx(usd), usage)


def test_the_catalog_knows_prices_by_the_minute_and_by_the_token():
    def price(provider, model):
        return listing_for(PROVIDERS[provider].base_url, model, datetime(2027, 1, 1, tzinfo=UTC)).audio

    assert price("openai", "whisper-1").per_minute == pytest.approx(0.006)
    assert price("groq", "whisper-large-v3-turbo").per_minute == pytest.approx(0.04 / 60)
    assert price("openai", "gpt-4o-transcribe") == BY_TOKEN
    assert price("openai", "gpt-4o") is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('transcription = "openai:whisper-1"', "must be a table"),
        ("[transcription]", "PROVIDER:MODEL"),
        ('[transcription]\nmodel = "whisper-1"', "PROVIDER:MODEL"),
        ('[transcription]\nmodel = "grok:whisper"', "groq"),
        ('[transcription]\nmodel = "anthropic:x"', "another provider"),
        ('[transcription]\nmodel = "groq:x"\nusd_per_minute = -1', "usd_per_minute"),
        ('[transcription]\nmodel = "groq:x"\nbase_url = "http://x"', "base_url"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(text, cause):
    with pytest.raises(RoostError, match=rf"in \[transcription\], .*{cause}"):
        parse_config(tomllib.loads(text))
