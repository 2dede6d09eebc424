"""Queues posts in the same transaction as their event, so a crash cannot lose one and no old event is posted."""

import logging
import sqlite3
from collections.abc import Callable
from hashlib import sha256

import msgspec

from roost.channels.protocol import Notice, Post
from roost.config.config import Config
from roost.core import events as e
from roost.core import limits
from roost.core.names import MAIN_CHAT, new_id
from roost.core.text import clipped
from roost.store.outbox import Address, Outbox
from roost.store.rows import EventRow, MessageRow
from roost.store.transaction import Transaction
from roost.supervisor.features.outbound import formatting
from roost.supervisor.features.outbound.alerts import Alert, alert_for, schedule_pause_note
from roost.supervisor.features.outbound.origins import origin_of

POSTING_EVENTS = {
    *(e.RequestOpened.type, e.RequestClosed.type, e.MessageBlocked.type, e.StateChanged.type),
    *(e.MessageTold.type, e.AudioTranscribed.type, e.TurnEnded.type, e.MessageEnded.type),
    *(e.ProgramRestarting.type, e.ProgramExited.type, e.AgentRaised.type, e.ScheduleAdded.type, e.ScheduleMoved.type),
}

log = logging.getLogger(__name__)


def queue_posts(config: Config, mask: Callable[[str], str], db: Transaction) -> None:
    """Queue the posts for a transaction's events. Runs on the store's thread, after each change."""
    for event in db.emitted:
        if event.type in POSTING_EVENTS:
            try:
                _OutboxWriter(config, mask, db).handle(event, event.payload)
            except Exception as error:  # a bug here must not cost the work itself
                if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                    raise  # the disk or the file has failed, and SQLite may have rolled back
                log.exception("event %s could not be posted", event.seq)


def queue_stall_posts(config: Config, mask: Callable[[str], str], stalled: EventRow, db: Transaction) -> None:
    """Queue the posts for a program that needs a person before it can take a message.

    Such a stall leaves no event in the log, and each supervisor finds it anew.
    """
    if (message := db.message(stalled.message_id or "")) and not message.ended_at:
        data = msgspec.json.decode(stalled.data)
        blocked = e.MessageBlocked(data["reason"], data["error"])
        _OutboxWriter(config, mask, db).handle(stalled, blocked)


def address_of(name: str, config: Config) -> Address:
    """Return the outbox address of a notification target."""
    return Address(f"notify.{name}", config.notify[name].chat or f"notify.{name}")


