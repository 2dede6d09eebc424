"""Pairs people with channels: whoever first sends a one-time code in a private chat is let in.

A pairing is kept in a file, and changes nothing until its code arrives. The sender is then written to that file before
anything else, so a new supervisor finishes what a killed one began.
"""

import asyncio
import contextlib
import hmac
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from roost.channels.protocol import ChatMessage
from roost.config.outlets import ChannelConfig, parse_channel
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.outlet_setup import Pairing
from roost.home.config_edits import edit_config
from roost.home.layout import Home, file_error
from roost.store.outbox import Outbox
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.features.outbound import formatting, origins, pairing_codes, tables
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.specs.config_source import ConfigSource
from roost.system.background import Background, to_the_end
from roost.system.disk import write_whole

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

_AGAIN = "run `roost notify add` again"
_CLOCK_CHECK_S = 5.0  # a timer stands still while the machine sleeps


class Invitation(msgspec.Struct, frozen=True):
    """What a pairing is to change."""

    is_new: bool  # the config had no such channel
    keys: dict[str, Any]  # to set in the channel's table; None removes one
    owner: bool | None = None  # None leaves it to whether the person is the first
    causes: tuple[str, ...] | None = None


class _Record(msgspec.Struct):
    pairing: Pairing
    invitation: Invitation
    digest: str
    wrong_tries: dict[str, int] = {}  # by sender
    key: str = ""  # of the message that brought the code

    @property
    def is_open(self) -> bool:
        return self.pairing.state == "waiting"


class Pairings:
    """Begins, watches and finishes pairings. A channel has at most one that is open."""

    def __init__(
        self, home: Home, store: Store, source: ConfigSource, agents: Agents, on_change: Callable[[], None]
    ) -> None:
        self._home = home
        self._store = store
        self._source = source
        self._agents = agents
        self._on_change = on_change
        self._records = _read(home.pairings)  # this blocks, but there is a file only while the supervisor starts
        self._changed = asyncio.Condition()  # held for every change
        self._background = Background()

    def start(self) -> None:
        for record in self._records.values():
            self._background.start(self._watch(record))

    async def close(self) -> None:
        await self._background.cancel()

    def new_channels(self) -> dict[str, ChannelConfig]:
        """Return the channels that must listen for a code, though the config does not have them yet."""
        new = (record for record in self._records.values() if record.is_open and record.invitation.is_new)
        return {each.pairing.channel: parse_channel(each.pairing.channel, each.invitation.keys) for each in new}

    async def begin(self, channel: str, agent: str | None, invitation: Invitation) -> Pairing:
        code, expires_at = pairing_codes.new_code(), time.time() + limits.PAIRING_S
        pairing = Pairing(id=new_id("p"), channel=channel, state="waiting", expires_at=expires_at, agent=agent)
        record = _Record(pairing, invitation, pairing_codes.digest(code))

        async def begin() -> None:
            async with self._changed:
                if older := self._open_on(channel):
                    older.pairing = replace(older.pairing, state="cancelled", error="a newer code has replaced it")
                self._records[pairing.id] = record
                self._background.start(self._watch(record))
                await self._save()

        await to_the_end(begin())
        return replace(pairing, code=code)

    async def wait(self, pairing_id: str) -> Pairing:
        record = self._find(pairing_id)
        async with self._changed:
            await self._changed.wait_for(lambda: not record.is_open)
        return record.pairing

    async def cancel(self, pairing_id: str) -> Pairing:
        """Cancel a pairing, unless its code has arrived. Returns it as it has ended."""
        record = self._find(pairing_id)
        async with self._changed:
            if record.is_open and not record.key:
                await to_the_end(self._update(record, state="cancelled", error="it was cancelled"))
        return await self.wait(pairing_id)

    async def take(self, channel: str, incoming: ChatMessage) -> bool:
        """Deal with a message if it holds a code, right or wrong. Such a message must go no further."""
        if not (code := pairing_codes.code_in(incoming.text)):
            return False
        async with self._changed:
            record, key = self._open_on(channel), origins.key_for(channel, incoming)
            if record and not record.key and time.time() < record.pairing.expires_at:
                await to_the_end(self._try(record, code, incoming))
            if all(record.key != key for record in self._records.values()):
                await self._tell_of_bad_code(channel, incoming)
        return True

    async def _try(self, record: _Record, code: str, incoming: ChatMessage) -> None:
        if (tries := record.wrong_tries.get(incoming.sender, 0)) >= limits.PAIRING_TRIES:
            return
        if not hmac.compare_digest(pairing_codes.digest(code), record.digest):
            record.wrong_tries[incoming.sender] = tries + 1
            if sum(record.wrong_tries.values()) < limits.PAIRING_TRIES_IN_ALL:
                await self._save()
            else:
                await self._update(record, state="failed", error=f"too many wrong codes were sent; {_AGAIN}")
        elif not incoming.private:
            error = f"the code was sent in a group, where others could read it; {_AGAIN}, and use a private chat"
            await self._update(record, state="failed", error=error)
        else:
            chat = f"{record.pairing.channel}:{incoming.chat}"
            is_owner = await self._is_owner(record, incoming.sender, chat)
            record.key = origins.key_for(record.pairing.channel, incoming)
            try:
                await self._update(record, user=incoming.sender, chat=chat, is_owner=is_owner)
            finally:
                await self._finish(record)

    async def _is_owner(self, record: _Record, user: str, chat: str) -> bool:
        """Whether a person is the owner. Unless that was said, only the first on both the channel and its agent is."""
        if record.invitation.owner is not None:
            return record.invitation.owner
        await self._source.refresh()
        channel, owners = self._source.config.channels.get(record.pairing.channel), await self._owner_chats(record)
        return chat in owners or not (owners or (channel and set(channel.allow) - {user}))

    async def _owner_chats(self, record: _Record) -> tuple[str, ...]:
        agent = await self._store.read(lambda db: db.agent_named(record.pairing.agent or ""))
        return agent.resolved.spec.owner_chats if agent else ()

    async def _finish(self, record: _Record) -> None:
        """Let in the person who sent the code. Every step is safe to repeat."""
        pairing, warnings = record.pairing, []
        try:
            await asyncio.to_thread(edit_config, self._home, partial(_admit, pairing, record.invitation))
        except RoostError as error:
            return await self._update(record, state="failed", error=f"{error}; then {_AGAIN}")
        try:
            await self._source.reload()
            owners = await self._owner_chats(record)
            if pairing.agent and pairing.is_owner != (pairing.chat in owners):
                chats = [*owners, pairing.chat] if pairing.is_owner else [c for c in owners if c != pairing.chat]
                await self._agents.change(pairing.agent, {"owner_chats": chats}, None)
            await self._store.write(partial(_confirm, pairing, record.key))
        except RoostError as error:
            warnings.append(f"the person is let in, but the rest could not be done: {error}; then {_AGAIN}")
        return await self._update(record, state="paired", warnings=tuple(warnings))

    async def _tell_of_bad_code(self, channel: str, incoming: ChatMessage) -> None:
        """Say why a message was not passed on. As ever, a stranger is told nothing."""
        config = self._source.config.channels.get(channel)
        if config and incoming.sender in config.allow and incoming.addressed:
            text = "[Not delivered: it holds a pairing code that does not count. You are paired already.]"
            to, key = origins.address(channel, incoming.chat, incoming.thread), origins.key_for(channel, incoming)
            await self._store.write(lambda db: Outbox(db).add(to, key, formatting.encoded(formatting.plain(text))))
            self._on_change()

    async def _watch(self, record: _Record) -> None:
        """Finish a pairing that a crash cut off, and end one that expires. It is then kept a while for its client."""
        async with self._changed:
            if record.is_open and record.key:
                await to_the_end(self._finish(record))
        while record.is_open and (left := record.pairing.expires_at - time.time()) > 0:  # noqa: ASYNC110 (the clock)
            await asyncio.sleep(min(left, _CLOCK_CHECK_S))
        async with self._changed:
            if record.is_open:
                await self._update(record, state="expired", error=f"no one sent the code in time; {_AGAIN}")
        await asyncio.sleep(record.pairing.expires_at + limits.PAIRING_S - time.time())
        async with self._changed:
            del self._records[record.pairing.id]
            await self._save()

    async def _update(self, record: _Record, **fields: Any) -> None:
        record.pairing = replace(record.pairing, **fields)
        await self._save()

    async def _save(self) -> None:
        data = msgspec.json.encode(self._records) if self._records else None
        try:
            await asyncio.to_thread(_write, self._home.pairings, data)
        except OSError as error:
            raise file_error(error, f"write {self._home.pairings}", "run `roost doctor`") from None
        finally:
            self._on_change()
            self._changed.notify_all()

    def _open_on(self, channel: str) -> _Record | None:
        return next((r for r in self._records.values() if r.is_open and r.pairing.channel == channel), None)

    def _find(self, pairing_id: str) -> _Record:
        if pairing_id not in self._records:
            raise RoostError("not_found", f"there is no such pairing, or it ended long ago; {_AGAIN}")
        return self._records[pairing_id]


