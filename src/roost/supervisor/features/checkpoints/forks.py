"""Makes a new agent from a turn of another: its files, its conversation, its memory and its spec."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT, check_name
from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.core.turns import NumberedTurn
from roost.core.views import AgentInfo
from roost.credentials.redactor import Redactor
from roost.home.layout import Home, file_error
from roost.store.queries import Queries
from roost.store.repos import RepoRows
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.store.turns import TurnRows
from roost.supervisor.features.checkpoints import memory, notes
from roost.supervisor.features.checkpoints.history import History
from roost.supervisor.features.checkpoints.sessions import SessionAt, Sessions
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.status import AgentRecords
from roost.supervisor.log import lookup
from roost.supervisor.log.due import DueWork
from roost.supervisor.specs.defaults import A_PERSON, GIVEN, Origin, sources_of
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.work.checkpoints import Checkpoints
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.worktrees import PendingWorktree, Worktrees
from roost.system.background import to_the_end

_NAME_TAKEN = "choose another with --name"


class _Origin(NamedTuple):
    """The point in an agent's history from which a fork starts."""

    history: History
    turn: NumberedTurn | None
    last: int  # the seq of the last event that the fork gets
    undone: e.Rewound  # what of the source's is not part of the fork
    files: e.CheckpointSaved | None
    warnings: tuple[str, ...] = ()

    @property
    def agent(self) -> AgentRow:
        return self.history.agent


