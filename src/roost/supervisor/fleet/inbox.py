"""Accepting messages, and cancelling them. A receipt exists only for what is on disk."""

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
    by_roost: bool = False  # only an agent that reads prose gets it as its text

    def check(self) -> None:
        limits.check_message(self.text)
        limits.check_attachments([len(upload.data) for upload in self.uploads])
        check_label("chat", self.chat)
        if self.steer and self.after:
            raise RoostError("invalid_input", "a message cannot both steer and come after another; choose one")
        if self.key is not None:
            check_label("key", self.key)


class Inbox:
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
            free = posting.unused_name(db, queued.text) if db.agent_named(chosen) else chosen
            bound = replace(queued, after=dependencies.bind(db, incoming.after))
            db.emit(Subject(draft.id, free), e.AgentCreated(draft.resolved))
            incoming.admit(db, agent := lookup.agent(db, free))
            told = [*warnings, *first_use(db, draft.resolved)]
            return MessageRecords.read(db, _deliver(db, agent, MAIN_CHAT, bound, f"{free} is idle", told))

        async with self._worktrees.draft(chosen, fields, environ) as draft:
            queued, warnings = await self._sealed(incoming, draft.id)
            queued, warnings = replace(queued, fleet_key=incoming.key, spawned=True), [*draft.warnings, *warnings]
            records = await self._store.write(spawn)
        self._agents.retry_now(draft.resolved.endpoint, [])
        return self._statuses.receipt(records)

    async def send(
        self, name: str, incoming: IncomingMessage, create: Mapping[str, Any] | None, environ: Environ | None
    ) -> Receipt:
        """With `create`, an agent that does not exist is made from those fields, in the same commit."""
        incoming.check()
        await self._source.refresh()
        if create is None or await self._store.read(lambda db: bool(db.agent_named(name))):
            return await self._send(name, incoming, None)
        check_name(name)
        async with self._worktrees.draft(name, create, environ) as draft:
            return await self._send(name, incoming, draft)

    async def _send(self, name: str, incoming: IncomingMessage, draft: PendingWorktree | None) -> Receipt:
        to = await self._store.read(lambda db: lookup.agent(db, name)) if draft is None else draft
        await self._redactor.learn_project(to.resolved)
        queued, warnings = await self._sealed(incoming, to.id)
        queued, warnings = replace(queued, key=incoming.key), [*(draft.warnings if draft else ()), *warnings]
        asks_status = command_in(queued.text, hosted=False) == "/status" and not draft
        status = slash_commands.status_of(await self._statuses.agent(name)) if asks_status else f"{name} is idle"

        def send(db: Transaction) -> tuple[int, MessageRecords, Endpoint | None, list[MessageRow]]:
            before = db.last_seq()
            if draft and not db.agent_named(name):
                db.emit(Subject(draft.id, name), e.AgentCreated(draft.resolved))
            incoming.admit(db, agent := lookup.agent(db, name))
            if incoming.key and (repeat := _repeat_of(db, db.message_keyed(agent.id, incoming.key), queued.text)):
                return before, repeat, None, []
            bound = replace(queued, after=dependencies.bind(db, incoming.after))
            told = [*warnings, *(first_use(db, draft.resolved) if draft and draft.id == agent.id else ())]
            records = MessageRecords.read(db, _deliver(db, agent, incoming.chat, bound, status, told))
            if records.ended:
                return before, records, None, []
            heads = db.heads(agent.id) if agent.stopped else [records.head] if records.head else []
            return before, records, agent.resolved.endpoint, heads

        before, records, endpoint, heads = await self._store.write(send)
        self._agents.retry_now(endpoint, heads)
        if records.ended:
            await self._cancellations.carried_out(before)
        return self._statuses.receipt(records)

    async def retry(self, targets: Sequence[str], group: str | None, *, dependants: bool = True) -> list[Receipt]:
        """Run again what has failed, and try at once what waits for a service. Gives the messages that go on."""

        def read(db: Queries) -> list[tuple[MessageRecords, AgentRow | None]]:
            return [(records, db.agent(records.message.agent_id)) for records in MessageRecords.read_all(db, ids)]

        ids = await self._store.write(lambda db: retries.retry(db, targets, group, dependants=dependants))
        going_on = await self._store.read(read)
        for records, agent in going_on:
            self._agents.retry_now(agent.resolved.endpoint if agent else None, [records.head] if records.head else [])
        return [self._statuses.receipt(records) for records, _ in going_on]

    async def cancel_message(self, message_id: str, by: str = "a person") -> Receipt:
        """One that has ended already keeps its status."""
        (receipt,) = await self._cancel(lambda db: [lookup.message(db, message_id)], by)
        return receipt

    async def cancel_agent(self, name: str, *, queued_too: bool, by: str = "a person") -> list[Receipt]:
        """What each of its chats is on, or all that is open."""

        def choose(db: Queries) -> list[MessageRow]:
            agent_id = lookup.agent(db, name).id
            if queued_too:
                return db.open_messages(agent_id)
            return list({message.id: message for message in (*db.heads(agent_id), *db.running(agent_id))}.values())

        return await self._cancel(choose, by)

    async def _cancel(self, choose: Callable[[Queries], list[MessageRow]], by: str) -> list[Receipt]:
        def cancel(db: Transaction) -> tuple[int, list[MessageRow]]:
            before, chosen = db.last_seq(), choose(db)
            for message in chosen:
                endings.cancel(db, message.id, f"cancelled by {by}")
            return before, chosen

        before, chosen = await self._store.write(cancel)
        await self._cancellations.carried_out(before)
        results = await self._store.read(lambda db: MessageRecords.read_all(db, [message.id for message in chosen]))
        return [self._statuses.receipt(records) for records in results]

    async def _sealed(self, incoming: IncomingMessage, agent_id: str) -> tuple[e.MessageQueued, list[str]]:
        """With warnings. Its files are on disk before the event that names them."""
        stored, warnings = [], []
        for upload in incoming.uploads:
            attachment, is_changed = await asyncio.to_thread(self._store_upload, self._home.outputs(agent_id), upload)
            stored.append(attachment)
            warnings += mask_warnings(f"the attachment {upload.name[:200]}", KEY_MASK) if is_changed else []
        text = self._redactor.mask(incoming.text)
        return e.MessageQueued(
            text, attachments=tuple(stored), steer=incoming.steer, by_roost=incoming.by_roost
        ), warnings

    def _store_upload(self, directory: str, upload: Upload) -> tuple[e.Attachment, bool]:
        # Latin-1 maps bytes to characters one for one, so a key is found in any file and nothing else changes.
        masked = self._redactor.mask(upload.data.decode("latin-1")).encode("latin-1")
        return attachments.store(directory, upload.name, masked), masked != upload.data


