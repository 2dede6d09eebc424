"""Looks for secrets in the commits that a merge would put on its target."""

import asyncio
import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import BinaryIO

from roost.core import limits
from roost.workspaces import filters, lfs
from roost.workspaces.git import Git, Streams, shown

_LOG = (
    *("log", "--patch", "--text", "--unified=0", "--no-renames", "--diff-merges=first-parent", "--no-notes"),
    *("--no-ext-diff", "--no-textconv", "--no-color", "--no-prefix", "--no-relative", "--format=%x00%n%B"),
    *("--submodule=short", "--output-indicator-new=>"),
)
_MESSAGE = "(a commit's message)"
_OVERLAP = 2 * limits.SECRET_BYTES


async def files_with_secrets(git: Git, old: str | None, new: str, secrets: Sequence[str]) -> list[str]:
    """Returns the files to which the commits from `old` to `new` add a secret.

    A secret that `old` already has does not count: either it is an ordinary word, or nothing is left to protect.
    """

    def search() -> dict[str, set[str]]:
        log.seek(0)
        found = defaultdict(set)
        for name, added in chain(_additions(log), _lfs_contents(store, in_lfs)):
            for secret in secrets:
                if secret.encode() in added:
                    found[secret].add(name)
        return found

    in_lfs = await lfs.objects_of(git, await filters.in_history(git, [new], [old])) if old else {}
    store = await lfs.store(git) if in_lfs else ""
    with tempfile.TemporaryFile() as log:
        # For a new submodule, only the commits that no remote has are searched.
        await git.run(*_LOG, new, "--not", old or "--remotes", "--", streams=Streams(output=log))
        found = await asyncio.to_thread(search)
    files: set[str] = set()
    for secret, names in found.items():
        grep_old = ("grep", "--quiet", "--fixed-strings", "-f", "-", old or "", "--")
        if not old or "\n" in secret or (await git.run(*grep_old, feed=secret.encode(), ok=(0, 1))).status:
            files |= names
    return sorted(files)


def _lfs_contents(store: str, objects: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    """Yields the content of each LFS object, in overlapping pieces."""
    for name, path in objects.items():
        with contextlib.suppress(FileNotFoundError), open(f"{store}/{name[:2]}/{name[2:4]}/{name}", "rb") as file:
            piece = b""
            while more := file.read(limits.MIB):
                piece = piece[-_OVERLAP:] + more
                yield shown(path), piece


def _additions(log: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Yields the text added to each file, in pieces that overlap by more than any secret's length."""
    name, added = _MESSAGE, bytearray()
    in_message, is_added, starts_line = True, False, True
    while piece := log.readline(limits.MIB):
        if not starts_line:
            if is_added:
                added += piece
        elif piece == b"\0\n" or piece.startswith(b"diff --git "):
            yield name, bytes(added)
            added.clear()
            in_message, is_added = piece == b"\0\n", False
            names = piece.removeprefix(b"diff --git ").strip()  # the same path twice
            name = _MESSAGE if in_message else names[: len(names) // 2].decode(errors="replace")
        elif is_added := in_message or piece.startswith((b">", b"+++ ")):
            added += piece.removeprefix(b">")
        starts_line = piece.endswith(b"\n")
        if len(added) > limits.MIB:
            yield name, bytes(added)
            del added[:-_OVERLAP]
    yield name, bytes(added)
