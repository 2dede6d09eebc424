"""A bare repository that holds the checkpoints of one directory.

Files are stored as they are on disk, with no filter and no change of line ends. Git knows only two modes, so a
commit's message has those of the files that differ from them. The store of a worktree borrows the objects of the
worktree's base commit and no others, since the user's `git gc` could take any other away.
"""

import asyncio
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec

from roost.core.trees import Diff
from roost.system.disk import write_whole
from roost.workspaces import bundles, changes, history
from roost.workspaces.git import Git, Streams, temporary_index

Key = Annotated[str, msgspec.Meta(pattern=r"^(?:[0-9a-f]{2})+\Z")]  # a path, in hexadecimal since it may not be text
Modes = dict[Key, Annotated[int, msgspec.Meta(ge=0, le=0o777)]]

_SETTINGS = (
    *("core.fileMode=true", "core.symlinks=true", "core.sparseCheckout=false", "core.splitIndex=false"),
    *("core.untrackedCache=false", "core.protectNTFS=false", "index.sparse=false", "index.skipHash=true"),
    *("core.fsync=committed", "core.fsyncMethod=batch", "core.compression=1", "core.attributesFile=/dev/null"),
    *("merge.renames=false", "merge.directoryRenames=false", "merge.renormalize=false", "merge.default=text"),
)
_AS_ON_DISK = b"* -text -filter -ident !eol !working-tree-encoding !merge\n"
# With a fixed author and date, the same files give the same commit.
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Roost"), ("EMAIL", "roost@localhost"), ("DATE", "@1 +0000"))
}
_NAMES = ("diff-tree", "-r", "-z", "--no-renames", "--name-only")
_REFS = "refs/roost/checkpoints"


class Conflict(Exception):
    """Changes could not be applied, because these files have been changed in the same places."""

    def __init__(self, files: list[str]) -> None:
        self.files = files


class Metadata(msgspec.Struct, frozen=True):
    """What a checkpoint's tree cannot say. It is the commit's message."""

    modes: Modes = {}
    from_setup: list[Key] = []  # the files that are as `setup` left them


def key_of(path: str) -> str:
    return os.fsencode(path).hex()


def path_of(key: str) -> str:
    return os.fsdecode(bytes.fromhex(key))


