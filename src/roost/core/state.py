"""Statuses, and the resolver that turns reports into an agent's state. Times come from a monotonic clock."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

State = Literal["unknown", "idle", "working", "blocked", "done", "exited"]
Reason = Literal["approval", "question", "authentication", "tool_error", "external_wait", "unknown"]
FinalStatus = Literal["ok", "failed", "limit", "cancelled", "interrupted", "unconfirmed"]

OPEN_STATUSES = ("queued", "running")
FAILED_STATUSES = ("failed", "limit", "interrupted")
NEEDS_A_PERSON = ("approval", "question", "authentication", "tool_error", "unknown")
AT_REST = ("idle", "done")
UNTIL_WITHDRAWN = math.inf  # the lifetime of a report that holds until its source withdraws it
TIER_RANKS = {"integration": 60, "custom": 50, "native": 40, "manifest": 30, "heuristic": 20}


class Hold(NamedTuple):
    """What keeps a message from moving. If it has no reason, the wait does not make the agent `blocked`."""

    reason: Reason | Literal["stopped"] | None
    waiting_on: str
    cause: str | None = None  # if it waits for a model's service
    next_try: float | None = None


class Display(msgspec.Struct, frozen=True):
    """How a source would like an agent to be shown. It never affects state."""

    title: str | None = None
    display_agent: str | None = None
    state_label: str | None = None
    tokens: dict[str, str] = {}


class Report(msgspec.Struct, frozen=True):
    """One source's claim about an agent, good for `ttl` seconds from `at`."""

    source: str  # tier:name
    state: State
    at: float
    ttl: float = 30.0
    reason: Reason | None = None
    detail: str | None = None
    display: Display | None = None

    def __post_init__(self) -> None:
        if self.tier not in TIER_RANKS:
            raise ValueError("a source must begin with its tier")
        if self.reason and self.state != "blocked":
            raise ValueError("only `blocked` may carry a reason")

    @property
    def tier(self) -> str:
        return self.source.partition(":")[0]

    def expired(self, now: float) -> bool:
        return now >= self.at + self.ttl

    def seconds_left(self, now: float) -> float | None:
        return None if self.ttl == UNTIL_WITHDRAWN else round(max(0.0, self.at + self.ttl - now), 3)


class Evidence(msgspec.Struct, frozen=True):
    """A report, as `roost why` lists it."""

    source: str
    priority: int
    state: str
    reason: str | None
    detail: str | None
    age_s: float
    expires_in_s: float | None  # None: it holds for as long as what it saw does
    expired: bool
    decides: bool


class Reports:
    """What each source last said about one agent."""

    def __init__(self, reports: Iterable[Report] = ()) -> None:
        self._reports: list[Report] = []
        for report in reports:
            self.add(report)

    def add(self, report: Report) -> None:
        def replaced(old: Report) -> bool:
            return old.source == report.source or old.tier == report.tier == "heuristic"

        self._reports = [report, *(old for old in self._reports if not replaced(old))]

    def resolve(self, now: float) -> Report | None:
        """The report that decides the state. With none, the state is `unknown`."""
        return next((report for report in self._ranked() if not report.expired(now)), None)

    def display(self, now: float) -> Display | None:
        current = [report for report in self._reports if report.display and not report.expired(now)]
        return max(current, key=lambda report: report.at).display if current else None

    def explain(self, now: float) -> list[Evidence]:
        deciding = self.resolve(now)
        return [
            Evidence(
                source=report.source,
                priority=TIER_RANKS[report.tier],
                state=report.state,
                reason=report.reason,
                detail=report.detail,
                age_s=round(now - report.at, 3),
                expires_in_s=report.seconds_left(now),
                expired=report.expired(now),
                decides=report is deciding,
            )
            for report in self._ranked()
        ]

    def _ranked(self) -> list[Report]:
        # The sort is stable, so on an equal timestamp the report that was added last wins.
        return sorted(self._reports, key=lambda report: (-TIER_RANKS[report.tier], -report.at))
