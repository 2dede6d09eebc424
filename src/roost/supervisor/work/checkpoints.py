"""Saves a checkpoint of the workspace before a turn can first write to it, and another once the turn has ended."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Collection
from itertools import islice
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from roost.core import events as e
from roost.core.errors import BlockedError, RoostError
from roost.core.resolved_spec import ResolvedSpec
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.turns import TurnRows
from roost.store.work import Due, WorkRows
from roost.supervisor.work.memory_edits import MemoryEdits
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.worktrees import Worktrees

if TYPE_CHECKING:
    from roost.workspaces.checkpoints.site import AgentSite

NO_UNDO = "its changes to files cannot be undone"

_MAX_PATHS = 10_000  # that an event lists
_BACKOFF = 100  # a directory that is too large is left alone for this many times as long as finding that out took


class Checkpoints:
    """Saves the checkpoints around each turn. A turn goes on if that fails, and says that it cannot be undone."""

    def __init__(self, home: Home, store: Store, redactor: Redactor, worktrees: Worktrees, saves: Saves) -> None:
        self.memory = MemoryEdits(home, store, redactor)
        self._store = store
        self._redactor = redactor
        self._worktrees = worktrees
        self._saves = saves
        self._too_large: dict[str, tuple[float, RoostError]] = {}  # by directory: when to try it again

    async def before(self, message: MessageRow) -> list[e.EventData]:
        """Saves the first checkpoint of a turn, and returns the events to log.

        A task from a parent gets none: it works in the parent's directory, and is part of the parent's turn.
        """
        if message.has_checkpoint or message.parent_id:
            return []
        agent_id, resolved = message.agent_id, message.resolved
        last = await self._store.read(lambda db: TurnRows(db).last_checkpoint(agent_id))
        await self.memory.begin(message)
        try:
            return [await self.save(await self._worktrees.site(agent_id, resolved), agent_id, "before", last)]
        except RoostError as error:
            if isinstance(error, BlockedError) or error.code == "disk_full":
                raise
            return self._failed("before", error, last)

    async def pause(self, message_id: str) -> list[e.EventData]:
        """Saves the files of a turn that has begun to wait, so that `resume` can tell what others change meanwhile."""
        message, before = await self._store.read(lambda db: _first_checkpoint(db, message_id))
        if not (message and message.awaits_reply and before) or message.resolved.spec.isolated:
            return []
        if message.kind_traits.runs_in_worker and not message.request_id:  # only a dialog keeps a program still
            return []
        with contextlib.suppress(RoostError):  # it is then as if the turn had not waited
            site = await self._worktrees.site(message.agent_id, message.resolved, before.root)
            return [e.CheckpointPaused((await self.save(site, message.agent_id, "after", before)).commit)]
        return []

    async def resume(self, message: MessageRow) -> list[e.EventData]:
        """Adds what changed while a turn waited to its first checkpoint, so that it is no part of the turn."""
        from roost.workspaces.checkpoints.store import Conflict

        paused = await self._store.read(lambda db: _paused_at(db, message))
        _, before = await self._store.read(lambda db: _first_checkpoint(db, message.id))
        if not (paused and before):
            return []
        try:
            site = await self._worktrees.site(message.agent_id, message.resolved, before.root)
            now = await self.save(site, message.agent_id, "after", before)
            if now.commit != paused:
                before = replace(before, commit=await site.apply(before.commit, [(paused, now.commit)]))
        except Conflict:
            if not message.resolved.tree:  # undoing it would take a person's edits out of their own checkout
                why = RoostError("conflict", "lines that it had changed were edited while it waited")
                return self._failed("before", why, None)
        except RoostError:
            pass
        return [before]

    async def carry_out(self, due: Due, cancelled: Callable[[int], Awaitable[None]]) -> Callable[[Transaction], object]:
        """Performs a save that is due: the checkpoint after a turn, and then the commit to the agent's branch.

        `cancelled` waits until nothing is left running of what has been cancelled since the given event.
        """
        await cancelled(due.seq)
        agent, message, before = await self._store.read(lambda db: _read(db, due))
        if not (agent and message and (before or agent.resolved.tree)):
            return await self._saves.carry_out(due)
        # A removed agent's volume is released only after this block.
        async with self._worktrees.side_jobs.awake(agent.id):
            events = await self._after(agent, before) if before else []
            if change := await self.memory.change_by(agent, message):
                events.append(e.MemoryEdited(change))
            record_save = await self._saves.carry_out(due)
            if not before and message.turn and not message.parent_id:
                events += await self._if_its_branch_has_moved(agent)
        return lambda db: ([db.emit(message, event) for event in events], record_save(db))

    async def save(
        self,
        site: "AgentSite",
        agent_id: str,
        when: Literal["before", "after"],
        last: e.CheckpointSaved | e.CheckpointFailed | None,
        also: Collection[str] = (),
    ) -> e.CheckpointSaved:
        """Saves a checkpoint, with `also` even if git ignores those files. `last` is an earlier one of the agent's."""
        began = time.monotonic()
        if (refused := self._too_large.get(site.root)) and began < refused[0]:
            raise refused[1]
        previous = last.commit if isinstance(last, e.CheckpointSaved) and last.root == site.root else None
        try:
            saved = await site.save(previous, afresh=when == "before", also=also)
        except RoostError as error:
            if error.code == "too_large" and (took := time.monotonic() - began) > 1:
                self._too_large[site.root] = began + _BACKOFF * took, error
            raise
        earlier = await self._store.read(lambda db: WorkRows(db).earlier(agent_id))
        return e.CheckpointSaved(when, saved.commit, site.root, tuple(saved.heads), tuple(earlier))

    async def _after(self, agent: AgentRow, before: e.CheckpointSaved | e.CheckpointFailed) -> list[e.EventData]:
        if isinstance(before, e.CheckpointFailed):
            return [replace(before, when="after")]
        try:
            await self._saves.stop_if_halted(agent)
            site = await self._worktrees.site(agent.id, agent.resolved, before.root)
            try:
                saved = await self.save(site, agent.id, "after", before)
            except RoostError as error:
                if error.code not in ("unavailable", "conflict"):
                    raise
                saved = await self.save(site, agent.id, "after", before)  # its worker, or a file, may have just gone
            return [await self._with_changes(agent.resolved, before, saved)]
        except RoostError as error:
            return self._failed("after", error, before)

    async def _if_its_branch_has_moved(self, agent: AgentRow) -> list[e.EventData]:
        """Saves a worktree after a turn that only read, unless an earlier checkpoint already stands for it."""

        def has_moved(db: Queries) -> bool:
            now, tree = db.agent(agent.id), agent.resolved.tree
            known = TurnRows(db).last_commit_with_checkpoint(agent.id) or (tree and tree.base)
            return bool(now and now.work and now.work.commit != known)

        with contextlib.suppress(RoostError):  # an earlier one then stands for it all the same
            if await self._store.read(has_moved):
                saved = await self.save(await self._worktrees.site(agent.id, agent.resolved), agent.id, "before", None)
                return [saved, replace(saved, when="after")]
        return []

    async def _with_changes(
        self, resolved: ResolvedSpec, before: e.CheckpointSaved, after: e.CheckpointSaved
    ) -> e.CheckpointSaved:
        if before.commit == after.commit:
            return after
        stores, environ = self._worktrees.checkpoints, resolved.host_environ
        diff = await stores.diff(after.root, environ, before.commit, after.commit, patch=False)
        names = (name for file in diff.files for name in (file.path, file.old_path) if name)
        await self._redactor.learn_project(resolved)  # a file's name may be a secret
        paths = await asyncio.to_thread(tuple, map(self._redactor.mask, islice(names, _MAX_PATHS)))
        return replace(after, files=len(diff.files), added=diff.added, removed=diff.removed, paths=paths)

    def _failed(
        self, when: Literal["before", "after"], error: RoostError, last: e.EventData | None
    ) -> list[e.EventData]:
        failed = e.CheckpointFailed(when, self._redactor.mask(error.message))
        was_said = isinstance(last, e.CheckpointFailed) and last.error == failed.error
        return [failed] if was_said else [failed, e.MessageWarned((f"{NO_UNDO}: {failed.error}",))]


def _first_checkpoint(db: Queries, message_id: str) -> tuple[MessageRow | None, e.CheckpointSaved | None]:
    turn = TurnRows(db).of_message(message_id)
    before = TurnRows(db).checkpoint_at(turn.before if turn else None)
    return db.message(message_id), before if isinstance(before, e.CheckpointSaved) else None


def _paused_at(db: Queries, message: MessageRow) -> str | None:
    """Returns the checkpoint from when a turn began to wait, unless its agent may have written since."""
    for event in db.data_backwards(message, (e.CheckpointPaused, e.CheckpointSaved, e.RequestClosed, e.ToolFinished)):
        if not isinstance(event, e.RequestClosed) or event.outcome in ("closed", "expired"):  # such as in its terminal
            return event.commit if isinstance(event, e.CheckpointPaused) else None
    return None


def _read(
    db: Queries, due: Due
) -> tuple[AgentRow | None, MessageRow | None, e.CheckpointSaved | e.CheckpointFailed | None]:
    rows = TurnRows(db)
    turn = rows.of_message(due.message_id or "")
    return db.agent(due.agent_id), db.message(due.message_id or ""), rows.checkpoint_at(turn.before if turn else None)
