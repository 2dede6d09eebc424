"""What has to be settled in a worktree or clone around `setup`, and before its agent is given a turn."""

import asyncio
import os
from pathlib import Path

from roost.core.trees import Tree
from roost.workspaces import places
from roost.workspaces.clones import Clone
from roost.workspaces.sites import Site

_SETTING_UP, _PROBED = "roost-setting-up", "roost-probed"


async def _begin_setup(copy: Site, tree: Tree) -> None:
    """Records that `setup` is starting."""
    await _check_filters_once(copy, tree)
    await asyncio.to_thread(Path(places.beside(tree.path, _SETTING_UP)).touch)
    await copy.mark_setup(begun=True)


async def _finish_setup(copy: Site, tree: Tree) -> None:
    """Records what `setup` made, however it ended. If nothing is pending, it starts no process."""
    if await asyncio.to_thread(os.path.exists, marker := places.beside(tree.path, _SETTING_UP)):
        await copy.mark_setup(begun=False)
        await asyncio.to_thread(Path(marker).unlink, missing_ok=True)
    await _check_filters_once(copy, tree)


async def _check_filters_once(copy: Site, tree: Tree) -> None:
    """Checks once that a private clone's worker has the programs of the repository's filters."""
    marker = Path(places.beside(tree.path, _PROBED))
    if isinstance(copy, Clone) and tree.filters and not await asyncio.to_thread(marker.exists):
        await copy.probe()
        await asyncio.to_thread(marker.touch)
