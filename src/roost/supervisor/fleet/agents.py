"""The life of an agent: create, change, stop, start and remove."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from roost.builtin.memory.files import read_memory, read_recent_history
from roost.core import events as e
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.models import Endpoint
from roost.core.names import check_name
from roost.core.text import one_line
from roost.core.views import AgentInfo, Memory
from roost.credentials.keys import Keyring
from roost.home.files import ensure_directory
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.store.work import WorkRows
from roost.supervisor.fleet.status import AgentRecords, Statuses
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.log import endings, host_requests, lookup, posting, schedule_runs
from roost.supervisor.log.due import DueWork
from roost.supervisor.specs.defaults import A_PERSON, GIVEN, Origin
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.specs.rules import keyless_fallbacks
from roost.supervisor.specs.templates import first_use
from roost.supervisor.turns.cancellations import Cancellations
from roost.supervisor.turns.scheduler import Scheduler
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner
from roost.system.background import Background

AgentSelector = Callable[[Queries], list[AgentRow]]  # picks the agents to act on, inside the commit
_Errors = dict[str, str]  # by agent id

SAVE_WAIT_S = 60.0  # how long a command waits for work to be saved; the saving goes on without it


class Agents:
    """Creates, changes, stops, starts and removes agents."""

    def __init__(
        self,
        home: Home,
        store: Store,
        resolver: SpecResolver,
        keyring: Keyring,
        scheduler: Scheduler,
        workers: Workers,
        statuses: Statuses,
        programs: Programs,
        cancellations: Cancellations,
        worktrees: Worktrees,
        provisioner: Provisioner,
        due: DueWork,
    ) -> None:
        self._home = home
        self._store = store
        self._resolver = resolver
        self._keyring = keyring
        self._scheduler = scheduler
        self._workers = workers
        self._statuses = statuses
        self._programs = programs
        self._cancellations = cancellations
        self._worktrees = worktrees
        self._provisioner = provisioner
        self._due = due
        self._background = Background()

    async def close(self) -> None:
        await self._background.cancel()

    async def create(
        self,
        name: str,
        fields: Mapping[str, Any],
        environ: Environ | None,
        *,
        stopped: bool = False,
        origin: Origin = A_PERSON,
    ) -> AgentInfo:
        check_name(name)
        fix = "choose another name, or change it with `roost set`"
        await self._store.read(lambda db: lookup.check_free(db, name, fix))

        def create(db: Transaction) -> AgentRecords:
            lookup.check_free(db, name, fix)
            db.emit(agent := Subject(pending.id, name), e.AgentCreated(pending.resolved))
            if stopped:
                db.emit(agent, e.AgentStopped())
            if warnings := (*pending.warnings, *first_use(db, pending.resolved)):
                db.emit(agent, e.AgentWarned(warnings))
            return AgentRecords.of_id(db, pending.id)

        async with self._worktrees.draft(name, fields, environ, origin) as pending:
            records = await self._store.write(create)
        with contextlib.suppress(RoostError):  # its first turn tries again, and reports a failure
            await asyncio.to_thread(ensure_directory, self._home, pending.id, pending.resolved.spec)
        return (await self.start_programs([records]))[0]

    async def change(
        self, name: str, fields: Mapping[str, Any], environ: Environ | None, source: str = GIVEN
    ) -> AgentInfo:
        def change(db: Transaction) -> AgentRecords | None:
            if lookup.agent(db, name).resolved_json != agent.resolved_json:
                return None  # changed by someone else since it was read, so start again from theirs
            if moves:
                self._check_can_move(db, agent)
            db.emit(agent, e.AgentChanged(resolved))
            host_requests.expire_needless(db, agent.id)
            if "fallback" in fields:
                db.emit(agent, e.AgentWarned(tuple(keyless_fallbacks(resolved))))
            if resolved.spec.blueprint != agent.resolved.spec.blueprint and (warnings := first_use(db, resolved)):
                db.emit(agent, e.AgentWarned(tuple(warnings)))
            if "program" in fields or resolved.spec.program != agent.resolved.spec.program:
                db.emit(agent, e.SessionIdentified(None))
            posting.retry_blocked(db, agent.id)
            if "budget_usd" in fields or resolved.spec.budget_usd != agent.resolved.spec.budget_usd:
                schedule_runs.after_new_budget(db, agent.id)
            return AgentRecords.of_id(db, agent.id)

        while True:
            agent = await self._store.read(lambda db: lookup.agent(db, name))
            resolved = await self._resolver.changed(agent.id, agent.resolved, fields, environ, source)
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
        """Refuse to move an agent's files to another storage while they are in use."""
        if any(not message.needs_fixing for message in db.running(agent.id)):
            fix = f"`roost wait {agent.name}`, or stop it"
            raise RoostError("conflict", f"runtime: the files of {agent.name} have to move, but it is at work; {fix}")
        if other := db.agent_working_in(self._home.agent_dir(agent.id), besides=agent.id):
            fix = "remove it first"
            raise RoostError("conflict", f"runtime: {other.name} works in the directory of {agent.name}; {fix}")

    async def stop(self, select: AgentSelector) -> list[AgentInfo]:
        """Cancel what is running and end the worker. What is queued stays queued."""

        def stop(db: Transaction, agent: AgentRow) -> None:
            for message in db.running(agent.id):
                endings.cancel(db, message.id, "the agent was stopped")
            has_work_to_end = WorkRows(db).due(agent.id) or WorkRows(db).open_entries(agent.id)  # such as a merge
            if not agent.stopped or has_work_to_end:
                db.emit(agent, e.AgentStopped())

        return self._infos_or_raise(*await self._halt(select, stop))

    async def start(self, select: AgentSelector) -> list[AgentInfo]:
        def start(db: Transaction) -> list[AgentRecords]:
            for agent in (agents := select(db)):
                if agent.stopped or agent.restarts:
                    db.emit(agent, e.AgentStarted())
                posting.retry_blocked(db, agent.id)
            return [AgentRecords.of_id(db, agent.id) for agent in agents]

        started = await self._store.write(start)
        for records in started:
            self.retry_now(records.agent.resolved.endpoint, records.heads)
        return await self.start_programs(started)

    async def apply_login(self, profile: str) -> list[AgentInfo]:
        """Let the isolated agents that wait for this profile's login go on, with the one that is saved now."""

        def is_served(agent: AgentRow) -> bool:
            with contextlib.suppress(RoostError):  # its profile has changed, and its next start says so
                return not agent.halted and self._provisioner.login_profile(agent.resolved) == profile
            return False

        def waiting(db: Queries) -> list[AgentRow | None]:
            refused = (head.agent_id for head in db.heads() if head.cause == "login")
            return [db.agent(agent_id) for agent_id in dict.fromkeys((*asking, *refused))]

        asking = list(filter(self._programs.asks_for_a_login, self._programs.blocked()))
        agents = [agent for agent in await self._store.read(waiting) if agent and is_served(agent)]
        await asyncio.gather(*map(self._programs.stop_if_outdated, agents))
        return await self.start(lambda db: [now for old in agents if (now := db.agent(old.id)) and not now.halted])

    def retry_now(self, endpoint: Endpoint | None, heads: list[MessageRow]) -> None:
        """Try an agent's waiting messages at once. A person asked, so even a refused key gets another try."""
        if endpoint:
            self._keyring.clear_refusals(endpoint)
        for head in heads:
            if head.blocked == "authentication" and (head_endpoint := head.resolved.endpoint):
                self._keyring.clear_refusals(head_endpoint)
            self._scheduler.retry_now((head.agent_id, head.chat))

    async def remove(self, select: AgentSelector) -> list[AgentInfo]:
        """Move agents to the trash. No file of this machine's is lost, and a volume goes only once it is saved."""

        def remove(db: Transaction, agent: AgentRow) -> None:
            before = len(db.emitted)
            move_to_trash(db, agent, "the agent was removed")
            cancelled[agent.id] = _cancelled_with(agent, db.emitted[before:])

        async def remove_and_release() -> list[AgentInfo]:
            removed, errors = await self._halt(select, remove)
            errors |= await self._provisioner.release([records.agent for records in removed])
            current = await self._store.read(lambda db: [_reread(db, records) for records in removed])
            return [_with_removal_warnings(info, cancelled[info.id]) for info in self._infos_or_raise(current, errors)]

        cancelled: dict[str, list[str]] = {}
        await self._store.read(select)  # so that a wrong name is refused here, and not logged as a failed task
        return await asyncio.shield(self._background.start(remove_and_release()))  # even if the caller leaves

    async def release(self, removed: list[AgentRow], since: int) -> None:
        """Stop the workers and free the volumes of agents that `move_to_trash` has removed since that event."""
        errors = await self._wind_down(removed, since) | await self._provisioner.release(removed)
        self._infos_or_raise([], errors)

    async def memory(self, name: str, chat: str) -> Memory:
        agent = await self._store.read(lambda db: lookup.agent(db, name))
        if agent.resolved.spec.program:
            raise RoostError("invalid_input", f"{agent.name} runs a program, which keeps its own memory")
        files = self._home.files_for_chat(agent.id, agent.resolved, chat)
        try:
            texts = await asyncio.to_thread(lambda: (read_memory(files), read_recent_history(files)))
        except ValueError as error:
            raise RoostError("invalid_input", f"cannot read {error}") from None
        return Memory(os.path.dirname(files.memory), *map(self._keyring.redactor.mask, texts))

    async def start_programs(self, agents: list[AgentRecords]) -> list[AgentInfo]:
        """Start the programs that need no message: a person may have to log in, or a class has `run`."""
        ids = [records.agent.id for records in agents if _starts_without_a_message(records)]
        if ids:
            await asyncio.gather(*map(self._programs.start_up, ids))
            agents = await self._store.read(lambda db: [AgentRecords.of_id(db, records.agent.id) for records in agents])
        return [self._statuses.info(records) for records in agents]

    async def _halt(
        self, select: AgentSelector, halt: Callable[[Transaction, AgentRow], None]
    ) -> tuple[list[AgentRecords], _Errors]:
        """Stop agents and their workers. It is one commit, or each would start in the slot of the one before."""

        def halt_all(db: Transaction) -> tuple[int, list[AgentRecords]]:
            before, agents = db.last_seq(), select(db)
            for agent in agents:
                endings.expire_requests(db, agent.id)
                halt(db, agent)
            return before, [AgentRecords.of_id(db, agent.id) for agent in agents]

        before, halted = await self._store.write(halt_all)
        return halted, await self._wind_down([records.agent for records in halted], before)

    async def _wind_down(self, halted: list[AgentRow], since: int) -> _Errors:
        await asyncio.sleep(0)  # so that the turns are interrupted before they find their worker gone
        errors = await asyncio.gather(*map(self._stop_worker, halted))
        await self._cancellations.finished(since)
        await self._due.finished([agent.id for agent in halted], SAVE_WAIT_S)
        return {agent.id: problem for agent, problem in zip(halted, errors, strict=True) if problem}

    def _infos_or_raise(self, halted: list[AgentRecords], errors: _Errors) -> list[AgentInfo]:
        if errors:
            raise RoostError("unavailable", "\n".join(errors.values()))
        return [self._statuses.info(records) for records in halted]

    async def _stop_worker(self, agent: AgentRow) -> str | None:
        try:
            await self._workers.stop(agent.id, "its agent was stopped")
        except RoostError as error:
            return f"{agent.name}: {error}"
        return None


