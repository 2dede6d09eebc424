"""The one place that changes state: an event is appended, and the rows that follow from it change with it."""

import sqlite3
import time

import msgspec

from roost.core import events as e
from roost.core.audio import is_audio
from roost.core.driver import Logged, Payer
from roost.core.kinds import KINDS
from roost.core.names import MAIN_CHAT
from roost.core.resolved_spec import ResolvedSpec
from roost.core.state import FAILED_STATUSES
from roost.core.text import headline
from roost.core.turns import covers
from roost.core.views import Token
from roost.store import heartbeat
from roost.store.ledger import Amounts, Ledger
from roost.store.queries import SECONDS_USED, Queries
from roost.store.rows import AgentRow, EventRow, MessageRow, QueuePosition, ScheduleRow
from roost.store.turns import TurnRows
from roost.store.work import ABOUT_WORK, WorkRows

_ADD_USAGE = """
    input_tokens = input_tokens + ?, output_tokens = output_tokens + ?, cost_usd = cost_usd + ?,
    known_usd = known_usd + ?, estimated_usd = estimated_usd + ?, notional_usd = notional_usd + ?"""
_UNBLOCK = "blocked = NULL, blocked_on = NULL, blocked_until = NULL, request_id = NULL, cause = NULL"
_SAVE_CLOCK = f"seconds_used = {SECONDS_USED.format(id='id')}"
_CLAIM = f"""
    status = 'running', place = {QueuePosition.IN_TURN}, claimed = 1, {_UNBLOCK},
    setup = (SELECT setup FROM agents WHERE id = agent_id)"""
_NEXT_TURN = """,
    turn = 1 + coalesce((SELECT max(turn) FROM messages m WHERE m.agent_id = messages.agent_id AND turn NOTNULL), 0)"""
_ADD_MODEL = "models = iif(?1 IS NULL OR instr(char(10) || models, char(10) || ?1), models, coalesce(models, '') || ?1)"
_RELEASE = f"claimed = 0, check_status = nullif(check_status, 'running'), {_UNBLOCK}, {_SAVE_CLOCK}"
_WITH_A_MAIN = ", ".join(f"'{name}'" for name, kind in KINDS.items() if kind.has_main)
_HAS_MAIN = f"json_extract(setup, '$.spec.kind') IN ({_WITH_A_MAIN})"
_FOR_A_PERSON = "parent_id IS NULL AND host_id IS NULL AND NOT is_command"


class Subject(msgspec.Struct, frozen=True):
    """What an event is about: an agent, and perhaps one of its chats or messages."""

    agent_id: str
    agent: str
    message_id: str | None = None
    chat: str | None = None

    @classmethod
    def of(cls, row: "AgentRow | MessageRow | ScheduleRow | Subject") -> "Subject":
        if isinstance(row, MessageRow):
            return cls(row.agent_id, row.agent, row.id, row.chat)
        if isinstance(row, ScheduleRow):
            return cls(row.agent_id, row.agent, None, row.chat)
        return cls(row.id, row.name) if isinstance(row, AgentRow) else row


