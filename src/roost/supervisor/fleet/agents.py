"""The life of an agent: create, change, stop, start, remove, and the trash."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from roost.builtin.memory.files import read_memory, read_recent_history
from roost.config.retention import Emptied, Spared
from roost.core import events as e
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.models import Endpoint
from roost.core.names import check_name
from roost.core.text import one_line
from roost.core.views import AgentInfo, Memory, Trashed
from roost.credentials.keys import Keyring
from roost.home.files import ensure_directory
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.retention import Aging
from roost.store.rows import AgentRow, EventRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.store.work import WorkRows
from roost.supervisor.fleet.status import AgentRecords, Statuses
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.log import endings, lookup, posting, schedule_runs
from roost.supervisor.log.due import DueWork
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.specs.templates import Templates, first_use
from roost.supervisor.turns.cancellations import Cancellations
from roost.supervisor.turns.scheduler import Scheduler
from roost.supervisor.work.only_copies import OnlyCopies
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner
from roost.system.background import Background

Choice = Callable[[Queries], list[AgentRow]]
Problems = dict[str, str]  # by agent

_SAVING_S = 60.0  # that a command waits for work to be saved, which goes on without it

log = logging.getLogger(__name__)


class Agents:
    def __init__(
        self,
        home: Home,
        store: Store,
        resolver: SpecResolver,
        templates: Templates,
        keyring: Keyring,
        scheduler: Scheduler,
        workers: Workers,
        statuses: Statuses,
        programs: Programs,
        cancellations: Cancellations,
        worktrees: Worktrees,
        provisioner: Provisioner,
        due: DueWork,
        only_copies: OnlyCopies,
    ) -> None:
        self._home = home
        self._store = store
        self._resolver = resolver
        self._templates = templates
        self._keyring = keyring
        self._scheduler = scheduler
        self._workers = workers
        self._statuses = statuses
        self._programs = programs
        self._cancellations = cancellations
        self._worktrees = worktrees
        self._provisioner = provisioner
        self._due = due
        self._only_copies = only_copies
        self._leaving_the_trash = asyncio.Lock()  # or one could be restored while its volume is being erased
        self._chores = Background()

    async def resume(self) -> None:
        """A crash or an outage may have come between removing an agent and saving its volume, or cut an erasure off."""

        async def clear_away() -> None:
            for problem in (await self._provisioner.release(removed)).values():
                log.warning("%s", problem)

        removed, erasing = await self._store.read(lambda db: (db.removed_from_pods(), Aging(db).being_erased()))
        for agent_id in erasing:
            self._chores.start(self._finish_erasing(agent_id))
        if removed:
            self._chores.start(clear_away())

    async def close(self) -> None:
        await self._chores.cancel()

    async def create(
        self, name: str, fields: Mapping[str, Any], environ: Environ | None, *, stopped: bool = False
    ) -> AgentInfo:
        check_name(name)
        fix = "choose another name, or change it with `roost set`"
        await self._store.read(lambda db: lookup.check_free(db, name, fix))

        def create(db: Transaction) -> AgentRecords:
            lookup.check_free(db, name, fix)
            db.emit(agent := Subject(draft.id, name), e.AgentCreated(draft.resolved))
            if stopped:
                db.emit(agent, e.AgentStopped())
            if warnings := (*draft.warnings, *first_use(db, draft.resolved)):
                db.emit(agent, e.AgentWarned(warnings))
            return _records(db, draft.id)

        async with self._worktrees.draft(name, fields, environ) as draft:
            records = await self._store.write(create)
        with contextlib.suppress(RoostError):  # its first turn tries again, and reports a failure
            await asyncio.to_thread(ensure_directory, self._home, draft.id, draft.resolved.spec)
        return (await self._start_programs([records]))[0]

    async def change(self, name: str, fields: Mapping[str, Any], environ: Environ | None) -> AgentInfo:
        def change(db: Transaction) -> AgentRecords | None:
            if lookup.agent(db, name).resolved_json != agent.resolved_json:
                return None  # changed by someone else since it was read, so start again from theirs
            if moves:
                self._check_can_move(db, agent)
            db.emit(agent, e.AgentChanged(resolved))
            if resolved.spec.blueprint != agent.resolved.spec.blueprint and (warnings := first_use(db, resolved)):
                db.emit(agent, e.AgentWarned(tuple(warnings)))
            if "program" in fields or resolved.spec.program != agent.resolved.spec.program:
                db.emit(agent, e.SessionIdentified(None))
            posting.retry_blocked(db, agent.id)
            if "budget_usd" in fields or resolved.spec.budget_usd != agent.resolved.spec.budget_usd:
                schedule_runs.after_new_budget(db, agent.id)
            return _records(db, agent.id)

        while True:
            agent = await self._store.read(lambda db: lookup.agent(db, name))
            resolved = await self._resolver.changed(agent.id, agent.resolved, fields, environ)
            old_storage, storage = self._provisioner.storage_of(agent.resolved), self._provisioner.storage_of(resolved)
            moves = storage is not old_storage
            if moves:
                await self._store.read(partial(self._check_can_move, agent=agent))
            async with old_storage.moving_out(agent) if moves else contextlib.nullcontext():
                records = await self._store.write(change)
            if records:
                storage.on_change(agent.id, resolved)
                self.retry_now(resolved.endpoint, records.heads)
                return self._statuses.info(records)

    def _check_can_move(self, db: Queries, agent: AgentRow) -> None:
        """To go to another storage, its files must be in nobody's use."""
        if any(not message.needs_fixing for message in db.running(agent.id)):
            fix = f"`roost wait {agent.name}`, or stop it"
            raise RoostError("conflict", f"runtime: the files of {agent.name} have to move, but it is at work; {fix}")
        if other := db.agent_working_in(self._home.agent_dir(agent.id), besides=agent.id):
            fix = "remove it first"
            raise RoostError("conflict", f"runtime: {other.name} works in the directory of {agent.name}; {fix}")

    async def stop(self, choose: Choice) -> list[AgentInfo]:
        """Cancel what is running and end the worker. What is queued stays queued."""

        def stop(db: Transaction, agent: AgentRow) -> None:
            for message in db.running(agent.id):
                endings.cancel(db, message.id, "the agent was stopped")
            if not agent.stopped or WorkRows(db).due(agent.id):  # which ends a merge
                db.emit(agent, e.AgentStopped())

        return self._told(*await self._halt(choose, stop))

    async def start(self, choose: Choice) -> list[AgentInfo]:
        def start(db: Transaction) -> list[AgentRecords]:
            for agent in (agents := choose(db)):
                if agent.stopped or agent.restarts:
                    db.emit(agent, e.AgentStarted())
                posting.retry_blocked(db, agent.id)
            return [_records(db, agent.id) for agent in agents]

        started = await self._store.write(start)
        for records in started:
            self.retry_now(records.agent.resolved.endpoint, records.heads)
        return await self._start_programs(started)

    def retry_now(self, endpoint: Endpoint | None, heads: list[MessageRow]) -> None:
        """A person wants an agent to move, so even a key that was refused gets another try."""
        if endpoint:
            self._keyring.forgive(endpoint)
        for head in heads:
            if head.blocked == "authentication" and (its_own := head.resolved.endpoint):
                self._keyring.forgive(its_own)
            self._scheduler.retry_now((head.agent_id, head.chat))

    async def remove(self, choose: Choice) -> list[AgentInfo]:
        """Move agents to the trash. No file of this machine's is lost, and a volume goes only once it is saved."""

        def remove(db: Transaction, agent: AgentRow) -> None:
            before = len(db.emitted)
            for message in db.open_messages(agent.id):
                endings.cancel(db, message.id, "the agent was removed")
            cancelled[agent.id] = _cancelled_with(agent, db.emitted[before:])
            db.emit(agent, e.AgentRemoved())
            if agent.resolved.tree:
                db.emit(agent, e.SaveDue())

        async def see_through() -> list[AgentInfo]:
            removed, problems = await self._halt(choose, remove)
            problems |= await self._provisioner.release([records.agent for records in removed])
            afresh = await self._store.read(lambda db: [_afresh(db, records) for records in removed])
            return [_with_what_it_leaves(info, cancelled[info.id]) for info in self._told(afresh, problems)]

        cancelled: dict[str, list[str]] = {}
        await self._store.read(choose)  # so that a wrong name is refused here, and not logged as a failed task
        return await asyncio.shield(self._chores.start(see_through()))  # even if the caller leaves

    async def memory(self, name: str) -> Memory:
        agent = await self._store.read(lambda db: lookup.agent(db, name))
        if (spec := agent.resolved.spec).program:
            raise RoostError("invalid_input", f"{agent.name} runs a program, which keeps its own memory")
        files = self._home.files(agent.id, spec.data_dir)
        try:
            texts = await asyncio.to_thread(lambda: (read_memory(files), read_recent_history(files)))
        except ValueError as error:
            raise RoostError("invalid_input", f"cannot read {error}") from None
        return Memory(files.data_dir, *map(self._keyring.redactor.mask, texts))

    async def trash(self) -> list[Trashed]:
        return [
            _trashed(agent, await self._only_copies.known(agent)) for agent in await self._store.read(Queries.trash)
        ]

    async def empty_trash(self) -> Emptied:
        """But for those that hold an only copy. Newest first, since one may work in an older one's directory."""
        emptied = Emptied([], [])
        for agent in reversed(await self._store.read(Queries.trash)):
            try:
                await self._due.finished([agent.id])
                await self._only_copies.check_none(await self._store.read(partial(_in_trash, which=agent.id)))
            except RoostError as error:
                emptied.spared.append(Spared(agent.name, error.message))
            else:
                emptied.erased.append(await self.purge(agent.id))
        return emptied

    async def untrash(self, which: str, name: str | None) -> AgentInfo:
        if name is not None:
            check_name(name)

        def restore(db: Transaction) -> AgentRecords:
            agent = _in_trash(db, which)
            lookup.check_free(db, name or agent.name, "restore this one under another name, with --name")
            db.emit(Subject(agent.id, name or agent.name), e.AgentRestored(name or agent.name))
            if agent.resolved.tree:
                db.emit(lookup.agent(db, name or agent.name), e.SaveDue())
            return _records(db, agent.id)

        async with self._leaving_the_trash:
            records = await self._store.write(restore)
        await self._due.finished([records.agent.id], _SAVING_S)
        if records.agent.kind_traits.has_main and not records.agent.exited:  # or it would seem idle
            return (await self._start_programs([records]))[0]
        return self._statuses.info(records)

    async def purge(self, which: str, check: Callable[[Queries], object] = lambda _: None) -> Trashed:
        """Erase an agent from the trash, with its files in the home. A directory that a user supplied stays.

        `check` may refuse, in the commit after which there is no way back.
        """

        def erasable(db: Queries, which: str) -> AgentRow:
            agent = _in_trash(db, which)
            check(db)
            for user in db.users_of(self._home.agent_dir(agent.id), besides=agent.id)[:1]:
                raise RoostError("conflict", f"{user.name} works in the directory of {agent.name}; remove it first")
            for awaited in db.awaited_work(agent.id)[:1]:
                names = ", ".join(message.agent for message in db.dependants(awaited.id))
                raise RoostError(
                    "conflict", f"{names} has yet to start from the work of {agent.name}; wait, or cancel it"
                )
            return agent

        async with self._leaving_the_trash, contextlib.AsyncExitStack() as stack:
            await self._due.finished([(await self._store.read(lambda db: _in_trash(db, which))).id], _SAVING_S)
            agent = await self._store.read(lambda db: erasable(db, which))
            taken = await self._only_copies.known(agent)
            # A saving that is under way would claim a new volume.
            await stack.enter_async_context(self._provisioner.storage_of(agent.resolved).locked(agent.id))
            try:
                await self._workers.release_volume(agent.id)
            except RoostError as error:
                way_out = f"If that cluster is gone for good, delete {self._home.volumes}/{agent.id}.json"
                raise RoostError(error.code, f"{agent.name} stays, with its volume: {error}. {way_out}") from None
            await self._store.write(lambda db: Aging(db).begin_erasing(erasable(db, agent.id).id))
        await asyncio.shield(self._chores.start(self._finish_erasing(agent.id)))  # even if the caller leaves
        if await asyncio.to_thread(os.path.lexists, directory := self._home.agent_dir(agent.id)):
            raise RoostError("unavailable", f"cannot delete {directory}; the agent is erased, so delete that by hand")
        return _trashed(agent, taken)

    async def _finish_erasing(self, agent_id: str) -> None:
        """Its row goes last, so that the next supervisor finds whatever a crash has left."""
        if agent := await self._store.read(lambda db: db.agent(agent_id)):
            await self._worktrees.erase(agent)
            while await self._store.write(lambda db: Aging(db).erase_more(agent_id)):
                pass
            await self._templates.release(agent.resolved)

    async def _start_programs(self, agents: list[AgentRecords]) -> list[AgentInfo]:
        """Some are of use before they have a message: a person may have to log in, and `run` needs none."""
        if due := [self._programs.start_up(records.agent.id) for records in agents if _starts_unasked(records)]:
            await asyncio.gather(*due)
            agents = await self._store.read(lambda db: [_records(db, records.agent.id) for records in agents])
        return [self._statuses.info(records) for records in agents]

    async def _halt(
        self, choose: Choice, halt: Callable[[Transaction, AgentRow], None]
    ) -> tuple[list[AgentRecords], Problems]:
        """In one commit, or each would start in the slot of the one before."""

        def halt_all(db: Transaction) -> tuple[int, list[AgentRecords]]:
            before, agents = db.last_seq(), choose(db)
            for agent in agents:
                endings.expire_requests(db, agent.id)
                halt(db, agent)
            return before, [_records(db, agent.id) for agent in agents]

        before, halted = await self._store.write(halt_all)
        await asyncio.sleep(0)  # so that the turns are interrupted before they find their worker gone
        problems = await asyncio.gather(*(self._stop_worker(records.agent) for records in halted))
        await self._cancellations.carried_out(before)
        await self._due.finished([records.agent.id for records in halted], _SAVING_S)
        return halted, {records.agent.id: problem for records, problem in zip(halted, problems, strict=True) if problem}

    def _told(self, halted: list[AgentRecords], problems: Problems) -> list[AgentInfo]:
        if problems:
            raise RoostError("unavailable", "\n".join(problems.values()))
        return [self._statuses.info(records) for records in halted]

    async def _stop_worker(self, agent: AgentRow) -> str | None:
        try:
            await self._workers.stop(agent.id, "its agent was stopped")
        except RoostError as error:
            return f"{agent.name}: {error}"
        return None