def _admit(pairing: Pairing, invitation: Invitation, document: "TOMLDocument") -> None:
    assert pairing.user and pairing.chat
    if not invitation.is_new and pairing.channel not in document.get("channels", {}):
        raise RoostError("conflict", f"[channels.{pairing.channel}] has been taken out; put it back")
    tables.put(document, "channels", pairing.channel, invitation.keys)
    tables.allow(document, pairing.channel, pairing.user)
    if pairing.is_owner:
        tables.notify_chat(document, pairing.chat, invitation.causes)
    elif invitation.owner is False:  # they may have been taken for the owner before
        tables.stop_notifying(document, pairing.chat)


def _confirm(pairing: Pairing, key: str, db: Transaction) -> None:
    assert pairing.user and pairing.chat
    sentences = (
        "You are paired with Roost.",
        f"Write here to talk to {pairing.agent}." if pairing.agent else "",
        "Notifications and requests for approval will come here." if pairing.is_owner else "",
    )
    to = origins.address(pairing.channel, pairing.chat.partition(":")[2], "")
    Outbox(db).keep_sender(to.lane, pairing.user)
    Outbox(db).add(to, key, formatting.encoded(formatting.plain(" ".join(filter(None, sentences)))))


def _read(path: str) -> dict[str, _Record]:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=dict[str, _Record])
    except (OSError, msgspec.DecodeError):  # without its record, a code lets no one in
        return {}


def _write(path: str, data: bytes | None) -> None:
    if data:
        write_whole(path, data, synced=True, mode=0o600)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
