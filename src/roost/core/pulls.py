"""An agent's pull request, as it is stored. This is JSON in the log, so a field may be added but never renamed."""

from typing import Literal

import msgspec

from roost.core.views import PullRequest


class ForgeRepo(msgspec.Struct, frozen=True):
    """A repository on a forge."""

    forge: Literal["github", "gitea"]
    web: str  # the server's URL
    api: str
    path: str  # OWNER/NAME


class Pull(msgspec.Struct, frozen=True, kw_only=True):
    """A pull request, and how far Roost has got with it."""

    repo: ForgeRepo
    remote: str
    head: str  # its branch there
    base: str
    stacked_on: str | None = None  # the id of the agent whose branch `base` is
    state: Literal["opening", "open", "merged", "closed"] = "opening"
    number: int = 0
    url: str = ""
    pushed: str | None = None  # the tip of `head`, when the agent's branch last had all of it
    pushing: str | None = None  # it is logged before a push, so that a crash cannot make it seem someone else's
    foreign: str | None = None  # the last commit that someone else has pushed
    merged_work: str | None = None  # once it is merged: the agent's commit that it had by then, if any
    heard: tuple[str, ...] = ()  # the keys of the feedback that has been dealt with
    rounds: int = 0
    max_rounds: int = 0
    is_fixing: bool = False  # the agent has feedback, and what it makes of that is yet to be pushed
    has_new_base: bool = False  # with which it may conflict
    problem: str | None = None

    @property
    def is_live(self) -> bool:
        return self.state in ("opening", "open")

    def has_landed(self, commit: str, branch: str | None) -> bool:
        return (self.merged_work, self.base) == (commit, branch)

    @property
    def shown(self) -> PullRequest | None:
        return msgspec.convert(self, PullRequest, from_attributes=True) if self.number else None
