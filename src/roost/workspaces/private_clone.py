"""The host's side of an isolated agent's private clone. Git runs here only on the user's repository."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from roost.core.errors import RoostError
from roost.core.trees import Diff, Tree
from roost.system.background import to_the_end
from roost.workspaces import branches, bundles, changes, gitlinks, history, places, sidecars, submodule_commits
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, shown
from roost.workspaces.requests import (
    CheckFilters,
    CheckOut,
    Compare,
    FetchCommits,
    GitRequest,
    GitResponse,
    MarkSetup,
    MergeIn,
    Save,
)
from roost.workspaces.transfer import GitWorker, Transfer, bad_response, transfer


async def diff_in_place(directory: str, patch: bool, worker: GitWorker, locks: places.Locks) -> Diff:
    """Returns the diff of a checkout in which an isolated agent works directly."""
    async with transfer(worker, locks) as exchange:
        return _diff_in(await exchange.ask(Compare(directory, None, patch)))


@dataclass(frozen=True)
class Clone:
    """A `WorkingCopy` whose git commands run in the agent's worker. Commits travel both ways as bundles."""

    tree: Tree
    environ: Mapping[str, str]
    locks: places.Locks
    worker: GitWorker

    async def diff(self, against: str | None, patch: bool) -> Diff:
        return _diff_in(await self._request(Compare(self.tree, against, patch), against))

    async def head(self) -> str:
        return (await self._request(FetchCommits(self.tree, *await self._known_commits()))).head or self.tree.base

    async def save(self, message: str) -> str:
        if not (tip := (await self._request(Save(self.tree, *await self._known_commits(), message))).tip):
            raise bad_response("it names no commit")
        return tip

    async def merge_revision(self, commit: str, leave_conflicts: bool) -> list[str]:
        if (theirs := await (await self._git()).commit_of(commit)) is None:
            raise RoostError("not_found", f"{commit[:200]!r} is not a commit in {self.tree.repo}; name one that is")
        request = MergeIn(self.tree, *await self._known_commits(theirs), theirs, leave_conflicts)
        return (await self._request(request, theirs)).conflicts

    async def mark_setup(self, *, begun: bool) -> None:
        await self._request(MarkSetup(self.tree, begun))

    async def check_filters(self) -> None:
        await self._request(CheckFilters(self.tree))

    async def for_merging(self) -> Git:
        git, checkout = await self._git(), self.tree.checkout
        if checkout is not None and await asyncio.to_thread(os.path.isdir, checkout):
            return Git(checkout, self.environ).using(GIT_DIR=self.tree.repo, GIT_WORK_TREE=checkout)
        return git

    @asynccontextmanager
    async def fresh_checkout(self, location: str, commit: str) -> AsyncIterator[str]:
        path = f"{self.worker.home}/.roost-{os.path.basename(location)}"  # the worker cannot see `location`
        try:
            await to_the_end(self.worker.remove(path))
            await self._request(CheckOut(self.tree, commit, path), commit)
            yield path
        finally:
            await to_the_end(self.worker.remove(path))

    async def _git(self) -> Git:
        if not await asyncio.to_thread(os.path.isdir, repo := self.tree.repo):
            raise RoostError(
                "not_found", f"the repository {repo} is gone; put it back, or take the files from {self.tree.path}"
            )
        return places.at_repo(repo, self.environ)

    async def _known_commits(self, *more: str) -> tuple[list[str], dict[str, list[str]]]:
        """Returns the commits that need not be sent back: the repository's, and those of each submodule."""
        git = await self._git()
        tips = await asyncio.gather(git.commit_of(HEADS + self.tree.branch), changes.target_of(git, self.tree))
        known = [self.tree.base, *filter(None, tips), *more]
        if not await submodule_commits.user_may_have_any(self.tree):
            return known, {}
        return known, await submodule_commits.known_commits(git, self.tree, known)

    async def _request(self, request: GitRequest, needed: str | None = None) -> GitResponse:
        """Sends a request, with the commit `needed` if any, and stores the commits that come back."""
        git, base = await self._git(), self.tree.base
        async with transfer(self.worker, self.locks) as exchange:
            if needed:  # send what was squashed into it too, or the merge base would be too old
                await bundles.write(git, exchange.outgoing, [await history.with_squashed(git, needed, base)], [base])
            if isinstance(request, MergeIn | CheckOut):
                await self._send_sidecar(git, request.commit, exchange)
            response = await exchange.ask(request)
            tips = [tip for tip in (response.head, response.tip, *response.others) if tip]
            if isinstance(request, FetchCommits) and tips:
                await self._receive(git, request, response, tips, exchange)
                for commit in response.others:
                    await history.keep(git, commit)
                if response.tip:
                    await self._move_branch(git, response.tip)
                if response.tip and isinstance(request, Save | MergeIn):
                    await submodule_commits.check_imported(git, self.tree, response.submodules, response.tip)
            return response

    async def _send_sidecar(self, git: Git, commit: str, exchange: Transfer) -> None:
        """Packs the submodule commits and LFS objects that the clone needs to check out the commit."""
        tree, copies = self.tree, gitlinks.UserSubmodules(self.tree.repo, self.tree.checkout, self.environ)
        async with sidecars.temporary(os.path.dirname(exchange.outgoing)) as sidecar:
            await sidecars.add_lfs_objects(git, sidecar, commit, tree.base)
            if await submodule_commits.user_may_have_any(tree):
                async for path, copy, old, new in gitlinks.moved(git, tree.base, commit, copies):
                    if copy:
                        since = old if path in tree.submodules else None
                        await bundles.write(copy, sidecars.bundle_of(sidecar, path), [new], filter(None, [since]))
                        await sidecars.add_lfs_objects(copy, sidecar, new, since)
            await to_the_end(asyncio.to_thread(sidecars.pack, sidecar, exchange.outgoing_sidecar))

    async def _receive(
        self, git: Git, request: FetchCommits, response: GitResponse, tips: list[str], exchange: Transfer
    ) -> None:
        if not (self.tree.filters or response.has_parcel):
            await bundles.read_untrusted(git, exchange.incoming, tips)
            return
        async with sidecars.temporary(os.path.dirname(exchange.incoming)) as sidecar:
            await to_the_end(asyncio.to_thread(sidecars.unpack, exchange.incoming_sidecar, sidecar))
            await submodule_commits.import_commits(git, self.tree, response.submodules, request.held, sidecar)
            await sidecars.import_commits(git, exchange.incoming, sidecar, tips, request.known)

    async def _move_branch(self, git: Git, new: str) -> None:
        """Updates the agent's branch. The agent may rewrite its own commits, but not drop a person's."""
        branch = self.tree.branch
        if (old := await git.commit_of(HEADS + branch)) == new:
            return
        await asyncio.to_thread(branches.check_not_busy, self.tree.repo, branch)
        if other := await branches.checkout_of(git, self.tree, branch, self.locks):
            raise RoostError(
                "invalid_input", f"{branch} is checked out in {shown(other)}; switch that to another branch"
            )
        if old and not await history.descends_from(git, new, old):
            latest = await git.line("log", "--walk-reflogs", "-1", "--format=%gs", HEADS + branch, "--", ok=ANY_STATUS)
            if latest and not latest.startswith("roost: "):
                fix = f"keep them under another name, with `git branch -m {branch} NAME`"
                raise RoostError("invalid_input", f"{branch} has commits of yours that the agent lacks; {fix}")
        update = (HEADS + branch, new, old or "")
        await to_the_end(git.run("update-ref", "--no-deref", "--create-reflog", "-m", "roost: save", *update))


def _diff_in(response: GitResponse) -> Diff:
    if response.diff is None:
        raise bad_response("it has no diff")
    return response.diff
