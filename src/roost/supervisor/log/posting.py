"""Queues messages and names new agents, for a person, a parent or a schedule alike."""

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT, check_label, name_after, new_id
from roost.credentials.masking import mask_warnings
from roost.store.rows import AgentRow
from roost.store.transaction import Subject, Transaction


def post(db: Transaction, to: Subject, queued: e.MessageQueued) -> str:
    """Queues a message, and returns its id."""
    if queued.command in (None, "/new") and db.count_open(to.agent_id) >= limits.INBOX_MESSAGES:
        raise RoostError(
            "inbox_full",
            f"the inbox of {to.agent} is at its limit of {limits.INBOX_MESSAGES:,} messages; "
            "wait for some to end, or cancel them",
        )
    message_id = new_id("m")
    db.emit(message := Subject(to.agent_id, to.agent, message_id, to.chat or MAIN_CHAT), queued)
    if warnings := mask_warnings("its text", queued.text):
        db.emit(message, e.MessageWarned(tuple(warnings)))
    return message_id


def warn_of_masked_answer(db: Transaction, message_id: str | None, answer: str | None) -> None:
    if (warnings := mask_warnings("an answer to it", answer or "")) and (message := db.message(message_id or "")):
        db.emit(message, e.MessageWarned(tuple(warnings)))


def check_chat(agent: AgentRow, chat: str) -> None:
    check_label("chat", chat)
    if chat != MAIN_CHAT and agent.kind_traits.runs_in_worker:
        raise RoostError("invalid_input", f"{agent.name} has one conversation, its program's; leave out --chat")


def unused_name(db: Transaction, words: str) -> str:
    while db.agent_named(name := name_after(words)):
        continue
    return name


def retry_blocked(db: Transaction, agent_id: str | None) -> None:
    """Releases the blocked messages of one agent, or of all, since a person may have fixed the cause."""
    for head in db.heads(agent_id):
        if head.needs_fixing or head.cause:
            db.emit(head, e.MessageReleased())
