"""Reads an agent's conversation, and its raw events, for a person."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError, suggest
from roost.core.tools import hint_of
from roost.core.turns import covers
from roost.core.views import Entry, Event
from roost.home.agent.attachments import with_attachments
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.turns import TurnRows
from roost.supervisor.log import lookup

_SHOWN: tuple[type[e.EventData], ...] = (
    *(e.MessageStarted, e.MessageJoined, e.ModelReplied, e.MessageTold, e.ChildReported),
    *(e.MessageWarned, e.CommandFinished, e.TurnEnded, e.MessageEnded, e.AudioTranscribed),
)


async def read_transcript(
    store: Store, name: str, *, chat: str | None, last: int | None, tools: bool, peek: bool
) -> list[Entry]:
    """Returns the last entries of a conversation, and marks them as read unless `peek` is set."""

    def read(db: Queries) -> tuple[AgentRow, int, list[Entry]]:
        agent = lookup.agent(db, name)
        return agent, db.last_seq(), list(islice(_newest_first(db, agent.id, chat, tools), last))[::-1]

    agent, seen, entries = await store.read(read)
    if agent.unread and not peek and any(entry.status != "queued" for entry in entries):
        # Only as far as the snapshot went: a reply that has arrived since stays unread.
        with contextlib.suppress(RoostError):  # a full disk is no reason to withhold what was read
            await store.write(lambda db: db.emit(agent, e.AgentRead(seen, chat)))
    return entries


def mark_read(db: Transaction, name: str, through: int | None) -> None:
    if (agent := lookup.agent(db, name)).unread:
        db.emit(agent, e.AgentRead(db.last_seq() if through is None else through))


def history(db: Queries, name: str, last: int, before: int | None, types: Sequence[str] | None) -> list[Event]:
    """Returns an agent's last events before the seq `before`, oldest first, up to a total size."""
    if unknown_types := set(types or ()) - e.EVENT_TYPES.keys():
        unknown = min(unknown_types)
        advice = suggest(unknown, e.EVENT_TYPES, "`roost events` shows some")
        raise RoostError("invalid_input", f"types: there is no event {unknown[:40]!r}; {advice}")
    kinds = None if types is None else [e.EVENT_TYPES[type] for type in types]
    rows = db.events_before(db.last_seq() + 1 if before is None else before, lookup.agent(db, name).id, kinds)
    events, size = [], 0
    for row in islice(rows, last):
        events.append(msgspec.json.decode(row.to_json(), type=Event))
        if (size := size + len(row.data)) > limits.HISTORY_BYTES:
            break
    return events[::-1]


def _newest_first(db: Queries, agent_id: str, chat: str | None, tools: bool) -> Iterator[Entry]:
    for message in reversed(db.open_messages(agent_id)):
        if message.status == "queued" and chat in (None, message.chat):
            text = db.data_at(message.seq, e.MessageQueued).text
            yield Entry(
                role="user", text=text, time=message.created_at, message=message.id, chat=message.chat, status="queued"
            )
    kinds: tuple[type[e.EventData], ...] = (*_SHOWN, e.ToolFinished) if tools else _SHOWN
    undone = TurnRows(db).undone_conversation(agent_id)
    silent: set[str] = set()
    for event in db.events_backwards(agent_id, chat, kinds):
        if not (event.message_id and event.chat):
            continue  # what a person did in the terminal, outside any message
        if isinstance(data := event.payload, e.MessageEnded) and data.silent and not tools:
            silent.add(event.message_id)
        if event.message_id in silent and not isinstance(data, e.MessageTold):
            continue  # dozens of these a day would bury the conversation
        status: str | None = None
        tool: str | None = None
        match data:
            case e.MessageStarted(text) | e.MessageJoined(text=text):
                role, status = "user", db.status_of(event.message_id)
            case e.AudioTranscribed(text=text) if text:
                role = "user"
            case e.ModelReplied(text, told=False) if text:
                role = "assistant"
            case e.MessageTold(text, attachments):
                role, text = "assistant", with_attachments(text, attachments).removeprefix("" if text else "\n")
            case e.ChildReported(child, _, status, reply, error):
                role, text = "child", f"{child}: {error or reply or ''}"
            case e.CommandFinished(purpose, command, ok, text) if tools:
                role, tool, status = "tool", hint_of(purpose, command), "ok" if ok else "failed"
            case e.MessageWarned(warnings):
                role, text = "roost", "\n".join(warnings)
            case e.ToolFinished(hint=tool, output=text, ok=ok):
                role, status = "tool", "ok" if ok else "failed"
            case e.MessageEnded(status, error=str(text)) | e.TurnEnded(status, error=str(text)):
                role = "roost"
            case _:
                continue
        yield Entry(
            role=role,
            text=text,
            time=event.time,
            message=event.message_id,
            chat=event.chat,
            status=status,
            tool=tool,
            undone=covers(undone, event.chat, event.seq),
        )
