"""The git requests that the host sends to an isolated agent's worker, and their response.

A worker may run another release than the host, so the tags, field names and file names must not change.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from roost.core.trees import Diff, Tree

REQUEST, ANSWER, BUNDLE, SIDECAR = "order.json", "answer.json", "commits.bundle", "parcel.zip"

CommitId = Annotated[str, Meta(pattern=r"^(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")]
_Text = Annotated[str, Meta(max_length=4096)]


class Compare(msgspec.Struct, tag="Compare"):
    """Asks for the diff of a clone, or of the checkout at a path."""

    where: Tree | str
    target: str | None  # the commit to compare with
    patch: bool


class FetchCommits(msgspec.Struct, tag="Report"):
    """Asks for the commits that the host lacks."""

    tree: Tree
    known: list[str]  # the commits that the host has
    held: dict[str, list[str]]  # the same for each submodule that the host has a copy of


class Save(FetchCommits, tag="Save"):
    """Commits the agent's work, and then sends the new commits."""

    message: str


class MergeIn(FetchCommits, tag="TakeIn"):
    """Merges a commit into the clone, and then sends the new commits."""

    commit: str
    leave_conflicts: bool


class CheckOut(msgspec.Struct, tag="LayOut"):
    """Makes a fresh checkout of a commit at `path`."""

    tree: Tree
    commit: str
    path: str


class MarkSetup(msgspec.Struct, tag="MarkSetup"):
    """Records the start or the end of `setup`."""

    tree: Tree
    begun: bool


class CheckFilters(msgspec.Struct, tag="Probe"):
    """Fails unless the programs of the tree's filters are installed."""

    tree: Tree


class Site(msgspec.Struct, frozen=True):
    """The directory that an agent's checkpoints hold."""

    root: str
    directory: str  # where the agent works; it is `root` or lies below it
    tree: Tree | None
    home: str  # Roost's, which is left out
    has_repository: bool  # at `root`, and git may be run in it

    @property
    def copied(self) -> tuple[str, ...]:
        return self.tree.copied if self.tree else ()


class SaveCheckpoint(msgspec.Struct, tag="SaveCheckpoint"):
    """Saves a checkpoint in the store at a path, and sends it."""

    site: Site
    store: str
    known: list[str]  # commits whose files the host has
    afresh: bool  # as for `saving.save`
    also: list[bytes]


class Restore(msgspec.Struct, tag="Restore"):
    """Changes the files from one checkpoint to another."""

    site: Site
    store: str
    old: str
    new: str
    heads: list[str]  # where a worktree's branch is to be, and what is being merged into it; none to leave it


GitRequest = Compare | FetchCommits | Save | MergeIn | CheckOut | MarkSetup | CheckFilters | SaveCheckpoint | Restore


class Checkpoint(msgspec.Struct, frozen=True):
    """A commit of a directory's files."""

    commit: CommitId
    heads: Annotated[list[CommitId], Meta(max_length=100)]  # its repository's HEAD, and what is being merged into it


class RestoreReport(msgspec.Struct, frozen=True):
    """What restoring a checkpoint has found."""

    uncovered: _Text  # names the files that git ignored and no longer does; those of a worktree are set aside
    edited: _Text  # names those that were in neither checkpoint; copies of them are set aside
    kept: _Text  # names those that were not deleted, since git ignores them
    set_aside: _Text  # the folder


class SubmoduleCommits(msgspec.Struct):
    """The commits that an agent has made in submodules."""

    tips: dict[str, Annotated[list[CommitId], Meta(max_length=1000)]] = {}  # of the new commits, by path
    stranded: list[str] = []  # submodules with new commits, of which the host has no copy


class GitFailure(msgspec.Struct):
    """The error with which a request failed."""

    code: Literal["invalid_input", "not_found", "conflict", "too_large", "timed_out", "disk_full"]
    message: str


class GitResponse(msgspec.Struct):
    """The response to any request. It is untrusted, since the agent could have written it."""

    failure: GitFailure | None = None
    diff: Diff | None = None
    head: CommitId | None = None
    tip: CommitId | None = None  # of the agent's branch
    others: Annotated[list[CommitId], Meta(max_length=1000)] = []  # after a save: its other branches and its stashes
    bundled: bool = False
    has_parcel: bool = False  # whether a sidecar comes with the bundle
    submodules: SubmoduleCommits = msgspec.field(default_factory=SubmoduleCommits)
    conflicts: list[Annotated[str, Meta(max_length=16384)]] = []
    checkpoint: Checkpoint | None = None
    restored: RestoreReport | None = None