class _OutboxWriter:
    def __init__(self, config: Config, mask: Callable[[str], str], db: Transaction) -> None:
        self._config = config
        self._mask = mask
        self._db = db
        self._outbox = Outbox(db)

    def handle(self, event: EventRow, data: e.EventData) -> None:
        if isinstance(data, e.RequestClosed):
            return self._close_request(event, data)
        if isinstance(data, e.ScheduleAdded):
            return self._keep_thread(event, data)
        message = self._db.message(event.message_id) if event.message_id else None
        if isinstance(data, e.StateChanged) and data.reason:
            message = self._db.head(event.agent_id, MAIN_CHAT)  # the message that this state blocks
        origin = origin_of(self._db, message, self._config) if message else None
        if message and origin:
            self._reply(event, data, message, origin)
        if alert := alert_for(self._db, event, data, message):
            alert = alert._replace(text=self._mask(alert.text))
            if origin and alert.cause in ("needs_person", "waiting"):
                key = (
                    f"{alert.key}:{origin.lane}" if alert.key.startswith("outage:") else alert.key
                )  # one for each chat
                self._add(event, origin, key, formatting.encoded(_posts(alert)), alert.request)
            self._notify(event, alert, origin)
        return None

    def _notify(self, event: EventRow, alert: Alert, origin: Address | None) -> None:
        for name, target in self._config.notify.items():
            to = address_of(name, self._config)
            if alert.cause not in target.on or (origin and origin.lane == to.lane):
                continue
            if target.group:
                agent = self._db.agent(event.agent_id)
                if not agent or agent.resolved.spec.group != target.group:
                    continue
            bodies = formatting.encoded(_posts(alert)) if target.chat else [_notice(event, alert)]
            self._add(event, to, alert.key, bodies, alert.request)

    def _reply(self, event: EventRow, data: e.EventData, message: MessageRow, origin: Address) -> None:
        """Post an agent's reply, or how its message ended, to the chat that the message came from."""

        def say(text: str = "", *, before: str = "", after: str = "", cause: str = "") -> None:
            # A reply may be what the message tool has sent already, or what an earlier turn ended with.
            whole = f"{before}{text}\n\n{after}".strip()
            cause = cause or f"{message.id}:{sha256(whole.encode(errors='replace')).hexdigest()[:16]}"
            if isinstance(data, e.MessageTold) and self._outbox.has(origin.outlet, cause):
                cause = f"event:{event.seq}"  # the tool has said that it was sent
            rest = f"`roost messages {message.agent}` has them"
            is_screen = message.kind_traits.has_screen and getattr(data, "status", None) == "unconfirmed"
            if message.is_command or is_screen:  # no model has written it
                posts = formatting.plain(self._mask(whole), rest)
            else:
                posts = formatting.rendered(self._mask(text), rest, before=before, after=self._mask(after))
            self._add(event, origin, cause, formatting.encoded(posts))

        if isinstance(data, e.MessageTold):
            say(data.text, before=f"{message.agent}: " if message.parent_id else "")
            for number, attachment in enumerate(data.attachments):
                self._add(
                    event, origin, f"file:{event.seq}:{number}", formatting.encoded([formatting.for_file(attachment)])
                )
        if isinstance(data, e.AudioTranscribed) and data.error:
            say(after=f"[Not transcribed: {data.error}]")
        if not isinstance(data, e.TurnEnded | e.MessageEnded) or message.parent_id or message.host_id:
            return
        if any(other.type == e.ResumeDue.type and other.message_id == message.id for other in self._db.emitted):
            return  # it has not ended, and a wait has its own alert
        if self._is_unreported(data, message):
            return
        if data.status == "cancelled":
            if not any(other.type == e.MessageQueued.type for other in self._db.emitted):  # /stop has its own reply
                say(after=f"[Cancelled: {data.error}]", cause=f"cancelled:{origin.lane}:{self._db.emitted[0].seq}")
        elif data.status == "ok":
            if data.reply:
                say(data.reply)
            elif not any(self._db.data_backwards(message, [e.MessageTold])):  # such as a file with no words
                say(after=f"[{message.agent} finished, and gave no reply]")
        else:
            ending = f"[{message.agent} ended {data.status}: {data.error}]{schedule_pause_note(self._db, message)}"
            if isinstance(data, e.TurnEnded):
                ending = f"[A turn ended {data.status}: {data.error}. {message.agent} goes on.]"
            say(data.reply or "", after=ending)

    def _is_unreported(self, ended: e.TurnEnded | e.MessageEnded, message: MessageRow) -> bool:
        """Whether a quiet run has nothing to say. Only its last turn can tell that it has."""
        if isinstance(ended, e.MessageEnded):
            return ended.silent
        return ended.status == "ok" and self._db.data_at(message.seq, e.MessageQueued).quiet

    def _close_request(self, event: EventRow, closed: e.RequestClosed) -> None:
        """Drop a closed request's unsent posts, and take the buttons off the rest. One may be on its way now."""
        for row in self._outbox.of_request(closed.request):
            self._outbox.give_up(row.outlet, row.cause, "dropped", f"its request was {closed.outcome} first")
            if row.lane != row.outlet and (post := formatting.decoded(row.body)).buttons:
                bodies = formatting.encoded([formatting.with_outcome(post, closed)])
                self._outbox.add(row.address, f"settled:{row.id}", bodies, agent_id=event.agent_id, edits=row.id)

    def _keep_thread(self, event: EventRow, added: e.ScheduleAdded) -> None:
        """Remember the thread in which a schedule was added. The cron tool's result, in this commit, names it."""
        for other in self._db.emitted:
            if other.type == e.ToolFinished.type and (message := self._db.message(other.message_id or "")):
                origin = origin_of(self._db, message, self._config)
                if origin and origin.thread:
                    self._outbox.keep_thread(added.schedule, event.agent_id, origin.thread)

    def _add(
        self, event: EventRow, to: Address, cause: str, bodies: list[str], request: e.RequestOpened | None = None
    ) -> None:
        self._outbox.add(to, cause, bodies, agent_id=event.agent_id, request_id=request.request if request else None)


def _posts(alert: Alert) -> list[Post]:
    if alert.request:
        return formatting.for_request(alert.title, alert.text, alert.request)
    if alert.cause in ("finished", "scheduled") and len(alert.text) <= limits.CHAT_NOTICE_CHARS:  # a whole reply
        return formatting.rendered(alert.text, before=f"{alert.title}\n")
    return formatting.plain(f"{alert.title}\n{clipped(alert.text, limits.CHAT_NOTICE_CHARS, alert.advice)}")


def _notice(event: EventRow, alert: Alert) -> str:
    notice = Notice(
        id=new_id("n"),
        cause=alert.cause,
        time=event.time,
        title=alert.title,
        text=clipped(alert.text, limits.NOTICE_CHARS),
        advice=alert.advice,
        agent=event.agent,
        status=alert.status,
        message=event.message_id,
        request=alert.request.request if alert.request else None,
    )
    return msgspec.json.encode(notice).decode()
