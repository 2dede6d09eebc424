"""The host's side of a private clone. Git runs here only on the user's repository."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from roost.core.errors import RoostError
from roost.core.trees import Diff, Tree
from roost.system.background import to_the_end
from roost.workspaces import branches, bundles, changes, gitlinks, history, parcels, places, submodule_work
from roost.workspaces.branches import HEADS
from roost.workspaces.git import ANY_STATUS, Git, shown
from roost.workspaces.requests import Compare, GitRequest, GitResponse, LayOut, MarkSetup, Probe, Report, Save, TakeIn
from roost.workspaces.transfer import GitWorker, Transfer, garbled, transfer


async def diff_in_place(directory: str, patch: bool, worker: GitWorker, locks: places.Locks) -> Diff:
    async with transfer(worker, locks) as carrier:
        return _diff_in(await carrier.ask(Compare(directory, None, patch)))


@dataclass(frozen=True)
class Clone:
    tree: Tree
    environ: Mapping[str, str]
    locks: places.Locks
    worker: GitWorker

    async def diff(self, against: str | None, patch: bool) -> Diff:
        return _diff_in(await self._ask(Compare(self.tree, against, patch), against))

    async def head(self) -> str:
        return (await self._ask(Report(self.tree, *await self._known()))).head or self.tree.base

    async def save(self, message: str) -> str:
        if not (tip := (await self._ask(Save(self.tree, *await self._known(), message))).tip):
            raise garbled("it names no commit")
        return tip

    async def take_in(self, commit: str, leave_conflicts: bool) -> list[str]:
        if (theirs := await (await self._git()).commit_of(commit)) is None:
            raise RoostError("not_found", f"{commit[:200]!r} is not a commit in {self.tree.repo}; name one that is")
        order = TakeIn(self.tree, *await self._known(theirs), theirs, leave_conflicts)
        return (await self._ask(order, theirs)).conflicts

    async def mark_setup(self, *, begun: bool) -> None:
        await self._ask(MarkSetup(self.tree, begun))

    async def probe(self) -> None:
        await self._ask(Probe(self.tree))

    async def for_merging(self) -> Git:
        git, checkout = await self._git(), self.tree.checkout
        if checkout is not None and await asyncio.to_thread(os.path.isdir, checkout):
            return Git(checkout, self.environ).using(GIT_DIR=self.tree.repo, GIT_WORK_TREE=checkout)
        return git

    @asynccontextmanager
    async def laid_out(self, aside: str, commit: str | None) -> AsyncIterator[str | None]:
        path = f"{self.worker.home}/.roost-{os.path.basename(aside)}"  # `aside` itself is not seen from inside
        try:
            await to_the_end(self.worker.remove(path))
            if commit:
                await self._ask(LayOut(self.tree, commit, path), commit)
            yield path if commit else None
        finally:
            await to_the_end(self.worker.remove(path))

    async def _git(self) -> Git:
        if not await asyncio.to_thread(os.path.isdir, repo := self.tree.repo):
            raise RoostError(
                "not_found", f"the repository {repo} is gone; put it back, or take the files from {self.tree.path}"
            )
        return places.at_repo(repo, self.environ)

    async def _known(self, *more: str) -> tuple[list[str], dict[str, list[str]]]:
        """The commits that need not be sent back: the repository's, and those of each submodule."""
        git = await self._git()
        tips = await asyncio.gather(git.commit_of(HEADS + self.tree.branch), changes.target_of(git, self.tree))
        known = [self.tree.base, *filter(None, tips), *more]
        return known, await submodule_work.held(git, self.tree, known) if await submodule_work.expected(
            self.tree
        ) else {}

    async def _ask(self, order: GitRequest, needed: str | None = None) -> GitResponse:
        git, base = await self._git(), self.tree.base
        async with transfer(self.worker, self.locks) as carrier:
            if needed:  # with what was squashed into it, without which the two would seem to part earlier
                await bundles.write(git, carrier.outgoing, [await history.with_squashed(git, needed, base)], [base])
            if isinstance(order, TakeIn | LayOut):
                await self._send_parcel(git, order.commit, carrier)
            answer = await carrier.ask(order)
            if isinstance(order, Report) and (
                tips := [tip for tip in (answer.head, answer.tip, *answer.others) if tip]
            ):
                await self._receive(git, order, answer, tips, carrier)
                for commit in answer.others:
                    await history.keep(git, commit)
                if answer.tip:
                    await self._move_branch(git, answer.tip)
                if answer.tip and isinstance(order, Save | TakeIn):
                    await submodule_work.check_kept(git, self.tree, answer.submodules, answer.tip)
            return answer

    async def _send_parcel(self, git: Git, commit: str, carrier: Transfer) -> None:
        """What it takes to check out the commit, beyond what the clone began with."""
        tree, copies = self.tree, gitlinks.Copies(self.tree.repo, self.tree.checkout, self.environ)
        async with parcels.empty(os.path.dirname(carrier.outgoing)) as parcel:
            await parcels.add_files(git, parcel, commit, tree.base)
            if await submodule_work.expected(tree):
                async for path, copy, old, new in gitlinks.moved(git, tree.base, commit, copies):
                    if copy:
                        since = old if path in tree.submodules else None
                        await bundles.write(copy, parcels.bundle_of(parcel, path), [new], filter(None, [since]))
                        await parcels.add_files(copy, parcel, new, since)
            await to_the_end(asyncio.to_thread(parcels.pack, parcel, carrier.outgoing_parcel))

    async def _receive(self, git: Git, order: Report, answer: GitResponse, tips: list[str], carrier: Transfer) -> None:
        if not (self.tree.filters or answer.has_parcel):
            await bundles.read_untrusted(git, carrier.incoming, tips)
            return
        async with parcels.empty(os.path.dirname(carrier.incoming)) as parcel:
            await to_the_end(asyncio.to_thread(parcels.unpack, carrier.incoming_parcel, parcel))
            await submodule_work.keep(git, self.tree, answer.submodules, order.held, parcel)
            await parcels.take_history(git, carrier.incoming, parcel, tips, order.known)

    async def _move_branch(self, git: Git, new: str) -> None:
        """The agent may rewrite its own commits, but not drop those that a person has put on its branch."""
        branch = self.tree.branch
        if (old := await git.commit_of(HEADS + branch)) == new:
            return
        await asyncio.to_thread(branches.check_at_rest, self.tree.repo, branch)
        if other := await branches.checkout_of(git, self.tree, branch, self.locks):
            raise RoostError(
                "invalid_input", f"{branch} is checked out in {shown(other)}; switch that to another branch"
            )
        if old and not await history.descends(git, new, old):
            latest = await git.line("log", "--walk-reflogs", "-1", "--format=%gs", HEADS + branch, "--", ok=ANY_STATUS)
            if latest and not latest.startswith("roost: "):
                fix = f"keep them under another name, with `git branch -m {branch} NAME`"
                raise RoostError("invalid_input", f"{branch} has commits of yours that the agent lacks; {fix}")
        swap = (HEADS + branch, new, old or "")
        await to_the_end(git.run("update-ref", "--no-deref", "--create-reflog", "-m", "roost: save", *swap))


def _diff_in(answer: GitResponse) -> Diff:
    if answer.diff is None:
        raise garbled("it has no diff")
    return answer.diff
