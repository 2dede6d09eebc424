"""Defines the lines (messages) of a conversation as the model sees them, and estimates their size."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from roost.core import limits
from roost.core.events import Attachment, Call
from roost.core.images import Image
from roost.core.text import clipped
from roost.core.tools import ToolSchema
from roost.home.agent.attachments import load_image
from roost.providers.wire import AssistantEntry, Entry, ToolResultsEntry, UserEntry

# A weight is a size in bytes of text, of which a token has about four.
WEIGHT_PER_TOKEN = 4
_FRAMING_WEIGHT = 40
_IMAGE_WEIGHT = 1600 * WEIGHT_PER_TOKEN
_DOCUMENT_SHARE = 0.1  # of the context, for each document
_MIN_DOCUMENT_CHARS = 150
_NO_IMAGE = "\n[An image is not shown here.]"

# `opening` begins a turn. `filler` is Roost's own, to keep the roles alternating.
Role = Literal["opening", "steering", "step", "reply", "results", "filler"]


class Line(msgspec.Struct, frozen=True):
    """One message of a conversation, with what is needed to drop or shorten it."""

    role: Role
    entry: Entry
    seq: int  # of the event that brought it
    turn: int  # the seq of its turn's opening
    images: Sequence[Sequence[Attachment]] = ()  # for each of its texts; read only when it is sent

    @property
    def texts(self) -> list[str]:
        match self.entry:
            case ToolResultsEntry(answers):
                return [answer.text for answer in answers]
            case AssistantEntry(text, calls):
                return [text, *(call.arguments for call in calls)]
        return [self.entry.text]

    @property
    def weight(self) -> int:
        return sum(weight_of(text) + _FRAMING_WEIGHT for text in self.texts) + _IMAGE_WEIGHT * sum(
            map(len, self.images)
        )

    @property
    def has_images(self) -> bool:
        return any(self.images)

    def to_send(self) -> Entry:
        """Blocks, if it has images."""
        if not self.has_images:
            return self.entry
        loaded = [[image for image in map(load_image, group) if image] for group in self.images]
        return self._entry_with(self.texts, loaded)

    def without_images(self) -> "Line":
        if not self.has_images:
            return self
        texts = [text + _NO_IMAGE * len(group) for text, group in zip(self.texts, self.images, strict=True)]
        return replace(self, entry=self._entry_with(texts), images=())

    def shortened(self, max_chars: int, originals: str) -> "Line":
        if isinstance(self.entry, AssistantEntry):
            calls = [
                call if len(call.arguments) <= max_chars else _without_arguments(call) for call in self.entry.calls
            ]
            return replace(self, entry=AssistantEntry(clipped(self.entry.text, max_chars), calls))
        rest = f"the whole is in {self.original_in(originals)}" if isinstance(self.entry, UserEntry) else ""
        return replace(self, entry=self._entry_with([clipped(text, max_chars, rest) for text in self.texts]))

    def original_in(self, directory: str) -> str:
        return f"{directory}/message-{self.seq}.txt"

    def _entry_with(self, texts: Sequence[str], images: Sequence[Sequence[Image]] = ()) -> Entry:
        parts = list(zip(texts, images or [()] * len(texts), strict=True))
        if isinstance(self.entry, ToolResultsEntry):
            paired = zip(self.entry.answers, parts, strict=True)
            return ToolResultsEntry([replace(answer, text=text, images=group) for answer, (text, group) in paired])
        return UserEntry(*parts[0])


def weight_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def weight_of_tools(tools: Sequence[ToolSchema]) -> int:
    return len(msgspec.json.encode(tools)) + _FRAMING_WEIGHT * len(tools)


def max_document_chars(spare_tokens: int | None) -> int:
    """How long one document in a prompt may be."""
    if spare_tokens is None:
        return limits.PROMPT_DOCUMENT_CHARS
    chars = min(limits.PROMPT_DOCUMENT_CHARS, int(spare_tokens * WEIGHT_PER_TOKEN * _DOCUMENT_SHARE))
    return chars if chars >= _MIN_DOCUMENT_CHARS else 0


def _without_arguments(call: Call) -> Call:
    return replace(call, arguments='{"note": "these arguments are left out, to save room"}')
