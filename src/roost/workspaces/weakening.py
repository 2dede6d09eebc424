"""Detects a weakened check, by making commits that have the base's versions of the files that the check uses."""

import asyncio
import os
from typing import NamedTuple

from roost.core import limits
from roost.workspaces import gitlinks, history
from roost.workspaces.check_files import CheckFiles, is_test
from roost.workspaces.git import ANY_STATUS, Git, nul_joined, shown, temporary_index

_MANIFESTS = ("package.json", "pyproject.toml")


class Baseline(NamedTuple):
    """The commits on which to run a check again, and the files that were put back in them."""

    files: list[str]  # the check's files that the agent changed or deleted
    commits: list[str]  # the check has been weakened if it fails on each


class _Change(NamedTuple):
    """One line of `git diff-tree --raw`."""

    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str
    status: str


class _Repository(NamedTuple):
    """The agent's repository, or a submodule whose commit the agent has changed."""

    folder: str  # with a slash at its end
    git: Git
    base: str
    commit: str

    async def changes(self) -> dict[str, _Change]:
        listed = await self.git.fields(
            "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules", self.base, self.commit
        )
        pairs = zip(listed[::2], listed[1::2], strict=True)
        return {self.folder + name: _Change(*fields.lstrip(":").split()) for fields, name in pairs}

    async def read(self, path: str, revision: str) -> str:
        blob = f"{revision}:{path.removeprefix(self.folder)}"
        found = await self.git.run("cat-file", "blob", blob, max_bytes=limits.CONFIG_BYTES, ok=ANY_STATUS)
        return found.output.decode(errors="replace")


async def find_baseline(
    git: Git, copies: gitlinks.UserSubmodules, base: str, commit: str, check: str, subdir: str
) -> Baseline | None:
    """Returns the commits to check again, or None if the agent changed none of the check's files."""

    async def read(path: str) -> str:
        repository = _repository_of(repositories, path)
        return await repository.read(path, repository.base)

    repositories = [_Repository("", git, base, commit)]
    async for path, inner, old, new in gitlinks.moved(git, base, commit, copies):
        if inner and old:
            repositories.append(_Repository(f"{path}/", inner, old, new))
    changes = {name: change for repo in repositories for name, change in (await repo.changes()).items()}
    if all(change.status == "A" for change in changes.values()):
        return None
    listing = ("ls-tree", "-r", "-z", "--name-only")
    check_files = CheckFiles(
        {repo.folder + name for repo in repositories for name in await repo.git.fields(*listing, repo.base)}, read
    )
    await check_files.follow(check, subdir)
    restored: dict[str, str] = {}
    new_tests: dict[str, str] = {}
    for name in await asyncio.to_thread(lambda: list(filter(check_files.counts, changes))):
        change, owner = changes[name], _repository_of(repositories, name)
        blob = change.old_blob
        if change.status == "A":
            if is_test(name):
                new_tests[name] = f"0 {'0' * len(blob)}"  # an index entry that removes the file
            continue
        if change.status == "M" and os.path.basename(name) in _MANIFESTS:
            if (text := check_files.restored(name, await read(name), await owner.read(name, owner.commit))) is None:
                continue
            blob = await owner.git.line("hash-object", "-w", "--stdin", feed=text.encode())
        restored[name] = f"{change.old_mode} {blob}"
    if not restored:
        return None
    # A new test may need what the agent added to an old file, and the command may name a new test.
    variants = [restored | new_tests, restored] if new_tests else [restored]
    return Baseline(
        sorted(map(shown, restored)), [await _commit_with(repositories, dict(entries)) for entries in variants]
    )


def _repository_of(repositories: list[_Repository], path: str) -> _Repository:
    return next(repo for repo in reversed(repositories) if path.startswith(repo.folder))


async def _commit_with(repositories: list[_Repository], entries: dict[str, str]) -> str:
    """Returns a commit with these index entries applied. Submodules go first, as each changes its parent's gitlink."""
    for repo in reversed(repositories):
        if not (names := [name for name in entries if name.startswith(repo.folder)]):
            continue
        lines = [f"{entries.pop(name)}\t{name.removeprefix(repo.folder)}" for name in names]
        async with temporary_index(repo.git.using("index.sparse=false")) as scratch:
            await scratch.run("read-tree", repo.commit)
            await scratch.run("update-index", "--replace", "-z", "--index-info", feed=nul_joined(lines))
            tree = await scratch.line("write-tree")
        commit = await history.commit(repo.git, tree, [repo.commit], "With the base's check")
        entries[repo.folder.rstrip("/")] = f"{gitlinks.MODE} {commit}"
    return commit
