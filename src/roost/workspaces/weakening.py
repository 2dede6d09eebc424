"""Makes the commits on which a check is tried again, with the base's versions of the files that decide it."""

import asyncio
import os
import tempfile
from typing import NamedTuple

from roost.core import limits
from roost.core.check_files import CheckFiles, is_test
from roost.workspaces import history
from roost.workspaces.git import ANY_STATUS, Git, joined, shown

_MANIFESTS = ("package.json", "pyproject.toml")


class Doubt(NamedTuple):
    files: list[str]  # that the agent changed or deleted
    commits: list[str]  # the check has been weakened if it fails on each


async def doubt_about(git: Git, base: str, commit: str, check: str, subdir: str) -> Doubt | None:
    async def read(path: str, revision: str = base) -> str:
        found = await git.run("cat-file", "blob", f"{revision}:{path}", cut_at=limits.CONFIG_BYTES, ok=ANY_STATUS)
        return found.output.decode(errors="replace")

    listed = await git.fields("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules", base, commit)
    changes = {name: fields.lstrip(":").split() for fields, name in zip(listed[::2], listed[1::2], strict=True)}
    if all(how == "A" for *_, how in changes.values()):
        return None
    deciding = CheckFiles(set(await git.fields("ls-tree", "-r", "-z", "--name-only", base)), read)
    await deciding.follow(check, subdir)
    counted = await asyncio.to_thread(lambda: [name for name in changes if deciding.counts(name)])
    restored, new_tests = {}, []
    for name in counted:
        mode, _, blob, _, how = changes[name]
        if how == "A":
            new_tests += [f"0 {'0' * len(blob)}\t{name}"] * is_test(name)
            continue
        if how == "M" and os.path.basename(name) in _MANIFESTS:
            if (text := deciding.restored(name, await read(name), await read(name, commit))) is None:
                continue
            blob = await git.line("hash-object", "-w", "--stdin", feed=text.encode())
        restored[name] = f"{mode} {blob}\t{name}"
    if not restored:
        return None
    # A new test may need what the agent added to an old file, and the command may name a new test.
    variants = [[*restored.values(), *new_tests]] * bool(new_tests) + [[*restored.values()]]
    return Doubt(sorted(map(shown, restored)), [await _changed(git, commit, entries) for entries in variants])


async def _changed(git: Git, commit: str, entries: list[str]) -> str:
    with tempfile.TemporaryDirectory(prefix="roost-index-") as folder:
        scratch = git.using("core.splitIndex=false", "index.sparse=false", GIT_INDEX_FILE=f"{folder}/index")
        await scratch.run("read-tree", commit)
        await scratch.run("update-index", "--replace", "-z", "--index-info", feed=joined(entries))
        return await history.commit(git, await scratch.line("write-tree"), [commit], "With the base's check")
