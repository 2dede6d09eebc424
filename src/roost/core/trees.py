"""An agent's git worktree, and the changes in one."""

import msgspec


class Tree(msgspec.Struct, frozen=True, kw_only=True):
    repo: str  # the real path of git's common directory, which identifies the repository
    checkout: str | None  # the top of the checkout that it was made from; None for a bare repository
    path: str
    subdir: str = ""  # where in the checkout the user stood
    branch: str
    base: str  # the commit that it started from
    target: str | None  # the branch that a merge moves by default
    copied: tuple[str, ...] = ()
    private: bool = False  # a clone for an isolated agent, in which the host runs no git


class FileChange(msgspec.Struct, frozen=True):
    path: str
    status: str  # added, modified, deleted or renamed
    added: int | None  # lines; None for a binary file
    removed: int | None
    old_path: str | None = None  # if renamed


class Diff(msgspec.Struct, frozen=True):
    files: list[FileChange]
    added: int
    removed: int
    patch: str | None = None
    truncated: bool = False  # only the patch is ever cut short
    masked: bool = False  # a secret in it is shown as [key hidden]