def _deliver(
    db: Transaction, agent: AgentRow, chat: str, queued: e.MessageQueued, status: str, warnings: Sequence[str]
) -> str:
    hosted = agent.kind_traits.runs_in_worker
    posting.check_chat(agent, chat)
    if queued.steer and hosted:
        raise RoostError("invalid_input", "only the built-in agent can be steered; leave out --steer, or attach")
    if command := command_in(queued.text, hosted=hosted):
        queued = replace(queued, command=command, steer=False)
    if command and command != "/new":
        return slash_commands.answer(db, Subject(agent.id, agent.name, None, chat), replace(queued, after=()), status)
    if agent.stopped:
        db.emit(agent, e.AgentStarted())
    return _post(db, agent, chat, queued, warnings)


def _post(db: Transaction, agent: AgentRow, chat: str, queued: e.MessageQueued, warnings: Sequence[str]) -> str:
    to = Subject(agent.id, agent.name, None, chat)
    dependencies.check_no_circle(db, agent.id, queued.after)
    message_id = posting.post(db, to, queued)
    if all_warnings := (*warnings, *(() if queued.after or queued.command else _sharing(db, agent))):
        db.emit(replace(to, message_id=message_id), e.MessageWarned(all_warnings))
    if queued.after and (why := dependencies.settle(db, lookup.message(db, message_id))):
        endings.cancel(db, message_id, why, cause="dependency")
    return message_id


def _sharing(db: Queries, agent: AgentRow) -> list[str]:
    """A parent and its children share a directory on purpose."""
    spec = agent.resolved.spec
    if not spec.dir or agent.id in spec.dir or spec.approval == "readonly":
        return []

    def founder(one: AgentRow) -> str:
        return db.ancestors(one.id)[-1] if one.parent_id else one.id

    others = [other.name for other in db.agents_at_work_in(spec.dir, 4) if founder(other) != founder(agent)]
    advice = "they may overwrite each other's changes, which --worktree prevents"
    return [f"{spec.dir} is also the directory of {', '.join(others[:3])}, at work; {advice}"] if others else []


def _repeat_of(db: Queries, first: MessageRow | None, text: str) -> MessageRecords | None:
    if first and db.data_at(first.seq, e.MessageQueued).text != text:
        raise RoostError("conflict", "that key was used for a message with other text; use a new key")
    return MessageRecords.read(db, first.id) if first else None
