"""The worker's side of a private clone, as a program: python -m roost.workspaces.inside INCOMING OUTGOING."""

import asyncio
import contextlib
import os
import shutil
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.workspaces import bundles, changes, cloning, copying, making, places, saving
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, explained, shown
from roost.workspaces.orders import ANSWER, BUNDLE, ORDER, Answer, Compare, LayOut, Order, Report, Save, TakeIn


async def _compare(order: Compare, incoming: str) -> Answer:
    """The repository is only read: it may be the user's, or that of a read-only agent."""
    where = order.where
    git, tree = _open(where) if isinstance(where, Tree) else (await changes.at_checkout(where, os.environ), None)
    async with bundles.scratch_objects(git) as scratch:
        await bundles.read(scratch, incoming)
        return Answer(diff=await changes.diff(scratch, tree, order.target, patch=order.patch))


async def _report(order: Report, incoming: str, outgoing: str) -> Answer:
    (git, tree), answer = _open(order.tree), Answer()
    if isinstance(order, Save):
        await saving.save(git, tree, order.message, places.Locks())
    elif isinstance(order, TakeIn):
        await bundles.read(git, incoming)
        answer.conflicts = await saving.take_in(git, tree, order.commit, order.leave_conflicts, places.Locks())
    answer.head, answer.tip = await git.commit_of("HEAD"), await git.commit_of(HEADS + tree.branch)
    if tips := sorted({tip for tip in (answer.head, answer.tip) if tip}):
        answer.bundled = await bundles.write(git, outgoing, tips, order.known)
    return answer


async def _lay_out(order: LayOut, incoming: str) -> Answer:
    """It borrows the clone's objects, but has none of its hooks or filters."""
    own, tree = _open(order.tree)
    git = await cloning.begin(own, order.path, tree.branch)
    places.write_note(places.git_file(git, "objects/info/alternates"), places.git_file(own, "objects"))
    with contextlib.suppress(FileNotFoundError):
        shutil.copyfile(places.git_file(own, "shallow"), places.git_file(git, "shallow"))
    await bundles.read(git, incoming)
    await git.run("update-ref", "--no-deref", "HEAD", order.commit)
    await making.check_out(git)
    copying.copy_files(tree.path, order.path, tree.copied)
    return Answer()


def _open(tree: Tree) -> tuple[Git, Tree]:
    repo = f"{tree.path}/.git"
    if os.path.islink(repo) or not os.path.isdir(repo):
        raise RoostError(
            "not_found", f"{repo} is gone or replaced; have the agent put it back, or take the files by hand"
        )
    return places.at_clone(tree.path, os.environ), replace(tree, repo=repo, checkout=tree.path)


async def _carry_out(order: Order, incoming: str, outgoing: str) -> Answer | dict[str, dict[str, str]]:
    try:
        with explained():
            if isinstance(order, Report):
                return await _report(order, incoming, outgoing)
            return await (_compare(order, incoming) if isinstance(order, Compare) else _lay_out(order, incoming))
    except RoostError as error:
        return {"failure": {"code": error.code, "message": shown(error.message)}}


def main(incoming: str, outgoing: str) -> None:
    try:
        order = msgspec.json.decode(Path(incoming, ORDER).read_bytes(), type=Order)
        os.makedirs(outgoing, exist_ok=True)
        answer = asyncio.run(_carry_out(order, f"{incoming}/{BUNDLE}", f"{outgoing}/{BUNDLE}"))
        Path(outgoing, ANSWER).write_bytes(msgspec.json.encode(answer))
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
