"""What the host asks of git in an isolated agent's worker, and the answer."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from roost.core.trees import Diff, Tree

ORDER, ANSWER, BUNDLE, PARCEL = "order.json", "answer.json", "commits.bundle", "parcel.zip"

CommitId = Annotated[str, Meta(pattern=r"^(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")]


class Compare(msgspec.Struct, tag=True):
    where: Tree | str
    target: str | None  # the commit
    patch: bool


class Report(msgspec.Struct, tag=True):
    """Is answered with the commits that the host lacks."""

    tree: Tree
    known: list[str]
    held: dict[str, list[str]]  # the same for each submodule that the host has a copy of


class Save(Report):
    message: str


class TakeIn(Report):
    commit: str
    leave_conflicts: bool


class LayOut(msgspec.Struct, tag=True):
    tree: Tree
    commit: str
    path: str


class MarkSetup(msgspec.Struct, tag=True):
    tree: Tree
    begun: bool


class Probe(msgspec.Struct, tag=True):
    """Fails unless the programs of the tree's filters are there."""

    tree: Tree


GitRequest = Compare | Report | Save | TakeIn | LayOut | MarkSetup | Probe


class SubmoduleWork(msgspec.Struct):
    tips: dict[str, Annotated[list[CommitId], Meta(max_length=1000)]] = {}  # of the new commits, by path
    stranded: list[str] = []  # those with new commits, of which the host has no copy


class GitFailure(msgspec.Struct):
    code: Literal["invalid_input", "not_found", "conflict", "too_large", "timed_out", "disk_full"]
    message: str


class GitResponse(msgspec.Struct):
    """The agent could have written it."""

    failure: GitFailure | None = None
    diff: Diff | None = None
    head: CommitId | None = None
    tip: CommitId | None = None  # of its branch
    others: Annotated[list[CommitId], Meta(max_length=1000)] = []  # after a save: its other branches and its stashes
    bundled: bool = False
    has_parcel: bool = False
    submodules: SubmoduleWork = msgspec.field(default_factory=SubmoduleWork)
    conflicts: list[Annotated[str, Meta(max_length=16384)]] = []
