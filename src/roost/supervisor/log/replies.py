"""Passes one agent's reply to another. Code gets all of it; a model gets both ends, and a file with all of it."""

import asyncio
import os
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from roost.core import events as e
from roost.core import limits
from roost.core.state import FinalStatus
from roost.core.text import clipped
from roost.home.layout import file_error
from roost.store.queries import Queries
from roost.store.store import Store
from roost.system.disk import write_whole

NEVER_CUT_CHARS = 1000


class PassedReply(NamedTuple):
    """The result of a message, as another agent's code receives it."""

    status: FinalStatus
    reply: str | None
    error: str | None


def for_a_model(db: Queries, message_id: str, max_chars: int, outputs: str) -> str:
    """Returns a reply, clipped for a model. `save` must have written its file before the model reads this."""
    ended = _ending(db, message_id)
    reply = (ended and ended.reply) or ""
    return clipped(reply, max(max_chars, NEVER_CUT_CHARS), f"the whole is in {_path(outputs, message_id)}")


def for_code(db: Queries, message_ids: Iterable[str], outputs: str) -> dict[str, PassedReply]:
    """Returns the results of the messages that have ended. A reply that exceeds the total size becomes an error."""
    results, room = {}, limits.CHILD_RESULTS_BYTES
    for message_id in message_ids:
        if ended := _ending(db, message_id):
            if (size := len(msgspec.json.encode(ended.reply))) <= room:
                room -= size
                results[message_id] = PassedReply(ended.status, ended.reply, ended.error)
            else:
                too_much = f"the replies are over {limits.in_units(limits.CHILD_RESULTS_BYTES)} in all"
                error = f"it ended {ended.status}, but {too_much}; this one is in {_path(outputs, message_id)}"
                results[message_id] = PassedReply("limit", None, error)
    return results


async def save(store: Store, message_ids: Iterable[str], outputs: str) -> None:
    """Writes a file for each reply that may be clipped, one at a time, since each may be large."""
    for message_id in message_ids:
        path = _path(outputs, message_id)
        if not await asyncio.to_thread(os.path.exists, path):
            ended = await store.read(lambda db: _ending(db, message_id))  # noqa: B023
            if ended and ended.reply and len(ended.reply) > NEVER_CUT_CHARS:
                await asyncio.to_thread(write, path, ended.reply)


def _ending(db: Queries, message_id: str) -> e.MessageEnded | None:
    message = db.message(message_id)
    return db.data_at(message.ended_seq, e.MessageEnded) if message and message.ended_seq else None


def _path(outputs: str, message_id: str) -> str:
    return f"{outputs}/reply-{message_id}.txt"


def write(path: str, text: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        write_whole(path, text.encode(), synced=True)
    except OSError as error:
        raise file_error(error, f"write {path}", "run `roost doctor`") from None