@dataclass(frozen=True)
class CheckpointStore:
    """Makes, keeps, compares and combines checkpoints. Its caller runs one operation at a time."""

    path: str
    environ: Mapping[str, str]

    @property
    def own(self) -> Git:
        """Returns a Git that sees no borrowed object, and so stores whatever it is given."""
        return Git(self.path, self.environ).using(*_SETTINGS, GIT_DIR=self.path, **_IDENTITY)

    async def git(self) -> Git:
        """Returns a Git that can read whole checkpoints."""
        try:
            lender = await asyncio.to_thread(Path(self.path, "lender").read_text, "utf-8")
        except FileNotFoundError:
            return self.own
        return bundles.borrowing(self.own, f"{lender}/objects")

    async def create(self, sample_id: str, lender: str | None) -> None:
        """Makes the store unless it exists. `sample_id` is any id of the repository's, for its hash function."""
        if await asyncio.to_thread(os.path.exists, attributes := f"{self.path}/info/attributes"):
            return
        for folder in (self.path, f"{self.path}/info"):
            await asyncio.to_thread(os.makedirs, folder, 0o700, exist_ok=True)
        hashing = "sha256" if len(sample_id) == 64 else "sha1"
        await self.own.run("init", "--quiet", "--bare", "--template=", f"--object-format={hashing}")
        if lender:
            await asyncio.to_thread(write_whole, f"{self.path}/lender", lender.encode(), synced=True)
        await asyncio.to_thread(write_whole, attributes, _AS_ON_DISK, synced=True)

    async def commit(self, tree: str, metadata: Metadata) -> str:
        message = msgspec.json.encode(metadata, order="sorted")
        return await self.own.line("commit-tree", "--no-gpg-sign", tree, feed=message)

    async def metadata(self, commit: str) -> Metadata:
        message = (await self.own.run("cat-file", "commit", commit)).output.partition(b"\n\n")[2]
        try:
            return msgspec.json.decode(message, type=Metadata)
        except msgspec.DecodeError:  # an isolated agent may have written it
            return Metadata()

    async def keep(self, agent_id: str, *commits: str) -> None:
        """Holds the commits until the agent is released."""
        updates = "".join(f"update {_REFS}/{agent_id}/{commit} {commit}\n" for commit in set(commits))
        await self.own.run("update-ref", "--stdin", feed=updates.encode())

    async def release(self, agent_id: str) -> bool:
        """Frees what only this agent has kept. Returns whether any other agent still uses the store."""
        refs = (await self.own.line("for-each-ref", "--format=%(refname)", _REFS)).split()
        own = [ref for ref in refs if ref.startswith(f"{_REFS}/{agent_id}/")]
        if own and own != refs:
            await self.own.run("update-ref", "--stdin", feed="".join(f"delete {ref}\n" for ref in own).encode())
            await asyncio.to_thread(Path(self.path, "state").unlink, missing_ok=True)  # it may name one of them
            await (await self.git()).using("gc.packRefs=false").run("gc", "--quiet", "--prune=now")
        return own != refs

    async def diff(self, old: str, new: str, *, patch: bool) -> Diff:
        return await changes.between(await self.git(), old, new, patch=patch)

    async def lacking(self, commit: str, others: Iterable[str]) -> set[str]:
        """Returns the files that one of the other checkpoints has, and this one has not."""
        git, added = await self.git(), (*_NAMES, "--diff-filter=A")
        return {name for other in set(others) - {commit} for name in await git.fields(*added, commit, other)}

    async def write_out(self, steps: Iterable[tuple[str, str]], folder: str) -> None:
        """Writes the changes from each old checkpoint to its new one, both as a patch and as whole files."""
        await asyncio.to_thread(os.makedirs, f"{folder}/files", exist_ok=True)
        async with temporary_index(await self.git()) as git:
            with await asyncio.to_thread(open, f"{folder}/edits.patch", "wb") as patch:
                for old, new in steps:
                    await git.run("diff-tree", "-p", "--binary", old, new, streams=Streams(output=patch))
                    await git.run("read-tree", new)
                    names = await git.run(*_NAMES, "--diff-filter=d", old, new)
                    writer = replace(git, directory=f"{folder}/files").using(GIT_WORK_TREE=f"{folder}/files")
                    await writer.run("checkout-index", "--force", "-z", "--stdin", feed=names.output)

    async def apply(self, onto: str, steps: Iterable[tuple[str, str]]) -> str:
        """Returns `onto` with the changes from each old checkpoint to its new one. Raises Conflict."""
        git = await self.git()
        for old, new in steps:
            if onto == old:
                onto = new
                continue
            # Before git 2.40, merge-tree can be given its base only as the parent of both sides.
            sides = [await history.commit(git, f"{side}^{{tree}}", [old], side) for side in (onto, new)]
            if not (merged := await history.merge(git, *sides)).clean:
                raise Conflict(merged.conflicts)
            ours, before, after = [(await self.metadata(commit)).modes for commit in (onto, old, new)]
            changed = {key for key in before.keys() | after.keys() if before.get(key) == ours.get(key)}
            modes = {key: mode for key, mode in ours.items() if key not in changed}
            modes |= {key: mode for key, mode in after.items() if key in changed}
            # Git has not stored those of the merged objects that the lender happens to have.
            wanted = bundles.without_trees([merged.tree], [onto, new])
            await git.run("pack-objects", "--quiet", "--revs", f"{self.path}/objects/pack/pack", feed=wanted)
            onto = await self.commit(merged.tree, Metadata(modes))
        return onto
