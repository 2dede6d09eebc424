"""Every read of the database."""

import sqlite3
from bisect import bisect_left
from collections.abc import Collection, Generator, Iterator
from typing import Any, Literal, TypeVar

import msgspec

from roost.core.events import AgentChanged, Fact
from roost.core.views import Cost, Request, Token
from roost.store.blueprints import Index
from roost.store.rows import AgentRow, EventRow, MessageRow, Place, ScheduleRow

R = TypeVar("R", bound=msgspec.Struct)
F = TypeVar("F", bound=Fact)
Events = Generator[EventRow, None, None]

_AGENTS = """
    SELECT id, name, setup, stopped, last_ended, outcome, input_tokens, output_tokens, cost_usd, created_at,
        active_at, removed_at, session, exited,
        EXISTS (SELECT 1 FROM messages INDEXED BY unread_messages WHERE agent_id = agents.id AND unread),
        parent_id, (SELECT name FROM agents parent WHERE parent.id = agents.parent_id),
        is_set_up, restarts, family_usd, warnings, read_at
    FROM agents"""
_MESSAGES = """
    SELECT m.seq, m.id, agent_id, chat, status, claimed, suspicion, blocked, blocked_on, blocked_until, request_id,
        seconds_used, clock_since, steps, m.input_tokens, m.output_tokens, m.cost_usd, m.created_at, ended_at,
        ended_seq, m.setup, a.name, a.stopped, json_extract(a.setup, '$.spec.kind') != 'builtin',
        place, m.parent_id, host_id, schedule_id, has_news, is_command, is_task, must_take_in,
        NOT is_set_up AND json_extract(a.setup, '$.spec.setup') NOTNULL AND json_extract(a.setup, '$.tree') NOTNULL,
        work_commit, children_usd, check_status, failed_checks, m.restarts,
        json_extract(a.setup, '$.spec.group'), m.warnings
    FROM messages m JOIN agents a ON a.id = agent_id"""
_OPEN = "messages INDEXED BY open_messages WHERE ended_at IS NULL"
_FIRST_IN_CHAT = "min(place << 56 | seq) & ~(-1 << 56)"  # its seq
_OPEN_TASKS = "messages INDEXED BY open_tasks WHERE parent_id IS NOT NULL AND ended_at IS NULL"
_SCHEDULES = """
    SELECT s.id, s.agent_id, a.name, s.chat, text, timing, next_run, paused, failures, last_message, m.status, m.blocked
    FROM schedules s CROSS JOIN agents a ON a.id = s.agent_id LEFT JOIN messages m ON m.id = last_message
    WHERE a.removed_at IS NULL"""
_EVENTS = """
    SELECT seq, time, agent_id, message_id, chat, type, data, (SELECT name FROM agents WHERE id = agent_id)
    FROM events"""
_REQUESTS = """
    SELECT r.id, a.name, kind, text, tool, pattern, message_id, status, answer, r.created_at
    FROM requests r JOIN agents a ON a.id = agent_id"""


