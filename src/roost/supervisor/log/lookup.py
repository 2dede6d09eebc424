"""Finds agents and messages by what a person typed, or raises an error that suggests what they meant."""

from roost.core.errors import RoostError, suggest
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow


def agent(db: Queries, name: str, *, prefix: bool = False) -> AgentRow:
    if found := db.agent_named(name):
        return found
    candidates = db.names_starting_with(name, 5) if name else []
    if prefix and len(candidates) == 1:
        return agent(db, candidates[0])
    if prefix and candidates:
        raise RoostError("invalid_input", f"{name!r} could be {' or '.join(candidates)}; type more of the name")
    if len(candidates) == 1:
        advice = f"did you mean {candidates[0]!r}?"
    else:
        advice = suggest(name, db.names_starting_with(name[:1], 500), "`roost ls` lists them")
    raise RoostError("not_found", f"there is no agent {name[:80]!r}; {advice}")


def message(db: Queries, message_id: str) -> MessageRow:
    if found := db.message(message_id):
        return found
    raise RoostError("not_found", f"there is no message {message_id[:80]!r}; `send` and `spawn --json` print the id")


def is_message_id(db: Queries, target: str) -> bool:
    """Whether `target` means a message rather than an agent, whose name may also begin with `m_`."""
    return bool(db.status_of(target) or (target.startswith("m_") and not db.names_starting_with(target, 1)))


def check_free(db: Queries, name: str, fix: str) -> None:
    if taken := db.agent_named(name):
        raise RoostError("conflict", f"an agent named {taken.name!r} already exists; {fix}")
