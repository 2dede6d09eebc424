"""Accepts, retries and cancels messages. A receipt exists only for what is on disk."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.environ import KEY_MASK, Environ
from roost.core.errors import RoostError
from roost.core.models import Endpoint
from roost.core.names import MAIN_CHAT, check_label, check_name, name_after
from roost.core.slash_commands import command_in
from roost.core.views import Receipt, Upload
from roost.credentials.masking import mask_warnings
from roost.credentials.redactor import Redactor
from roost.home.agent import attachments
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.fleet import retries, slash_commands
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.status import MessageRecords, Statuses
from roost.supervisor.log import dependencies, endings, lookup, posting
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.defaults import A_PERSON, Origin
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.specs.templates import first_use
from roost.supervisor.turns.cancellations import Cancellations
from roost.supervisor.work.worktrees import PendingWorktree, Worktrees


class IncomingMessage(NamedTuple):
    """A message as it arrives."""

    text: str
    key: str | None
    uploads: Sequence[Upload] = ()
    chat: str = MAIN_CHAT
    steer: bool = False
    after: Sequence[str] = ()
    admit: Callable[[Queries, AgentRow], None] = lambda *_: None  # may refuse its agent, in the same commit
    by_roost: bool = False  # Roost wrote it, so only an agent that reads prose gets it as text
    origin: Origin = A_PERSON
    warnings: Sequence[str] = ()
    may_change: bool = True  # its sender may change the agent, with /model

    def check(self) -> None:
        limits.check_message(self.text)
        limits.check_attachments([len(upload.data) for upload in self.uploads])
        check_label("chat", self.chat)
        if self.steer and self.after:
            raise RoostError("invalid_input", "a message cannot both steer and come after another; choose one")
        if self.key is not None:
            check_label("key", self.key)


class Inbox:
    """The entrance for messages: it checks, redacts and queues them, and cancels them."""

    def __init__(
        self,
        home: Home,
        store: Store,
        source: ConfigSource,
        resolver: SpecResolver,
        redactor: Redactor,
        statuses: Statuses,
        agents: Agents,
        cancellations: Cancellations,
        worktrees: Worktrees,
        commands: slash_commands.SlashCommands,
    ) -> None:
        self._home = home
        self._store = store
        self._source = source
        self._resolver = resolver
        self._redactor = redactor
        self._statuses = statuses
        self._agents = agents
        self._cancellations = cancellations
        self._worktrees = worktrees
        self._commands = commands

    async def spawn(
        self, incoming: IncomingMessage, name: str | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> Receipt:
        """Create an agent and queue its first message, both or neither."""
        incoming.check()
        if name is not None:
            check_name(name)

        def accepted_before(db: Queries) -> MessageRecords | None:
            first = db.message_keyed_in_fleet(incoming.key) if incoming.key else None
            if name and not first:
                lookup.check_free(db, name, "choose another name, or give it the task with `roost send`")
            if not first:
                dependencies.bind(db, incoming.after)  # so that a typo costs no worktree
            return _repeat_of(db, first, self._redactor.mask(incoming.text))

        await self._resolver.learn_project(fields, environ)  # before the text is compared, or gives the agent its name
        if repeat := await self._store.read(accepted_before):
            return self._statuses.receipt(repeat)
        chosen = name or name_after(self._redactor.mask(incoming.text))

        def spawn(db: Transaction) -> MessageRecords:
            if repeat := accepted_before(db):
                return repeat
            free_name = posting.unused_name(db, queued.text) if db.agent_named(chosen) else chosen
            bound = replace(queued, after=dependencies.bind(db, incoming.after))
            db.emit(Subject(pending.id, free_name), e.AgentCreated(pending.resolved))
            incoming.admit(db, agent := lookup.agent(db, free_name))
            all_warnings = [*warnings, *first_use(db, pending.resolved)]
            return MessageRecords.read(db, _deliver(db, agent, MAIN_CHAT, bound, None, all_warnings))

        async with self._worktrees.draft(chosen, fields, environ, incoming.origin) as pending:
            queued, warnings = await self._prepare(incoming, pending.id)
            queued, warnings = replace(queued, fleet_key=incoming.key, spawned=True), [*pending.warnings, *warnings]
            records = await self._store.write(spawn)
        self._agents.retry_now(pending.resolved.endpoint, [])
        return self._statuses.receipt(records)

    async def send(
        self, name: str, incoming: IncomingMessage, create: Mapping[str, Any] | None, environ: Environ | None
    ) -> Receipt:
        """Queue a message. With `create`, a missing agent is made from those fields, in the same commit."""
        incoming.check()
        await self._source.refresh()
        if create is None or await self._store.read(lambda db: bool(db.agent_named(name))):
            return await self._send(name, incoming, None, environ)
        check_name(name)
        async with self._worktrees.draft(name, create, environ, incoming.origin) as pending:
            return await self._send(name, incoming, pending, environ)

    async def _send(
        self, name: str, incoming: IncomingMessage, pending: PendingWorktree | None, environ: Environ | None
    ) -> Receipt:
        to = await self._store.read(lambda db: lookup.agent(db, name)) if pending is None else pending
        await self._redactor.learn_project(to.resolved)
        queued, warnings = await self._prepare(incoming, to.id)
        queued, warnings = replace(queued, key=incoming.key), [*(pending.warnings if pending else ()), *warnings]
        is_command = command_in(queued.text, hosted=False)
        reply = (
            await self._reply_to(to, incoming, queued.text, environ)
            if is_command and isinstance(to, AgentRow)
            else None
        )

        def send(db: Transaction) -> tuple[int, MessageRecords, Endpoint | None, list[MessageRow]]:
            before = db.last_seq()
            if pending and not db.agent_named(name):
                db.emit(Subject(pending.id, name), e.AgentCreated(pending.resolved))
            incoming.admit(db, agent := lookup.agent(db, name))
            if incoming.key and (repeat := _repeat_of(db, db.message_keyed(agent.id, incoming.key), queued.text)):
                return before, repeat, None, []
            bound = replace(queued, after=dependencies.bind(db, incoming.after))
            all_warnings = [*warnings, *(first_use(db, pending.resolved) if pending and pending.id == agent.id else ())]
            records = MessageRecords.read(db, _deliver(db, agent, incoming.chat, bound, reply, all_warnings))
            if records.ended:
                return before, records, None, []
            heads = [records.head] if records.head else []
            if agent.stopped:
                heads = db.heads(agent.id)
            return before, records, agent.resolved.endpoint, heads

        before, records, endpoint, heads = await self._store.write(send)
        self._agents.retry_now(endpoint, heads)
        if records.ended:
            await self._cancellations.finished(before)
        return self._statuses.receipt(records)

    async def _reply_to(
        self, agent: AgentRow, incoming: IncomingMessage, text: str, environ: Environ | None
    ) -> str | None:
        def is_repeat(db: Queries) -> bool:
            incoming.admit(db, agent)
            return bool(incoming.key and db.message_keyed(agent.id, incoming.key))

        if await self._store.read(is_repeat):  # or an old /model would undo a later one
            return None
        return await self._commands.reply_to(agent, incoming.chat, text, environ, may_change=incoming.may_change)

    async def retry(self, targets: Sequence[str], group: str | None, *, dependants: bool = True) -> list[Receipt]:
        """Run again what has failed, and try at once what waits for a service. Returns the open messages."""

        def read(db: Queries) -> list[tuple[MessageRecords, AgentRow | None]]:
            return [(records, db.agent(records.message.agent_id)) for records in MessageRecords.read_all(db, ids)]

        ids = await self._store.write(lambda db: retries.retry(db, targets, group, dependants=dependants))
        retried = await self._store.read(read)
        for records, agent in retried:
            self._agents.retry_now(agent.resolved.endpoint if agent else None, [records.head] if records.head else [])
        return [self._statuses.receipt(records) for records, _ in retried]

    async def cancel_message(self, message_id: str, by: str = "a person") -> Receipt:
        """Cancel one message. One that has ended already keeps its status."""
        (receipt,) = await self._cancel(lambda db: [lookup.message(db, message_id)], by)
        return receipt

    async def cancel_agent(self, name: str, *, queued_too: bool, by: str = "a person") -> list[Receipt]:
        """Cancel the current message of each of an agent's chats or, with `queued_too`, all that are open."""

        def select(db: Queries) -> list[MessageRow]:
            agent_id = lookup.agent(db, name).id
            if queued_too:
                return db.open_messages(agent_id)
            return list({message.id: message for message in (*db.heads(agent_id), *db.running(agent_id))}.values())

        return await self._cancel(select, by)

    async def _cancel(self, select: Callable[[Queries], list[MessageRow]], by: str) -> list[Receipt]:
        def cancel(db: Transaction) -> tuple[int, list[MessageRow]]:
            before, chosen = db.last_seq(), select(db)
            for message in chosen:
                endings.cancel(db, message.id, f"cancelled by {by}")
            return before, chosen

        before, chosen = await self._store.write(cancel)
        await self._cancellations.finished(before)
        results = await self._store.read(lambda db: MessageRecords.read_all(db, [message.id for message in chosen]))
        return [self._statuses.receipt(records) for records in results]

    async def _prepare(self, incoming: IncomingMessage, agent_id: str) -> tuple[e.MessageQueued, list[str]]:
        """Redact a message and store its files, before the event that names them. Returns it with warnings."""
        stored, warnings = [], list(incoming.warnings)
        for upload in incoming.uploads:
            attachment, is_changed = await asyncio.to_thread(
                attachments.store_masked, self._home.outputs(agent_id), upload.name, upload.data, self._redactor.mask
            )
            stored.append(attachment)
            if is_changed:
                warnings += mask_warnings(f"the attachment {upload.name[:200]}", KEY_MASK)
        text = self._redactor.mask(incoming.text)
        queued = e.MessageQueued(text, attachments=tuple(stored), steer=incoming.steer, by_roost=incoming.by_roost)
        return queued, warnings


