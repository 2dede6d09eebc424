"""What the host asks of git in an isolated agent's worker, and the answer."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from roost.core.trees import Diff, Tree

ORDER, ANSWER, BUNDLE = "order.json", "answer.json", "commits.bundle"

CommitId = Annotated[str, Meta(pattern=r"^(?:[0-9a-f]{40}|[0-9a-f]{64})\Z")]


class Compare(msgspec.Struct, tag=True):
    where: Tree | str
    target: str | None  # the commit
    patch: bool


class Report(msgspec.Struct, tag=True):
    """Is answered with the commits that the host lacks."""

    tree: Tree
    known: list[str]


class Save(Report):
    message: str


class TakeIn(Report):
    commit: str
    leave_conflicts: bool


class LayOut(msgspec.Struct, tag=True):
    tree: Tree
    commit: str
    path: str


Order = Compare | Report | Save | TakeIn | LayOut


class Failure(msgspec.Struct):
    code: Literal["invalid_input", "not_found", "conflict", "too_large", "timed_out", "disk_full"]
    message: str


class Answer(msgspec.Struct):
    """The agent could have written it."""

    failure: Failure | None = None
    diff: Diff | None = None
    head: CommitId | None = None
    tip: CommitId | None = None  # of its branch
    bundled: bool = False
    conflicts: list[Annotated[str, Meta(max_length=16384)]] = []
