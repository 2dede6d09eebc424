"""An agent's git worktree, and the changes in one."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

WorkState = Literal["none", "unmerged", "conflicts", "stale", "merged"]


class Tree(msgspec.Struct, frozen=True, kw_only=True):
    """An agent's worktree or private clone, and where it came from."""

    repo: str  # the real path of git's common directory, which identifies the repository
    checkout: str | None  # the top of the checkout that it was made from; None for a bare repository
    path: str
    subdir: str = ""  # where in the checkout the user stood
    branch: str
    base: str  # the commit that it started from
    target: str | None  # the branch that a merge moves by default
    copied: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()  # those of Git LFS and git-crypt that its base uses, in submodules too
    submodules: tuple[str, ...] = ()  # those that it was given
    private: bool = False  # a clone for an isolated agent, in which the host runs no git
    port: int | None = None  # its commands' $ROOST_PORT


class FileChange(msgspec.Struct, frozen=True):
    """One file in a diff."""

    path: str
    status: str  # added, modified, deleted or renamed
    added: int | None  # lines; None for a binary file
    removed: int | None
    old_path: str | None = None  # if renamed


class Diff(msgspec.Struct, frozen=True):
    """The changes that an agent has made."""

    files: list[FileChange]
    added: int
    removed: int
    patch: str | None = None
    truncated: bool = False  # only the patch is ever cut short
    masked: bool = False  # a secret in it is shown as [key hidden]
    conflicts: list[str] = []  # the files in which it clashes with the target
    parts: list["DiffPart"] = []  # if it holds unmerged work of those that it came after: theirs, and then its own


class DiffPart(Diff, frozen=True, kw_only=True):
    """One agent's share of a diff."""

    agent: str


class MergeOptions(msgspec.Struct, frozen=True, kw_only=True):
    """How to merge an agent's work."""

    into: str | None = None
    squash: bool = False
    message: str | None = None
    fix: bool = False
    anyway: bool = False


class MergeRequest(msgspec.Struct, frozen=True, kw_only=True):
    """The options that a person has given. `squash` and `fix` default to what the repository's roost.toml says."""

    into: Annotated[str | None, Meta(description="Default: the branch that the agent was spawned from.")] = None
    squash: bool | None = None
    message: Annotated[str | None, Meta(description="Of the commit. Default: the agent's first task.")] = None
    fix: Annotated[bool | None, Meta(description="Hand what stops the merge back to the agent.")] = None
    anyway: Annotated[bool, Meta(description="Merge even a failure, or work that has weakened its check.")] = False
