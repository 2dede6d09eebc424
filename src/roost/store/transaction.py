"""The one place that changes state: an event is appended, and the rows that follow from it change with it."""

import sqlite3
import time

import msgspec

from roost.core import events as e
from roost.core.state import NEEDS_A_PERSON
from roost.core.text import one_line
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow, MessageRow

_ADD_USAGE = "input_tokens = input_tokens + ?, output_tokens = output_tokens + ?, cost_usd = cost_usd + ?"
_UNBLOCK = "blocked = NULL, blocked_on = NULL, blocked_until = NULL, request_id = NULL"


class Subject(msgspec.Struct, frozen=True):
    """What an event is about."""

    agent_id: str
    agent: str
    message_id: str | None = None
    chat: str | None = None

    @classmethod
    def of(cls, row: "AgentRow | MessageRow | Subject") -> "Subject":
        if isinstance(row, MessageRow):
            return cls(row.agent_id, row.agent, row.id, row.chat)
        return cls(row.id, row.name) if isinstance(row, AgentRow) else row


class Transaction(Queries):
    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(db)
        self.emitted: list[EventRow] = []

    def emit(self, about: AgentRow | MessageRow | Subject, fact: e.Fact) -> None:
        subject = Subject.of(about)
        row = time.time(), subject.agent_id, subject.message_id, subject.chat, fact.type, _json(fact)
        sql = "INSERT INTO events (time, agent_id, message_id, chat, type, data) VALUES (?, ?, ?, ?, ?, ?)"
        event = EventRow(self._db.execute(sql, row).lastrowid, *row, subject.agent)
        self._apply_to_request(event, fact)
        self._apply_to_message(event, fact) if subject.message_id else self._apply_to_agent(event, fact)
        self.emitted.append(event)

    def mark_noted(self, agent_id: str, incarnation: str, number: int) -> None:
        """How far a worker's numbered events have been read, kept in the transaction that logs them."""
        self._run(
            "UPDATE agents SET noted_incarnation = ?, noted_number = ? WHERE id = ?", incarnation, number, agent_id
        )

    def purge(self, agent_id: str) -> None:
        """Erase an agent, events and all."""
        for table in ("events", "messages", "requests"):
            self._run(f"DELETE FROM {table} WHERE agent_id = ?", agent_id)
        self._run("DELETE FROM agents WHERE id = ?", agent_id)

    def _apply_to_request(self, event: EventRow, fact: e.Fact) -> None:
        match fact:
            case e.RequestOpened():
                columns = "id, agent_id, message_id, kind, text, tool, pattern, created_at"
                self._run(
                    f"INSERT INTO requests ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    *(fact.request, event.agent_id, event.message_id, fact.kind, fact.text, fact.tool, fact.pattern),
                    event.time,
                )
            case e.RequestClosed(request, outcome, answer):
                self._run("UPDATE requests SET status = ?, answer = ? WHERE id = ?", outcome, answer, request)

    def _apply_to_agent(self, event: EventRow, fact: e.Fact) -> None:
        match fact:
            case e.AgentCreated(setup):
                sql = "INSERT INTO agents (id, name, setup, created_at, active_at) VALUES (?1, ?2, ?3, ?4, ?4)"
                self._run(sql, event.agent_id, event.agent, _json(setup), event.time)
                if not setup.endpoint:  # a program may spend money between messages too
                    self._set_agent(event, "cost_usd = NULL")
            case e.SessionIdentified():
                self._set_agent(event, "session = ?", _json(fact) if fact.id else None)
            case e.ProgramStarted():
                self._set_agent(event, "exited = NULL")
            case e.ProgramExited(detail):
                self._set_agent(event, "exited = ?", detail)
            case e.AgentChanged(setup):
                self._set_agent(event, "setup = ?", _json(setup))
                if setup.endpoint:  # a turn that waits for a key may never get one, so it takes the new model now
                    model = "setup = json_set(setup, '$.endpoint', json(?), '$.spec.model', ?)"
                    keyless = "agent_id = ? AND ended_at IS NULL AND blocked = 'authentication'"
                    self._run(
                        f"UPDATE messages SET {model}, {_UNBLOCK} WHERE {keyless}",
                        *(_json(setup.endpoint), setup.spec.model, event.agent_id),
                    )
            case e.AgentStopped() | e.AgentStarted():
                self._set_agent(event, "stopped = ?", isinstance(fact, e.AgentStopped))
            case e.AgentRemoved():
                self._set_agent(event, "removed_at = ?", event.time)
                self._run("UPDATE messages SET fleet_key = NULL WHERE agent_id = ?", event.agent_id)
            case e.AgentRestored(name):
                self._set_agent(event, "removed_at = NULL, name = ?", name)
            case e.AgentRead(through, chat):
                seen = "unread AND agent_id = ? AND ended_seq <= ? AND chat = coalesce(?, chat)"
                self._run(f"UPDATE messages SET unread = 0 WHERE {seen}", event.agent_id, through, chat)

    def _apply_to_message(self, event: EventRow, fact: e.Fact) -> None:
        match fact:
            case e.ToolFinished():
                self._run("UPDATE messages SET suspicion = 0 WHERE id = ? AND suspicion", event.message_id)
            case e.ModelReplied(usage=usage):
                # An unknown figure is NULL, which makes every total that it joins unknown too.
                spent = usage and usage.input_tokens, usage and usage.output_tokens, fact.cost_usd
                self._set_message(event, f"steps = steps + 1, suspicion = 0, {_ADD_USAGE}", *spent)
                self._set_agent(event, _ADD_USAGE, *spent)
            case e.MessageQueued():
                self._run(
                    "INSERT INTO messages (seq, id, agent_id, chat, key, fleet_key, created_at) VALUES (?,?,?,?,?,?,?)",
                    *(event.seq, event.message_id, event.agent_id, event.chat, fact.key, fact.fleet_key, event.time),
                )
            case e.MessageStarted():
                frozen = "setup = (SELECT setup FROM agents WHERE id = agent_id)"
                self._set_message(event, f"status = 'running', claimed = 1, clock_since = ?, {frozen}", event.time)
            case e.MessageResumed():
                resume = f"claimed = 1, suspicion = ?, clock_since = coalesce(clock_since, ?), {_UNBLOCK}"
                self._set_message(event, resume, fact.suspicion, event.time)
            case e.MessagePaused():
                self._set_message(event, "claimed = 0")
            case e.MessageBlocked(reason, detail, until):
                self._block(event, reason, detail, until=until)
            case e.RequestOpened(automatic=False):
                self._block(event, fact.kind, f"{fact.request}: {one_line(fact.text, 200)}", request=fact.request)
            case e.RequestClosed():
                self._set_message(event, _UNBLOCK)
            case e.MessageEnded(status):
                end = f"status = ?, ended_at = ?, ended_seq = ?, unread = ?, claimed = 0, setup = NULL, {_UNBLOCK}"
                self._set_message(event, end, status, event.time, event.seq, status != "cancelled")
                self._set_agent(event, "outcome = ?, last_ended = ?", status, event.message_id)

    def _block(
        self, event: EventRow, reason: str, detail: str, *, until: float | None = None, request: str | None = None
    ) -> None:
        block = "claimed = 0, suspicion = 0, blocked = ?, blocked_on = ?, blocked_until = ?, request_id = ?"
        self._set_message(event, block, reason, detail, until, request)
        if reason in NEEDS_A_PERSON:
            stop_clock = "seconds_used = seconds_used + max(0, ? - clock_since), clock_since = NULL"
            self._set_message(event, stop_clock, event.time)

    def _set_agent(self, event: EventRow, changes: str, *values: object) -> None:
        self._run(f"UPDATE agents SET {changes}, active_at = ? WHERE id = ?", *values, event.time, event.agent_id)

    def _set_message(self, event: EventRow, changes: str, *values: object) -> None:
        self._run(f"UPDATE messages SET {changes} WHERE id = ?", *values, event.message_id)

    def _run(self, sql: str, *values: object) -> None:
        self._db.execute(sql, values)


def _json(value: msgspec.Struct) -> str:
    return msgspec.json.encode(value).decode()
