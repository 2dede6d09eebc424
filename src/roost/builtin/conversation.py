"""Rebuilds a chat from its events. The loop keeps no other state, so recovery needs no code of its own."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from roost.builtin.llm.lines import WEIGHT_PER_TOKEN, Line, Role, weight_of, weight_of_tools
from roost.builtin.progress import Progress
from roost.builtin.seen import SeenFiles
from roost.core import events as e
from roost.core.driver import Logged
from roost.core.plans import as_checklist
from roost.core.tools import WebSearch
from roost.home.agent.attachments import with_attachments
from roost.providers.truncation import LastCount
from roost.providers.wire import AssistantEntry, Entry, ToolAnswer, ToolResultsEntry, UserEntry, wire_id_for

KINDS: tuple[type[e.EventData], ...] = (
    *(e.EpochStarted, e.ChatCompacted, e.MessageStarted, e.MessageJoined, e.FollowUpStarted, e.MessageTold),
    *(e.ModelReplied, e.ToolStarted, e.ToolFinished, e.RequestOpened, e.RequestClosed, e.WorkTakenIn),
    *(e.AudioTranscribed, e.PlanSet),
)
INTERRUPTED = "This call was interrupted and may have taken effect, in whole or in part. Check before you repeat it."
_PROSE_PER_TOKEN = 2.5  # bytes, at the least
_PREAMBLE_TOKENS = 600  # that a server adds to explain tools
_NEVER_RAN = "This call did not run, because the turn ended first."
_STILL_ASKING = (
    "This call waits for the user, who has yet to approve, deny or answer it where it was shown to them. "
    "Do not repeat it; you will be told the outcome."
)
_EMPTY_REPLY = "[My reply was empty.]"
_NUDGE = "[Your reply was empty. Go on with the task, or say what you did and what is left.]"
_STEPS_LEFT_OUT = "[Your first steps on this are left out to save room; the system prompt has a summary.]\n\n"


class Conversation:
    """A chat as the model sees it: its lines, its epoch and its estimated size."""

    def __init__(self) -> None:
        self.lines: list[Line] = []  # within an epoch it only grows
        self.weight = 0  # of the lines
        self.epoch: e.EpochStarted | None = None
        self.fixed_weight = 0  # of the epoch
        self.compacted = e.ChatCompacted()
        self.consolidated = e.MemoryConsolidated(0, "")
        self.turn = Progress()
        self.turn_began = 0
        self.seen = SeenFiles()
        self.plan = ""
        self.last_count: LastCount | None = None  # in this epoch
        self._sources: list[str] = []  # the texts of people and of searches
        self._seq = 0
        self._epoch_begins = 0
        self._unweighed_tokens = 0  # by how much the weights fell short of what the server last counted
        self._counted: tuple[int, int] | None = None  # those tokens, and the lines' weight at the time

    @property
    def tokens(self) -> int:
        """An estimate of the next request."""
        return (self.fixed_weight + self.weight) // WEIGHT_PER_TOKEN + self._unweighed_tokens

    @property
    def max_input_tokens(self) -> int:
        """A bound on the next request: of what the server has not counted yet, every byte may be a token."""
        if self._counted:
            tokens, weight_then = self._counted
            return tokens + self.weight - weight_then
        return int(self.fixed_weight / _PROSE_PER_TOKEN) + _PREAMBLE_TOKENS + self.weight

    def apply(self, logged: Logged) -> None:
        event = logged.payload
        if isinstance(event, e.MessageStarted | e.FollowUpStarted):
            self.turn.stands_alone &= isinstance(event, e.MessageStarted)
            self._close_turn()
            self.turn_began = logged.seq
        elif isinstance(event, e.MessageJoined):
            self._end_on_a_reply("[I will read the new message first.]")
        self._seq = logged.seq
        self.turn.apply(event)
        self.seen.apply(logged)
        if isinstance(event, e.ToolFinished) and event.ok and event.name == WebSearch.name:
            self._sources.append(event.output)
        match event:
            case e.MessageStarted(command=str(command)):
                self.turn = Progress(command=command)
            case e.MessageStarted(text, stamp, attachments, quiet=quiet):
                self.turn = Progress(quiet=quiet)
                self._sources += [text] if event.by_a_person else []
                self._add_user_message("opening", text, stamp, attachments)
            case e.FollowUpStarted(text, stamp, steps):
                self.turn = Progress(steps=steps, quiet=event.quiet)
                self.turn.apply(event)
                self._add_user_message("opening", text, stamp, ())
            case e.MessageJoined(_, text, stamp, attachments):
                self._add_user_message("steering", text, stamp, attachments)
            case e.WorkTakenIn(note=note) | e.AudioTranscribed(note=note):
                self._add_to_opening(note)
            case e.ModelReplied():
                self._replied(event)
            case e.ToolFinished() if not self.turn.pending:
                self._add_results()
            case e.PlanSet(steps):
                self.plan = as_checklist(steps)
            case e.MemoryConsolidated():
                self.consolidated = event
            case e.ChatCompacted():
                self._compact(event)
            case e.EpochStarted():
                self._leave_epoch()
                self.epoch, self._unweighed_tokens, self._counted = event, 0, None
                self.last_count = None
                self.fixed_weight = weight_of(event.system_prompt) + weight_of_tools(event.tools)

    def was_given(self, url: str) -> bool:
        """Whether a person or a search has given the model this whole address."""
        pattern = re.compile(rf"(?<![^\s(<\"']){re.escape(url)}[.,;:!?)>\"']*(?!\S)")
        return url.startswith(("http://", "https://")) and any(
            url in text and pattern.search(text) for text in self._sources
        )

    def cuts(self) -> list[int]:
        """The indexes of the lines that a request could begin with, with no call parted from its result."""
        return [
            index
            for index, line in enumerate(self.lines)
            if index and (line.role == "opening" or (line.role in ("step", "reply") and self._follows_a_step(index)))
        ]

    def _follows_a_step(self, index: int) -> bool:
        return self.lines[index - 1].role != "opening"

    def _add(self, role: Role, entry: Entry, images: Sequence[Sequence[e.Attachment]] = ()) -> None:
        line = Line(role, entry, self._seq, self.turn_began, images)
        self.lines.append(line)
        self.weight += line.weight

    def _add_user_message(self, role: Role, text: str, stamp: str, attachments: Sequence[e.Attachment]) -> None:
        said = UserEntry(with_attachments(text, attachments) + (f"\n\n{stamp}" if stamp else ""))
        self._add(role, said, [[attachment for attachment in attachments if attachment.media_type]])

    def _add_to_opening(self, text: str, images: Sequence[e.Attachment] = ()) -> None:
        """Extends the turn's first line, as long as no request has held it."""
        if text and self.lines and self.lines[-1].role == "opening":
            opening = self.lines.pop()
            self.weight -= opening.weight
            shown = [*(image for group in opening.images for image in group), *images]
            self._add("opening", UserEntry(f"{opening.texts[0]}\n\n{text}"), [shown])

    def _replied(self, reply: e.ModelReplied) -> None:
        if reply.usage:
            self.last_count = LastCount(reply.usage.input_tokens, len(self.lines))
        if reply.text or reply.calls:
            self._add("step" if reply.calls else "reply", AssistantEntry(reply.text, reply.calls, reply.opaque))
        elif self.turn.told_last is not None:
            self._add("reply", AssistantEntry("[I have said it all with the message tool.]"))
        elif self.turn.needs_a_nudge:
            self._end_on_a_reply(_EMPTY_REPLY)
            self._add("filler", UserEntry(_NUDGE))
        if reply.usage:
            counted = reply.usage.input_tokens + reply.usage.output_tokens
            self._unweighed_tokens = max(0, self._unweighed_tokens + counted - self.tokens)
            self._counted = counted, self.weight

    def _add_results(self) -> None:
        """Adds a result for every call of the last reply, finished or not: servers refuse a call without one."""
        turn = self.turn
        if not (calls := turn.reply.calls if turn.reply else ()):
            # The call was made in an earlier turn, where it has had an answer already.
            answers = [_unfinished(call, turn) for call in turn.pending.values()]
            self._add_to_opening("".join(answers))
            for result in turn.finished.values():
                self._add_to_opening(f"[The result of {result.hint}:]\n{_text_of(result)}", result.images)
            return
        results = [(call, turn.finished.get(call.id)) for call in calls]
        paired = [
            ToolAnswer(
                call.wire_id, _text_of(result) if result else _unfinished(call, turn), bool(result and result.ok)
            )
            for call, result in results
        ]
        self._add("results", ToolResultsEntry(paired), [result.images if result else () for _, result in results])

    def _close_turn(self) -> None:
        if self.turn.is_silent:
            self._leave_out_turn()
            return
        is_asking = any(map(self.turn.is_waiting, self.turn.pending.values()))
        if self.turn.pending:
            self._add_results()
        cut_short = "[This turn was cancelled or cut short before I replied.]"
        self._end_on_a_reply("[I have asked, and will go on once they decide.]" if is_asking else cut_short)

    def _leave_out_turn(self) -> None:
        """Dozens of such turns a day would push the conversation out, and be paid for again in every request."""
        self.lines = [line for line in self.lines if line.turn != self.turn_began]
        self.weight = sum(line.weight for line in self.lines)
        self._epoch_begins = min(self._epoch_begins, len(self.lines))
        self._counted = self.last_count = None

    def _end_on_a_reply(self, filler: str) -> None:
        """Tells the model what happened, and keeps the roles alternating, which some chat templates demand."""
        if self.lines and not isinstance(self.lines[-1].entry, AssistantEntry):
            self._add("filler", AssistantEntry(filler))

    def _compact(self, compacted: e.ChatCompacted) -> None:
        """Drops and shortens lines. A new epoch always follows."""
        before = self.compacted
        lines = [line for line in self.lines if line.seq > compacted.after]
        # What the user asked for stays, word for word, for as long as any of its turn does.
        asked = [line for line in self.lines if line.seq <= compacted.after and line.turn == compacted.since]
        asked = [line for line in asked if line.role in ("opening", "steering")]
        if asked:
            text = "\n\n".join(line.texts[0].removeprefix(_STEPS_LEFT_OUT) for line in asked)
            images = [[image for line in asked for group in line.images for image in group]]
            lines.insert(0, replace(asked[0], entry=UserEntry(_STEPS_LEFT_OUT + text), images=images))
        if compacted.drop_images:
            lines = [line.without_images() for line in lines]
        if compacted.clip:
            lines = [line.shortened(compacted.clip, compacted.originals) for line in lines]
        self.lines, self.weight = lines, sum(line.weight for line in lines)
        self.compacted, self._epoch_begins = compacted, 0
        self.plan = compacted.plan if compacted.after > before.after else self.plan

    def _leave_epoch(self) -> None:
        """Signed reasoning is bound to the old prefix, and the provider's ids may not suit the next provider."""
        ids: list[str] = []
        for index in range(self._epoch_begins, len(self.lines)):
            line = self.lines[index]
            match line.entry:
                case AssistantEntry(text, calls):
                    ids = [wire_id_for(call.id) for call in calls]
                    self.lines[index] = replace(line, entry=AssistantEntry(text, _with_own_ids(calls)))
                case ToolResultsEntry(answers):
                    paired = [replace(answer, wire_id=new_id) for new_id, answer in zip(ids, answers, strict=True)]
                    self.lines[index] = replace(line, entry=ToolResultsEntry(paired))
        self._epoch_begins = len(self.lines)
        if self.turn.pending and (reply := self.turn.reply):  # its answers are still to come, and must match
            self.turn.reply = replace(reply, calls=_with_own_ids(reply.calls))
            self._epoch_begins -= 1


def _text_of(result: e.ToolFinished) -> str:
    text = result.output if result.output.strip() else "[No output]"
    return f"{text}\n\n{result.note}" if result.note else text


def _unfinished(call: e.Call, turn: Progress) -> str:
    if call.id in turn.started:
        return INTERRUPTED
    return _STILL_ASKING if turn.is_waiting(call) else _NEVER_RAN


def _with_own_ids(calls: Sequence[e.Call]) -> tuple[e.Call, ...]:
    return tuple(replace(call, wire_id=wire_id_for(call.id)) for call in calls)