def move_to_trash(db: Transaction, agent: AgentRow, why: str) -> None:
    """Log an agent's removal, which cancels its messages and makes a save of its work due."""
    for message in db.open_messages(agent.id):
        endings.cancel(db, message.id, why)
    endings.expire_requests(db, agent.id, for_hosts=True)
    db.emit(agent, e.AgentRemoved())
    if agent.resolved.tree:
        db.emit(agent, e.SaveDue())


def _starts_without_a_message(records: AgentRecords) -> bool:
    agent = records.agent
    return agent.kind_traits.starts_on_create and not (agent.must_set_up or records.heads or agent.stopped)


def _reread(db: Queries, records: AgentRecords) -> AgentRecords:
    return AgentRecords.read(db, agent) if (agent := db.agent(records.agent.id)) else records


def _cancelled_with(agent: AgentRow, events: list[EventRow]) -> list[str]:
    """Name the other agents whose messages these events end."""
    ended = (event for event in events if event.type == e.MessageEnded.type and event.agent_id != agent.id)
    return list(dict.fromkeys(event.agent for event in ended))


def _with_removal_warnings(agent: AgentInfo, cancelled: list[str]) -> AgentInfo:
    warnings = list(agent.warnings)
    if agent.work_size:
        warnings.append(f"the work of {agent.name} is not merged; it stays on the branch {agent.branch}")
    if cancelled:
        warnings.append(f"removing {agent.name} has cancelled the work of {one_line(', '.join(cancelled), 500)}")
    return replace(agent, warnings=warnings)
