"""Records the start and the end of `setup` in a checkout and its submodules. Both are safe to repeat."""

import asyncio
import os
from collections.abc import Collection

from msgspec.structs import replace

from roost.core.paths import holds
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import gitlinks, scratch_index, setup_files
from roost.workspaces.git import Git


async def mark(git: Git, tree: Tree, *, begun: bool, is_new: bool = False) -> None:
    """Records that `setup` has begun or ended.

    The caller holds the worktree's lock. In a submodule that `is_new`, every change counts as made by setup.
    """
    if not (heads := await scratch_index.parents(git)):
        return
    record = await asyncio.to_thread(setup_files.read, git)
    if is_new and record.before is None and not record.made:
        record.before = set()
    links = await gitlinks.in_index(git)
    for name in links:
        if inner := await gitlinks.checked_out_at(git, name):
            existed = record.before is None or os.fsencode(f"{name}/") in record.before
            inner_tree = replace(tree, path=inner.directory, base="HEAD", copied=())
            await mark(inner, inner_tree, begun=begun, is_new=not existed)
    was_running = record.before is not None
    if begun == was_running:
        return
    made = await scratch_index.left_by_setup(git, tree, heads, record)
    before = None
    if begun:
        checked_out = [f"{name}/" for name in links if await gitlinks.checked_out_at(git, name)]
        changed = await scratch_index.changed(git, tree, heads)
        before = {os.fsencode(name) for name in (*changed, *checked_out) if name not in made}
    record = setup_files.SetupRecord({os.fsencode(name): each for name, each in made.items()}, before)
    await to_the_end(asyncio.to_thread(setup_files.write, git, record))


async def add(git: Git, names: Collection[str]) -> None:
    """Records that these files, as they are now, were made by `setup`."""
    top = git.directory
    inside = await asyncio.to_thread(
        lambda: [name for name in names if holds(top, os.path.realpath(os.path.dirname(f"{top}/{name}")))]
    )
    if inside:
        record = await asyncio.to_thread(setup_files.read, git)
        states = await setup_files.current_states(git, inside, "HEAD", {})
        record.made |= {os.fsencode(name): state for name, state in states.items()}
        await to_the_end(asyncio.to_thread(setup_files.write, git, record))
