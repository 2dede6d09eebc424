"""What has to be settled in a worktree or clone around `setup`, and before its agent is given a turn."""

import asyncio
import os
from pathlib import Path

from roost.core.trees import Tree
from roost.workspaces import places
from roost.workspaces.clones import Clone
from roost.workspaces.sites import Site

_SETTING_UP, _PROBED = "roost-setting-up", "roost-probed"


async def before_setup(site: Site, tree: Tree) -> None:
    await _probe(site, tree)
    await asyncio.to_thread(Path(places.beside(tree.path, _SETTING_UP)).touch)
    await site.mark_setup(begun=True)


async def settle(site: Site, tree: Tree) -> None:
    """Notes what a setup made, however that ended. With nothing to settle, it runs no process."""
    if await asyncio.to_thread(os.path.exists, mark := places.beside(tree.path, _SETTING_UP)):
        await site.mark_setup(begun=False)
        await asyncio.to_thread(Path(mark).unlink, missing_ok=True)
    await _probe(site, tree)


async def _probe(site: Site, tree: Tree) -> None:
    mark = Path(places.beside(tree.path, _PROBED))
    if isinstance(site, Clone) and tree.filters and not await asyncio.to_thread(mark.exists):
        await site.probe()
        await asyncio.to_thread(mark.touch)
