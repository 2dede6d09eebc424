"""Looks for secrets in the commits that a merge would put on its target."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from typing import BinaryIO

from roost.core import limits
from roost.workspaces.git import Git, Streams

_LOG = (
    *("log", "--patch", "--text", "--unified=0", "--no-renames", "--diff-merges=first-parent", "--no-notes"),
    *("--no-ext-diff", "--no-textconv", "--no-color", "--no-prefix", "--no-relative", "--format=%x00%n%B"),
    *("--submodule=short", "--output-indicator-new=>"),
)
_MESSAGE = "(a commit's message)"
_OVERLAP = 2 * limits.SECRET_BYTES


async def files_with_secrets(git: Git, old: str, new: str, mask: Callable[[str], str]) -> list[str]:
    """Only what the commits add counts, since the rest is on the target already."""

    def search() -> list[str]:
        log.seek(0)
        texts = ((name, data.decode(errors="replace")) for name, data in _additions(log))
        return sorted({mask(name) for name, text in texts if mask(text) != text})

    with tempfile.TemporaryFile() as log:
        await git.run(*_LOG, new, f"^{old}", "--", streams=Streams(output=log))
        return await asyncio.to_thread(search)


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
