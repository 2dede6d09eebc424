"""Makes the commits on which a check is tried again, with the base's versions of the files that decide it."""

import asyncio
import os
import tempfile
from typing import NamedTuple

from roost.core import limits
from roost.workspaces import gitlinks, history
from roost.workspaces.check_files import CheckFiles, is_test
from roost.workspaces.git import ANY_STATUS, Git, joined, shown

_MANIFESTS = ("package.json", "pyproject.toml")


class Doubt(NamedTuple):
    files: list[str]  # that the agent changed or deleted
    commits: list[str]  # the check has been weakened if it fails on each


class _Repository(NamedTuple):
    """The agent's, or a submodule that it has moved."""

    folder: str  # with a slash at its end
    git: Git
    base: str
    commit: str

    async def changes(self) -> dict[str, list[str]]:
        """The old mode, the new, the old blob, the new, and the kind of change."""
        listed = await self.git.fields(
            "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules", self.base, self.commit
        )
        pairs = zip(listed[::2], listed[1::2], strict=True)
        return {self.folder + name: fields.lstrip(":").split() for fields, name in pairs}

    async def read(self, path: str, revision: str) -> str:
        blob = f"{revision}:{path.removeprefix(self.folder)}"
        found = await self.git.run("cat-file", "blob", blob, cut_at=limits.CONFIG_BYTES, ok=ANY_STATUS)
        return found.output.decode(errors="replace")


async def doubt_about(
    git: Git, copies: gitlinks.Copies, base: str, commit: str, check: str, subdir: str
) -> Doubt | None:
    async def read(path: str) -> str:
        repository = _holder(repositories, path)
        return await repository.read(path, repository.base)

    repositories = [_Repository("", git, base, commit)]
    async for path, inner, old, new in gitlinks.moved(git, base, commit, copies):
        repositories += [_Repository(f"{path}/", inner, old, new)] if inner and old else []
    changes = {name: change for one in repositories for name, change in (await one.changes()).items()}
    if all(how == "A" for *_, how in changes.values()):
        return None
    listing = ("ls-tree", "-r", "-z", "--name-only")
    deciding = CheckFiles(
        {one.folder + name for one in repositories for name in await one.git.fields(*listing, one.base)}, read
    )
    await deciding.follow(check, subdir)
    restored: dict[str, str] = {}
    new_tests: dict[str, str] = {}
    for name in await asyncio.to_thread(lambda: list(filter(deciding.counts, changes))):
        (mode, _, blob, _, how), holder = changes[name], _holder(repositories, name)
        if how == "A":
            new_tests |= {name: f"0 {'0' * len(blob)}"} if is_test(name) else {}
            continue
        if how == "M" and os.path.basename(name) in _MANIFESTS:
            if (text := deciding.restored(name, await read(name), await holder.read(name, holder.commit))) is None:
                continue
            blob = await holder.git.line("hash-object", "-w", "--stdin", feed=text.encode())
        restored[name] = f"{mode} {blob}"
    if not restored:
        return None
    # A new test may need what the agent added to an old file, and the command may name a new test.
    variants = [restored | new_tests] * bool(new_tests) + [restored]
    return Doubt(sorted(map(shown, restored)), [await _changed(repositories, dict(entries)) for entries in variants])


def _holder(repositories: list[_Repository], path: str) -> _Repository:
    return next(one for one in reversed(repositories) if path.startswith(one.folder))


async def _changed(repositories: list[_Repository], entries: dict[str, str]) -> str:
    """Submodules first, since each gives its parent one more entry."""
    for one in reversed(repositories):
        if not (names := [name for name in entries if name.startswith(one.folder)]):
            continue
        lines = [f"{entries.pop(name)}\t{name.removeprefix(one.folder)}" for name in names]
        with tempfile.TemporaryDirectory(prefix="roost-index-") as folder:
            scratch = one.git.using("core.splitIndex=false", "index.sparse=false", GIT_INDEX_FILE=f"{folder}/index")
            await scratch.run("read-tree", one.commit)
            await scratch.run("update-index", "--replace", "-z", "--index-info", feed=joined(lines))
            commit = await history.commit(
                one.git, await scratch.line("write-tree"), [one.commit], "With the base's check"
            )
        entries[one.folder.rstrip("/")] = f"{gitlinks.MODE} {commit}"
    return commit
