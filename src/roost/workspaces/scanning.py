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
    """One that a file of `old` has already does not count: it is an ordinary word, or nothing is left to protect."""

    def search() -> dict[str, set[str]]:
        log.seek(0)
        found = defaultdict(set)
        for name, added in chain(_additions(log), _contents(store, in_lfs)):
            for secret in (secret for secret in secrets if secret.encode() in added):
                found[secret].add(name)
        return found

    in_lfs = await lfs.objects_of(git, await filters.in_history(git, [new], [old])) if old else {}
    store = await lfs.store(git) if in_lfs else ""
    with tempfile.TemporaryFile() as log:
        # A submodule that is new brings only what no server has yet.
        await git.run(*_LOG, new, "--not", old or "--remotes", "--", streams=Streams(output=log))
        found = await asyncio.to_thread(search)
    files: set[str] = set()
    for secret, names in found.items():
        is_there = ("grep", "--quiet", "--fixed-strings", "-f", "-", old or "", "--")
        if not old or "\n" in secret or (await git.run(*is_there, feed=secret.encode(), ok=(0, 1))).status:
            files |= names
    return sorted(files)


def _contents(store: str, objects: Mapping[str, str]) -> Iterator[tuple[str, bytes]]:
    for name, path in objects.items():
        with contextlib.suppress(FileNotFoundError), open(f"{store}/{name[:2]}/{name[2:4]}/{name}", "rb") as file:
            piece = b""
            while more := file.read(limits.MIB):
                yield shown(path), (piece := piece[-_OVERLAP:] + more)


def _additions(log: BinaryIO) -> Iterator[tuple[str, bytes]]:
    """Pieces of what is added to each file, which overlap by more than any secret's length."""
    name, added, in_message, is_added, starts_line = _MESSAGE, bytearray(), True, False, True
    while piece := log.readline(limits.MIB):
        if not starts_line:
            added += piece if is_added else b""
        elif piece == b"\0\n" or piece.startswith(b"diff --git "):
            yield name, bytes(added)
            added.clear()
            in_message, names = piece == b"\0\n", piece.removeprefix(b"diff --git ").strip()
            name, is_added = _MESSAGE if in_message else names[: len(names) // 2].decode(errors="replace"), False
        elif is_added := in_message or piece.startswith((b">", b"+++ ")):
            added += piece.removeprefix(b">")
        starts_line = piece.endswith(b"\n")
        if len(added) > limits.MIB:
            yield name, bytes(added)
            del added[:-_OVERLAP]
    yield name, bytes(added)
