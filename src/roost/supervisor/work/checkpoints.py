"""Saves a checkpoint of the workspace before a turn can first write to it, and another once the turn has ended."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Collection
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from roost.builtin.memory.files import change_between, read_memory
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
        self._home = home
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
        await asyncio.to_thread(self._keep_memory, message)
        try:
            return [await self.save(await self._worktrees.site(agent_id, resolved), agent_id, "before", last)]
        except RoostError as error:
            if isinstance(error, BlockedError) or error.code == "disk_full":
                raise
            return self._failed("before", error, last)

    async def carry_out(self, due: Due, cancelled: Callable[[int], Awaitable[None]]) -> Callable[[Transaction], object]:
        """Performs a save that is due: the checkpoint after a turn, and then the commit to the agent's branch.

        `cancelled` waits until nothing is left running of what has been cancelled since the given event.
        """
        await cancelled(due.seq)
        agent, message, before = await self._store.read(lambda db: _read(db, due))
        if not (agent and message and before):
            return await self._saves.carry_out(due)
        # A removed agent's volume is released only after this block.
        async with self._worktrees.side_jobs.awake(agent.id):
            events = [*await self._after(agent, before), *await self._memory_edits(agent, message)]
            record_save = await self._saves.carry_out(due)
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

    def _keep_memory(self, message: MessageRow) -> None:
        """Keeps the text of a built-in agent's memory, which its tools may edit. Blocks."""
        files = self._home.files(message.agent_id, message.resolved.spec.data_dir)
        with contextlib.suppress(OSError, ValueError):
            if not message.kind_traits.runs_in_worker and (text := read_memory(files)):
                os.makedirs(files.kept, exist_ok=True)
                self._kept_memory(message).write_text(text, "utf-8")

    async def _memory_edits(self, agent: AgentRow, message: MessageRow) -> list[e.EventData]:
        files, kept = self._home.files(agent.id, agent.resolved.spec.data_dir), self._kept_memory(message)

        def names_it(db: Queries) -> bool:
            calls = db.data_backwards(message, [e.ToolStarted])
            name = os.path.basename(files.memory)
            return any(isinstance(call, e.ToolStarted) and name in str(call.arguments) for call in calls)

        def compare() -> e.MemoryChange:
            with contextlib.suppress(OSError, ValueError):
                before = kept.read_text("utf-8") if kept.exists() else ""
                kept.unlink(missing_ok=True)
                return change_between(self._redactor.mask(before), self._redactor.mask(read_memory(files)))
            return e.MemoryChange()

        if agent.kind_traits.runs_in_worker or (change := await asyncio.to_thread(compare)) == e.MemoryChange():
            return []
        return [e.MemoryEdited(change)] if await self._store.read(names_it) else []  # or else it was someone else

    def _kept_memory(self, message: MessageRow) -> Path:
        return Path(self._home.files(message.agent_id, None).kept, f"memory-before-{message.id}")


def _read(
    db: Queries, due: Due
) -> tuple[AgentRow | None, MessageRow | None, e.CheckpointSaved | e.CheckpointFailed | None]:
    rows = TurnRows(db)
    turn = rows.of_message(due.message_id or "")
    return db.agent(due.agent_id), db.message(due.message_id or ""), rows.checkpoint_at(turn.before if turn else None)
