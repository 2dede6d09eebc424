"""Builds the result of a merge, one agent's work after another, without moving any branch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from roost.core.errors import RoostError
from roost.core.footprints import Footprint
from roost.core.trees import Diff, Tree
from roost.workspaces import branches, changes, edits, git_crypt, gitlinks, history, secret_scan
from roost.workspaces.branches import HEADS
from roost.workspaces.git import Git, shown


class Work(NamedTuple):
    """An agent's commit that is to be merged."""

    commit: str
    # The target's commit that the work started from. If the target has since dropped it, it is not brought back.
    began_on: str | None = None


class Step(NamedTuple):
    """The result of merging one agent's work on top of the work before it."""

    work: str
    before: str
    against: str  # `before`, or a stand-in for it that has what the target dropped in its history
    commit: str | None = None  # None if it conflicts, or brings nothing
    conflicts: list[str] = []  # noqa: RUF012

    @property
    def was_rewritten(self) -> bool:
        return self.against != self.before


@dataclass
class MergeBuilder:
    """A merge into a target branch, built up in steps as commits that no branch points to."""

    git: Git
    tree: Tree
    target: str | None  # None if there is no such branch, and then nothing can land
    target_commit: str
    commit: str  # the result so far
    real_tip: str | None = None  # of the target, if `target_commit` is only where a dry run would have moved it
    _reworded: dict[str, str] = field(default_factory=dict)

    def supposing(self, tip: str) -> "MergeBuilder":
        """Returns an empty merge into the target as it would be at another commit."""
        return MergeBuilder(self.git, self.tree, self.target, tip, tip, self.target_commit)

    async def add(self, work: Work, message: str = "preview", *, squash: bool = False, named: bool = False) -> Step:
        """Merges the work into the result. `named` forces a merge commit where a fast-forward would do."""
        git, before = self.git, self.commit
        step = Step(work.commit, before, await self.against(work, before))
        merged = await history.merge(git, step.against, work.commit)
        if not merged.clean:
            return step._replace(conflicts=[shown(name) for name in merged.conflicts])
        if merged.tree == await history.tree_of(git, before):
            return step
        # Squashing keeps two things off the target: commits that it dropped, and squash trailers in the work.
        if squash or step.was_rewritten or await history.with_squashed(git, work.commit, before) != work.commit:
            self.commit = await history.commit(git, merged.tree, [before], _squash_message(message, work.commit))
        elif not named and await history.descends_from(git, work.commit, before):
            self.commit = work.commit
        else:
            self.commit = await history.commit(git, merged.tree, [before, work.commit], message)
        return step._replace(commit=self.commit)

    async def against(self, work: Work, commit: str) -> str:
        """Returns the commit to merge the work with: `commit`, or a stand-in with the work's base too."""
        return await history.replacing(self.git, commit, work.began_on) if work.began_on else commit

    async def message_of(self, step: Step) -> str:
        assert step.commit
        return await self.git.line("log", "-1", "--format=%B", step.commit, "--")

    async def reword(self, step: Step, message: str, *, signing: dict[str, str] | None) -> None:
        """Recreates a step as a squash with this message, signed with the variables in `signing` if given.

        Steps must be reworded in order.
        """
        assert step.commit
        git, content = self.git.using(**signing or {}), f"{step.commit}^{{tree}}"
        parents, message = [self._reworded.get(step.before, step.before)], _squash_message(message, step.work)
        self.commit = await history.commit(git, content, parents, message, signed=signing is not None)
        self._reworded[step.commit] = self.commit

    async def brought_by(self, step: Step, *, patch: bool) -> Diff:
        """Returns the diff that a step adds. For a step that conflicts, it is the work's own side."""
        return await changes.with_submodules(self.git, *await self._ends_of(step), self.copies, patch=patch)

    async def footprint_of(self, step: Step) -> Footprint:
        own = await edits.between(self.git, *await self._ends_of(step))
        if step.commit and step.before != self.target_commit:
            olds = {file.path: file.old for file in own}
            whole = await edits.between(self.git, self.target_commit, step.commit)
            own += [file for file in whole if olds.get(file.path, file.old) != file.old]
        return Footprint(step.conflicts, own)

    async def _ends_of(self, step: Step) -> tuple[str, str]:
        return (await self.fork_point(step), step.work) if step.conflicts else (step.before, step.commit or step.before)

    async def brought(self, *, patch: bool) -> Diff:
        return await changes.with_submodules(self.git, self.target_commit, self.commit, self.copies, patch=patch)

    async def changes_since(self, earlier: str, tip: str, *, patch: bool) -> Diff:
        """Returns how an agent's work has changed between two commits, without what it has taken from the target."""
        taken = (await history.merge_bases(self.git, tip, self.target_commit))[:1]
        start = (await history.merge(self.git, earlier, taken[0])).tree if taken else earlier
        return await changes.with_submodules(self.git, start, tip, self.copies, patch=patch)

    async def files_with_secrets(self, step: Step, secrets: Sequence[str]) -> list[str]:
        """Returns the files with a secret in any commit that the step adds, in submodules too.

        Raises if a file that git-crypt should encrypt is plaintext.
        """
        if not step.commit:
            return []
        await git_crypt.check_merge(self.git, step.before, step.commit)
        found = await secret_scan.files_with_secrets(self.git, step.before, step.commit, secrets)
        async for path, inner, old, new in gitlinks.moved(self.git, step.before, step.commit, self.copies):
            if inner:
                names = await secret_scan.files_with_secrets(inner, old, new, secrets)
                found += [f"{shown(path)}/{name}" for name in names]
        return found

    async def submodules_moved_by(self, step: Step) -> list[str]:
        moved = gitlinks.moved(self.git, await self.fork_point(step), step.work, self.copies)
        return [shown(path) async for path, *_ in moved]

    @property
    def copies(self) -> gitlinks.UserSubmodules:
        return gitlinks.UserSubmodules(self.tree.repo, self.tree.checkout, self.git.environ)

    async def fork_point(self, step: Step) -> str:
        return await changes.merge_base(self.git, [step.work], step.against) or self.tree.base

    async def tip_of(self, tree: Tree) -> str | None:
        return await self.git.commit_of(HEADS + tree.branch)

    async def descends(self, newer: str, older: str) -> bool:
        return await history.descends_from(self.git, newer, older)

    async def has(self, commit: str) -> bool:
        """Whether the commit was already merged or squashed into the target."""
        return await history.has_merged(self.git, self.target_commit, commit)


async def begin(git: Git, tree: Tree, into: str | None) -> MergeBuilder:
    """Returns an empty merge into the branch `into`, or else into the agent's default target."""
    target = target_of(tree, into) if into else tree.target
    if target and (tip := await git.commit_of(HEADS + target)):
        return MergeBuilder(git, tree, target, tip, tip)
    if into:
        raise no_such_target(tree, into)
    return MergeBuilder(git, tree, None, tree.base, tree.base)


def target_of(tree: Tree, into: str | None) -> str:
    target = into.removeprefix(HEADS) if into else tree.target
    if target is None:
        raise RoostError("invalid_input", f"{tree.branch} was not started from a branch; name one to merge into")
    branches.check_name(target)
    if target == tree.branch:
        raise RoostError("invalid_input", f"{target} is the agent's own branch; name another to merge into")
    return target


def no_such_target(tree: Tree, target: str) -> RoostError:
    return RoostError("not_found", f"there is no branch {target} in {tree.repo}; name another to merge into")


def _squash_message(message: str, work: str) -> str:
    trailer = f"{history.SQUASH_TRAILER}: {work}"
    return message if trailer in message.split("\n") else f"{message.strip() or 'Squash'}\n\n{trailer}"