class Transaction(Queries):
    """Reads and changes the database within one commit. `Store.write` passes one to each change."""

    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(db)
        self.emitted: list[EventRow] = []

    def emit(self, about: AgentRow | MessageRow | ScheduleRow | Subject, data: e.EventData) -> Logged:
        """Appends an event to the log, and updates the rows that follow from it."""
        subject = Subject.of(about)
        row = time.time(), subject.agent_id, subject.message_id, subject.chat, data.type, _json(data)
        sql = "INSERT INTO events (time, agent_id, message_id, chat, type, data) VALUES (?, ?, ?, ?, ?, ?)"
        event = EventRow(self._db.execute(sql, row).lastrowid, *row, subject.agent)
        self._apply_to_request(event, data)
        if isinstance(data, e.Spending):
            self._spend(event, data)
        if isinstance(data, ABOUT_WORK):
            WorkRows(self).apply(event, data)
        if subject.message_id:
            self._apply_to_message(event, data)
        elif subject.chat:
            self._apply_to_chat(event, data)
        else:
            self._apply_to_agent(event, data)
        self.emitted.append(event)
        return Logged(event.seq or 0, event.time, data)

    def add_token(self, digest: str, token: Token) -> None:
        self._db.execute("INSERT INTO tokens VALUES (?, ?, ?, ?)", (digest, token.name, token.scope, token.created_at))

    def remove_token(self, name: str) -> None:
        self._db.execute("DELETE FROM tokens WHERE name = ?", (name,))

    def mark_noted(self, agent_id: str, incarnation: str, number: int) -> None:
        """Records how far a worker's notes have been read, in the transaction that logs them."""
        self._run(
            "UPDATE agents SET noted_incarnation = ?, noted_number = ? WHERE id = ?", incarnation, number, agent_id
        )

    def save_clock(self, message_id: str) -> None:
        """Saves the time that a running turn has used, so that it outlasts a crash."""
        self._run(f"UPDATE messages SET {_SAVE_CLOCK} WHERE id = ?", message_id)

    def add_server(self, url: str) -> None:
        self._run("INSERT OR IGNORE INTO servers VALUES (?)", url)

    def _spend(self, event: EventRow, data: e.Spending) -> None:
        spent = Amounts.of(data)
        shares = spent.known_usd, spent.estimated_usd, spent.notional_usd
        own = spent.input_tokens, spent.output_tokens, spent.cost_usd, *shares
        sql = "SELECT coalesce(json_extract(setup, '$.spec.group'), ''), json_extract(setup, '$.run') FROM agents"
        group, run = self._db.execute(f"{sql} WHERE id = ?", (event.agent_id,)).fetchone()
        self._set_agent(event, _ADD_USAGE, *own)
        self._set_message(event, f"{_ADD_USAGE}, grp = iif(grp != ?, char(10), ?)", *own, group, group)
        self._add_to_ledger(event, group, run, spent)
        if data.call_id and data.cost_usd is not None:
            Ledger(self).close_call(data.call_id)
        if spent.counted_usd:
            for agent_id in (event.agent_id, *self.ancestors(event.agent_id)):
                self._run("UPDATE agents SET family_usd = family_usd + ? WHERE id = ?", spent.counted_usd, agent_id)
        if isinstance(data, e.UsageReported) and spent.known_usd:
            self._add_to_parents(event.message_id, spent.known_usd)

    def _add_to_ledger(self, event: EventRow, group: str, run: str | None, spent: Amounts) -> None:
        payer = Payer(event.agent_id, event.chat or "", event.message_id)
        Ledger(self).add(event.time, payer, event.agent, group, run, spent)

    def _add_to_parents(self, message_id: str | None, usd: float) -> None:
        """Adds a late cost to parent messages. A call cut off by a cancellation is counted after the child's report."""
        message = self.message(message_id or "")
        while message and message.ended_at and message.parent_id:
            self._run("UPDATE messages SET children_usd = children_usd + ? WHERE id = ?", usd, message.parent_id)
            message = self.message(message.parent_id)

    def _apply_to_request(self, event: EventRow, data: e.EventData) -> None:
        match data:
            case e.RequestOpened():
                columns = "id, agent_id, message_id, kind, text, tool, pattern, created_at"
                self._run(
                    f"INSERT INTO requests ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    *(data.request, event.agent_id, event.message_id, data.kind, data.text, data.tool, data.pattern),
                    event.time,
                )
            case e.RequestClosed(request, outcome, answer):
                self._run("UPDATE requests SET status = ?, answer = ? WHERE id = ?", outcome, answer, request)

    def _apply_to_agent(self, event: EventRow, data: e.EventData) -> None:
        match data:
            case e.AgentCreated(resolved, parent):
                sql = "INSERT INTO agents (id, name, setup, parent_id, created_at, active_at) VALUES (?,?,?,?,?,?)"
                self._run(sql, event.agent_id, event.agent, _json(resolved), parent, event.time, event.time)
                self.blueprints.pin(event.agent_id, resolved.blueprint)
                if resolved.spec.kind_traits.has_main:
                    self._set_agent(event, "start_is_due = 1")
                if resolved.spec.heartbeat:
                    heartbeat.follow_spec(self, event, resolved)
            case e.SessionIdentified():
                self._set_agent(event, "session = ?", _json(data) if data.id else None)
            case e.ProgramStarted():
                # One whose use of a model cannot be seen may spend money between messages too.
                cost = "iif(json_extract(setup, '$.metered') IS 0, NULL, cost_usd)"
                self._set_agent(event, f"exited = NULL, start_is_due = 0, cost_usd = {cost}")
            case e.ProgramExited(detail):
                self._set_agent(event, "exited = ?, start_is_due = 0", detail)
            case e.ProgramRestarting(attempt):
                self._set_agent(event, "restarts = ?", attempt)
            case e.AgentWarned(warnings):
                self._set_agent(event, "warnings = ?", _json(warnings))
            case e.AgentRaised():
                self._set_agent(event, "warnings = ?", _json([data.told]))
            case e.AgentChanged(resolved):
                self._set_agent(event, "setup = ?", _json(resolved))
                self.blueprints.pin(event.agent_id, resolved.blueprint)
                self._change_running(event.agent_id, resolved)
                heartbeat.follow_spec(self, event, resolved)
            case e.AgentStopped():
                self._set_agent(event, "stopped = 1, restarts = 0, start_is_due = 0")
            case e.AgentStarted():
                self._set_agent(event, f"stopped = 0, restarts = 0, start_is_due = {_HAS_MAIN}")
            case e.AgentRemoved():
                self._set_agent(event, "removed_at = ?", event.time)
                self._run("UPDATE messages SET fleet_key = NULL WHERE agent_id = ?", event.agent_id)
            case e.AgentRestored(name):
                self._set_agent(
                    event, f"removed_at = NULL, name = ?, start_is_due = {_HAS_MAIN} AND exited IS NULL", name
                )
                self.blueprints.mark_added(event.agent_id)
            case e.NoteLeft(text=text):
                self._set_agent(event, "note = ?", event.data if text else None)
            case e.Rewound():
                TurnRows(self).apply(event.agent_id, data)
                plans = self.events_backwards(event.agent_id, None, [e.PlanSet])
                kept = next((one.payload for one in plans if not covers(data.conversation, one.chat, one.seq)), None)
                self._set_agent(event, "plan = ?", _json(kept.steps) if isinstance(kept, e.PlanSet) else None)
            case e.AgentRead(through, chat):
                seen = "unread AND agent_id = ? AND unread <= ? AND chat = coalesce(?, chat)"
                self._run(f"UPDATE messages SET unread = 0 WHERE {seen}", event.agent_id, through, chat)
                self._run("UPDATE agents SET read_at = ? WHERE id = ?", event.time, event.agent_id)

    def _change_running(self, agent_id: str, resolved: ResolvedSpec) -> None:
        """Applies a change of spec to running messages, which keep the spec that they began with except as below."""

        def change(changes: str, which: str, *values: object) -> None:
            running = f"agent_id = ? AND ended_at IS NULL AND {which}"
            self._run(f"UPDATE messages SET {changes} WHERE {running}", *values, agent_id)

        # Lowering the budget is how a person stops a runaway turn.
        change("setup = json_set(setup, '$.spec.budget_usd', ?)", "true", resolved.spec.budget_usd)
        # The change may be what unblocks the message. A check that is due stays due.
        check = "coalesce(?, iif(check_status = 'running', json_extract(setup, '$.spec.check'), NULL))"
        needs_fixing = "(blocked != 'external_wait' AND blocked_until IS NOT NULL OR cause IS NOT NULL)"
        change(f"setup = json_set(?, '$.spec.check', {check})", needs_fixing, _json(resolved), resolved.spec.check)
        change("setup = json_set(setup, '$.spec.max_wait', ?)", "true", resolved.spec.max_wait)
        if not resolved.spec.kind_traits.runs_in_worker:  # a turn that waits for a key may never get one
            model = f"setup = json_set(setup, '$.endpoint', json(?), '$.spec.model', ?), {_UNBLOCK}"
            change(model, "blocked = 'authentication' AND cause IS NULL", _json(resolved.endpoint), resolved.spec.model)

    def _apply_to_chat(self, event: EventRow, data: e.EventData) -> None:
        match data:
            case e.MemoryFailed(error):
                self._set_agent(event, "warnings = ?", _json([f"its memory could not be updated: {error}"]))
            case e.ScheduleAdded(schedule, text, timing, next_run, quiet):
                sql = "INSERT INTO schedules (id, agent_id, chat, text, timing, next_run, quiet) VALUES (?,?,?,?,?,?,?)"
                self._run(sql, schedule, event.agent_id, event.chat, text, _json(timing), next_run, quiet)
            case e.ScheduleMoved(schedule, next_run, paused):
                moved = "next_run = ?, paused = ?, failures = iif(paused IS NULL, failures, 0)"
                self._run(f"UPDATE schedules SET {moved} WHERE id = ?", next_run, paused, schedule)
            case e.ScheduleRemoved(schedule):
                self._run("DELETE FROM schedules WHERE id = ?", schedule)

    def _apply_to_message(self, event: EventRow, data: e.EventData) -> None:
        if e.shows_an_answer(data):
            answered = "service = NULL, tries = 0, broken_tries = 0, waiting_since = NULL, waited_for = NULL"
            self._run(f"UPDATE messages SET {answered} WHERE id = ? AND waiting_since", event.message_id)
        match data:
            case e.ToolFinished():
                self._run("UPDATE messages SET suspicion = 0 WHERE id = ? AND suspicion", event.message_id)
            case e.ModelReplied(model=model):
                self._set_message(event, f"steps = steps + 1, suspicion = 0, {_ADD_MODEL}", model and f"{model}\n")
            case e.DependenciesChanged(after):
                self._run("DELETE FROM dependencies WHERE message_id = ?", event.message_id)
                self._add_dependencies(event, after)
            case e.CheckDue():
                self._set_message(event, f"check_status = 'running', {_UNBLOCK}")
            case e.CommandFinished("check", ok=ok, weakened=weakened):
                checked = "check_status = ?, failed_checks = failed_checks + ?"
                status = "passed" if ok else "failed"
                self._set_message(event, checked, "weakened" if weakened else status, not ok)
            case e.CommandFinished("setup", ok=True):
                self._set_agent(event, "is_set_up = 1")
            case e.WorkSaved(commit):
                self._set_message(event, "work_commit = ?", commit)
            case e.WorkTakenIn():
                self._set_message(event, "must_take_in = 0")
            case e.RestartDue(attempt):
                self._set_message(event, "restarts = ?", attempt)
            case e.MessageQueued():
                self._insert_message(event, data)
            case e.MessageStarted(command=command):
                self._set_message(event, f"{_CLAIM}, started_seq = ?{'' if command else _NEXT_TURN}", event.seq)
                note = "note = iif(json_extract(note, '$.chat') = ?, NULL, note)"
                sql = f"UPDATE agents SET warnings = NULL, {note} WHERE id = ? AND coalesce(warnings, note) NOTNULL"
                self._run(sql, None if command else event.chat, event.agent_id)
            case e.CheckpointSaved(when) | e.CheckpointFailed(when):
                self._set_message(event, f"{when}_seq = ?", event.seq)
            case e.FollowUpStarted():
                self._set_message(event, f"{_CLAIM}, has_news = 0")
            case e.MessageJoined(host):
                self._set_message(event, "status = 'running', place = ?, host_id = ?", QueuePosition.JOINED, host)
            case e.MessageWarned(warnings):
                message = self.message(event.message_id or "")
                merged = _json(list(dict.fromkeys([*(message.warnings if message else ()), *warnings])))
                self._set_message(event, "warnings = ?", merged)
                self._set_agent(event, "warnings = ?", merged)
            case e.MessageTold():
                self._set_message(event, "unread = ?", event.seq)
            case e.PlanSet(steps):
                self._set_agent(event, "plan = ?", _json(steps) if steps else None)
            case e.TurnEnded(waiting_on=waiting_on):
                place = QueuePosition.AWAITING if waiting_on else QueuePosition.NEXT
                changes = f"place = ?, suspicion = 0, unread = iif({_FOR_A_PERSON}, ?, unread), {_RELEASE}"
                self._set_message(event, changes, place, event.seq)
                if waiting_on:
                    self._block(event, "external_wait", waiting_on)
            case e.ChildReported():
                self._set_message(
                    event, "has_news = 1, has_replies = 1, children_usd = children_usd + ?", data.known_usd
                )
                # The child went on with this message's clock, which has stood still since its turn ended.
                due = f"place = {QueuePosition.NEXT}, seconds_used = max(seconds_used, ?), {_UNBLOCK}"
                between_turns = f"id = ? AND place != {QueuePosition.IN_TURN} AND request_id IS NULL"
                self._run(f"UPDATE messages SET {due} WHERE {between_turns}", data.seconds_used, event.message_id)
            case e.MessageResumed():
                resumed = f"claimed = 1, place = {QueuePosition.IN_TURN}, suspicion = ?, {_UNBLOCK}"
                self._set_message(event, resumed, data.suspicion)
            case e.MessageSetAside():
                self._set_message(event, f"place = {QueuePosition.AWAITING}")
            case e.MessagePaused():
                self._set_message(event, f"claimed = 0, {_SAVE_CLOCK}")
            case e.MessageBlocked(reason, detail, until):
                self._block(event, reason, detail, until=until)
                if data.cause:
                    self._wait(event, data)
            case e.RequestOpened(automatic=False):
                self._block(event, data.kind, f"{data.request}: {headline(data.text, 200)}", request=data.request)
            case e.RequestClosed(request):
                was_set_aside = f"place = {QueuePosition.AWAITING} AND request_id = ?"
                self._set_message(
                    event, f"place = iif({was_set_aside}, {QueuePosition.NEXT}, place), {_UNBLOCK}", request
                )
            case e.MessageReleased():
                self._set_message(event, _UNBLOCK)
            case e.MessageEnded():
                self._end_message(event, data)

    def _insert_message(self, event: EventRow, data: e.MessageQueued) -> None:
        parent = self.message(data.parent) if data.parent else None
        retried = self.message(data.retry_of) if data.retry_of else None
        has_audio = data.command is None and any(is_audio(file.path) for file in data.attachments)
        row = {
            "seq": event.seq,
            "id": event.message_id,
            "agent_id": event.agent_id,
            "chat": event.chat,
            "key": data.key,
            "fleet_key": data.fleet_key,
            "created_at": event.time,
            "parent_id": data.parent,
            "schedule_id": data.schedule,
            "is_command": data.command is not None,
            "is_retry": retried is not None,
            "is_task": bool(data.spawned or data.parent or data.schedule or (retried and retried.is_task)),
            "must_take_in": bool(data.after),
            "has_replies": bool(data.after),
            "has_audio": has_audio,
            # Audio is transcribed before a turn, so it cannot join one.
            "place": QueuePosition.NEXT if data.steer and not has_audio else QueuePosition.QUEUED,
            "seconds_used": parent.seconds_used if parent else 0,  # so max_time covers children too
        }
        self._run(f"INSERT INTO messages ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values())
        self._add_dependencies(event, data.after)
        if data.schedule:
            self._run("UPDATE schedules SET last_message = ? WHERE id = ?", event.message_id, data.schedule)
        elif retried:
            self._run("UPDATE messages SET failure = 0, retry_id = ? WHERE id = ?", event.message_id, retried.id)
            earlier_runs = "agent_id = ? AND failure AND schedule_id = ? AND seq < ?"
            sql = f"UPDATE messages INDEXED BY failures SET failure = 0 WHERE {earlier_runs}"
            self._run(sql, event.agent_id, retried.schedule_id, retried.seq)
        elif not data.command:  # whoever sends this has had the chance to see the earlier failures
            in_view = "agent_id = ? AND failure AND ? IN (chat, ?)"
            sql = f"UPDATE messages INDEXED BY failures SET failure = 0 WHERE {in_view}"
            if not self._db.execute(sql, (event.agent_id, event.chat, MAIN_CHAT)).rowcount:
                return
        self._settle_outcome(event)

    def _add_dependencies(self, event: EventRow, after: tuple[str, ...]) -> None:
        for after_id in after:
            self._run("INSERT INTO dependencies VALUES (?, ?)", after_id, event.message_id)

    def _end_message(self, event: EventRow, ended: e.MessageEnded) -> None:
        status = ended.status
        unread = f"unread = iif({_FOR_A_PERSON} AND ?, ?, unread)"
        # A retry that is cancelled has fixed nothing.
        failure = "failure = (? OR is_retry AND ?) AND host_id IS NULL AND NOT is_command"
        end = f"status = ?, ended_at = ?, ended_seq = ?, setup = NULL, {unread}, {failure}, {_RELEASE}"
        has_failed = status in FAILED_STATUSES or ended.cause == "dependency"
        is_cancelled = status == "cancelled"
        is_news = not (is_cancelled or ended.silent)
        self._set_message(event, end, status, event.time, event.seq, is_news, event.seq, has_failed, is_cancelled)
        sql = """SELECT is_command, schedule_id, before_seq IS NULL AND last_ended NOTNULL
            FROM messages m JOIN agents a ON a.id = agent_id WHERE m.id = ?"""
        is_command, schedule, only_read = self._db.execute(sql, (event.message_id,)).fetchone()
        if not (is_command or (ended.silent and only_read)):  # `wait` still gives the last real reply
            self._settle_outcome(event, (status, event.message_id))
        if schedule and not is_cancelled and not ended.outage:
            self._run("UPDATE schedules SET failures = iif(?, 0, failures + 1) WHERE id = ?", status == "ok", schedule)

    def _settle_outcome(self, event: EventRow, otherwise: tuple[object, ...] | None = None) -> None:
        """Sets the agent's outcome to its oldest failure that nobody has acted on, or else to `otherwise`."""
        sql = "SELECT status, id FROM messages INDEXED BY failures WHERE agent_id = ? AND failure LIMIT 1"
        if outcome := self._db.execute(sql, (event.agent_id,)).fetchone() or otherwise:
            self._set_agent(event, "outcome = ?, last_ended = ?", *outcome)

    def _wait(self, event: EventRow, data: e.MessageBlocked) -> None:
        """Records a wait for a service.

        Another service or reason starts a new wait, so that waiting for a person does not use up max_wait.
        """
        since = "waiting_since = iif(service IS ?1 AND waited_for IS ?2, waiting_since, ?3)"
        tries = "tries = max(tries, ?4), broken_tries = broken_tries + (?4 AND ?5 = 'broken_reply')"
        sql = f"UPDATE messages SET {since}, {tries}, service = ?1, waited_for = ?2, cause = ?5 WHERE id = ?6"
        self._run(sql, data.service, data.reason, event.time, data.tries, data.cause, event.message_id)

    def _block(
        self, event: EventRow, reason: str, detail: str, *, until: float | None = None, request: str | None = None
    ) -> None:
        block = "claimed = 0, suspicion = 0, blocked = ?, blocked_on = ?, blocked_until = ?, request_id = ?"
        self._set_message(event, f"{block}, cause = NULL, {_SAVE_CLOCK}", reason, detail, until, request)

    def _set_agent(self, event: EventRow, changes: str, *values: object) -> None:
        self._run(f"UPDATE agents SET {changes}, active_at = ? WHERE id = ?", *values, event.time, event.agent_id)

    def _set_message(self, event: EventRow, changes: str, *values: object) -> None:
        self._run(f"UPDATE messages SET {changes} WHERE id = ?", *values, event.message_id)

    def _run(self, sql: str, *values: object) -> None:
        self._db.execute(sql, values)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
