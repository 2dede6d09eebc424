"""Writes an agent's events as lines of JSON, and replays them under new ids. These functions block."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable
from typing import IO, Annotated, Any

import msgspec
from msgspec.structs import replace

from roost.archives import format
from roost.archives.format import Damaged
from roost.archives.masking import Masker
from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import check_label, new_id
from roost.core.timing import Timing, checked_timing, zone
from roost.core.turns import Spans
from roost.store.replay import Replay
from roost.store.rows import EventRow
from roost.store.transaction import Subject, Transaction

_ORIGINAL = re.compile(r"message-(\d{1,18})\.txt")  # the output file with the full text of a clipped message

# None of these events configures an agent or says what it runs. Epochs are left out, so each chat begins a new one.
_MESSAGE_EVENTS: tuple[type[e.EventData], ...] = (
    *(e.MessageQueued, e.MessageStarted, e.MessageJoined, e.MessageTold, e.MessageWarned, e.MessageEnded),
    *(e.TurnEnded, e.ChildReported, e.FollowUpStarted, e.ModelReplied, e.RequestOpened, e.RequestClosed),
    *(e.AudioTranscribed, e.PlanSet),
)
_OTHER_EVENTS: tuple[type[e.EventData], ...] = (
    *(e.ToolStarted, e.ToolFinished, e.UsageReported, e.CommandFinished, e.AgentRead),
    *(e.ChatCompacted, e.MemoryConsolidated, e.MemoryFailed, e.ScheduleAdded, e.ScheduleMoved, e.ScheduleRemoved),
    *(e.Rewound, e.MemoryEdited, e.NoteLeft),
)
ARCHIVED_TYPES = {kind.type: kind for kind in (*_MESSAGE_EVENTS, *_OTHER_EVENTS)}
_MAX_TIME = 1e11


class _Line(msgspec.Struct):
    """One event in events.jsonl."""

    seq: int
    time: Annotated[float, msgspec.Meta(ge=0, le=_MAX_TIME)]
    type: str
    message: str | None
    chat: str | None
    data: dict[str, Any]


def write_events(events: Iterable[EventRow], file: IO[bytes], masker: Masker) -> tuple[set[str], bool]:
    """Appends the events to the file. Returns their attachments' names, and whether anything was masked."""
    names, masked = set(), False
    for event in events:
        if event.type not in ARCHIVED_TYPES:
            continue
        data = masker.value(stored := msgspec.json.decode(event.data))
        masked |= data != stored
        for attachment in (*data.get("attachments", ()), *data.get("images", ())):
            attachment["path"] = os.path.basename(attachment["path"])
            names.add(attachment["path"])
        if event.type == e.AudioTranscribed.type:
            data["path"] = os.path.basename(data["path"])
        line = _Line(event.seq or 0, event.time, event.type, event.message_id, event.chat, data)
        file.write(msgspec.json.encode(line) + b"\n")
    limits.check_size("its history", file.tell(), limits.SNAPSHOT_EVENT_BYTES, "copy its data directory instead")
    return names, masked


class Renumbering:
    """Logs old events for a new agent, with new ids and sequence numbers."""

    def __init__(self, agent: Subject) -> None:
        self.agent = agent
        self._ids: dict[tuple[str, str], str] = {}
        self._old_seqs, self._new_seqs = [0], [0]

    def repeat(
        self, replay: Replay, event: e.EventData, seq: int, time: float, message: str | None, chat: str | None
    ) -> None:
        subject = replace(self.agent, message_id=self._new_id("m", message) if message else None, chat=chat)
        self._new_seqs.append(replay.repeat(subject, self._translated(event), time))
        self._old_seqs.append(seq)

    def _translated(self, event: e.EventData) -> e.EventData:
        match event:
            case e.MessageQueued():
                task = new_id("auto") if event.fleet_key or event.parent else None  # a fleet key marks a task
                schedule = event.schedule and self._new_id("c", event.schedule)
                retry_of = event.retry_of and self._new_id("m", event.retry_of)
                return replace(event, fleet_key=task, parent=None, after=(), schedule=schedule, retry_of=retry_of)
            case e.MessageJoined():
                return replace(event, host=self._new_id("m", event.host))
            case e.RequestOpened() | e.RequestClosed():
                return replace(event, request=self._new_id("r", event.request))
            case e.AgentRead() | e.MemoryConsolidated():
                return replace(event, through=self._new_seq(event.through))
            case e.ChatCompacted():
                return replace(event, **{n: self._new_seq(getattr(event, n)) for n in ("after", "since", "began")})
            case e.Rewound(as_of, files, conversation):
                return e.Rewound(self._new_seq(as_of), self._new_spans(files), self._new_spans(conversation))
            case e.ScheduleAdded() | e.ScheduleMoved() | e.ScheduleRemoved():
                return replace(event, schedule=self._new_id("c", event.schedule))
        return event

    def _new_id(self, prefix: str, old: str) -> str:
        return self._ids.setdefault((prefix, old), new_id(prefix))

    def _new_seq(self, old: int) -> int:
        """Returns the new sequence number of the last event at or before `old`."""
        return self._new_seqs[bisect_right(self._old_seqs, max(old, 0)) - 1]

    def _new_spans(self, spans: Spans) -> Spans:
        return tuple(e.ChatSpan(old.chat, self._new_seq(old.first - 1) + 1, self._new_seq(old.last)) for old in spans)

    def renumber_originals(self, outputs: str) -> None:
        """Renames the files of clipped messages, in two steps since a new name may be another's old name."""
        found = [match for name in os.listdir(outputs) if (match := _ORIGINAL.fullmatch(name))]
        for match in found:
            os.rename(f"{outputs}/{match[0]}", f"{outputs}/{match[0]}.old")
        for match in found:
            os.rename(f"{outputs}/{match[0]}.old", f"{outputs}/message-{self._new_seq(int(match[1]))}.txt")