def _deliver(
    db: Transaction, agent: AgentRow, chat: str, queued: e.MessageQueued, reply: str | None, warnings: Sequence[str]
) -> str:
    """Queue a message, or answer it at once if it is a slash command. Returns its id."""
    hosted = agent.kind_traits.runs_in_worker
    posting.check_chat(agent, chat)
    if queued.steer and hosted:
        raise RoostError("invalid_input", "only the built-in agent can be steered; leave out --steer, or attach")
    if command := command_in(queued.text, hosted=hosted):
        queued = replace(queued, command=command, steer=False)
    if command and command != "/new":
        return slash_commands.answer(db, Subject(agent.id, agent.name, None, chat), replace(queued, after=()), reply)
    if agent.stopped:
        db.emit(agent, e.AgentStarted())
    return queue(db, agent, chat, queued, warnings)


def queue(db: Transaction, agent: AgentRow, chat: str, queued: e.MessageQueued, warnings: Sequence[str]) -> str:
    """Queue a message behind its dependencies, and return its id."""
    to = Subject(agent.id, agent.name, None, chat)
    dependencies.check_no_circle(db, agent.id, queued.after)
    message_id = posting.post(db, to, queued)
    sharing = () if queued.after or queued.command else _shared_directory_warnings(db, agent)
    if all_warnings := (*warnings, *sharing):
        db.emit(replace(to, message_id=message_id), e.MessageWarned(all_warnings))
    if queued.after and (why := dependencies.settle(db, lookup.message(db, message_id))):
        endings.cancel(db, message_id, why, cause="dependency")
    return message_id


def _shared_directory_warnings(db: Queries, agent: AgentRow) -> list[str]:
    """Warn if unrelated agents are at work in this agent's directory. A family shares one on purpose."""
    spec = agent.resolved.spec
    if not spec.dir or spec.approval == "readonly":
        return []
    has_own_directory = agent.id in spec.dir  # Roost names a directory that it makes after the agent's id
    if has_own_directory:
        return []

    def root_of(one: AgentRow) -> str:
        return db.ancestors(one.id)[-1] if one.parent_id else one.id

    others = [other.name for other in db.agents_at_work_in(spec.dir, 4) if root_of(other) != root_of(agent)]
    advice = "they may overwrite each other's changes, which --worktree prevents"
    return [f"{spec.dir} is also the directory of {', '.join(others[:3])}, at work; {advice}"] if others else []


def _repeat_of(db: Queries, first: MessageRow | None, text: str) -> MessageRecords | None:
    """Return the records of the message that first used a key, if any. Its text must be the same."""
    if first and db.data_at(first.seq, e.MessageQueued).text != text:
        raise RoostError("conflict", "that key was used for a message with other text; use a new key")
    return MessageRecords.read(db, first.id) if first else None
