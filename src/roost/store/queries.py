"""The reads of agents, messages, requests, schedules and events."""

import sqlite3
from bisect import bisect_left
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from roost.core.events import AgentChanged, EventData
from roost.core.views import Request, Token
from roost.store.blueprints import BlueprintIndex
from roost.store.rows import AgentRow, EventRow, MessageRow, QueuePosition, ScheduleRow

R = TypeVar("R", bound=msgspec.Struct)
F = TypeVar("F", bound=EventData)
Events = Generator[EventRow, None, None]

_AGENTS = """
    SELECT id, name, setup, stopped, last_ended, outcome, input_tokens, output_tokens, cost_usd, created_at,
        active_at, removed_at, session, exited,
        EXISTS (SELECT 1 FROM messages INDEXED BY unread_messages WHERE agent_id = agents.id AND unread),
        parent_id, (SELECT name FROM agents parent WHERE parent.id = agents.parent_id),
        is_set_up, restarts, family_usd, warnings, read_at, known_usd, estimated_usd, notional_usd,
        EXISTS (SELECT 1 FROM messages INDEXED BY failures WHERE agent_id = agents.id AND failure),
        work, weakened, pull, note, plan
    FROM agents"""
# The time on its turn's stopwatch, which the store exposes to SQL. With none, as after a crash, the last saved time.
SECONDS_USED = "coalesce(iif(claimed, stopwatch({id}), NULL), seconds_used)"
_MESSAGES = f"""
    SELECT m.seq, m.id, agent_id, chat, status, claimed, suspicion, blocked, blocked_on, blocked_until, request_id,
        {SECONDS_USED.format(id="m.id")}, steps, m.input_tokens, m.output_tokens, m.cost_usd, m.created_at, ended_at,
        ended_seq, m.setup, a.name, a.stopped, json_extract(a.setup, '$.spec.kind'),
        place, m.parent_id, host_id, schedule_id, has_news, is_command, is_task, must_take_in,
        NOT is_set_up AND json_extract(a.setup, '$.spec.setup') NOTNULL AND json_extract(a.setup, '$.tree') NOTNULL,
        work_commit, children_usd, check_status, failed_checks, m.restarts,
        json_extract(a.setup, '$.spec.group'), m.warnings, m.known_usd, m.estimated_usd, m.notional_usd,
        cause, service, tries, broken_tries, waiting_since, failure, retry_id, has_replies, m.weakened, a.work,
        turn, models, before_seq NOTNULL, has_audio
    FROM messages m JOIN agents a ON a.id = agent_id AND NOT erasing"""
_GROUP, _DIR = "json_extract(setup, '$.spec.group')", "json_extract(setup, '$.spec.dir')"  # as they are indexed
_OPEN = "messages INDEXED BY open_messages WHERE ended_at IS NULL"
_FIRST_IN_CHAT = "min(place << 56 | seq) & ~(-1 << 56)"  # the seq of the message that is first by place, then by seq
_OPEN_TASKS = "messages INDEXED BY open_tasks WHERE parent_id IS NOT NULL AND ended_at IS NULL"
_UNDONE = """EXISTS (
    SELECT 1 FROM undone WHERE (undone.agent_id, half, undone.chat) = ({0}.agent_id, '{1}', {0}.chat)
        AND {2} BETWEEN first AND last)""".format
WORK_IS_UNDONE = _UNDONE("messages", "files", "ended_seq")
_IS_IN_CONVERSATION = f"NOT {_UNDONE('events', 'conversation', 'seq')}"
_SCHEDULES = """
    SELECT s.id, s.agent_id, a.name, s.chat, text, timing, next_run, paused, failures, last_message, m.status,
        m.blocked, quiet
    FROM schedules s CROSS JOIN agents a ON a.id = s.agent_id LEFT JOIN messages m ON m.id = last_message
    WHERE a.removed_at IS NULL"""
_EVENTS = """
    SELECT seq, time, agent_id, message_id, chat, type, data, (SELECT name FROM agents WHERE id = agent_id)
    FROM events"""
