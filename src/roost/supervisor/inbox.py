"""Accepting messages, and cancelling them. A receipt exists only for what is on disk."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.commands import command_in
from roost.core.errors import RoostError
from roost.core.models import Endpoint
from roost.core.names import MAIN_CHAT, check_label, check_name, new_id
from roost.core.views import Receipt, Upload
from roost.home import attachments
from roost.home.layout import Home
from roost.providers.keys import Keyring
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor import commands, endings, lookup, posting
from roost.supervisor.agents import Agents
from roost.supervisor.cancellations import Cancellations
from roost.supervisor.settings import Environ, Settings
from roost.supervisor.status import MessageFacts, Statuses


class Letter(NamedTuple):
    """A message as it arrives."""

    text: str
    key: str | None
    uploads: Sequence[Upload] = ()
    chat: str = MAIN_CHAT
    steer: bool = False

    def check(self) -> None:
        limits.check_message(self.text)
        limits.check_attachments([len(upload.data) for upload in self.uploads])
        check_label("chat", self.chat)
        if self.key is not None:
            check_label("key", self.key)


class Inbox:
    def __init__(
        self,
        home: Home,
        store: Store,
        settings: Settings,
        keyring: Keyring,
        statuses: Statuses,
        agents: Agents,
        cancellations: Cancellations,
    ) -> None:
        self._home = home
        self._store = store
        self._settings = settings
        self._keyring = keyring
        self._statuses = statuses
        self._agents = agents
        self._cancellations = cancellations

    async def spawn(
        self, letter: Letter, name: str | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> Receipt:
        """Create an agent and queue its first message, both or neither."""
        letter.check()
        if name is not None:
            check_name(name)

        def accepted_before(db: Queries) -> MessageFacts | None:
            first = db.message_keyed_in_fleet(letter.key) if letter.key else None
            if name and not first:
                lookup.check_free(db, name, "choose another name, or give it the task with `roost send`")
            return _repeat_of(db, first, self._keyring.mask(letter.text))

        if repeat := await self._store.read(accepted_before):
            return self._statuses.receipt(repeat)
        agent_id = new_id("a")
        setup = await self._settings.new_setup(agent_id, fields, environ)
        queued = replace(await self._sealed(letter, agent_id), fleet_key=letter.key)

        def spawn(db: Transaction) -> MessageFacts:
            if repeat := accepted_before(db):
                return repeat
            agent = Subject(agent_id, name or posting.unused_name(db, queued.text))
            db.emit(agent, e.AgentCreated(setup))
            return MessageFacts.read(db, posting.post(db, agent, queued))

        facts = await self._store.write(spawn)
        self._agents.rouse(setup.endpoint, [])
        return self._statuses.receipt(facts)

    async def send(
        self, name: str, letter: Letter, create: Mapping[str, Any] | None, environ: Environ | None
    ) -> Receipt:
        """With `create`, an agent that does not exist is made from those fields, in the same commit."""
        letter.check()
        new_agent: tuple[Subject, e.AgentCreated] | None = None
        agent_id = ""  # only files need it ahead of the commit
        if create is not None and not await self._store.read(lambda db: db.agent_named(name)):
            check_name(name)
            agent_id = new_id("a")
            new_agent = (
                Subject(agent_id, name),
                e.AgentCreated(await self._settings.new_setup(agent_id, create, environ)),
            )
        elif letter.uploads:
            agent_id = (await self._store.read(lambda db: lookup.agent(db, name))).id
        queued = replace(await self._sealed(letter, agent_id), key=letter.key)

        def send(db: Transaction) -> tuple[int, MessageFacts, Endpoint | None, list[MessageRow]]:
            before = db.last_seq()
            if new_agent and not db.agent_named(name):
                db.emit(*new_agent)
            agent = lookup.agent(db, name)
            if letter.key and (repeat := _repeat_of(db, db.message_keyed(agent.id, letter.key), queued.text)):
                return before, repeat, None, []
            facts = MessageFacts.read(db, _deliver(db, agent, letter.chat, queued, status))
            if facts.ended:
                return before, facts, None, []
            heads = db.heads(agent.id) if agent.stopped else [facts.head] if facts.head else []
            return before, facts, agent.setup.endpoint, heads

        asks_status = command_in(queued.text, hosted=False) == "/status" and not new_agent
        status = commands.status_of(await self._statuses.agent(name)) if asks_status else f"{name} is idle"
        before, facts, endpoint, heads = await self._store.write(send)
        self._agents.rouse(endpoint, heads)
        if facts.ended:
            await self._cancellations.carried_out(before)
        return self._statuses.receipt(facts)

    async def cancel_message(self, message_id: str) -> Receipt:
        """One that has ended already keeps its status."""
        (receipt,) = await self._cancel(lambda db: [lookup.message(db, message_id)])
        return receipt

    async def cancel_agent(self, name: str, *, queued_too: bool) -> list[Receipt]:
        """What each of its chats is on, or all that is open."""

        def choose(db: Queries) -> list[MessageRow]:
            agent_id = lookup.agent(db, name).id
            if queued_too:
                return db.open_messages(agent_id)
            return list({message.id: message for message in (*db.heads(agent_id), *db.running(agent_id))}.values())

        return await self._cancel(choose)

    async def _cancel(self, choose: Callable[[Queries], list[MessageRow]]) -> list[Receipt]:
        def cancel(db: Transaction) -> tuple[int, list[MessageFacts]]:
            before, chosen = db.last_seq(), choose(db)
            for message in chosen:
                endings.cancel(db, message.id, "cancelled by a person")
            return before, [MessageFacts.read(db, message.id) for message in chosen]

        before, results = await self._store.write(cancel)
        await self._cancellations.carried_out(before)
        return [self._statuses.receipt(facts) for facts in results]

    async def _sealed(self, letter: Letter, agent_id: str) -> e.MessageQueued:
        """Its files are on disk before the event that names them."""
        stored = [
            await asyncio.to_thread(self._store_upload, self._home.outputs(agent_id), upload)
            for upload in letter.uploads
        ]
        return e.MessageQueued(self._keyring.mask(letter.text), attachments=tuple(stored), steer=letter.steer)

    def _store_upload(self, directory: str, upload: Upload) -> e.Attachment:
        # Latin-1 maps bytes to characters one for one, so a key is found in any file and nothing else changes.
        masked = self._keyring.mask(upload.data.decode("latin-1")).encode("latin-1")
        return attachments.store(directory, upload.name, masked)


def _deliver(db: Transaction, agent: AgentRow, chat: str, queued: e.MessageQueued, status: str) -> str:
    hosted = not agent.setup.endpoint
    posting.check_chat(agent, chat)
    if queued.steer and hosted:
        raise RoostError("invalid_input", "only the built-in agent can be steered; leave out --steer, or attach")
    if command := command_in(queued.text, hosted=hosted):
        queued = replace(queued, command=command, steer=False)
    to = Subject(agent.id, agent.name, None, chat)
    if command and command != "/new":
        return commands.answer(db, to, queued, status)
    if agent.stopped:
        db.emit(agent, e.AgentStarted())
    return posting.post(db, to, queued)


def _repeat_of(db: Queries, first: MessageRow | None, text: str) -> MessageFacts | None:
    if first and db.fact_at(first.seq, e.MessageQueued).text != text:
        raise RoostError("conflict", f"that key was used for message {first.id}, which has other text; use a new key")
    return MessageFacts.read(db, first.id) if first else None
