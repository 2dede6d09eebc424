"""Which agents are listed, and in what order."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from roost.core.state import NEEDS_A_PERSON
from roost.core.views import AgentInfo, Cost, FleetUpdate, Request


class Section(IntEnum):
    """The headings that agents are listed under, the most urgent first."""

    NEEDS_YOU = 0
    FAILED = 1
    UNREAD = 2
    WORKING = 3
    RESTING = 4

    @property
    def heading(self) -> str:
        return ("Needs you", "Failed", "Finished, unread", "At work", "At rest")[self]


class Row(NamedTuple):
    """One agent's line in the list."""

    agent: AgentInfo
    tree_prefix: str  # the lines that join it to its parent


@dataclass(frozen=True)
class Filter:
    """What the list is narrowed to."""

    group: str | None = None
    section: Section | None = None
    text: str = ""


def has_open_failure(agent: AgentInfo) -> bool:
    """Whether an agent's failure is for the person to act on.

    Reading it does not settle it, unless the agent is a child, whose parent acts on it.
    """
    return bool(agent.failure) and (not agent.parent or agent.unread)


class FleetState:
    """The agents, requests and costs of the fleet, kept current from its updates."""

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
        for request in sorted(update.requests, key=lambda request: request.is_for_a_host):
            self._requests.setdefault(request.agent, []).append(request)

    def requests_of(self, agent: AgentInfo) -> list[Request]:
        return self._requests.get(agent.name, [])

    def in_group(self, group: str | None) -> list[AgentInfo]:
        return [agent for agent in self.agents.values() if group in (None, agent.group)]

    def costs_of(self, group: str | None) -> list[Cost]:
        """Return a group's costs from the ledger, which includes what removed agents and former members spent."""
        return [cost for cost in self._costs if group in (None, cost.name)]

    def section_of(self, agent: AgentInfo) -> Section:
        if agent.name in self._requests or agent.reason in NEEDS_A_PERSON:
            return Section.NEEDS_YOU
        if has_open_failure(agent):
            return Section.FAILED
        if agent.state in ("working", "blocked"):
            return Section.WORKING
        return Section.UNREAD if agent.unread else Section.RESTING

    def rows(self, wanted: Filter) -> list[Row | Section]:
        """Return the headings and rows to list. A family stays together, in the section of its most urgent member."""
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
            if parent and parent.created_at < agent.created_at:  # a younger agent has only reused the name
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
            case Section.FAILED | Section.WORKING:  # by a time that never changes, so that rows do not jump
                return section, False, agent.created_at
        return section, section == Section.UNREAD and agent.outcome == "ok", -agent.active_at

    def _matches(self, agent: AgentInfo, words: list[str]) -> bool:
        if not words:
            return True
        details = (
            *(agent.name, agent.group, agent.kind, agent.model, agent.branch, agent.spec.get("description")),
            *(agent.state, agent.reason, agent.outcome, agent.activity, agent.waiting_on, agent.cause, agent.error),
            *("stopped" if agent.stopped else "", "unread" if agent.unread else ""),
            *(request.text[:1000] for request in self.requests_of(agent)),
        )
        text = " ".join(filter(None, details)).lower()
        return all(word in text for word in words)
