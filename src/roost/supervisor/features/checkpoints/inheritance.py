"""What a fork takes over from its source: the spec, the log and the data directory."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from roost.archives.history import ARCHIVED_TYPES, Renumbering
from roost.core import events as e
from roost.core import kinds, runtimes
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec, fields_where, unenforced_limits, with_implied
from roost.home.layout import AgentFiles
from roost.store.queries import Queries
from roost.store.replay import UnbilledReplay
from roost.store.rows import EventRow
from roost.store.transaction import Subject, Transaction

_OF_THE_SOURCE_ALONE = (
    e.ScheduleAdded,
    e.ScheduleMoved,
    e.ScheduleRemoved,
    e.UsageReported,
    e.MemoryFailed,
    e.NoteLeft,
)
_OF_ITS_WORK = (e.CheckpointSaved, e.CheckpointFailed, e.WorkSaved, e.WorkTakenIn, e.CheckDue, e.MessageHanded)
_COPIED = {
    name
    for name, kind in e.EVENT_TYPES.items()
    if kind in _OF_ITS_WORK or (name in ARCHIVED_TYPES and kind not in _OF_THE_SOURCE_ALONE)
}
_OF_A_PROGRAM = (e.ModelReplied, e.ToolStarted, e.ToolFinished, e.RequestOpened, e.RequestClosed)
_PLACES = ("dir", "worktree", "base", "branch", "data_dir")


def fields_for(source: ResolvedSpec, given: Mapping[str, Any], *, has_worktree: bool) -> dict[str, Any]:
    """Returns the source's spec fields with the given ones on top, but for those that would mean nothing."""
    spec, given = source.spec, with_implied(given)
    kind, runtime = str(given.get("kind", spec.kind)), str(given.get("runtime", spec.runtime))
    omitted = {*_PLACES, *unenforced_limits(runtime)}
    if kinds.traits_of(kind).runs_in_worker:
        omitted.update(fields_where(needs="builtin"))
    if (kind, given.get("program", spec.program)) != (spec.kind, spec.program):
        omitted.update(("program", "model", "team", "blueprint", "params"))
    if not runtimes.traits_of(runtime).isolated:
        omitted.update(fields_where(needs="isolation"))
    if not has_worktree:
        omitted.update(fields_where(needs="worktree"))
    if source.race:  # in the race's group, it would be merged beside the winner
        omitted.add("group")
    if "system_prompt" in given:
        omitted.add("system_prompt_file")
    names = Spec.__struct_fields__
    if source.blueprint and "blueprint" not in omitted:  # the rest comes from the blueprint again
        names = ("blueprint", "params", *source.blueprint.given)
    fields = {name: getattr(spec, name) for name in names if name not in omitted}
    if spec.heartbeat and "heartbeat" not in omitted:  # like its other schedules
        fields["heartbeat"] = 0
    params = {"params": fields.get("params", {}) | given["params"]} if isinstance(given.get("params"), dict) else {}
    return {**fields, **given, **params}


def relocation(moved: Mapping[str, str]) -> Callable[[str], str]:
    """Returns a function that replaces directories in JSON. A fork that saw its source's paths would write there."""
    new = {
        json.dumps(old, ensure_ascii=False)[1:-1]: json.dumps(to, ensure_ascii=False)[1:-1] for old, to in moved.items()
    }
    starts_a_path = r"(?:(?<![\w./-])|(?<=\\[nrt])|(?<=file://))"
    pattern = re.compile(
        starts_a_path + "(?:{})(?![\\w-]|\\.\\w)".format("|".join(map(re.escape, sorted(new, key=len, reverse=True))))
    )
    return lambda text: pattern.sub(lambda found: new[found[0]], text)


def copy_data(source: AgentFiles, fork: AgentFiles, *, only_outputs: bool) -> None:
    """Copies the source's attachments and outputs, and its memory, instructions, skills and tools. Blocks."""
    os.makedirs(fork.outputs, exist_ok=True)
    for name in (
        "outputs",
        *(() if only_outputs else ("memory", "history", "chats", "prompt", "mcp_config", "skills", "tools")),
    ):
        old, new = getattr(source, name), getattr(fork, name)
        if os.path.isdir(old):
            left_out = shutil.ignore_patterns("git-transfer", "conversation-*.jsonl") if name == "outputs" else None
            shutil.copytree(old, new, symlinks=True, ignore=left_out, dirs_exist_ok=True)
        elif os.path.isfile(old):
            shutil.copy2(old, new)


def events_until(db: Queries, agent_id: str, last: int) -> list[EventRow]:
    """Returns the events of the messages that had ended by `last`, with their steering, and the others up to it."""
    events = [event for event in db.events_after(0, agent_id, None) if event.type in _COPIED]
    ended = {event.message_id for event in events if event.type == e.MessageEnded.type and (event.seq or 0) <= last}
    joined = ((event, event.payload) for event in events if event.type == e.MessageJoined.type)
    ended |= {event.message_id for event, data in joined if isinstance(data, e.MessageJoined) and data.host in ended}
    return [event for event in events if (event.message_id in ended if event.message_id else (event.seq or 0) <= last)]


def inherited(
    events: list[EventRow], relocated: Callable[[str], str], root: str, *, only_words: bool
) -> Iterator[tuple[EventRow, e.EventData]]:
    """Yields each event as the fork is to have it. `root` is the fork's directory, as its checkpoints name it.

    With `only_words`, a program's calls are left out, since the built-in agent could not read them.
    """
    for event in events:
        data = msgspec.json.decode(relocated(event.data), type=e.EVENT_TYPES[event.type])
        match data:
            case e.RequestOpened() | e.RequestClosed() if not event.message_id:
                continue
            case e.CommandFinished("setup"):
                continue
            case e.CheckpointSaved() if data.root != root:
                data = e.CheckpointFailed(data.when, f"its source had it in {data.root}")
            case e.MessageEnded(reply=str(reply)) if only_words:
                yield event, e.ModelReplied(reply, (), "end")
            case _ if only_words and isinstance(data, _OF_A_PROGRAM):
                continue
            case e.ModelReplied() | e.MemoryConsolidated():
                data = replace(data, cost_usd=0.0, reserved_usd=0.0, call_id=None)
        yield event, data


def replay(db: Transaction, fork: Subject, outputs: str, events: list[tuple[EventRow, e.EventData]]) -> None:
    log, renumbering = UnbilledReplay(db), Renumbering(fork)
    for event, data in events:
        renumbering.repeat(log, data, event.seq or 0, event.time, event.message_id, event.chat)
    log.finish(fork.agent_id)
    renumbering.renumber_originals(outputs)
