"""Accepting messages, and cancelling them. A receipt exists only for what is on disk."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.models import Endpoint
from roost.core.names import MAIN_CHAT, check_label, check_name, name_after, new_id
from roost.core.views import Receipt
from roost.providers.keys import Keyring
from roost.store.queries import Queries
from roost.store.rows import MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor import claims, lookup
from roost.supervisor.agents import Agents
from roost.supervisor.scheduler import Scheduler
from roost.supervisor.settings import Environ, Settings
from roost.supervisor.status import MessageFacts, Statuses
from roost.supervisor.workers import Workers


class Inbox:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        keyring: Keyring,
        scheduler: Scheduler,
        workers: Workers,
        statuses: Statuses,
        agents: Agents,
    ) -> None:
        self._store = store
        self._settings = settings
        self._keyring = keyring
        self._scheduler = scheduler
        self._workers = workers
        self._statuses = statuses
        self._agents = agents

    async def spawn(
        self, text: str, name: str | None, key: str | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> Receipt:
        """Create an agent and queue its first message, both or neither."""
        _check(text, key)
        if name is not None:
            check_name(name)

        def accepted_before(db: Queries) -> MessageFacts | None:
            return _repeat_of(db, db.message_keyed_in_fleet(key), self._keyring.mask(text)) if key else None

        if repeat := await self._store.read(accepted_before):
            return self._statuses.receipt(repeat)
        agent_id = new_id("a")
        setup = await self._settings.new_setup(agent_id, fields, environ)
        queued = e.MessageQueued(self._keyring.mask(text), fleet_key=key)

        def spawn(db: Transaction) -> MessageFacts:
            if repeat := accepted_before(db):
                return repeat
            if name:
                lookup.check_free(db, name, "choose another name, or give it the task with `roost send`")
            while db.agent_named(chosen := name or name_after(queued.text)):
                continue
            db.emit(Subject(agent_id, chosen), e.AgentCreated(setup))
            return _queue(db, Subject(agent_id, chosen, new_id("m"), MAIN_CHAT), queued)

        facts = await self._store.write(spawn)
        self._agents.rouse(setup.endpoint, [])
        return self._statuses.receipt(facts)

    async def send(
        self,
        name: str,
        text: str,
        key: str | None,
        chat: str,
        create: Mapping[str, Any] | None,
        environ: Environ | None,
    ) -> Receipt:
        """With `create`, an agent that does not exist is made from those fields, in the same commit."""
        _check(text, key)
        check_label("chat", chat)
        new_agent: tuple[Subject, e.AgentCreated] | None = None
        if create is not None and not await self._store.read(lambda db: db.agent_named(name)):
            check_name(name)
            subject = Subject(new_id("a"), name)
            new_agent = subject, e.AgentCreated(await self._settings.new_setup(subject.agent_id, create, environ))
        queued = e.MessageQueued(self._keyring.mask(text), key=key)

        def send(db: Transaction) -> tuple[MessageFacts, Endpoint | None, list[MessageRow]]:
            if new_agent and not db.agent_named(name):
                db.emit(*new_agent)
            agent = lookup.agent(db, name)
            if chat != MAIN_CHAT and not agent.setup.endpoint:
                raise RoostError("invalid_input", f"{agent.name} has one conversation, its program's; leave out --chat")
            if key and (repeat := _repeat_of(db, db.message_keyed(agent.id, key), queued.text)):
                return repeat, None, []
            if db.count_open(agent.id) >= limits.INBOX_MESSAGES:
                raise RoostError(
                    "inbox_full",
                    f"the inbox of {agent.name} is at its limit of {limits.INBOX_MESSAGES:,} messages; "
                    "wait for some to end, or cancel them",
                )
            if agent.stopped:
                db.emit(agent, e.AgentStarted())
            facts = _queue(db, Subject(agent.id, agent.name, new_id("m"), chat), queued)
            heads = db.heads(agent.id) if agent.stopped else [facts.head] if facts.head else []
            return facts, agent.setup.endpoint, heads

        facts, endpoint, heads = await self._store.write(send)
        self._agents.rouse(endpoint, heads)
        return self._statuses.receipt(facts)

    async def cancel_message(self, message_id: str) -> Receipt:
        """One that has ended already keeps its status."""
        (receipt,) = await self._cancel(lambda db: [lookup.message(db, message_id)])
        return receipt

    async def cancel_agent(self, name: str, *, queued_too: bool) -> list[Receipt]:
        """The current message of each of its chats, or all that are open."""
        return await self._cancel(lambda db: (db.open_messages if queued_too else db.heads)(lookup.agent(db, name).id))

    async def _cancel(self, choose: Callable[[Queries], list[MessageRow]]) -> list[Receipt]:
        def cancel(db: Transaction) -> tuple[list[MessageRow], list[MessageFacts]]:
            chosen = choose(db)
            for message in chosen:
                if not message.ended_at:
                    claims.cancel(db, message, "cancelled by a person")
            return [m for m in chosen if m.status == "running"], [MessageFacts.read(db, m.id) for m in chosen]

        running, results = await self._store.write(cancel)
        for message in running:
            self._scheduler.interrupt(message)
        await asyncio.gather(*(self._workers.drop_jobs(message.agent_id, message.id) for message in running))
        await self._agents.clear_up_after(running)
        return [self._statuses.receipt(facts) for facts in results]


def _check(text: str, key: str | None) -> None:
    limits.check_message(text)
    if key is not None:
        check_label("key", key)


def _repeat_of(db: Queries, first: MessageRow | None, text: str) -> MessageFacts | None:
    if first and db.fact_at(first.seq, e.MessageQueued).text != text:
        raise RoostError("conflict", f"that key was used for message {first.id}, which has other text; use a new key")
    return MessageFacts.read(db, first.id) if first else None


def _queue(db: Transaction, subject: Subject, queued: e.MessageQueued) -> MessageFacts:
    assert subject.message_id
    db.emit(subject, queued)
    return MessageFacts.read(db, subject.message_id)
