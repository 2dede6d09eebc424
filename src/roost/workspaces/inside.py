"""The worker's side of a private clone, as a program: python -m roost.workspaces.inside INCOMING OUTGOING."""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.workspaces import (
    bundles,
    changes,
    cloning,
    copying,
    crypt,
    filters,
    gitlinks,
    parcels,
    places,
    saving,
    setting_up,
    submodule_work,
    supplies,
)
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, explained, shown
from roost.workspaces.requests import (
    ANSWER,
    BUNDLE,
    ORDER,
    PARCEL,
    Compare,
    GitRequest,
    GitResponse,
    LayOut,
    MarkSetup,
    Probe,
    Report,
    Save,
    TakeIn,
)


async def _compare(order: Compare, incoming: str) -> GitResponse:
    """The repository is only read: it may be the user's, or that of a read-only agent."""
    where = order.where
    git, tree = _open(where) if isinstance(where, Tree) else (await changes.at_checkout(where, os.environ), None)
    async with bundles.scratch_objects(git) as scratch:
        await bundles.read(scratch, f"{incoming}/{BUNDLE}")
        return GitResponse(diff=await changes.diff(scratch, tree, order.target, patch=order.patch))


async def _report(order: Report, incoming: str, outgoing: str) -> GitResponse:
    (git, tree), answer = _open(order.tree), GitResponse()
    async with _supply(tree.path, git, incoming, outgoing) as supply:
        if isinstance(order, Save):
            await saving.save(git, tree, order.message, places.Locks(), supply.submodule)
        elif isinstance(order, TakeIn):
            await bundles.read(git, f"{incoming}/{BUNDLE}")
            await supply.prepare(git, order.commit, None)
            answer.conflicts = await saving.take_in(
                git, tree, order.commit, order.leave_conflicts, places.Locks(), supply.submodule
            )
    answer.head, answer.tip = await git.commit_of("HEAD"), await git.commit_of(HEADS + tree.branch)
    if isinstance(order, Save):
        branches = await git.line("for-each-ref", "--format=%(objectname)", "--no-merged=HEAD", HEADS)
        answer.others = sorted({*branches.split(), *(await git.line("stash", "list", "--format=%H")).split()})
    if tips := sorted({tip for tip in (answer.head, answer.tip, *answer.others) if tip}):
        answer.bundled = await bundles.write(git, f"{outgoing}/{BUNDLE}", tips, order.known)
        async with parcels.empty(outgoing) as parcel:
            await parcels.add_history(git, parcel, tips, order.known)
            if answer.head:
                answer.submodules = await submodule_work.gather(git, tree.base, order.held, parcel)
            answer.has_parcel = parcels.pack(parcel, f"{outgoing}/{PARCEL}")
    return answer


async def _lay_out(order: LayOut, incoming: str, outgoing: str) -> GitResponse:
    """It borrows the clone's objects and keys, but has none of its hooks or settings."""
    own, tree = _open(order.tree)
    git = await cloning.begin(own, order.path, tree.branch)
    supplies.borrow_objects(git, own)
    await bundles.read(git, f"{incoming}/{BUNDLE}")
    await git.run("update-ref", "--no-deref", "HEAD", order.commit)
    async with _supply(order.path, own, incoming, outgoing) as supply:
        await supply.prepare(git, order.commit, own)
        await supplies.check_out(git, supply.submodule)
    copying.copy_files(tree.path, order.path, tree.copied)
    return GitResponse()


async def _probe(order: Probe) -> GitResponse:
    git, tree = _open(order.tree)
    inner = [await gitlinks.opened(git, path) for path in tree.submodules]
    unlocked = await crypt.keys_for(tree.filters, [places.git_file(each) for each in (git, *inner) if each])
    for name in tree.filters:
        if (name == filters.LFS or name in unlocked) and not shutil.which(program := filters.program(name)):
            fix = "add it to the agent's image, or for a sandbox install it under /usr"
            raise RoostError(
                "invalid_input", f"the repository needs {program}, which the agent's isolation lacks; {fix}"
            )
    return GitResponse()


@asynccontextmanager
async def _supply(top: str, clone: Git, incoming: str, scratch: str) -> AsyncIterator[supplies.FromParcel]:
    async with parcels.empty(scratch) as parcel:
        parcels.unpack(f"{incoming}/{PARCEL}", parcel)
        yield supplies.FromParcel(top, clone, parcel)


def _open(tree: Tree) -> tuple[Git, Tree]:
    repo = f"{tree.path}/.git"
    if os.path.islink(repo) or not os.path.isdir(repo):
        raise RoostError(
            "not_found", f"{repo} is gone or replaced; have the agent put it back, or take the files by hand"
        )
    return places.at_clone(tree.path, os.environ), replace(tree, repo=repo, checkout=tree.path)


async def _carry_out(order: GitRequest, incoming: str, outgoing: str) -> GitResponse | dict[str, dict[str, str]]:
    try:
        with explained():
            match order:
                case Report():
                    return await _report(order, incoming, outgoing)
                case Compare():
                    return await _compare(order, incoming)
                case LayOut():
                    return await _lay_out(order, incoming, outgoing)
                case Probe():
                    return await _probe(order)
                case MarkSetup():
                    await setting_up.mark(*_open(order.tree), begun=order.begun)
                    return GitResponse()
    except RoostError as error:
        return {"failure": {"code": error.code, "message": shown(error.message)}}


def main(incoming: str, outgoing: str) -> None:
    try:
        order = msgspec.json.decode(Path(incoming, ORDER).read_bytes(), type=GitRequest)
        os.makedirs(outgoing, exist_ok=True)
        answer = asyncio.run(_carry_out(order, incoming, outgoing))
        Path(outgoing, ANSWER).write_bytes(msgspec.json.encode(answer))
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