_REQUESTS = """
    SELECT r.id, a.name, kind, text, tool, pattern, message_id, status, answer, r.created_at
    FROM requests r JOIN agents a ON a.id = agent_id"""


class Queries:
    """Reads the database through one connection. `Store.read` passes one to each query."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    @property
    def blueprints(self) -> BlueprintIndex:
        return BlueprintIndex(self._db)

    # Agents

    def agent(self, agent_id: str) -> AgentRow | None:
        return self._first(AgentRow, f"{_AGENTS} WHERE id = ?", agent_id)

    def agent_named(self, name: str) -> AgentRow | None:
        return self._first(AgentRow, f"{_AGENTS} WHERE name = ? AND removed_at IS NULL", name)

    def agents(self, group: str | None = None) -> list[AgentRow]:
        return self.agents_at(self.positions(group))

    def positions(self, group: str | None, offset: int = 0, limit: int | None = None) -> list[int]:
        """Returns the rowids of one page of agents, oldest first. This reads only an index."""
        sql = f"SELECT rowid FROM {_listed(group)} ORDER BY rowid LIMIT ? OFFSET ?"
        return [position for (position,) in self._db.execute(sql, (group, limit or -1, offset))]

    def agents_at(self, positions: Sequence[int]) -> list[AgentRow]:
        there = "rowid IN (SELECT value FROM json_each(?)) AND +removed_at IS NULL ORDER BY rowid"
        return self._all(AgentRow, f"{_AGENTS} WHERE {there}", str(list(positions)))

    def count_agents(self, group: str | None) -> int:
        return self._count(_listed(group), group)

    def names_starting_with(self, prefix: str, limit: int) -> list[str]:
        begins = "name >= ?1 AND name < ?1 || '~' AND removed_at IS NULL"
        sql = f"SELECT name FROM agents INDEXED BY agent_names WHERE {begins} LIMIT ?2"
        return [name for (name,) in self._db.execute(sql, (prefix, limit))]

    def trash(self) -> list[AgentRow]:
        return self._all(AgentRow, f"{_AGENTS} WHERE removed_at IS NOT NULL AND NOT erasing ORDER BY removed_at")

    def in_trash(self, which: str) -> AgentRow | None:
        """Finds an agent in the trash by id, or else the last one removed of that name."""
        removed = f"{_AGENTS} WHERE removed_at IS NOT NULL AND NOT erasing"
        by_name = f"{removed} AND name = ? ORDER BY removed_at DESC, rowid DESC LIMIT 1"
        return self._first(AgentRow, f"{removed} AND id = ?", which.lower()) or self._first(AgentRow, by_name, which)

    def removed_from_pods(self) -> list[AgentRow]:
        removed = "removed_at IS NOT NULL AND json_extract(setup, '$.spec.runtime') = 'kubernetes' AND NOT erasing"
        return self._all(AgentRow, f"{_AGENTS} INDEXED BY removed_from_pods WHERE {removed} ORDER BY removed_at")

    def agents_working_in(self, directory: str) -> list[AgentRow]:
        """Returns the agents, not removed, whose directory is this one or is below it."""
        below = f"{_DIR} >= ?1 AND {_DIR} < ?1 || '0' AND ({_DIR} = ?1 OR {_DIR} >= ?1 || '/')"  # 0 follows /
        return self._all(AgentRow, f"{_AGENTS} INDEXED BY directories WHERE removed_at IS NULL AND {below}", directory)

    def agent_working_in(self, directory: str, besides: str = "") -> AgentRow | None:
        return next((agent for agent in self.agents_working_in(directory) if agent.id != besides), None)

    def users_of(self, directory: str, besides: str) -> list[AgentRow]:
        """Returns the agents, not removed, whose `dir` or `data_dir` would be deleted with this directory."""
        data = "json_extract(setup, '$.spec.data_dir')"
        below = f"{data} IS NOT NULL AND substr({data} || '/', 1, length(?1) + 1) = ?1 || '/'"
        sql = f"{_AGENTS} INDEXED BY data_directories WHERE removed_at IS NULL AND {below}"
        users = (*self.agents_working_in(directory), *self._all(AgentRow, sql, directory))
        return [agent for agent in users if agent.id != besides]

    def agents_with_a_data_dir(self) -> list[AgentRow]:
        """Returns the agents that were given a `data_dir`, including those in the trash."""
        given = "json_extract(setup, '$.spec.data_dir') IS NOT NULL"
        return self._all(AgentRow, f"{_AGENTS} INDEXED BY data_directories WHERE {given}")

    def children(self, agent_id: str) -> list[AgentRow]:
        return self._all(AgentRow, f"{_AGENTS} WHERE parent_id = ? AND removed_at IS NULL ORDER BY rowid", agent_id)

    def ancestors(self, agent_id: str) -> list[str]:
        """Returns the ids of an agent's ancestors, the parent first."""
        sql = """
            WITH RECURSIVE line (id) AS (SELECT ? UNION SELECT parent_id FROM agents JOIN line USING (id))
            SELECT id FROM line WHERE id IS NOT NULL"""
        return [found for (found,) in self._db.execute(sql, (agent_id,))][1:]

    def agents_at_work_in(self, directory: str, limit: int) -> list[AgentRow]:
        """Returns the agents that have an open message and may write in this directory."""
        busy = f"id IN (SELECT DISTINCT agent_id FROM {_OPEN}) AND removed_at IS NULL AND NOT stopped"
        there = f"{_DIR} = ? AND json_extract(setup, '$.spec.approval') != 'readonly'"
        sql = f"{_AGENTS} INDEXED BY directories WHERE {busy} AND {there} LIMIT ?"
        return self._all(AgentRow, sql, directory, limit)

    def agents_that_may_restart(self) -> list[AgentRow]:
        """Returns the agents whose program has ended, and that have a restart policy or are Python agents."""
        ended = "exited IS NOT NULL AND removed_at IS NULL AND NOT stopped"
        may = "json_extract(setup, '$.spec.restart_policy') != 'never' OR json_extract(setup, '$.spec.kind') = 'python'"
        return self._all(AgentRow, f"{_AGENTS} INDEXED BY restartable WHERE {ended} AND ({may})")

    def agents_due_to_start(self) -> list[AgentRow]:
        due = "start_is_due AND removed_at IS NULL AND NOT stopped"
        return self._all(AgentRow, f"{_AGENTS} INDEXED BY due_starts WHERE {due}")

    # Messages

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
        """Counts messages by status. Nearly all are ok, and those are counted without being read."""
        bad = "messages INDEXED BY bad_ends WHERE ended_at IS NOT NULL AND status != 'ok'"
        sql = " UNION ALL ".join(f"SELECT status, count(*) FROM {some} GROUP BY status" for some in (_OPEN, bad))
        counts = dict(self._db.execute(sql))
        return counts | {"ok": self._count("messages") - sum(counts.values())}

    def open_messages(self, agent_id: str) -> list[MessageRow]:
        return self._messages_among(f"SELECT seq FROM {_OPEN} AND agent_id = ?", agent_id)

    def with_open_messages(self, agent_ids: Sequence[str]) -> set[str]:
        sql = f"SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM {_OPEN} AND agent_id = value)"
        return {agent_id for (agent_id,) in self._db.execute(sql, (msgspec.json.encode(agent_ids).decode(),))}

    def last_open(self, agent_id: str) -> MessageRow | None:
        return self._message_at(f"SELECT max(seq) FROM {_OPEN} AND agent_id = ?", agent_id)

    def head(self, agent_id: str, chat: str) -> MessageRow | None:
        """Returns the message that a chat is on, or will take next."""
        first = f"SELECT seq FROM {_OPEN} AND agent_id = ? AND chat = ? ORDER BY place, seq LIMIT 1"
        return self._message_at(first, agent_id, chat)

    def heads(self, agent_id: str | None = None) -> list[MessageRow]:
        """Returns the head of each chat that has one: of an agent, or of the whole fleet."""
        if agent_id is None:
            return self._messages_among(f"SELECT {_FIRST_IN_CHAT} FROM {_OPEN} GROUP BY agent_id, chat")
        return self._messages_among(f"SELECT {_FIRST_IN_CHAT} FROM {_OPEN} AND agent_id = ? GROUP BY chat", agent_id)

    def at_position(self, agent_id: str, chat: str, place: QueuePosition) -> list[MessageRow]:
        there = f"SELECT seq FROM {_OPEN} AND agent_id = ? AND chat = ? AND place = ?"
        return self._messages_among(there, agent_id, chat, place)

    def running(self, agent_id: str) -> list[MessageRow]:
        return self._messages_among(f"SELECT seq FROM {_OPEN} AND agent_id = ? AND status = 'running'", agent_id)

    def open_tasks(self, message_id: str) -> list[MessageRow]:
        """Returns the tasks that this message has given to children, and that have not ended."""
        return self._messages_among(f"SELECT seq FROM {_OPEN_TASKS} AND parent_id = ?", message_id)

    def dependencies(self, message_id: str) -> list[MessageRow]:
        """Returns the messages that this one is to come after."""
        ids = "SELECT after_id FROM dependencies WHERE message_id = ?"
        return self._messages_among(f"SELECT seq FROM messages WHERE id IN ({ids})", message_id)

    def dependants(self, message_id: str) -> list[MessageRow]:
        ids = "SELECT message_id FROM dependencies WHERE after_id = ?"
        return self._messages_among(f"SELECT seq FROM messages WHERE id IN ({ids}) AND ended_at IS NULL", message_id)

    def dependants_from(self, failed: MessageRow) -> list[MessageRow]:
        """Returns the dependants that never ran, of a failed message and of the later ones in its chat."""
        its_chat = "SELECT id FROM messages WHERE agent_id = ? AND chat = ? AND seq >= ? AND (ended_at OR NOT is_retry)"
        ids = f"SELECT message_id FROM dependencies WHERE after_id IN ({its_chat})"
        never_ran = "status = 'queued' OR status = 'cancelled' AND +failure"
        sql = f"SELECT seq FROM messages WHERE id IN ({ids}) AND ({never_ran})"
        return self._messages_among(sql, failed.agent_id, failed.chat, failed.seq)

    def retry_behind(self, message: MessageRow) -> MessageRow | None:
        """Returns the last open retry in the message's chat that is younger than the message."""
        sql = f"SELECT max(seq) FROM {_OPEN} AND agent_id = ? AND chat = ? AND seq > ? AND is_retry"
        return self._message_at(sql, message.agent_id, message.chat, message.seq)

    def waiting_for(self, agent_id: str) -> list[MessageRow]:
        """Returns the open messages that wait for this agent, as parents or dependants."""
        theirs = f"FROM {_OPEN} AND agent_id = ?1"
        dependants = f"SELECT message_id FROM dependencies WHERE after_id IN (SELECT id {theirs})"
        ids = f"SELECT parent_id {theirs} UNION {dependants}"
        return self._messages_among(f"SELECT seq FROM messages WHERE id IN ({ids}) AND ended_at IS NULL", agent_id)

    def first_message(self, agent_id: str) -> MessageRow | None:
        return self._message_at("SELECT min(seq) FROM messages WHERE agent_id = ?", agent_id)

    def message_after(self, message: MessageRow) -> MessageRow | None:
        return self._message_at(
            "SELECT min(seq) FROM messages WHERE agent_id = ? AND seq > ?", message.agent_id, message.seq
        )

    def task_of(self, agent_id: str) -> MessageRow | None:
        """Returns the agent's first message that is no command, or else the one that last took its place.

        A message that is undone counts only if all are.
        """
        first = "SELECT min(seq) FROM messages WHERE agent_id = ? AND NOT is_command"
        task = self._message_at(f"{first} AND NOT {WORK_IS_UNDONE}", agent_id) or self._message_at(first, agent_id)
        while task and task.retry_id:
            task = self.message(task.retry_id)
        return task

    def last_checked(self, agent_id: str) -> MessageRow | None:
        checked = f"agent_id = ? AND check_status NOTNULL AND NOT {WORK_IS_UNDONE}"
        return self._message_at(f"SELECT max(seq) FROM messages WHERE {checked}", agent_id)

    def is_undone(self, message_id: str) -> bool:
        """Whether a rewind has undone the message's changes and outcome."""
        return bool(self._count(f"messages WHERE id = ? AND {WORK_IS_UNDONE}", message_id))

    def awaited_work(self, agent_id: str) -> list[MessageRow]:
        """Returns an agent's ok messages whose work a dependant has yet to take in."""
        waiting = "SELECT id FROM messages INDEXED BY taking_in WHERE must_take_in AND ended_at IS NULL"
        ids = f"SELECT after_id FROM dependencies WHERE message_id IN ({waiting})"
        return self._messages_among(
            f"SELECT seq FROM messages WHERE id IN ({ids}) AND +agent_id = ? AND status = 'ok'", agent_id
        )

    def unpriced_message(self, agent_id: str) -> MessageRow | None:
        """Returns a message of unknown cost, if none has had a known cost since the agent was last changed."""
        last = "SELECT max(seq) FROM messages WHERE agent_id = ? AND ended_at IS NOT NULL AND"
        (priced,) = self._db.execute(f"{last} cost_usd > 0", (agent_id,)).fetchone()
        sql = "SELECT max(seq) FROM events WHERE agent_id = ? AND seq > ? AND type = ?"
        (changed,) = self._db.execute(sql, (agent_id, priced or 0, AgentChanged.type)).fetchone()
        if priced and not changed:
            return None
        return self._message_at(f"{last} cost_usd IS NULL AND seq > ?", agent_id, changed or 0)

    def failures(self, agent_id: str) -> list[MessageRow]:
        """Returns the agent's messages that ended badly, and that nobody has acted on."""
        return self._messages_among(
            "SELECT seq FROM messages INDEXED BY failures WHERE agent_id = ? AND failure", agent_id
        )

    def waiting_since(self, service: str) -> float | None:
        """Returns when the first of the messages that wait for this service began to wait."""
        sql = f"SELECT min(waiting_since) FROM {_OPEN} AND service = ?"
        since: float | None = self._db.execute(sql, (service,)).fetchone()[0]
        return since

    def count_queued(self, agent_id: str) -> int:
        return self._count(f"{_OPEN} AND agent_id = ? AND status = 'queued'", agent_id)

    def count_open(self, agent_id: str) -> int:
        return self._count(f"{_OPEN} AND agent_id = ?", agent_id)

    def count_open_below(self, agent_id: str) -> int:
        """Counts the open messages of all the agent's children."""
        return self._count(f"{_OPEN} AND agent_id IN (SELECT id FROM agents WHERE parent_id = ?)", agent_id)

    # Requests, schedules, tokens and servers

    def request(self, request_id: str) -> Request | None:
        return next(iter(self._requests("WHERE r.id = ?", request_id)), None)

    def open_requests(self) -> list[Request]:
        return self._requests("WHERE status = 'open' ORDER BY r.created_at")

    def open_requests_of(self, agent_id: str) -> list[Request]:
        return self._requests("WHERE status = 'open' AND agent_id = ?", agent_id)

    def schedule(self, schedule_id: str) -> ScheduleRow | None:
        return self._first(ScheduleRow, f"{_SCHEDULES} AND s.id = ?", schedule_id)

    def added_schedules(self, agent_id: str) -> list[ScheduleRow]:
        """Returns those that count towards the limit. The heartbeat follows from the spec, and does not."""
        return [schedule for schedule in self.schedules(agent_id) if not schedule.is_heartbeat]

    def schedules(self, agent_id: str | None) -> list[ScheduleRow]:
        if agent_id is None:
            return self._all(ScheduleRow, f"{_SCHEDULES} ORDER BY s.rowid")
        return self._all(ScheduleRow, f"{_SCHEDULES} AND s.agent_id = ? ORDER BY s.rowid", agent_id)

    def has_schedules(self) -> bool:
        return self._db.execute("SELECT 1 FROM schedules LIMIT 1").fetchone() is not None

    def next_schedule(self) -> ScheduleRow | None:
        """Returns the schedule that is due first, of those whose last run is over."""
        free = "next_run IS NOT NULL AND (m.id IS NULL OR m.ended_at IS NOT NULL)"
        return self._first(ScheduleRow, f"{_SCHEDULES} AND {free} ORDER BY next_run LIMIT 1")

    def tokens(self) -> dict[str, Token]:
        """Returns the API tokens by their digests."""
        rows = self._db.execute("SELECT digest, name, scope, created_at FROM tokens ORDER BY rowid")
        return {digest: Token(*fields) for digest, *fields in rows}

    def servers(self) -> set[str]:
        """Returns the base URLs that have ever answered a model call."""
        return {url for (url,) in self._db.execute("SELECT url FROM servers")}

    # Events

    def last_note(self, agent_id: str, incarnation: str) -> int:
        """Returns the number of the last note logged from this incarnation of the agent's worker."""
        sql = "SELECT noted_number FROM agents WHERE id = ? AND noted_incarnation = ?"
        row = self._db.execute(sql, (agent_id, incarnation)).fetchone()
        return row[0] if row else 0

    def last_seq(self) -> int:
        seq: int = self._db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0]
        return seq

    def data_at(self, seq: int, kind: type[F]) -> F:
        (data,) = self._db.execute("SELECT data FROM events WHERE seq = ?", (seq,)).fetchone()
        return msgspec.json.decode(data, type=kind)

    def history(self, agent_id: str, chat: str, kinds: Collection[type[EventData]], since: int) -> Events:
        """Yields a chat's events of these kinds from `since` on, but for those that a rewind has undone."""
        where = f"agent_id = ? AND chat = ? AND seq >= ? AND {_of_kind(kinds)} AND {_IS_IN_CONVERSATION}"
        return self._events(f"{where} ORDER BY seq", agent_id, chat, since)

    def last_marker(self, agent_id: str, chat: str, kind: type[F]) -> F | None:
        """Returns a chat's last compaction or consolidation that a rewind has not undone."""
        sql = f"""
            SELECT max(seq) FROM events INDEXED BY chat_landmarks
            WHERE type IN ('chat.compacted', 'memory.consolidated') AND agent_id = ? AND chat = ? AND type = ?
                AND {_IS_IN_CONVERSATION}"""
        (seq,) = self._db.execute(sql, (agent_id, chat, kind.type)).fetchone()
        return self.data_at(seq, kind) if seq else None

    def events_after(self, seq: int, agent_id: str | None, message: MessageRow | None) -> Iterator[EventRow]:
        if message:
            where = "seq BETWEEN ? AND ? AND agent_id = ? AND chat = ? AND message_id = ?"
            span = max(seq + 1, message.seq), message.ended_seq or 2**63 - 1
            return self._events(f"{where} ORDER BY seq", *span, message.agent_id, message.chat, message.id)
        if agent_id:
            return self._events("seq > ? AND agent_id = ? ORDER BY seq", seq, agent_id)
        return self._events("seq > ? ORDER BY seq", seq)

    def events_backwards(
        self, agent_id: str, chat: str | None, kinds: Collection[type[EventData]]
    ) -> Iterator[EventRow]:
        where, values = ("agent_id = ? AND chat = ?", (agent_id, chat)) if chat else ("agent_id = ?", (agent_id,))
        return self._events(f"{where} AND {_of_kind(kinds)} ORDER BY seq DESC", *values)

    def data_since(self, agent_id: str, seq: int, kinds: Collection[type[EventData]]) -> list[EventData]:
        """Returns the data of an agent's events of these kinds after `seq`, oldest first."""
        where = f"agent_id = ? AND seq > ? AND {_of_kind(kinds)} ORDER BY seq"
        return [event.payload for event in self._events(where, agent_id, seq)]

    def recent_events(self, agent_id: str, kind: type[EventData], among: int) -> Iterator[EventRow]:
        """Yields the events of one kind among an agent's last `among` events, newest first."""
        first = "coalesce((SELECT seq FROM events WHERE agent_id = ?1 ORDER BY seq DESC LIMIT 1 OFFSET ?2), 0)"
        return self._events(
            f"agent_id = ?1 AND seq > {first} AND type = ?3 ORDER BY seq DESC", agent_id, among, kind.type
        )

    def events_before(self, seq: int, agent_id: str, kinds: Collection[type[EventData]] | None) -> Iterator[EventRow]:
        """Yields an agent's events before `seq`, newest first."""
        of_kind = "true" if kinds is None else _of_kind(kinds)
        return self._events(f"agent_id = ? AND seq < ? AND {of_kind} ORDER BY seq DESC", agent_id, seq)

    def events_between(self, after: int, until: int, kinds: Collection[type[EventData]]) -> Iterator[EventRow]:
        return self._events(f"seq > ? AND seq <= ? AND {_of_kind(kinds)} ORDER BY seq", after, until)

    def last_data_until(
        self, seq: int, agent_id: str, message_id: str | None, kinds: Collection[type[EventData]]
    ) -> EventData | None:
        """Returns the last event of these kinds up to `seq`: of a message, or else of the agent itself."""
        first = "coalesce((SELECT seq FROM messages WHERE id = ?1), 0)"
        where = f"message_id IS ?1 AND agent_id = ?2 AND seq BETWEEN {first} AND ?3 AND {_of_kind(kinds)}"
        found = list(self._events(f"{where} ORDER BY seq DESC LIMIT 1", message_id, agent_id, seq))
        return found[0].payload if found else None

    def last_seq_before(self, time: float) -> int:
        """Returns the seq of the last event before `time`. It bisects, since times rise with seq and have no index."""

        def time_from(seq: int) -> float:
            found: float = self._db.execute("SELECT time FROM events WHERE seq >= ? LIMIT 1", (seq,)).fetchone()[0]
            return found

        return bisect_left(range(1, self.last_seq() + 1), time, key=time_from)

    def data_backwards(self, message: MessageRow, kinds: Collection[type[EventData]]) -> Iterator[EventData]:
        """Yields the data of a message's events of these kinds, newest first."""
        where = f"seq > ? AND agent_id = ? AND chat = ? AND message_id = ? AND {_of_kind(kinds)} ORDER BY seq DESC"
        return (event.payload for event in self._events(where, message.seq, message.agent_id, message.chat, message.id))

    def _events(self, clause: str, *values: object) -> Events:
        cursor = self._db.execute(f"{_EVENTS} WHERE {clause}", values)
        try:
            yield from (EventRow(*row) for row in cursor)
        finally:
            cursor.close()

    def _messages_among(self, seqs: str, *values: object) -> list[MessageRow]:
        return self._all(MessageRow, f"{_MESSAGES} WHERE m.seq IN ({seqs}) ORDER BY m.seq", *values)

    def _message_at(self, seq: str, *values: object) -> MessageRow | None:
        return next(iter(self._messages_among(seq, *values)), None)

    def _count(self, rows: str, *values: object) -> int:
        count: int = self._db.execute(f"SELECT count(*) FROM {rows}", values).fetchone()[0]
        return count

    def _requests(self, clause: str, *values: object) -> list[Request]:
        rows = self._db.execute(f"{_REQUESTS} {clause}", values)
        return [Request(**dict(zip(Request.__struct_fields__, row, strict=True))) for row in rows]

    def _all(self, shape: type[R], sql: str, *values: Any) -> list[R]:
        return [msgspec.convert(row, shape, strict=False) for row in self._db.execute(sql, values)]

    def _first(self, shape: type[R], sql: str, *values: object) -> R | None:
        return next(iter(self._all(shape, sql, *values)), None)


def filter_by(column: str, value: str | None) -> str:
    """Returns a condition with one parameter, `value`, that passes every row if that is None.

    Unlike `coalesce`, it can use an index.
    """
    return "? IS NULL" if value is None else f"{column} = ?"


def _listed(group: str | None) -> str:
    return f"agents WHERE removed_at IS NULL AND {filter_by(_GROUP, group)}"


def _of_kind(kinds: Collection[type[EventData]]) -> str:
    return f"type IN ({', '.join(repr(kind.type) for kind in kinds)})"
