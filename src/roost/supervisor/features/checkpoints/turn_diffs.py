"""Lists an agent's turns, and shows what one of them changed."""

from collections.abc import Sequence

from roost.core import events as e
from roost.core.diffs import only
from roost.core.trees import Diff
from roost.core.views import TurnInfo
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.features.checkpoints.history import History
from roost.supervisor.fleet.agents import SAVE_WAIT_S
from roost.supervisor.log.due import DueWork
from roost.supervisor.masking.exits import masked_diff
from roost.supervisor.work.worktrees import Worktrees


class TurnDiffs:
    """Reads turns from the log and from the host's checkpoints, so it starts no worker."""

    def __init__(self, store: Store, redactor: Redactor, due: DueWork, worktrees: Worktrees) -> None:
        self._store = store
        self._redactor = redactor
        self._due = due
        self._worktrees = worktrees

    async def listing(self, name: str) -> list[TurnInfo]:
        await self._saved(name)
        return await self._store.read(lambda db: History.read(db, name, or_in_trash=True).listing(db))

    async def of(self, name: str, number: int, *, patch: bool, paths: Sequence[str], or_in_trash: bool) -> Diff:
        def read(db: Queries) -> tuple[History, tuple[e.CheckpointSaved, e.CheckpointSaved] | None]:
            history = History.read(db, name, or_in_trash=or_in_trash)
            return history, history.changes_of(db, history.turn(number))

        await self._saved(name)
        history, saved = await self._store.read(read)
        if not saved:
            return Diff([], 0, 0, "" if patch else None)
        (before, after), resolved = saved, history.agent.resolved
        stores = self._worktrees.checkpoints
        diff = await stores.diff(after.root, resolved.host_environ, before.commit, after.commit, patch=patch)
        return await masked_diff(self._redactor, resolved, only(diff, paths) if paths else diff)

    async def _saved(self, name: str) -> None:
        if agent := await self._store.read(lambda db: db.agent_named(name)):
            await self._due.finished([agent.id], SAVE_WAIT_S)
