"""Which files Git LFS and git-crypt apply to, and what was committed for them. No filter is run to find out."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from roost.workspaces.git import Git, joined, own_index

LFS, CRYPT = "lfs", "git-crypt"

_NAMED = re.compile(r"\sfilter=(lfs|git-crypt(?:-[\w-]+)?)(?=\s|$)", re.ASCII)
_START_BYTES = 1024  # no LFS pointer is longer


class FilteredFile(NamedTuple):
    path: str
    blob: str
    filter: str


async def used(git: Git, commit: str) -> set[str]:
    """The names of the filters. Each of git-crypt's keys has its own."""
    search = ("grep", "--no-color", "-h", "-E", "^[^#]*filter=", commit, "--", ":(top,glob)**/.gitattributes")
    return set(_NAMED.findall(await git.line(*search, ok=(0, 1))))


def program(name: str) -> str:
    return "git-lfs" if name == LFS else "git-crypt"


async def in_tree(git: Git, commit: str, since: str | None) -> list[FilteredFile]:
    """The filtered files of a commit, without those that are the same in another."""
    since = since or await git.line("hash-object", "-t", "tree", "--stdin")
    return await _filtered(git, await git.fields("diff-tree", "-r", "-z", "--raw", since, commit, "--"), [commit])


async def in_history(git: Git, tips: Sequence[str], known: Sequence[str]) -> list[FilteredFile]:
    """Every version that the tips' own commits add of a file that is filtered at a tip or in a known commit."""
    known = [commit for commit in set(known) if await git.commit_of(commit)]
    revisions = "".join(f"{line}\n" for line in (*tips, *(f"^{commit}" for commit in known))).encode()
    commits = (await git.run("rev-list", "--stdin", feed=revisions)).output
    changes = ("diff-tree", "--stdin", "-r", "-c", "-z", "--raw", "--root", "--no-commit-id")
    return await _filtered(git, await git.fields(*changes, feed=commits), {*tips, *known})


async def starts(git: Git, files: Iterable[FilteredFile], *, of_large: bool) -> dict[str, bytes]:
    """The first bytes of each blob."""
    feed = "".join(f"{blob}\n" for blob in {file.blob for file in files}).encode()
    if not feed:
        return {}
    listed = await git.line("cat-file", "--batch-check=%(objectname) %(objectsize)", feed=feed)
    sizes = {blob: int(size) for blob, size in map(str.split, listed.split("\n")) if size.isdigit()}
    small = [blob for blob, size in sizes.items() if size <= _START_BYTES]
    output = (await git.run("cat-file", "--batch=", feed="".join(f"{blob}\n" for blob in small).encode())).output
    found, at = {}, 0
    for blob in small:  # each lies between two line breaks
        found[blob] = output[at + 1 : at + 1 + sizes[blob]]
        at += sizes[blob] + 2
    for blob in sizes.keys() - found.keys() if of_large else ():
        found[blob] = (await git.run("cat-file", "blob", blob, cut_at=_START_BYTES)).output
    return found


async def _filtered(git: Git, raw: list[str], rules: Iterable[str]) -> list[FilteredFile]:
    versions = set()
    for change, path in zip(raw[::2], raw[1::2], strict=True):
        parents, words = change.count(":"), change.split()
        if words[parents].startswith("100"):  # links and submodules are never filtered
            versions.add((path, words[-2]))
    files: set[FilteredFile] = set()
    for commit in rules if versions else ():
        async with own_index(git) as scratch:
            await scratch.run("read-tree", commit)
            paths = joined(sorted({path for path, _ in versions}))
            said = await scratch.fields("check-attr", "--cached", "-z", "--stdin", "filter", feed=paths)
        names = dict(zip(said[::3], said[2::3], strict=True))
        files.update(
            FilteredFile(path, blob, names[path]) for path, blob in versions if _NAMED.match(f" filter={names[path]}")
        )
    return sorted(files)
