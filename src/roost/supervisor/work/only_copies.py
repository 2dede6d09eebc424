"""Finds work of which an agent has the only copy. Only a person who names the agent may have that erased."""

import asyncio
import contextlib
import os

from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.core.trees import Tree
from roost.home.agent import leftovers
from roost.home.layout import Home
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.work import WorkRows
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.provisioner import Provisioner


class OnlyCopies:
    """Says what would be lost by erasing an agent."""

    def __init__(self, home: Home, store: Store, provisioner: Provisioner, worktrees: Worktrees, saves: Saves) -> None:
        self._home = home
        self._store = store
        self._provisioner = provisioner
        self._worktrees = worktrees
        self._saves = saves

    async def known(self, agent: AgentRow) -> list[str]:
        """Describes what would be lost, as far as that is known without git or a worker."""
        found = await self._files_of(agent)
        if (tree := agent.resolved.tree) and not agent.work and await asyncio.to_thread(os.path.lexists, tree.path):
            found.append(f"any work in {tree.path} that is not on {tree.branch}")
        return found

    async def check_none(self, agent: AgentRow) -> None:
        """Raises RoostError if anything would be lost. Unsaved work in the worktree is saved to its branch."""
        if found := await self._files_of(agent):
            raise RoostError("conflict", f"erasing would take {' and '.join(found)}")
        if not (tree := agent.resolved.tree):
            return
        builders = await self._store.read(lambda db: WorkRows(db).builders_on(agent.id))
        if builders and not (agent.work and agent.work.state in ("none", "merged")):
            raise RoostError("conflict", f"{', '.join(builders.values())} cannot be merged without it")
        # Between messages, only a program with a terminal or a main loop can change a volume.
        kind, runtime = agent.kind_traits, agent.resolved.spec.runtime_traits
        may_have_changed = runtime.shares_disk or kind.has_screen or kind.has_main
        if (agent.work and not may_have_changed) or not await asyncio.to_thread(os.path.lexists, tree.path):
            return
        tip = await self._worktrees.git.tip_of(tree, agent.resolved.host_environ)
        if not (tip and agent.work) or (await self._worktrees.diff(agent, patch=False, against=tip)).files:
            await self._saves.save(agent)

    async def _files_of(self, agent: AgentRow) -> list[str]:
        found = await asyncio.to_thread(
            leftovers.only_copies, self._home, agent.id, has_worktree=bool(agent.resolved.tree)
        )
        tree = agent.resolved.tree
        if tree and (edited := await asyncio.to_thread(_edited_copies, tree, agent.created_at)):
            found.append(f"its changes to {one_line(', '.join(edited), 200)}, which it was given by `copy`")
        return found + await self._provisioner.storage_of(agent.resolved).only_copies(agent)


def _edited_copies(tree: Tree, since: float) -> list[str]:
    """Returns the edited files among those given by `copy`, which no save holds. A copy keeps its original's mtime."""
    edited = []
    for name in tree.copied:
        with contextlib.suppress(OSError):
            if os.lstat(os.path.join(tree.path, name)).st_mtime > since:
                edited.append(name)
    return edited
