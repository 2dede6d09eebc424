"""The lines of a conversation: what the model sees, with what is needed to cut and shorten it."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from roost.core.events import Attachment, Call
from roost.core.images import Image
from roost.core.text import clipped
from roost.core.tools import ToolSchema
from roost.home.agent.attachments import load_image
from roost.providers.wire import AssistantEntry, Entry, ToolResultsEntry, UserEntry

# A weight is a size in bytes of text, of which a token has about four.
WEIGHT_PER_TOKEN = 4
_FRAMING = 40
_IMAGE = 1600 * WEIGHT_PER_TOKEN
_NO_IMAGE = "\n[An image is not shown here.]"

# `opening` begins a turn. `filler` is Roost's own, to keep the roles alternating.
Role = Literal["opening", "steering", "step", "reply", "results", "filler"]


class Line(msgspec.Struct, frozen=True):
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
        return sum(weight_of(text) + _FRAMING for text in self.texts) + _IMAGE * sum(map(len, self.images))

    @property
    def has_images(self) -> bool:
        return any(self.images)

    def to_send(self) -> Entry:
        """Blocks, if it has images."""
        if not self.has_images:
            return self.entry
        loaded = [[image for one in some if (image := load_image(one))] for some in self.images]
        return self._with(self.texts, loaded)

    def without_images(self) -> "Line":
        if not self.has_images:
            return self
        texts = [text + _NO_IMAGE * len(some) for text, some in zip(self.texts, self.images, strict=True)]
        return replace(self, entry=self._with(texts), images=())

    def shortened(self, most: int, originals: str) -> "Line":
        if isinstance(self.entry, AssistantEntry):
            calls = [call if len(call.arguments) <= most else _without_arguments(call) for call in self.entry.calls]
            return replace(self, entry=AssistantEntry(clipped(self.entry.text, most), calls))
        rest = f"the whole is in {self.original_in(originals)}" if isinstance(self.entry, UserEntry) else ""
        return replace(self, entry=self._with([clipped(text, most, rest) for text in self.texts]))

    def original_in(self, directory: str) -> str:
        return f"{directory}/message-{self.seq}.txt"

    def _with(self, texts: Sequence[str], images: Sequence[Sequence[Image]] = ()) -> Entry:
        parts = list(zip(texts, images or [()] * len(texts), strict=True))
        if isinstance(self.entry, ToolResultsEntry):
            paired = zip(self.entry.answers, parts, strict=True)
            return ToolResultsEntry([replace(answer, text=text, images=some) for answer, (text, some) in paired])
        return UserEntry(*parts[0])


def weight_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def weight_of_tools(tools: Sequence[ToolSchema]) -> int:
    return len(msgspec.json.encode(tools)) + _FRAMING * len(tools)


def _without_arguments(call: Call) -> Call:
    return replace(call, arguments='{"note": "these arguments are left out, to save room"}')