class Forks:
    """Forks agents. The source is only read, so it may be at work on a later turn, or in the trash."""

    def __init__(
        self,
        home: Home,
        store: Store,
        redactor: Redactor,
        due: DueWork,
        resolver: SpecResolver,
        worktrees: Worktrees,
        checkpoints: Checkpoints,
        saves: Saves,
        agents: Agents,
    ) -> None:
        self._home = home
        self._store = store
        self._due = due
        self._resolver = resolver
        self._worktrees = worktrees
        self._checkpoints = checkpoints
        self._saves = saves
        self._agents = agents
        self._sessions = Sessions(home, worktrees, redactor.mask)

    async def fork(
        self, source: str, at: int | None, name: str | None, fields: Mapping[str, Any], environ: Environ | None
    ) -> AgentInfo:
        given = {field: value for field, value in fields.items() if value is not None}
        if refused := given.keys() & {"dir", "worktree", "base"}:
            raise RoostError("invalid_input", f"{min(refused)}: a fork gets its files from its source; leave it out")
        if name is not None:
            check_name(name)
        if agent := await self._store.read(lambda db: db.agent_named(source)):
            await self._due.finished([agent.id])
        origin = await self._store.read(lambda db: _origin(db, source, at))
        chosen = await self._store.read(lambda db: _free_name(db, origin.agent.name, name))
        if not origin.files and not (origin.agent.resolved.tree and (at is not None or origin.agent.removed_at)):
            origin = await self._as_it_is(origin)
        try:
            return await to_the_end(self._create(origin, chosen, given, environ))
        except OSError as error:
            raise file_error(error, f"copy the files of {origin.agent.name}", "nothing was made") from None

    async def _create(self, origin: _Origin, name: str, given: dict[str, Any], environ: Environ | None) -> AgentInfo:
        from roost.supervisor.features.checkpoints import inheritance

        def commit(db: Transaction) -> AgentRecords:
            lookup.check_free(db, name, _NAME_TAKEN)
            db.emit(agent := Subject(new.id, name), e.AgentCreated(new.resolved))
            if session:  # ahead of the turns, so that the fork can be rewound to any of them
                db.emit(agent, session)
            inheritance.replay(db, agent, self._home.outputs(new.id), events)
            db.emit(agent, e.AgentRead(db.last_seq()))
            db.emit(agent, e.EarlierWorkSet(origin.files.earlier if origin.files else ()))
            db.emit(agent, e.NoteLeft(origin.turn.chat if origin.turn and is_builtin else MAIN_CHAT, note))
            db.emit(agent, e.AgentWarned((*filter(_is_about_the_fork, new.warnings), *origin.warnings, *warnings)))
            return AgentRecords.of_id(db, new.id)

        source, place = origin.agent, self._place_of(origin)
        is_capped = await self._store.read(lambda db: _has_a_capped_run(db, source))
        fields = inheritance.fields_for(source.resolved, given, has_worktree=bool(place)) | {"worktree": False, **place}
        # It shares the budget of its source's race or backlog, unless it is given one.
        run = A_PERSON if "budget_usd" in given else Origin(run=source.resolved.run, is_capped=is_capped)
        async with (
            self._worktrees.draft(name, fields, environ, run) as pending,
            self._worktrees.provisional(pending.id),
        ):
            new = pending._replace(resolved=self._like_its_source(origin, pending, given))
            new = new._replace(resolved=await self._with_data(origin, new, given, environ))
            root = new.resolved.tree.path if new.resolved.tree else self._home.files(new.id, None).workspace
            moved = {self._home.agent_dir(source.id): self._home.agent_dir(new.id)}
            relocated = inheritance.relocation(moved | ({origin.files.root: root} if origin.files else {}))
            is_builtin = not new.resolved.spec.kind_traits.runs_in_worker
            rows = await self._store.read(lambda db: inheritance.events_until(db, source.id, origin.last))
            only_words = is_builtin and source.kind_traits.runs_in_worker
            events = await asyncio.to_thread(list, inheritance.inherited(rows, relocated, root, only_words=only_words))
            warnings = await self._restore_files(origin, new, [data for _, data in events])
            session, note = await self._conversation(origin, new, relocated, warnings)
            records = await self._store.write(commit)
        if new.resolved.tree:
            with contextlib.suppress(RoostError):  # its first turn saves again, and says what is wrong
                await self._saves.save(records.agent, f"Start from the work of the agent {source.name}")
        (info,) = await self._agents.start_programs([await self._store.read(lambda db: AgentRecords.of_id(db, new.id))])
        return info

    async def _as_it_is(self, origin: _Origin) -> _Origin:
        """Saves the source's files as they are now."""
        agent = origin.agent
        async with self._worktrees.side_jobs.awake(agent.id):
            if agent.resolved.tree:
                try:
                    await self._saves.save(agent)
                except RoostError:  # it may be in the middle of a merge, which the fork then is too
                    await self._worktrees.committed_head(agent)
            site = await self._worktrees.site(agent.id, agent.resolved)
            last = await self._store.read(lambda db: TurnRows(db).last_checkpoint(agent.id))
            files = await self._checkpoints.save(site, agent.id, "before", last)
        return origin._replace(files=files)

    def _place_of(self, origin: _Origin) -> dict[str, Any]:
        """Returns the spec fields that give the fork a worktree, or none if its source is in no repository."""
        files, tree = origin.files, origin.agent.resolved.tree
        head = files.heads[0] if files and files.heads else None
        if tree:
            return {"dir": tree.checkout or tree.repo, "worktree": True, "base": head or tree.base}
        if files and head and not holds(self._home.agents, files.root):
            return {"dir": files.root, "worktree": True, "base": head}
        return {}

    def _like_its_source(self, origin: _Origin, new: PendingWorktree, given: Mapping[str, Any]) -> ResolvedSpec:
        """Gives the fork its source's base and target, so that its work includes what it starts with."""
        source, resolved = origin.agent.resolved, new.resolved
        top = source.tree.path if source.tree else origin.files.root if origin.files else ""
        subdir = (source.spec.dir or top).removeprefix(top).strip("/") if holds(top, source.spec.dir or "") else ""
        spec, tree = resolved.spec, resolved.tree and replace(resolved.tree, subdir=subdir)
        if tree and source.tree:
            tree = replace(tree, base=source.tree.base, target=source.tree.target)
            spec = replace(spec, base=source.spec.base)
        root = tree.path if tree else self._home.files(new.id, None).workspace
        spec = replace(spec, dir=os.path.normpath(f"{root}/{subdir}"))
        sources = sources_of(spec, source.sources | dict.fromkeys(given, GIVEN))
        return replace(resolved, spec=spec, tree=tree, root=root if spec.isolated else None, sources=sources)

    async def _with_data(
        self, origin: _Origin, new: PendingWorktree, given: Mapping[str, Any], environ: Environ | None
    ) -> ResolvedSpec:
        """Copies the source's data directory, with its memory as of the turn. One that was given is left alone."""
        from roost.supervisor.features.checkpoints import inheritance

        source, resolved = origin.agent, new.resolved
        old = self._home.files(source.id, source.resolved.spec.data_dir, source.resolved.parents_data)
        files, is_given = self._home.files(new.id, None), "data_dir" in given
        await asyncio.to_thread(inheritance.copy_data, old, files, only_outputs=is_given)
        if is_given or resolved.spec.kind_traits.runs_in_worker:
            return resolved
        spans = origin.history.undone.conversation, origin.undone.conversation
        running, steps = await self._store.read(
            lambda db: (db.running(source.id), memory.steps_between(db, source.id, *spans))
        )
        unlogged = [(message.chat, await self._checkpoints.memory.change_by(source, message)) for message in running]
        steps = [*((chat, change, True) for chat, change in unlogged if change), *steps]
        try:
            await asyncio.to_thread(memory.take, files, source.resolved.spec, steps)
        except ValueError as error:
            raise RoostError("invalid_input", f"cannot read the memory of {source.name}: {error}") from None
        # Naming mcp_config has the variables of its servers granted, now that they are there.
        changed = await self._resolver.changed(new.id, resolved, {"mcp_config": resolved.spec.mcp_config}, environ)
        return replace(resolved, grants=changed.grants)

    async def _restore_files(self, origin: _Origin, new: PendingWorktree, events: list[e.EventData]) -> list[str]:
        """Gives the fork the turn's files and the checkpoints of all its turns. Returns warnings."""
        source, files = origin.agent, origin.files
        if not files:
            return []
        await asyncio.to_thread(os.makedirs, new.resolved.spec.dir or "", exist_ok=True)
        site = await self._worktrees.site(new.id, new.resolved, is_new=True)
        start, own = await site.save(None, afresh=True), self._home.agent_dir(new.id)
        commits = {files.commit, *(event.commit for event in events if isinstance(event, e.CheckpointSaved))}
        await site.copy_from(files.root, sorted(commits), f"{own}/checkpoints.bundle")
        await site.restore(start.commit, files.commit, files.heads, f"{own}/set-aside")
        if new.resolved.tree and not source.resolved.tree:
            return [f"it also has what you had not committed in {files.root} by then, and would merge that too"]
        return []

    async def _conversation(
        self, origin: _Origin, new: PendingWorktree, relocated: Callable[[str], str], warnings: list[str]
    ) -> tuple[e.SessionIdentified | None, str]:
        """Returns the conversation that the fork's program is to resume, and what to tell the fork."""
        source, spec, note = origin.agent, new.resolved.spec, notes.on_forking(new.resolved.spec.dir or "")
        talked = [turn for turn in origin.history.turns if not turn.is_in(origin.undone.conversation)]
        if not (spec.kind_traits.runs_in_worker and talked):
            return None, note if talked else ""
        if (spec.kind, spec.program) == (source.resolved.spec.kind, source.resolved.spec.program):
            at = await self._store.read(lambda db: SessionAt.read(db, source.id, origin.last))
            if session := await self._sessions.copy(source, at, new.id, relocated):
                return session, note
        warnings.append("its program starts a new conversation; one that reads prose is sent the earlier messages")
        main = [turn for turn in talked if turn.chat == talked[-1].chat]
        return None, f"{await self._store.read(lambda db: notes.recap(db, main))}\n{note}"


