"""What it costs to transcribe audio."""

import math

import msgspec

from roost.core.models import Listing, Price, Usage

# Bounds on the tokens of a second of speech. OpenAI counts about 17 for the audio, and fast talk is 6 of text.
_INPUT_TOKENS_PER_S, _OUTPUT_TOKENS_PER_S = 32, 16
_TOKENS_PER_CALL = 256


class AudioPrice(msgspec.Struct, frozen=True):
    """A price by the minute, or else by the token."""

    per_minute: float = 0.0
    by_tokens: Price | None = None

    def of(self, seconds: float | None, tokens: Usage | None) -> float | None:
        """None if the figure that it goes by is missing."""
        if self.by_tokens:
            return self.by_tokens.cost_of(tokens)
        return None if seconds is None else seconds * self.per_minute / 60

    def most_for(self, seconds: float) -> float:
        """The most that audio of this length can cost. Servers round it up to a whole second."""
        whole = math.ceil(seconds)
        if not self.by_tokens:
            return whole * self.per_minute / 60
        return self.by_tokens.most_for(
            whole * _INPUT_TOKENS_PER_S + _TOKENS_PER_CALL, whole * _OUTPUT_TOKENS_PER_S + _TOKENS_PER_CALL
        )


class AudioListing(Listing, frozen=True):
    """What the catalog knows of a model, with what it charges for audio."""

    audio: AudioPrice | None = None
