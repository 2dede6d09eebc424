"""Fills the outbox, in the commit of the event that is the cause. So none is lost, and no old one is told."""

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
from roost.supervisor.features.outbound import wording
from roost.supervisor.features.outbound.causes import News, news_of, pause_after
from roost.supervisor.features.outbound.origins import origin_of

TELLING = {
    *(e.RequestOpened.type, e.RequestClosed.type, e.MessageBlocked.type, e.StateChanged.type),
    *(e.MessageTold.type, e.TurnEnded.type, e.MessageEnded.type),
    *(e.ProgramRestarting.type, e.ProgramExited.type, e.AgentRaised.type, e.ScheduleAdded.type, e.ScheduleMoved.type),
}

log = logging.getLogger(__name__)


def tell(config: Config, mask: Callable[[str], str], db: Transaction) -> None:
    """Runs on the store's thread, after each change."""
    for event in db.emitted:
        if event.type in TELLING:
            try:
                _OutboxWriter(config, mask, db).tell(event, event.payload)
            except Exception as error:  # a bug here must not cost the work itself
                if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                    raise  # the disk or the file has failed, and SQLite may have rolled back
                log.exception("event %s could not be posted", event.seq)


def tell_of_stall(config: Config, mask: Callable[[str], str], stalled: EventRow, db: Transaction) -> None:
    """A program that needs a person before it can take a message leaves no event. Each supervisor finds that anew."""
    if (message := db.message(stalled.message_id or "")) and not message.ended_at:
        data = msgspec.json.decode(stalled.data)
        blocked = e.MessageBlocked(data["reason"], data["error"])
        _OutboxWriter(config, mask, db).tell(stalled, blocked)


def address_of(name: str, config: Config) -> Address:
    """Of a notification target."""
    return Address(f"notify.{name}", config.notify[name].chat or f"notify.{name}")


class _OutboxWriter:
    def __init__(self, config: Config, mask: Callable[[str], str], db: Transaction) -> None:
        self._config = config
        self._mask = mask
        self._db = db
        self._outbox = Outbox(db)

    def tell(self, event: EventRow, data: e.EventData) -> None:
        if isinstance(data, e.RequestClosed):
            return self._settle(event, data)
        if isinstance(data, e.ScheduleAdded):
            return self._keep_thread(event, data)
        message = self._db.message(event.message_id) if event.message_id else None
        if isinstance(data, e.StateChanged) and data.reason:
            message = self._db.head(event.agent_id, MAIN_CHAT)  # which is what it holds up
        origin = origin_of(self._db, message, self._config) if message else None
        if message and origin:
            self._reply(event, data, message, origin)
        if news := news_of(self._db, event, data, message):
            news = news._replace(text=self._mask(news.text))
            if origin and news.cause in ("needs_person", "waiting"):
                key = f"{news.key}:{origin.lane}" if news.key.startswith("outage:") else news.key  # each chat is told
                self._add(event, origin, key, wording.encoded(_posts(news)), news.request)
            self._notify(event, news, origin)
        return None

    def _notify(self, event: EventRow, news: News, origin: Address | None) -> None:
        for name, target in self._config.notify.items():
            to = address_of(name, self._config)
            if news.cause not in target.on or (origin and origin.lane == to.lane):
                continue
            if target.group and not (
                (agent := self._db.agent(event.agent_id)) and agent.resolved.spec.group == target.group
            ):
                continue
            bodies = wording.encoded(_posts(news)) if target.chat else [_notice(event, news)]
            self._add(event, to, news.key, bodies, news.request)

    def _reply(self, event: EventRow, data: e.EventData, message: MessageRow, origin: Address) -> None:
        def say(text: str, cause: str = "") -> None:
            # A reply may be what the message tool has sent already, or what an earlier turn ended with.
            cause = cause or f"{message.id}:{sha256(text.strip().encode(errors='replace')).hexdigest()[:16]}"
            if isinstance(data, e.MessageTold) and self._outbox.has(origin.outlet, cause):
                cause = f"event:{event.seq}"  # the tool has said that it was sent
            posts = wording.plain(self._mask(text), f"`roost messages {message.agent}` has them")
            self._add(event, origin, cause, wording.encoded(posts))

        if isinstance(data, e.MessageTold):
            say(f"{message.agent}: {data.text}" if message.parent_id else data.text)
        if not isinstance(data, e.TurnEnded | e.MessageEnded) or message.parent_id or message.host_id:
            return
        if any(other.type == e.ResumeDue.type and other.message_id == message.id for other in self._db.emitted):
            return  # it has not ended, and a wait is told of as such
        if data.status == "cancelled":
            if not any(other.type == e.MessageQueued.type for other in self._db.emitted):  # /stop has its own reply
                say(f"[Cancelled: {data.error}]", f"cancelled:{origin.lane}:{self._db.emitted[0].seq}")
        elif data.status == "ok":
            say(data.reply or f"[{message.agent} finished, and gave no reply]")
        else:
            ending = f"[{message.agent} ended {data.status}: {data.error}]{pause_after(self._db, message)}"
            if isinstance(data, e.TurnEnded):
                ending = f"[A turn ended {data.status}: {data.error}. {message.agent} goes on.]"
            say(f"{data.reply or ''}\n\n{ending}")

    def _settle(self, event: EventRow, closed: e.RequestClosed) -> None:
        """What has not left stays here, and what has loses its buttons. One may be leaving just now."""
        for row in self._outbox.of_request(closed.request):
            self._outbox.give_up(row.outlet, row.cause, "dropped", f"its request was {closed.outcome} first")
            if row.lane != row.outlet and (post := wording.decoded(row.body)).buttons:
                bodies = wording.encoded([wording.settled(post, closed)])
                self._outbox.add(row.address, f"settled:{row.id}", bodies, agent_id=event.agent_id, edits=row.id)

    def _keep_thread(self, event: EventRow, added: e.ScheduleAdded) -> None:
        """The cron tool's result is in the same commit, and says which message it worked for."""
        for other in self._db.emitted:
            if other.type == e.ToolFinished.type and (message := self._db.message(other.message_id or "")):
                origin = origin_of(self._db, message, self._config)
                if origin and origin.thread:
                    self._outbox.keep_thread(added.schedule, event.agent_id, origin.thread)

    def _add(
        self, event: EventRow, to: Address, cause: str, bodies: list[str], request: e.RequestOpened | None = None
    ) -> None:
        self._outbox.add(to, cause, bodies, agent_id=event.agent_id, request_id=request.request if request else None)


def _posts(news: News) -> list[Post]:
    if news.request:
        return wording.asking(news.title, news.text, news.request)
    return wording.plain(f"{news.title}\n{clipped(news.text, limits.CHAT_NOTICE_CHARS, news.advice)}")


def _notice(event: EventRow, news: News) -> str:
    notice = Notice(
        id=new_id("n"),
        cause=news.cause,
        time=event.time,
        title=news.title,
        text=clipped(news.text, limits.NOTICE_CHARS),
        advice=news.advice,
        agent=event.agent,
        status=news.status,
        message=event.message_id,
        request=news.request.request if news.request else None,
    )
    return msgspec.json.encode(notice).decode()