def _starts_unasked(records: AgentRecords) -> bool:
    agent = records.agent
    return agent.kind_traits.starts_on_create and not (agent.must_set_up or records.heads or agent.stopped)


def _records(db: Queries, agent_id: str) -> AgentRecords:
    agent = db.agent(agent_id)
    assert agent
    return AgentRecords.read(db, agent)


def _afresh(db: Queries, records: AgentRecords) -> AgentRecords:
    return AgentRecords.read(db, agent) if (agent := db.agent(records.agent.id)) else records


def _in_trash(db: Queries, which: str) -> AgentRow:
    if agent := db.in_trash(which):
        return agent
    raise RoostError("not_found", f"there is no {which[:80]!r} in the trash; `roost trash` lists what is")


def _trashed(agent: AgentRow, only_copies: list[str]) -> Trashed:
    tree = agent.resolved.tree if agent.work and agent.work.files else None
    branch = tree.branch if tree else None
    return Trashed(agent.id, agent.name, agent.resolved.spec.dir, agent.removed_at or 0.0, branch, only_copies)


def _cancelled_with(agent: AgentRow, events: list[EventRow]) -> list[str]:
    ended = (event for event in events if event.type == e.MessageEnded.type and event.agent_id != agent.id)
    return list(dict.fromkeys(event.agent for event in ended))


def _with_what_it_leaves(agent: AgentInfo, cancelled: list[str]) -> AgentInfo:
    warnings = list(agent.warnings)
    if agent.work_size:
        warnings.append(f"the work of {agent.name} is not merged; it stays on the branch {agent.branch}")
    if cancelled:
        warnings.append(f"removing {agent.name} has cancelled the work of {one_line(', '.join(cancelled), 500)}")
    return replace(agent, warnings=warnings)
