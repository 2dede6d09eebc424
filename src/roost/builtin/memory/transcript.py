"""Renders part of a chat as plain text: for a model to consolidate, or as an excerpt when none can."""

from collections.abc import Sequence

from roost.builtin.llm.lines import Line, weight_of
from roost.core import events as e
from roost.core.driver import Logged
from roost.core.quiet import says_nothing
from roost.core.text import clipped, one_line
from roost.providers.wire import AssistantEntry, UserEntry

KINDS: tuple[type[e.EventData], ...] = (
    *(e.MessageStarted, e.MessageJoined, e.FollowUpStarted, e.MessageTold, e.ModelReplied, e.ToolFinished),
    e.AudioTranscribed,
)
_RESULT_CHARS = 1500
_EXCERPT_CHARS = 300


def passages(events: Sequence[Logged], max_weight: int, max_passages: int | None) -> tuple[list[str], int]:
    """Renders the first events as text, within both limits. Also returns how many events that covers."""
    found: list[str] = []
    left, is_quiet = max_weight, False
    for taken, event in enumerate(events):
        if isinstance(data := event.payload, e.MessageStarted | e.FollowUpStarted):
            is_quiet = data.quiet
        if not (text := _passage(data)) or (is_quiet and not _is_news(data)):
            continue
        text = clipped(text, max_weight * len(text) // weight_of(text))
        left -= weight_of(text)
        if found and (left < 0 or len(found) == max_passages):
            return found, taken
        found.append(text)
    return found, len(events)


def _is_news(event: e.EventData) -> bool:
    """Of a quiet run, only what the user was told is worth remembering."""
    if isinstance(event, e.ModelReplied):
        return not (event.calls or says_nothing(event.text))
    return isinstance(event, e.MessageTold)


def _passage(event: e.EventData) -> str:
    match event:
        case e.MessageStarted(text, stamp, command=None) | e.MessageJoined(_, text, stamp):
            return f"USER {stamp}: {text}"
        case e.AudioTranscribed(text=text) if text:
            return f"USER, ALOUD: {text}"
        case e.FollowUpStarted(text):
            return f"RESULTS: {text}"
        case e.ModelReplied(text, told=False) | e.MessageTold(text) if text:
            return f"AGENT: {text}"
        case e.ToolFinished(hint=hint, ok=ok, output=output):
            return f"TOOL {hint}{'' if ok else ' failed'}: {clipped(output, _RESULT_CHARS)}"
    return ""


def digest_of(lines: Sequence[Line]) -> str:
    """The beginning of what each side said, and the calls that were made."""
    excerpts = []
    for line in lines:
        match line.entry:
            case UserEntry(text) if line.role != "filler":
                excerpts.append(f"User: {one_line(text, _EXCERPT_CHARS)}")
            case AssistantEntry(text, calls) if line.role != "filler":
                made = (f"{call.name}({one_line(call.arguments, 80)})" for call in calls)
                excerpts.append(f"Agent: {one_line(' '.join([text, *made]), _EXCERPT_CHARS)}")
    return "\n".join(excerpts)
