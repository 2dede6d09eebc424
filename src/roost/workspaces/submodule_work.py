"""Takes the commits that an agent has made in submodules to the user's copies, where a ref holds each."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import bundles, changes, gitlinks, parcels
from roost.workspaces.git import Git, shown, some
from roost.workspaces.gitlinks import Copies
from roost.workspaces.requests import SubmoduleWork


async def expected(tree: Tree) -> bool:
    """Whether the user may have a copy of any. It runs no process."""
    declared = f"{tree.checkout or tree.repo}/.gitmodules"
    return bool(tree.submodules) or await asyncio.to_thread(os.path.lexists, declared)


async def held(git: Git, tree: Tree, commits: Iterable[str]) -> dict[str, list[str]]:
    """For each submodule that the user has a copy of: those of its commits there that the agent may know of."""
    copies, known = Copies(tree.repo, tree.checkout, git.environ), dict[str, list[str]]()
    for commit in dict.fromkeys(commits):
        async for link in gitlinks.walk(git, commit, copies.first):
            if link.git and shown(link.path) == link.path:
                if link.path not in known:
                    known[link.path] = (await link.git.line("rev-parse", f"--glob={_refs(tree)}")).split()
                known[link.path] += [link.commit] * link.is_there
    return known


async def gather(git: Git, base: str, known: Mapping[str, list[str]], parcel: str) -> SubmoduleWork:
    """In the agent's checkout."""
    work, find = SubmoduleWork(), partial(gitlinks.opened, git)
    if not await gitlinks.expected(git):
        return work
    began = {link.path: link.commit async for link in gitlinks.walk(git, base, find)}
    async for path, pinned, inner, _ in gitlinks.walk(git, "HEAD", find):
        if inner is None:
            continue
        had = known.get(path, [began[path]] if path in began else [])
        if path not in known:
            if await _tips(inner, ["HEAD", "--branches", "--glob=refs/stas[h]", "--not", "--remotes", *had]):
                work.stranded.append(shown(path))
            continue
        # The reflog has what the parent's earlier commits name, and the stash. HEAD goes even if a server has it.
        tips = await _tips(inner, ["--branches", "--reflog", "--not", "--remotes", *had])
        if tips := sorted({*tips, *await _tips(inner, ["HEAD", pinned, "--not", *had])}):
            await bundles.write(inner, parcels.bundle_of(parcel, path), tips, had)
            await parcels.add_history(inner, parcel, tips, had)
            work.tips[path] = tips
    return work


async def keep(git: Git, tree: Tree, work: SubmoduleWork, known: Mapping[str, list[str]], parcel: str) -> None:
    """In the user's repository. Nothing in `work` or the parcel is trusted."""
    copies = Copies(tree.repo, tree.checkout, git.environ)
    for path, had in known.items():
        if (tips := work.tips.get(path)) and (copy := await copies.first(path)):
            await parcels.take_history(copy, parcels.bundle_of(parcel, path), parcel, tips, had)
            await to_the_end(_hold(copy, _refs(tree), tips))


async def check_kept(git: Git, tree: Tree, work: SubmoduleWork, tip: str) -> None:
    """Raises unless the user has each commit of a submodule that the agent's branch has come to name."""
    if work.stranded:
        raise RoostError(
            "conflict",
            f"the agent's commits in the submodule {some(work.stranded)} are not saved, since you have no copy of it; "
            "run `git submodule update --init` and `git submodule absorbgitdirs`, or have the agent push them",
        )
    if not await expected(tree):
        return
    copies = Copies(tree.repo, tree.checkout, git.environ)
    async for path, holder, _, commit in gitlinks.moved(git, tree.base, tip, copies):
        if not holder and await copies.first(path):
            target = gitlinks.walk(git, await changes.target_of(git, tree) or tree.base, copies.first)
            if (path, commit) not in [link[:2] async for link in target]:
                fix = "fetch it there, or have the agent name another"
                raise RoostError("conflict", f"your submodule {shown(path)} lacks the commit {commit[:12]}; {fix}")


def _refs(tree: Tree) -> str:
    return f"refs/roost/{tree.branch.removeprefix('roost/')}/"


async def _tips(git: Git, revisions: Sequence[str]) -> list[str]:
    listed = await git.line("rev-list", "--ignore-missing", "--parents", *revisions, "--")
    commits = [line.split() for line in listed.splitlines()]
    return sorted({commit for commit, *_ in commits}.difference(*(parents for _, *parents in commits)))


async def _hold(git: Git, refs: str, tips: Sequence[str]) -> None:
    """A ref is named for its commit, and goes only when another holds that, so no rewrite loses anything."""
    contained = await git.line("for-each-ref", "--format=%(refname)", *(f"--merged={tip}" for tip in tips), refs)
    wanted = {refs + tip: tip for tip in tips}
    steps = [f"update {ref} {tip}\n" for ref, tip in wanted.items()]
    steps += [f"delete {ref}\n" for ref in contained.split() if ref not in wanted]
    await git.run("update-ref", "--stdin", feed="".join(steps).encode())
