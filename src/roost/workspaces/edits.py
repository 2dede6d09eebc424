"""Reads which lines of which files differ between two commits."""

import asyncio
import re
import zlib

from roost.core import limits
from roost.core.footprints import FileEdits, Hunk
from roost.workspaces.git import Git, shown

_DIFF = ("diff-tree", "-r", "--find-renames", "--no-abbrev")
_BLOBS = re.compile(rb"^index (\w+)\.\.(\w+).*\n((?:[-+@\\].*\n)*)", re.MULTILINE)
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? .*\n((?:[-+\\].*\n)*)", re.MULTILINE)


async def between(git: Git, old: str, new: str) -> list[FileEdits]:
    listed = await git.fields(*_DIFF, "-z", old, new)
    # A merge compares lines by the histogram algorithm too.
    patch = await git.run(
        *_DIFF, "--patch", "-U0", "--histogram", "--full-index", old, new, max_bytes=limits.PATCH_BYTES
    )
    whole_files = patch.output[: patch.output.rfind(b"\ndiff --git ") + 1] if patch.truncated else patch.output
    return await asyncio.to_thread(_parse, listed, whole_files)


def _parse(listed: list[str], patch: bytes) -> list[FileEdits]:
    hunks = {(found[1].decode(), found[2].decode()): _hunks(found[3]) for found in _BLOBS.finditer(patch)}
    edits, stream = [], iter(listed)
    for entry in stream:
        *_, old, new, status = entry.split()
        path = shown(next(stream))
        if status.startswith("R"):
            next(stream)
        blobs = (blob[:16] if blob.strip("0") else "" for blob in (old, new))
        edits.append(FileEdits(path, next(blobs), next(blobs), hunks.get((old, new)) or None))
    return edits


def _hunks(body: bytes) -> list[Hunk]:
    hunks = []
    for line, count, text in _HUNK.findall(body):
        length = int(count or 1)
        start = int(line) - bool(length)  # git gives the line before an insertion
        hunks.append((start, start + length, zlib.crc32(text)))
    return hunks