def _origin(db: Queries, name: str, at: int | None) -> _Origin:
    history = History.read(db, name, or_in_trash=True)
    if at is not None:
        turn = history.turn(at) if at else None
        undone, last = history.at_end_of(turn), (turn.ended or 0) if turn else 0
    elif db.running(history.agent.id):
        name = history.agent.name
        raise RoostError("conflict", f"{name} is at work; `roost wait {name}`, or name a turn that has ended with --at")
    else:
        turn, undone, last = history.current, history.undone, history.now
        if not history.agent.removed_at:  # its files are saved as they are now
            return _Origin(history, turn, last, undone, None)
    history = history._replace(turns=[one for one in history.turns if one.ended])
    if not (files := history.files_with(db, undone.files)):
        return _Origin(history, turn, last, undone, None)
    warnings: tuple[str, ...] = ()
    if turn and not (turn.after or history.agent.resolved.tree):
        when = f"after turn {files.turn.number}" if files.turn else "before the first turn that wrote"
        warnings = (f"turn {turn.number} only read, so the files are as they were {when}",)
    return _Origin(history, turn, last, undone, files.saved, warnings)


def _has_a_capped_run(db: Queries, agent: AgentRow) -> bool:
    return bool((run := agent.resolved.run) and RepoRows(db).run(run).budget_usd is not None)


def _is_about_the_fork(warning: str) -> bool:
    """A new worktree warns of the checkout's uncommitted changes, but a fork's files do not come from there."""
    return "uncommitted" not in warning


def _free_name(db: Queries, source: str, wanted: str | None) -> str:
    if wanted:
        lookup.check_free(db, wanted, _NAME_TAKEN)
        return wanted
    names = (f"{source[: limits.NAME_CHARS - 12]}-fork{f'-{number}' * (number > 1)}" for number in count(1))
    return next(name for name in names if not db.agent_named(name))
