"""An agent's heartbeat: a quiet schedule whose row follows from the agent's spec, and what its runs have spent."""

import msgspec

from roost.core.models import Price, Usage
from roost.core.names import MAIN_CHAT, heartbeat_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.timing import Timing, parse_hours
from roost.store.queries import Queries
from roost.store.rows import EventRow, MessageRow
from roost.system.time_zone import zone_name_for

# What the heartbeat's budget counts for a model whose price is not known. Few cost more.
ASSUMED_PRICE = Price(input=5.0, output=25.0)
_ASSUMED_STEP = Usage(10_000, 500)  # of a server that reports no usage

_UPSERT = """
    INSERT INTO schedules (id, agent_id, chat, text, timing, next_run, quiet) VALUES (?, ?, ?, ?, ?, ?, 1)
    ON CONFLICT (id) DO UPDATE SET chat = excluded.chat, text = excluded.text, timing = excluded.timing,
        next_run = iif(paused IS NULL, excluded.next_run, NULL)"""


def follow_spec(db: Queries, event: EventRow, resolved: ResolvedSpec) -> None:
    """Adds, changes or deletes the heartbeat's row, for an agent that was created or changed."""
    spec, schedule_id = resolved.spec, heartbeat_id(event.agent_id)
    if not spec.heartbeat or resolved.parents_data:
        db._db.execute("DELETE FROM schedules WHERE id = ?", (schedule_id,))
        return
    tz, hours = zone_name_for(resolved), parse_hours(spec.heartbeat_hours)
    timing = Timing(tz, every=spec.heartbeat, at=event.time, hours=hours)
    if (old := db.schedule(schedule_id)) and old.timing.every == timing.every:
        timing = msgspec.structs.replace(timing, at=old.timing.at)  # so that other changes do not put it off
    chat = spec.owner_chats[-1] if spec.owner_chats else MAIN_CHAT
    text = f"Follow HEARTBEAT.md, unless it is empty ({spec.heartbeat_hours})"
    row = schedule_id, event.agent_id, chat, text, msgspec.json.encode(timing).decode(), timing.next_after(event.time)
    db._db.execute(_UPSERT, row)


def run_behind(db: Queries, message_id: str) -> MessageRow | None:
    """Returns the heartbeat's run that a message is, or that it is a child's task of."""
    message = db.message(message_id)
    while message and message.parent_id:
        message = db.message(message.parent_id)
    return message if message and message.schedule_id == heartbeat_id(message.agent_id) else None


def spent_since(db: Queries, agent_id: str, moment: float) -> float:
    """Returns what the runs that were queued since then have spent, with their children."""
    runs = "SELECT seq FROM messages WHERE agent_id = ? AND seq > ? AND schedule_id = ?"
    messages = db._messages_among(runs, agent_id, db.last_seq_before(moment), heartbeat_id(agent_id))
    total = 0.0
    while messages:
        message = messages.pop()
        total += _counted(message) + message.children_usd
        messages += () if message.ended_at else db.open_tasks(message.id)
    return total


def _counted(message: MessageRow) -> float:
    if message.cost_usd is not None:
        return message.cost_usd
    if message.input_tokens is None or message.output_tokens is None:
        return max(message.known_usd, message.steps * ASSUMED_PRICE.of(_ASSUMED_STEP))
    return max(message.known_usd, ASSUMED_PRICE.of(Usage(message.input_tokens, message.output_tokens)))
