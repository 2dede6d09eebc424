"""Executes one git request in an isolated agent's worker: python -m roost.workspaces.inside INCOMING OUTGOING.

Running workers of an earlier release start this module by name, so it must keep its path.
"""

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
    agent_branch,
    bundles,
    changes,
    filters,
    git_crypt,
    gitlinks,
    places,
    populate,
    setup_marks,
    sidecars,
    submodule_commits,
    untracked_files,
)
from roost.workspaces.branches import HEADS
from roost.workspaces.checkpoints import restoring, saving
from roost.workspaces.checkpoints.store import CheckpointStore
from roost.workspaces.git import Git, explained, shown
from roost.workspaces.requests import (
    ANSWER,
    BUNDLE,
    REQUEST,
    SIDECAR,
    CheckFilters,
    CheckOut,
    Compare,
    FetchCommits,
    GitRequest,
    GitResponse,
    MarkSetup,
    MergeIn,
    Restore,
    Save,
    SaveCheckpoint,
    Site,
)


async def _compare(request: Compare, incoming: str) -> GitResponse:
    """Computes a diff without writing to the repository, which may be the user's or a read-only agent's."""
    where = request.where
    tree: Tree | None = None
    if isinstance(where, Tree):
        git, tree = _open(where)
    else:
        git = await changes.at_checkout(where, os.environ)
    async with bundles.scratch_objects(git) as scratch:
        await bundles.read(scratch, f"{incoming}/{BUNDLE}")
        return GitResponse(diff=await changes.diff(scratch, tree, request.target, patch=request.patch))


async def _fetch_commits(request: FetchCommits, incoming: str, outgoing: str) -> GitResponse:
    """Saves or merges if asked to, and then bundles the commits that the host lacks."""
    git, tree = _open(request.tree)
    response = GitResponse()
    async with _populator(tree.path, git, incoming, outgoing) as populator:
        if isinstance(request, Save):
            await agent_branch.save(git, tree, request.message, places.Locks(), populator.submodule)
        elif isinstance(request, MergeIn):
            await bundles.read(git, f"{incoming}/{BUNDLE}")
            await populator.prepare(git, request.commit, None)
            response.conflicts = await agent_branch.merge_revision(
                git, tree, request.commit, request.leave_conflicts, places.Locks(), populator.submodule
            )
    response.head, response.tip = await git.commit_of("HEAD"), await git.commit_of(HEADS + tree.branch)
    if isinstance(request, Save):
        branches = await git.line("for-each-ref", "--format=%(objectname)", "--no-merged=HEAD", HEADS)
        response.others = sorted({*branches.split(), *(await git.line("stash", "list", "--format=%H")).split()})
    if tips := sorted({tip for tip in (response.head, response.tip, *response.others) if tip}):
        response.bundled = await bundles.write(git, f"{outgoing}/{BUNDLE}", tips, request.known)
        async with sidecars.temporary(outgoing) as sidecar:
            await sidecars.add_lfs_history(git, sidecar, tips, request.known)
            if response.head:
                response.submodules = await submodule_commits.export_commits(git, tree.base, request.held, sidecar)
            response.has_parcel = sidecars.pack(sidecar, f"{outgoing}/{SIDECAR}")
    return response


async def _check_out(request: CheckOut, incoming: str, outgoing: str) -> GitResponse:
    """Makes a fresh checkout that shares the clone's objects and keys, but none of its hooks or settings."""
    clone, tree = _open(request.tree)
    git = await populate.init_repository(clone, request.path, tree.branch)
    populate.add_alternate(git, clone)
    await bundles.read(git, f"{incoming}/{BUNDLE}")
    await git.run("update-ref", "--no-deref", "HEAD", request.commit)
    async with _populator(request.path, clone, incoming, outgoing) as populator:
        await populator.prepare(git, request.commit, clone)
        await populate.check_out(git, populator.submodule)
    untracked_files.copy_files(tree.path, request.path, tree.copied)
    return GitResponse()


async def _check_filters(request: CheckFilters) -> GitResponse:
    git, tree = _open(request.tree)
    inner = [await gitlinks.checked_out_at(git, path) for path in tree.submodules]
    unlocked = await git_crypt.keys_for(tree.filters, [places.git_file(each) for each in (git, *inner) if each])
    for name in tree.filters:
        if (name == filters.LFS or name in unlocked) and not shutil.which(program := filters.program(name)):
            fix = "add it to the agent's image, or for a sandbox install it under /usr"
            raise RoostError(
                "invalid_input", f"the repository needs {program}, which the agent's isolation lacks; {fix}"
            )
    return GitResponse()


async def _save_checkpoint(request: SaveCheckpoint, outgoing: str) -> GitResponse:
    directory = await _directory(request.site, request.store)
    saved = await saving.save(directory, afresh=request.afresh, also=list(map(os.fsdecode, request.also)))
    if is_new := saved.commit not in request.known:
        await bundles.write_snapshots(
            await directory.store.git(), f"{outgoing}/{BUNDLE}", [saved.commit], request.known
        )
    return GitResponse(checkpoint=saved, bundled=is_new)


async def _restore(request: Restore, incoming: str) -> GitResponse:
    directory = await _directory(request.site, request.store)
    await bundles.read(await directory.store.git(), f"{incoming}/{BUNDLE}")
    set_aside = f"{os.path.dirname(request.store)}/set-aside/{request.old[:12]}"
    return GitResponse(restored=await restoring.restore(directory, request, set_aside))


async def _directory(site: Site, store: str) -> saving.Directory:
    repository = None
    if site.tree:
        repository, tree = _open(site.tree)
        site = replace(site, tree=tree)
    return await saving.Directory.open(site, CheckpointStore(store, os.environ), repository)


@asynccontextmanager
async def _populator(top: str, clone: Git, incoming: str, scratch: str) -> AsyncIterator[populate.WorkerPopulator]:
    async with sidecars.temporary(scratch) as sidecar:
        sidecars.unpack(f"{incoming}/{SIDECAR}", sidecar)
        yield populate.WorkerPopulator(top, clone, sidecar)


def _open(tree: Tree) -> tuple[Git, Tree]:
    repo = f"{tree.path}/.git"
    if os.path.islink(repo) or not os.path.isdir(repo):
        raise RoostError(
            "not_found", f"{repo} is gone or replaced; have the agent put it back, or take the files by hand"
        )
    return places.at_clone(tree.path, os.environ), replace(tree, repo=repo, checkout=tree.path)


async def _execute(request: GitRequest, incoming: str, outgoing: str) -> GitResponse | dict[str, dict[str, str]]:
    try:
        with explained():
            match request:
                case FetchCommits():
                    return await _fetch_commits(request, incoming, outgoing)
                case Compare():
                    return await _compare(request, incoming)
                case CheckOut():
                    return await _check_out(request, incoming, outgoing)
                case SaveCheckpoint():
                    return await _save_checkpoint(request, outgoing)
                case Restore():
                    return await _restore(request, incoming)
                case CheckFilters():
                    return await _check_filters(request)
                case MarkSetup():
                    await setup_marks.mark(*_open(request.tree), begun=request.begun)
                    return GitResponse()
    except RoostError as error:
        return {"failure": {"code": error.code, "message": shown(error.message)}}


def main(incoming: str, outgoing: str) -> None:
    try:
        request = msgspec.json.decode(Path(incoming, REQUEST).read_bytes(), type=GitRequest)
        os.makedirs(outgoing, exist_ok=True)
        response = asyncio.run(_execute(request, incoming, outgoing))
        Path(outgoing, ANSWER).write_bytes(msgspec.json.encode(response))
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
