"""The outbox: the posts that are to go to outlets, and what became of the recent ones."""

import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from roost.core import limits
from roost.store.queries import Queries

State = Literal["waiting", "sent", "failed", "dropped"]


class Address(NamedTuple):
    """Where a post goes."""

    outlet: str
    lane: str  # a chat's name, else the outlet's again. The posts of one lane leave in order.
    thread: str = ""


class PostRow(NamedTuple):
    """One post in the outbox."""

    id: int
    outlet: str
    lane: str
    thread: str
    cause: str
    agent_id: str | None
    request_id: str | None
    edits: int | None  # the post that it replaces
    created_at: float
    state: State
    attempts: int
    not_before: float  # as the service has asked
    error: str | None
    reference: str | None  # the service's own, once it is sent
    body: str

    @property
    def address(self) -> Address:
        return Address(self.outlet, self.lane, self.thread)


class OutletHealth(NamedTuple):
    """How an outlet's recent posts have fared."""

    waiting: int
    failed: int
    last_sent: float | None
    error: str | None  # of the last attempt, or of a post that is still being tried


_POSTS = f"SELECT {', '.join(PostRow._fields)} FROM outbox"
_OF_OPEN_REQUEST = "EXISTS (SELECT 1 FROM requests WHERE id = request_id AND status = 'open')"