class Queries:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @property
    def blueprints(self) -> Index:
        return Index(self._db)

    def agent(self, agent_id: str) -> AgentRow | None:
        return self._first(AgentRow, f"{_AGENTS} WHERE id = ?", agent_id)

    def agent_named(self, name: str) -> AgentRow | None:
        return self._first(AgentRow, f"{_AGENTS} WHERE name = ? AND removed_at IS NULL", name)

    def agents(self, group: str | None = None) -> list[AgentRow]:
        in_group = "(?1 IS NULL OR json_extract(setup, '$.spec.group') = ?1)"
        return self._all(AgentRow, f"{_AGENTS} WHERE removed_at IS NULL AND {in_group} ORDER BY rowid", group)

    def names_from(self, prefix: str, most: int) -> list[str]:
        sql = "SELECT name FROM agents WHERE name >= ?1 AND name < ?1 || '~' AND removed_at IS NULL LIMIT ?2"
        return [name for (name,) in self._db.execute(sql, (prefix, most))]

    def trash(self) -> list[AgentRow]:
        return self._all(AgentRow, f"{_AGENTS} WHERE removed_at IS NOT NULL ORDER BY removed_at")

    def agent_working_in(self, directory: str, besides: str = "") -> AgentRow | None:
        """An agent, not removed, whose directory is this one or is below it."""
        below = "substr(json_extract(setup, '$.spec.dir') || '/', 1, length(?1) + 1) = ?1 || '/'"
        sql = f"{_AGENTS} WHERE removed_at IS NULL AND {below} AND id != ?2 LIMIT 1"
        return self._first(AgentRow, sql, directory, besides)

    def tokens(self) -> dict[str, Token]:
        """By their digests."""
        rows = self._db.execute("SELECT digest, name, scope, created_at FROM tokens ORDER BY rowid")
        return {digest: Token(*fields) for digest, *fields in rows}

    def children(self, agent_id: str) -> list[AgentRow]:
        return self._all(AgentRow, f"{_AGENTS} WHERE parent_id = ? AND removed_at IS NULL ORDER BY rowid", agent_id)

    def ancestors(self, agent_id: str) -> list[str]:
        """Their ids, the parent first."""
        sql = """
            WITH RECURSIVE line (id) AS (SELECT ? UNION SELECT parent_id FROM agents JOIN line USING (id))
            SELECT id FROM line WHERE id IS NOT NULL"""
        return [found for (found,) in self._db.execute(sql, (agent_id,))][1:]

    def message(self, message_id: str) -> MessageRow | None:
        return self._first(MessageRow, f"{_MESSAGES} WHERE m.id = ?", message_id)

    def message_keyed(self, agent_id: str, key: str) -> MessageRow | None:
        return self._first(MessageRow, f"{_MESSAGES} WHERE agent_id = ? AND key = ?", agent_id, key)

    def message_keyed_in_fleet(self, key: str) -> MessageRow | None:
        return self._first(MessageRow, f"{_MESSAGES} WHERE fleet_key = ?", key)

    def status_of(self, message_id: str) -> str | None:
        row = self._db.execute("SELECT status FROM messages WHERE id = ?", (message_id,)).fetchone()
        return row[0] if row else None

    def count_by_status(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT status, count(*) FROM messages GROUP BY status"))

    def open_messages(self, agent_id: str) -> list[MessageRow]:
        return self._messages_among(f"SELECT seq FROM {_OPEN} AND agent_id = ?", agent_id)

    def last_open(self, agent_id: str) -> MessageRow | None:
        return next(iter(self._messages_among(f"SELECT max(seq) FROM {_OPEN} AND agent_id = ?", agent_id)), None)

    def head(self, agent_id: str, chat: str) -> MessageRow | None:
        """The message that a chat is on, or will take next."""
        first = f"SELECT seq FROM {_OPEN} AND agent_id = ? AND chat = ? ORDER BY place, seq LIMIT 1"
        return next(iter(self._messages_among(first, agent_id, chat)), None)

    def heads(self, agent_id: str | None = None) -> list[MessageRow]:
        """The head of each chat that has one: of an agent, or of the whole fleet."""
        if agent_id is None:
            return self._messages_among(f"SELECT {_FIRST_IN_CHAT} FROM {_OPEN} GROUP BY agent_id, chat")
        return self._messages_among(f"SELECT {_FIRST_IN_CHAT} FROM {_OPEN} AND agent_id = ? GROUP BY chat", agent_id)

    def at_place(self, agent_id: str, chat: str, place: Place) -> list[MessageRow]:
        there = f"SELECT seq FROM {_OPEN} AND agent_id = ? AND chat = ? AND place = ?"
        return self._messages_among(there, agent_id, chat, place)

    def running(self, agent_id: str) -> list[MessageRow]:
        return self._messages_among(f"SELECT seq FROM {_OPEN} AND agent_id = ? AND status = 'running'", agent_id)

    def open_tasks(self, message_id: str) -> list[MessageRow]:
        """What this message has asked of children, and is still to hear of."""
        return self._messages_among(f"SELECT seq FROM {_OPEN_TASKS} AND parent_id = ?", message_id)

    def dependencies(self, message_id: str) -> list[MessageRow]:
        """What this message is to come after."""
        ids = "SELECT after_id FROM dependencies WHERE message_id = ?"
        return self._messages_among(f"SELECT seq FROM messages WHERE id IN ({ids})", message_id)

    def dependants(self, message_id: str) -> list[MessageRow]:
        ids = "SELECT message_id FROM dependencies WHERE after_id = ?"
        return self._messages_among(f"SELECT seq FROM messages WHERE id IN ({ids}) AND ended_at IS NULL", message_id)

    def waiting_for(self, agent_id: str) -> list[MessageRow]:
        """The messages that are still to hear from this agent, as parents or dependants."""
        theirs = f"FROM {_OPEN} AND agent_id = ?1"
        dependants = f"SELECT message_id FROM dependencies WHERE after_id IN (SELECT id {theirs})"
        ids = f"SELECT parent_id {theirs} UNION {dependants}"
        return self._messages_among(f"SELECT seq FROM messages WHERE id IN ({ids}) AND ended_at IS NULL", agent_id)

    def first_message(self, agent_id: str) -> MessageRow | None:
        return next(iter(self._messages_among("SELECT min(seq) FROM messages WHERE agent_id = ?", agent_id)), None)

    def awaited_work(self, agent_id: str) -> list[MessageRow]:
        """An agent's ok messages whose work a dependant has yet to take in."""
        waiting = "SELECT id FROM messages INDEXED BY open_messages WHERE ended_at IS NULL AND must_take_in"
        ids = f"SELECT after_id FROM dependencies WHERE message_id IN ({waiting})"
        return self._messages_among(
            f"SELECT seq FROM messages WHERE id IN ({ids}) AND +agent_id = ? AND status = 'ok'", agent_id
        )

    def hides_its_cost(self, agent_id: str) -> MessageRow | None:
        """A message of unknown cost, if none has had a known one since the agent was last changed."""
        changed = next(self.events_backwards(agent_id, None, [AgentChanged]), None)
        since = "FROM messages WHERE agent_id = ?1 AND seq > ?2 AND ended_at IS NOT NULL"
        sql = f"SELECT max(seq) {since} AND cost_usd IS NULL AND NOT EXISTS (SELECT 1 {since} AND cost_usd > 0)"
        return next(iter(self._messages_among(sql, agent_id, changed.seq if changed else 0)), None)

    def agents_at_work_in(self, directory: str, most: int) -> list[AgentRow]:
        """Those that may write there."""
        busy = f"id IN (SELECT DISTINCT agent_id FROM {_OPEN}) AND NOT stopped"
        there = "json_extract(setup, '$.spec.dir') = ? AND json_extract(setup, '$.spec.approval') != 'readonly'"
        return self._all(AgentRow, f"{_AGENTS} WHERE {busy} AND {there} LIMIT ?", directory, most)

    def agents_with_no_program(self) -> list[AgentRow]:
        return self._all(AgentRow, f"{_AGENTS} WHERE exited IS NOT NULL AND removed_at IS NULL AND NOT stopped")

    def agents_due_to_start(self) -> list[AgentRow]:
        return self._all(AgentRow, f"{_AGENTS} WHERE start_is_due AND removed_at IS NULL AND NOT stopped")

    def spent(self, column: Literal["day", "grp"], value: str) -> float:
        sql = f"SELECT total(counted_usd) FROM ledger WHERE {column} = ?"
        spent: float = self._db.execute(sql, (value,)).fetchone()[0]
        return spent

    def costs(self, by: Literal["agent", "group", "day"], group: str | None, agent_id: str | None) -> list[Cost]:
        key, name = {"agent": ("agent_id", "agent"), "group": ("grp", "nullif(grp, '')"), "day": ("day", "day")}[by]
        totals = (f"iif(count({n}) = count(*), sum({n}), NULL)" for n in ("input_tokens", "output_tokens", "cost_usd"))
        of_agent = "(SELECT {} FROM agents WHERE id = agent_id)".format
        cap = f"""{of_agent("json_extract(setup, '$.spec.budget_usd')")}, {of_agent("family_usd")}"""
        sql = f"""
            SELECT {name}, {", ".join(totals)}, total(known_usd), {cap if by == "agent" else "NULL, NULL"} FROM ledger
            WHERE grp = coalesce(?, grp) AND agent_id = coalesce(?, agent_id) GROUP BY {key} ORDER BY 1"""
        return self._costs(sql, group, agent_id)

    def message_costs(self, group: str | None, agent_id: str | None) -> list[Cost]:
        sql = """
            SELECT m.id, m.input_tokens, m.output_tokens, m.cost_usd, coalesce(m.cost_usd, 0), NULL,
                m.cost_usd + children_usd
            FROM agents a JOIN messages m ON a.id = agent_id
            WHERE (?1 IS NULL OR json_extract(a.setup, '$.spec.group') = ?1) AND a.id = coalesce(?2, a.id)
                AND NOT is_command ORDER BY seq"""
        return self._costs(sql, group, agent_id)

    def count_queued(self, agent_id: str) -> int:
        sql = f"SELECT count(*) FROM {_OPEN} AND agent_id = ? AND status = 'queued'"
        count: int = self._db.execute(sql, (agent_id,)).fetchone()[0]
        return count

    def count_open(self, agent_id: str) -> int:
        count: int = self._db.execute(f"SELECT count(*) FROM {_OPEN} AND agent_id = ?", (agent_id,)).fetchone()[0]
        return count

    def count_open_below(self, agent_id: str) -> int:
        """Of all its children."""
        sql = f"SELECT count(*) FROM {_OPEN} AND agent_id IN (SELECT id FROM agents WHERE parent_id = ?)"
        count: int = self._db.execute(sql, (agent_id,)).fetchone()[0]
        return count

    def request(self, request_id: str) -> Request | None:
        return next(iter(self._requests("WHERE r.id = ?", request_id)), None)

    def open_requests(self) -> list[Request]:
        return self._requests("WHERE status = 'open' ORDER BY r.created_at")

    def open_requests_of(self, agent_id: str) -> list[Request]:
        return self._requests("WHERE status = 'open' AND agent_id = ?", agent_id)

    def schedule(self, schedule_id: str) -> ScheduleRow | None:
        return self._first(ScheduleRow, f"{_SCHEDULES} AND s.id = ?", schedule_id)

    def schedules(self, agent_id: str | None) -> list[ScheduleRow]:
        if agent_id is None:
            return self._all(ScheduleRow, f"{_SCHEDULES} ORDER BY s.rowid")
        return self._all(ScheduleRow, f"{_SCHEDULES} AND s.agent_id = ? ORDER BY s.rowid", agent_id)

    def has_schedules(self) -> bool:
        return self._db.execute("SELECT 1 FROM schedules LIMIT 1").fetchone() is not None

    def next_schedule(self) -> ScheduleRow | None:
        """The one that is due first, of those whose last run is over."""
        free = "next_run IS NOT NULL AND (m.id IS NULL OR m.ended_at IS NOT NULL)"
        return self._first(ScheduleRow, f"{_SCHEDULES} AND {free} ORDER BY next_run LIMIT 1")

    def last_note(self, agent_id: str, incarnation: str) -> int:
        sql = "SELECT noted_number FROM agents WHERE id = ? AND noted_incarnation = ?"
        row = self._db.execute(sql, (agent_id, incarnation)).fetchone()
        return row[0] if row else 0

    def last_seq(self) -> int:
        seq: int = self._db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0]
        return seq

    def fact_at(self, seq: int, kind: type[F]) -> F:
        (data,) = self._db.execute("SELECT data FROM events WHERE seq = ?", (seq,)).fetchone()
        return msgspec.json.decode(data, type=kind)

    def history(self, agent_id: str, chat: str, kinds: Collection[type[Fact]], since: int) -> Events:
        return self._events(
            f"agent_id = ? AND chat = ? AND seq >= ? AND {_of_kind(kinds)} ORDER BY seq", agent_id, chat, since
        )

    def landmark(self, agent_id: str, chat: str, kind: type[F]) -> F | None:
        """A chat's last compaction or consolidation."""
        sql = """
            SELECT max(seq) FROM events INDEXED BY chat_landmarks
            WHERE type IN ('chat.compacted', 'memory.consolidated') AND agent_id = ? AND chat = ? AND type = ?"""
        (seq,) = self._db.execute(sql, (agent_id, chat, kind.type)).fetchone()
        return self.fact_at(seq, kind) if seq else None

    def events_after(self, seq: int, agent_id: str | None, message: MessageRow | None) -> Iterator[EventRow]:
        if message:
            where = "seq BETWEEN ? AND ? AND agent_id = ? AND chat = ? AND message_id = ?"
            span = max(seq + 1, message.seq), message.ended_seq or 2**63 - 1
            return self._events(f"{where} ORDER BY seq", *span, message.agent_id, message.chat, message.id)
        if agent_id:
            return self._events("seq > ? AND agent_id = ? ORDER BY seq", seq, agent_id)
        return self._events("seq > ? ORDER BY seq", seq)

    def events_backwards(self, agent_id: str, chat: str | None, kinds: Collection[type[Fact]]) -> Iterator[EventRow]:
        where, values = ("agent_id = ? AND chat = ?", (agent_id, chat)) if chat else ("agent_id = ?", (agent_id,))
        return self._events(f"{where} AND {_of_kind(kinds)} ORDER BY seq DESC", *values)

    def events_before(self, seq: int, agent_id: str, kinds: Collection[type[Fact]] | None) -> Iterator[EventRow]:
        """The newest first."""
        of_kind = "true" if kinds is None else _of_kind(kinds)
        return self._events(f"agent_id = ? AND seq < ? AND {of_kind} ORDER BY seq DESC", agent_id, seq)

    def events_between(self, after: int, until: int, kinds: Collection[type[Fact]]) -> Iterator[EventRow]:
        return self._events(f"seq > ? AND seq <= ? AND {_of_kind(kinds)} ORDER BY seq", after, until)

    def last_fact_until(
        self, seq: int, agent_id: str, message_id: str | None, kinds: Collection[type[Fact]]
    ) -> Fact | None:
        """Of a message, or of the agent itself."""
        first = "coalesce((SELECT seq FROM messages WHERE id = ?1), 0)"
        where = f"message_id IS ?1 AND agent_id = ?2 AND seq BETWEEN {first} AND ?3 AND {_of_kind(kinds)}"
        found = list(self._events(f"{where} ORDER BY seq DESC LIMIT 1", message_id, agent_id, seq))
        return found[0].fact if found else None

    def last_seq_before(self, time: float) -> int:
        """By bisection, since times rise with seq and have no index."""

        def time_from(seq: int) -> float:
            found: float = self._db.execute("SELECT time FROM events WHERE seq >= ? LIMIT 1", (seq,)).fetchone()[0]
            return found

        return bisect_left(range(1, self.last_seq() + 1), time, key=time_from)

    def facts_backwards(self, message: MessageRow, kinds: Collection[type[Fact]]) -> Iterator[Fact]:
        where = f"seq > ? AND agent_id = ? AND chat = ? AND message_id = ? AND {_of_kind(kinds)} ORDER BY seq DESC"
        return (event.fact for event in self._events(where, message.seq, message.agent_id, message.chat, message.id))

    def _events(self, clause: str, *values: object) -> Events:
        cursor = self._db.execute(f"{_EVENTS} WHERE {clause}", values)
        try:
            yield from (EventRow(*row) for row in cursor)
        finally:
            cursor.close()

    def _messages_among(self, seqs: str, *values: object) -> list[MessageRow]:
        return self._all(MessageRow, f"{_MESSAGES} WHERE m.seq IN ({seqs}) ORDER BY m.seq", *values)

    def _requests(self, clause: str, *values: object) -> list[Request]:
        rows = self._db.execute(f"{_REQUESTS} {clause}", values)
        return [Request(**dict(zip(Request.__struct_fields__, row, strict=True))) for row in rows]

    def _costs(self, sql: str, *values: object) -> list[Cost]:
        return [Cost(**dict(zip(Cost.__struct_fields__, row, strict=True))) for row in self._db.execute(sql, values)]

    def _all(self, shape: type[R], sql: str, *values: Any) -> list[R]:
        return [msgspec.convert(row, shape, strict=False) for row in self._db.execute(sql, values)]

    def _first(self, shape: type[R], sql: str, *values: object) -> R | None:
        return next(iter(self._all(shape, sql, *values)), None)


def _of_kind(kinds: Collection[type[Fact]]) -> str:
    return f"type IN ({', '.join(repr(kind.type) for kind in kinds)})"