class Replayer(Renumbering):
    """Validates a snapshot's events and replays them for a new agent."""

    def __init__(self, agent: Subject, outputs: str, masker: Masker) -> None:
        super().__init__(agent)
        self._outputs = outputs
        self._masker = masker

    def replay(self, db: Transaction, file: str) -> None:
        replay, agent_id = Replay(db), self.agent.agent_id
        with open(file, "rb") as lines:
            for number, text in enumerate(lines, 1):
                try:
                    self._replay_line(replay, msgspec.json.decode(text, type=_Line))
                except (msgspec.DecodeError, ValueError, RecursionError, RoostError) as error:
                    raise Damaged(f"event {number} of its history is not valid ({error})") from None
        replay.finish(agent_id)
        if db.running(agent_id) or any(message.blocked for message in db.open_messages(agent_id)):
            raise Damaged("a message in it is still running")
        if db.count_open(agent_id) > limits.INBOX_MESSAGES or len(db.added_schedules(agent_id)) > limits.SCHEDULES:
            raise Damaged("it has more queued messages or schedules than an agent may")
        for request in db.open_requests_of(agent_id):
            db.emit(self.agent, e.RequestClosed(request.id, "expired"))
        self.renumber_originals(self._outputs)

    def _replay_line(self, replay: Replay, line: _Line) -> None:
        if line.type not in ARCHIVED_TYPES or line.seq <= self._old_seqs[-1]:
            raise ValueError("it is out of order, or of a type that a snapshot does not hold")
        event = msgspec.convert(self._masker.value(line.data), ARCHIVED_TYPES[line.type])
        if not line.message and isinstance(event, e.RequestOpened | e.RequestClosed):
            return  # a dialog of a program that is gone
        if isinstance(event, e.CommandFinished) and event.purpose == "setup":
            return  # what setup installed is not in the snapshot, so setup must run again
        if line.chat is not None:
            check_label("chat", line.chat)
        if line.message:
            # A message's first event queues it, and no later one does.
            is_first = ("m", line.message) not in self._ids
            fits = line.chat and is_first == isinstance(event, e.MessageQueued)
        else:
            fits = not isinstance(event, _MESSAGE_EVENTS)
        if not fits or (isinstance(event, e.Spending) and min(event.cost_usd or 0, event.reserved_usd) < 0):
            raise ValueError("it does not fit with its message")
        if isinstance(event, e.ScheduleAdded | e.ScheduleMoved):
            _check_times(getattr(event, "timing", None), event.next_run)
        self.repeat(replay, self._with_own_paths(event), line.seq, line.time, line.message, line.chat)

    def _with_own_paths(self, event: e.EventData) -> e.EventData:
        match event:
            case e.MessageQueued() | e.MessageStarted() | e.MessageJoined() | e.MessageTold():
                return replace(event, attachments=self._relocated(event.attachments))
            case e.ToolFinished():
                return replace(event, images=self._relocated(event.images))
            case e.AudioTranscribed(path):
                return replace(event, path=self._relocated([e.Attachment(path, None)])[0].path)
            case e.ChatCompacted():
                return replace(event, originals=event.originals and self._outputs)
        return event

    def _relocated(self, attachments: Iterable[e.Attachment]) -> tuple[e.Attachment, ...]:
        if any("/" in each.path or not format.is_plain(each.path) for each in attachments):
            raise ValueError("an attachment leads outside")
        return tuple(replace(each, path=f"{self._outputs}/{each.path}") for each in attachments)


def _check_times(timing: Timing | None, next_run: float | None) -> None:
    """Raises ValueError for a time that would break the timer, which the whole fleet shares."""
    if not all(0 <= (moment or 0) <= _MAX_TIME for moment in (next_run, timing and timing.at)):
        raise ValueError("its time is out of range")
    if timing:
        zone(timing.tz)
        if timing.hours:
            raise ValueError("only a heartbeat has hours")
        if timing.cron or timing.every is not None:
            checked_timing(timing.cron, timing.every, None, timing.tz, 0)
        if not timing.cron and timing.at is None:
            raise ValueError("its schedule has no time")
