"""Finds the files that Git LFS and git-crypt apply to, and their committed blobs, without running a filter."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from roost.workspaces.git import Git, nul_joined, temporary_index

LFS, CRYPT = "lfs", "git-crypt"

_FILTER_ATTRIBUTE = re.compile(r"\sfilter=(lfs|git-crypt(?:-[\w-]+)?)(?=\s|$)", re.ASCII)
_HEADER_BYTES = 1024  # no LFS pointer is longer


class FilteredFile(NamedTuple):
    """One committed version of a file that has a filter."""

    path: str
    blob: str
    filter: str


async def used(git: Git, commit: str) -> set[str]:
    """Returns the names of the filters that a commit uses. Each git-crypt key has its own filter."""
    search = ("grep", "--no-color", "-h", "-E", "^[^#]*filter=", commit, "--", ":(top,glob)**/.gitattributes")
    return set(_FILTER_ATTRIBUTE.findall(await git.line(*search, ok=(0, 1))))


def program(name: str) -> str:
    return "git-lfs" if name == LFS else "git-crypt"


async def in_tree(git: Git, commit: str, since: str | None) -> list[FilteredFile]:
    """Returns the filtered files of a commit, except those that are the same in `since`."""
    since = since or await git.line("hash-object", "-t", "tree", "--stdin")
    return await _filtered(git, await git.fields("diff-tree", "-r", "-z", "--raw", since, commit, "--"), [commit])


async def in_history(git: Git, tips: Sequence[str], known: Sequence[str]) -> list[FilteredFile]:
    """Returns each version that the new commits add of a file that is filtered at a tip or a known commit."""
    known = [commit for commit in set(known) if await git.commit_of(commit)]
    revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{commit}" for commit in known))).encode()
    commits = (await git.run("rev-list", "--stdin", feed=revisions)).output
    changes = ("diff-tree", "--stdin", "-r", "-c", "-z", "--raw", "--root", "--no-commit-id")
    return await _filtered(git, await git.fields(*changes, feed=commits), {*tips, *known})


async def blob_headers(git: Git, files: Iterable[FilteredFile], *, include_large: bool) -> dict[str, bytes]:
    """Returns the first bytes of each blob. Large blobs are skipped unless `include_large` is set."""
    feed = "".join(f"{blob}\n" for blob in {file.blob for file in files}).encode()
    if not feed:
        return {}
    listed = await git.line("cat-file", "--batch-check=%(objectname) %(objectsize)", feed=feed)
    sizes = {blob: int(size) for blob, size in map(str.split, listed.split("\n")) if size.isdigit()}
    small = [blob for blob, size in sizes.items() if size <= _HEADER_BYTES]
    output = (await git.run("cat-file", "--batch=", feed="".join(f"{blob}\n" for blob in small).encode())).output
    found, offset = {}, 0
    for blob in small:  # each lies between two line breaks
        found[blob] = output[offset + 1 : offset + 1 + sizes[blob]]
        offset += sizes[blob] + 2
    if include_large:
        for blob in sizes.keys() - found.keys():
            found[blob] = (await git.run("cat-file", "blob", blob, max_bytes=_HEADER_BYTES)).output
    return found


async def _filtered(git: Git, raw: list[str], commits: Iterable[str]) -> list[FilteredFile]:
    """Returns the files in a raw diff that the .gitattributes of any of the commits gives a filter."""
    versions = set()
    for change, path in zip(raw[::2], raw[1::2], strict=True):
        parents, words = change.count(":"), change.split()
        if words[parents].startswith("100"):  # links and submodules are never filtered
            versions.add((path, words[-2]))
    if not versions:
        return []
    files: set[FilteredFile] = set()
    for commit in commits:
        async with temporary_index(git) as scratch:
            await scratch.run("read-tree", commit)
            paths = nul_joined(sorted({path for path, _ in versions}))
            attributes = await scratch.fields("check-attr", "--cached", "-z", "--stdin", "filter", feed=paths)
        names = dict(zip(attributes[::3], attributes[2::3], strict=True))
        files.update(
            FilteredFile(path, blob, names[path])
            for path, blob in versions
            if _FILTER_ATTRIBUTE.match(f" filter={names[path]}")
        )
    return sorted(files)
