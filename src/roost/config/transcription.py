"""The [transcription] table of config.toml."""

from collections.abc import Mapping

import msgspec

from roost.core.errors import RoostError, suggest
from roost.core.models import Dollars, Provider
from roost.core.parsing import parse
from roost.core.spec import with_time_limit

EXAMPLE = 'model = "openai:gpt-transcribe"'


class TranscriptionConfig(msgspec.Struct, frozen=True):
    """How the audio that comes with messages is turned into text."""

    model: str | None = None  # `PROVIDER:MODEL`, at a server that has OpenAI's `/audio/transcriptions`; required
    usd_per_minute: Dollars | None = None  # the price of a minute of audio, in place of the one that Roost knows
    timeout: float = 120.0  # the duration for which a server may work on one file


def parse_transcription(table: object, providers: Mapping[str, Provider]) -> TranscriptionConfig:
    if not isinstance(table, Mapping):
        raise RoostError("invalid_input", f"it must be a table; put {EXAMPLE} under the heading [transcription]")
    config = parse(with_time_limit(table, "timeout"), TranscriptionConfig)
    name, _, model = (config.model or "").partition(":")
    if not (model.strip() and model.isprintable()):
        raise RoostError("invalid_input", f"model must be PROVIDER:MODEL, as in {EXAMPLE}")
    if name not in providers:
        advice = suggest(name, providers, "give it a [providers.NAME] table with its base_url")
        raise RoostError("invalid_input", f"there is no provider {name[:80]!r}; {advice}")
    if not providers[name].api.startswith("openai"):
        raise RoostError("invalid_input", f"{name} does not have OpenAI's API for audio; choose another provider")
    return config
