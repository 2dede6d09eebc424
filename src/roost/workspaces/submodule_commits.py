"""Copies the commits that an agent made in submodules to the user's repositories, where a ref protects each."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from roost.core.errors import RoostError
from roost.core.trees import Tree
from roost.system.background import to_the_end
from roost.workspaces import bundles, changes, gitlinks, sidecars
from roost.workspaces.git import Git, shown, summarize_paths
from roost.workspaces.gitlinks import UserSubmodules
from roost.workspaces.requests import SubmoduleCommits


async def user_may_have_any(tree: Tree) -> bool:
    """Whether the user may have a copy of any submodule. It starts no process."""
    declared = f"{tree.checkout or tree.repo}/.gitmodules"
    return bool(tree.submodules) or await asyncio.to_thread(os.path.lexists, declared)


async def known_commits(git: Git, tree: Tree, commits: Iterable[str]) -> dict[str, list[str]]:
    """Returns, for each submodule that the user has a copy of, the commits there that the agent may have too."""
    copies, known = UserSubmodules(tree.repo, tree.checkout, git.environ), dict[str, list[str]]()
    for commit in dict.fromkeys(commits):
        async for link in gitlinks.walk(git, commit, copies.first):
            if link.git and shown(link.path) == link.path:
                if link.path not in known:
                    known[link.path] = (await link.git.line("rev-parse", f"--glob={_ref_prefix(tree)}")).split()
                if link.has_commit:
                    known[link.path].append(link.commit)
    return known


async def export_commits(git: Git, base: str, known: Mapping[str, list[str]], sidecar: str) -> SubmoduleCommits:
    """Bundles the new commits of each submodule into the sidecar. It runs in the agent's checkout."""
    work, find = SubmoduleCommits(), partial(gitlinks.checked_out_at, git)
    if not await gitlinks.may_have_submodules(git):
        return work
    at_base = {link.path: link.commit async for link in gitlinks.walk(git, base, find)}
    async for path, pinned, inner, _ in gitlinks.walk(git, "HEAD", find):
        if inner is None:
            continue
        known_here = known.get(path, [at_base[path]] if path in at_base else [])
        if path not in known:
            if await _tips(inner, ["HEAD", "--branches", "--glob=refs/stas[h]", "--not", "--remotes", *known_here]):
                work.stranded.append(shown(path))
            continue
        # The reflog covers the stash and what the parent's earlier commits name. HEAD is sent even if pushed.
        tips = await _tips(inner, ["--branches", "--reflog", "--not", "--remotes", *known_here])
        if tips := sorted({*tips, *await _tips(inner, ["HEAD", pinned, "--not", *known_here])}):
            await bundles.write(inner, sidecars.bundle_of(sidecar, path), tips, known_here)
            await sidecars.add_lfs_history(inner, sidecar, tips, known_here)
            work.tips[path] = tips
    return work


async def import_commits(
    git: Git, tree: Tree, work: SubmoduleCommits, known: Mapping[str, list[str]], sidecar: str
) -> None:
    """Imports the sidecar's commits into the user's submodules. Neither `work` nor the sidecar is trusted."""
    copies = UserSubmodules(tree.repo, tree.checkout, git.environ)
    for path, known_here in known.items():
        if (tips := work.tips.get(path)) and (copy := await copies.first(path)):
            await sidecars.import_commits(copy, sidecars.bundle_of(sidecar, path), sidecar, tips, known_here)
            await to_the_end(_update_refs(copy, _ref_prefix(tree), tips))


async def check_imported(git: Git, tree: Tree, work: SubmoduleCommits, tip: str) -> None:
    """Raises unless the user has every submodule commit that the agent's branch newly points at."""
    if work.stranded:
        raise RoostError(
            "conflict",
            f"the agent's commits in the submodule {summarize_paths(work.stranded)} are not saved, "
            "since you have no copy of it; "
            "run `git submodule update --init` and `git submodule absorbgitdirs`, or have the agent push them",
        )
    if not await user_may_have_any(tree):
        return
    copies = UserSubmodules(tree.repo, tree.checkout, git.environ)
    async for path, holder, _, commit in gitlinks.moved(git, tree.base, tip, copies):
        if not holder and await copies.first(path):
            target = gitlinks.walk(git, await changes.target_of(git, tree) or tree.base, copies.first)
            if (path, commit) not in [link[:2] async for link in target]:
                fix = "fetch it there, or have the agent name another"
                raise RoostError("conflict", f"your submodule {shown(path)} lacks the commit {commit[:12]}; {fix}")


def _ref_prefix(tree: Tree) -> str:
    return f"refs/roost/{tree.branch.removeprefix('roost/')}/"


async def _tips(git: Git, revisions: Sequence[str]) -> list[str]:
    listed = await git.line("rev-list", "--ignore-missing", "--parents", *revisions, "--")
    commits = [line.split() for line in listed.splitlines()]
    return sorted({commit for commit, *_ in commits}.difference(*(parents for _, *parents in commits)))


async def _update_refs(git: Git, refs: str, tips: Sequence[str]) -> None:
    """Gives each tip a ref named after it. A ref is deleted only once a tip contains it, so a rewrite loses nothing."""
    contained = await git.line("for-each-ref", "--format=%(refname)", *(f"--merged={tip}" for tip in tips), refs)
    wanted = {refs + tip: tip for tip in tips}
    commands = [f"update {ref} {tip}\n" for ref, tip in wanted.items()]
    commands += [f"delete {ref}\n" for ref in contained.split() if ref not in wanted]
    await git.run("update-ref", "--stdin", feed="".join(commands).encode())
