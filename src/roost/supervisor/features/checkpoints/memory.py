"""Takes what undone turns put into an agent's memory out of it, and puts it back when they are redone."""

from roost.builtin.memory.files import replay
from roost.core import events as e
from roost.core.names import MAIN_CHAT
from roost.core.spec import Spec
from roost.core.turns import Spans, covers
from roost.home.layout import AgentFiles
from roost.store.queries import Queries
from roost.supervisor.log import lookup

MemoryStep = tuple[str, e.MemoryChange, bool]  # a chat, its change, and whether to take that back


def steps_between(db: Queries, agent_id: str, old: Spans, new: Spans) -> list[MemoryStep]:
    """Returns the steps from a memory that lacks the old spans to one that lacks the new."""
    undo: list[MemoryStep] = []
    redo: list[MemoryStep] = []
    for event in db.events_backwards(agent_id, None, (e.MemoryConsolidated, e.MemoryEdited)):
        data = event.payload
        seq = lookup.message(db, event.message_id).ended_seq if event.message_id else event.seq
        was, now = covers(old, event.chat, seq), covers(new, event.chat, seq)
        if was != now and isinstance(data, e.MemoryConsolidated | e.MemoryEdited) and data.change:
            (undo if now else redo).append((event.chat or MAIN_CHAT, data.change, now))
    return [*undo, *reversed(redo)]


def take(files: AgentFiles, spec: Spec, steps: list[MemoryStep]) -> None:
    """Blocks, and raises ValueError with the file and the cause."""
    for chat, change, undo in steps:
        replay(files.with_memory_of(spec.memory_of(chat)), change, undo=undo)
