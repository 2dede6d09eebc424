"""Marks the start and the end of `setup` in a checkout and its submodules. Both are safe to repeat."""

import asyncio
import os

from msgspec.structs import replace

from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import gitlinks, scratch_index, setup_files
from roost.workspaces.git import Git


async def mark(git: Git, tree: Tree, *, begun: bool, is_new: bool = False) -> None:
    """The caller holds the worktree's lock. All that differs in a submodule that `is_new` is setup's."""
    if not (heads := await scratch_index.parents(git)):
        return
    note = await asyncio.to_thread(setup_files.read, git)
    if is_new and note.before is None and not note.made:
        note.before = set()
    links = await gitlinks.in_index(git)
    for name in links:
        if inner := await gitlinks.opened(git, name):
            existed = note.before is None or os.fsencode(f"{name}/") in note.before
            within = replace(tree, path=inner.directory, base="HEAD", copied=())
            await mark(inner, within, begun=begun, is_new=not existed)
    if begun == (note.before is not None):
        return
    made = await scratch_index.left_by_setup(git, tree, heads, note)
    before = None
    if begun:
        there = [f"{name}/" for name in links if await gitlinks.opened(git, name)]
        before = {
            os.fsencode(name) for name in (*await scratch_index.changed(git, tree, heads), *there) if name not in made
        }
    note = setup_files.SetupRecord({os.fsencode(name): each for name, each in made.items()}, before)
    await to_the_end(asyncio.to_thread(setup_files.write, git, note))