class Outbox:
    """Reads and writes the outbox, and the senders and threads of outside chats."""

    def __init__(self, within: Queries) -> None:
        self._db = within._db

    def add(
        self,
        to: Address,
        cause: str,
        bodies: Sequence[str],
        *,
        agent_id: str | None = None,
        request_id: str | None = None,
        edits: int | None = None,
    ) -> None:
        """Queues the posts for one cause, unless the outlet has had that cause already."""
        if self.has(to.outlet, cause):
            return
        columns = "outlet, lane, thread, cause, agent_id, request_id, edits, created_at, body"
        rows = [(*to, cause, agent_id, request_id, edits, time.time(), body) for body in bodies]
        self._db.executemany(f"INSERT INTO outbox ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._trim(to.outlet)

    def add_tried(self, to: Address, cause: str, body: str, error: str | None) -> None:
        """Records a post that was sent ahead of the queue, and is not to be tried again."""
        columns = "outlet, lane, thread, cause, body, state, error, attempts, created_at, tried_at"
        row = *to, cause, body, "failed" if error else "sent", error, 1, time.time(), time.time()
        self._all(f"INSERT INTO outbox ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        self._trim(to.outlet)

    def _trim(self, outlet: str) -> None:
        """Keeps the outbox within its limit. The oldest posts are given up first, and requests last of all."""
        waiting = "outlet = ? AND state = 'waiting' ORDER BY request_id IS NULL, id DESC LIMIT -1 OFFSET ?"
        for (cause,) in self._all(f"SELECT cause FROM outbox WHERE {waiting}", outlet, limits.OUTBOX_POSTS):
            self.give_up(outlet, cause, "failed", f"the outbox was at its limit of {limits.OUTBOX_POSTS:,} posts")
        past = "SELECT id FROM outbox WHERE outlet = ? AND state != 'waiting' ORDER BY id DESC LIMIT -1 OFFSET ?"
        needed = f"{_OF_OPEN_REQUEST} OR id IN (SELECT edits FROM outbox WHERE state = 'waiting' AND edits)"
        self._all(f"DELETE FROM outbox WHERE id IN ({past}) AND NOT ({needed})", outlet, limits.OUTBOX_POSTS)

    def note_sent(self, post_id: int, reference: str | None) -> None:
        sent = "state = 'sent', attempts = attempts + 1, tried_at = ?, error = NULL, reference = ?"
        self._all(f"UPDATE outbox SET {sent} WHERE id = ?", time.time(), reference, post_id)

    def note_error(self, post_id: int, error: str, retry_after: float) -> None:
        tried = "attempts = attempts + 1, tried_at = ?1, not_before = ?1 + ?2, error = ?3"
        self._all(f"UPDATE outbox SET {tried} WHERE id = ?4", time.time(), retry_after, error, post_id)

    def rewrite(self, post_id: int, body: str) -> None:
        self._all("UPDATE outbox SET body = ? WHERE id = ?", body, post_id)

    def give_up(self, outlet: str, cause: str, state: State, why: str) -> None:
        """Gives up all waiting posts of one cause, so that no button follows a text with a part missing."""
        left = "outlet = ? AND cause = ? AND state = 'waiting'"
        self._all(f"UPDATE outbox SET state = ?, error = ? WHERE {left}", state, why, outlet, cause)

    def has(self, outlet: str, cause: str) -> bool:
        return bool(self._all("SELECT 1 FROM outbox WHERE outlet = ? AND cause = ? LIMIT 1", outlet, cause))

    def post(self, post_id: int) -> PostRow | None:
        return next(iter(self._posts("id = ?", post_id)), None)

    def sent_as(self, lane: str, reference: str) -> PostRow | None:
        """Returns the post that a chat knows by this reference. Only the recent ones are remembered."""
        return next(iter(self._posts("lane = ? AND reference = ? ORDER BY id DESC LIMIT 1", lane, reference)), None)

    def lanes(self) -> list[str]:
        return [lane for (lane,) in self._all("SELECT DISTINCT lane FROM outbox WHERE state = 'waiting'")]

    def first_in(self, lane: str) -> PostRow | None:
        return next(iter(self._posts("lane = ? AND state = 'waiting' ORDER BY id LIMIT 1", lane)), None)

    def of_request(self, request_id: str) -> list[PostRow]:
        return self._posts("request_id = ? ORDER BY id", request_id)

    def open_questions(self, lane: str) -> list[PostRow]:
        questions = "SELECT id FROM requests WHERE status = 'open' AND kind = 'question'"
        return self._posts(f"request_id IN ({questions}) AND +lane = ? ORDER BY id", lane)

    def newest(self, limit: int) -> list[PostRow]:
        return self._posts("true ORDER BY id DESC LIMIT ?", limit)[::-1]

    def health(self, outlet: str) -> OutletHealth:
        counts = "total(state = 'waiting'), total(state = 'failed'), max(iif(state = 'sent', tried_at, NULL))"
        ((waiting, failed, last_sent),) = self._all(f"SELECT {counts} FROM outbox WHERE outlet = ?", outlet)
        tried = "outlet = ? AND attempts AND state != 'dropped' ORDER BY state != 'waiting', tried_at DESC LIMIT 1"
        errors = self._all(f"SELECT error FROM outbox WHERE {tried}", outlet)
        return OutletHealth(int(waiting), int(failed), last_sent, errors[0][0] if errors else None)

    def keep_sender(self, chat: str, sender: str) -> None:
        self._all("INSERT OR IGNORE INTO chat_senders VALUES (?, ?)", chat, sender)

    def senders_in(self, chat: str) -> set[str]:
        """Returns the senders who were on the allowed list when they wrote in this chat."""
        return {sender for (sender,) in self._all("SELECT sender FROM chat_senders WHERE chat = ?", chat)}

    def keep_thread(self, schedule_id: str, agent_id: str, thread: str) -> None:
        self._all("DELETE FROM schedule_threads WHERE schedule_id NOT IN (SELECT id FROM schedules)")
        self._all("INSERT OR IGNORE INTO schedule_threads VALUES (?, ?, ?)", schedule_id, agent_id, thread)

    def thread_of(self, schedule_id: str) -> str:
        rows = self._all("SELECT thread FROM schedule_threads WHERE schedule_id = ?", schedule_id)
        return rows[0][0] if rows else ""

    def key_of(self, message_id: str) -> str:
        return self._all("SELECT key FROM messages WHERE id = ?", message_id)[0][0] or ""

    def has_key_like(self, agent_id: str, prefix: str) -> bool:
        """Returns whether the key of any of an agent's messages begins with `prefix`."""
        within = "agent_id = ?1 AND key > ?2 AND key < ?2 || char(1114111)"
        return bool(self._all(f"SELECT 1 FROM messages WHERE {within} LIMIT 1", agent_id, prefix))

    def _posts(self, clause: str, *values: object) -> list[PostRow]:
        return [PostRow(*row) for row in self._all(f"{_POSTS} WHERE {clause}", *values)]

    def _all(self, sql: str, *values: object) -> list[Any]:
        return self._db.execute(sql, values).fetchall()
