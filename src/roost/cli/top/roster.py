"""Which agents are listed, and in what order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from roost.core.state import NEEDS_A_PERSON
from roost.core.views import AgentInfo, Cost, FleetUpdate, Request


class Section(IntEnum):
    NEEDS_YOU = 0
    FAILED = 1
    UNREAD = 2
    WORKING = 3
    RESTING = 4

    @property
    def heading(self) -> str:
        return ("Needs you", "Failed", "Finished, unread", "At work", "At rest")[self]


class Row(NamedTuple):
    agent: AgentInfo
    twig: str  # the lines that join it to its parent


@dataclass(frozen=True)
class Filter:
    group: str | None = None
    section: Section | None = None
    text: str = ""


def has_failed_you(agent: AgentInfo) -> bool:
    """Reading a failure does not settle it, except a child's, which is for its parent to act on."""
    return bool(agent.failure) and (not agent.parent or agent.unread)


class Roster:
    def __init__(self) -> None:
        self.agents: dict[str, AgentInfo] = {}  # by id
        self.seq = 0
        self._costs: list[Cost] = []
        self._requests: dict[str, list[Request]] = {}

    def apply(self, update: FleetUpdate) -> None:
        for agent_id in update.removed:
            self.agents.pop(agent_id, None)
        self.agents |= {agent.id: agent for agent in update.agents}
        self._costs = update.costs or self._costs
        self.seq, self._requests = update.seq, {}
        for request in update.requests:
            self._requests.setdefault(request.agent, []).append(request)

    def requests_of(self, agent: AgentInfo) -> list[Request]:
        return self._requests.get(agent.name, [])

    def in_group(self, group: str | None) -> list[AgentInfo]:
        return [agent for agent in self.agents.values() if group in (None, agent.group)]

    def costs_of(self, group: str | None) -> list[Cost]:
        """From the ledger, so with what removed agents and former members spent."""
        return [cost for cost in self._costs if group in (None, cost.name)]

    def section_of(self, agent: AgentInfo) -> Section:
        if agent.name in self._requests or agent.reason in NEEDS_A_PERSON:
            return Section.NEEDS_YOU
        if has_failed_you(agent):
            return Section.FAILED
        if agent.state in ("working", "blocked"):
            return Section.WORKING
        return Section.UNREAD if agent.unread else Section.RESTING

    def rows(self, wanted: Filter) -> list[Row | Section]:
        """A family stays together, and is listed where its most pressing member belongs."""
        words = wanted.text.lower().split()
        listed = {
            agent.name: agent
            for agent in self.in_group(wanted.group)
            if (wanted.section is None or wanted.section == self.section_of(agent)) and self._matches(agent, words)
        }
        ranks = {name: self._rank(agent) for name, agent in listed.items()}
        children: dict[str | None, list[AgentInfo]] = defaultdict(list)
        for agent in sorted(listed.values(), key=lambda agent: -agent.created_at):
            parent = listed.get(agent.parent or "")
            if parent and parent.created_at < agent.created_at:  # a younger one has only taken the name
                children[parent.name].append(agent)
                ranks[parent.name] = min(ranks[parent.name], ranks[agent.name])
            else:
                children[None].append(agent)
        for siblings in children.values():
            siblings.sort(key=lambda agent: ranks[agent.name])

        def descendants(agent: AgentInfo, margin: str) -> Iterator[Row]:
            for child in (siblings := children.get(agent.name, [])):
                is_last = child is siblings[-1]
                yield Row(child, margin + ("└ " if is_last else "├ "))
                yield from descendants(child, margin + ("  " if is_last else "│ "))

        rows: list[Row | Section] = []
        section = None
        for agent in children[None]:
            if ranks[agent.name][0] != section:
                rows.append(section := ranks[agent.name][0])
            rows += [Row(agent, ""), *descendants(agent, "")]
        return rows

    def _rank(self, agent: AgentInfo) -> tuple[Section, bool, float]:
        match section := self.section_of(agent):
            case Section.NEEDS_YOU:
                requests = self.requests_of(agent)
                return section, not requests, requests[0].created_at if requests else agent.created_at
            case Section.FAILED | Section.WORKING:  # by something that does not change, so that they keep still
                return section, False, agent.created_at
        return section, section == Section.UNREAD and agent.outcome == "ok", -agent.active_at

    def _matches(self, agent: AgentInfo, words: list[str]) -> bool:
        if not words:
            return True
        details = (
            *(agent.name, agent.group, agent.kind, agent.model, agent.branch, agent.spec.get("description")),
            *(agent.state, agent.reason, agent.outcome, agent.activity, agent.waiting_on, agent.cause, agent.error),
            *("stopped" * agent.stopped, "unread" * agent.unread),
            *(request.text[:1000] for request in self.requests_of(agent)),
        )
        text = " ".join(filter(None, details)).lower()
        return all(word in text for word in words)
