"""The texts that describe agents in `roost top`. Every state has a sign and a word, as well as a colour."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from roost.cli.render import output
from roost.cli.top.roster import FleetState, Section, has_open_failure
from roost.cli.top.themes import MUTED
from roost.core import runtimes
from roost.core.plans import PlanStep, as_checklist
from roost.core.state import FAILED_STATUSES, NEEDS_A_PERSON
from roost.core.text import one_line, printable
from roost.core.views import AgentInfo, Request


class Badge(NamedTuple):
    """How an agent's state is shown."""

    sign: str
    word: str
    colour: str

    @property
    def label(self) -> str:
        return f"{self.sign} {one_line(self.word, 30)}"


_REASONS = {"authentication": "needs key", "tool_error": "tool error", "unknown": "blocked"}
_CAUSES = {"credit": "no credit", "login": "needs login", "unreachable": "unreachable"}
_STEP_STYLES = {"pending": "", "doing": "bold cyan", "done": MUTED}


def holding_up(requests: Sequence[Request]) -> list[Request]:
    return [request for request in requests if not request.is_for_a_host]


def badge(agent: AgentInfo, requests: Sequence[Request]) -> Badge:
    requests = holding_up(requests)
    reason = requests[0].kind if requests else agent.reason
    if reason == "external_wait":
        return Badge("◌", "waiting", "blue")
    if agent.cause in _CAUSES and not requests:
        return Badge("▲", _CAUSES[agent.cause], "bold yellow")
    if reason or agent.state == "blocked":
        return Badge("▲", _REASONS.get(reason or "unknown", reason or ""), "bold yellow")
    match agent.state:
        case "working":
            return Badge("●", "working", "cyan")
        case "exited":
            return Badge("■", "stopped" if agent.stopped else "exited", MUTED)
        case "done" | "idle" if has_failed(agent):
            return Badge("✗", agent.outcome or "", "red")
        case "done" | "idle" if agent.outcome in ("cancelled", "unconfirmed"):
            return Badge("○", agent.outcome or "", MUTED)
        case "done":
            return Badge("✓", "done", "green")
    return Badge("○" if agent.state == "idle" else "?", agent.state, MUTED)


def has_failed(agent: AgentInfo) -> bool:
    return bool(agent.failure) or agent.outcome in FAILED_STATUSES


def doing(agent: AgentInfo, requests: Sequence[Request]) -> str:
    """Return the most useful one-line account of what an agent is doing or waiting for."""
    if holding_up(requests):
        return requests[0].text
    if agent.cause and agent.state == "blocked":
        return output.wait_in_brief(agent.cause, agent.next_try)
    usual = next(iter(agent.warnings), None) or agent.spec.get("description") or ""
    return agent.activity or agent.waiting_on or agent.error or usual


def work(agent: AgentInfo) -> str:
    """Describe an agent's work. A busy agent gets nothing, since the state would be that of its previous message."""
    if not agent.work or agent.state in ("working", "blocked"):
        return ""
    return output.work(agent.work) + (", check weakened" if agent.weakened else "")


def problems(agent: AgentInfo) -> Text:
    """Describe an agent's failure, weakened check or wait in full. The list and the title have room only for a part."""
    lines = []
    if agent.failure:
        lines.append(Text(f"✗ {agent.outcome}: {one_line(agent.error or '', 500)}", "red"))
    if agent.weakened:
        lines.append(
            Text(f"Its check passes only with its changes to {one_line(', '.join(agent.weakened), 500)}", "yellow")
        )
    if agent.waiting_on and (agent.cause or agent.reason in NEEDS_A_PERSON):
        lines.append(Text(f"{'Waiting on ' if agent.cause else ''}{one_line(agent.waiting_on, 1000)}", "yellow"))
    return Text("\n").join(lines)


def plan(steps: Sequence[PlanStep], room: int) -> Text:
    """Show how far a plan has got, and at most `room` of its steps, around the current one."""
    if not steps:
        return Text()
    statuses = [step.status for step in steps]
    heading = Text(f"Plan: {statuses.count('done')} of {len(steps)} done", "bold")
    current = next((statuses.index(status) for status in ("doing", "pending") if status in statuses), None)
    if current is None:
        return heading
    first = max(0, min(current - room // 3, len(steps) - room))
    lines = (Text(printable(as_checklist([step])), _STEP_STYLES[step.status]) for step in steps[first : first + room])
    return Text("\n").join([heading, *lines])


def age(agent: AgentInfo) -> str:
    """Say how long ago an agent was active. Seconds are not counted, since that would take a redraw each second."""
    return "now" if time.time() - agent.active_at < 60 else output.age(agent.active_at)


def tally(roster: FleetState, group: str | None, room: int) -> Text:
    """Count who needs you and what has finished, and total the cost.

    To fit `room`, words are dropped from the right.
    """
    agents, costs = roster.in_group(group), roster.costs_of(group)
    sections = [roster.section_of(agent) for agent in agents]
    unread = [agent for agent, section in zip(agents, sections, strict=True) if section == Section.UNREAD]
    failed = sum(map(has_open_failure, agents))
    finished = sum(agent.outcome == "ok" and agent.state != "unknown" for agent in unread)
    others = len(unread) - finished  # cancelled, unconfirmed or not known: they get no tick
    in_need = sections.count(Section.NEEDS_YOU)
    at_work = sum(
        agent.state in ("working", "blocked") and section != Section.NEEDS_YOU
        for agent, section in zip(agents, sections, strict=True)
    )
    figures = [("▲", in_need, " needs you" if in_need == 1 else " need you", "bold yellow")]
    if failed:
        figures.append(("✗", failed, " failed", "red"))
    figures.append(("✓", finished, " finished", "green"))
    if others:
        figures.append(("○", others, " other", MUTED))
    figures.append(("●", at_work, " at work", "cyan"))
    estimated, notional = sum(cost.estimated_usd for cost in costs), sum(cost.notional_usd for cost in costs)
    spent = output.short_dollars(sum(cost.known_usd for cost in costs), estimated, notional)
    if any(cost.cost_usd is None for cost in costs):
        spent += " + ?"
    for worded in range(len(figures), 0, -1):
        parts = [
            (f"{sign} {count:,}{words if place < worded else ''}  ", colour if count else MUTED)
            for place, (sign, count, words, colour) in enumerate(figures)
        ]
        if (text := Text.assemble(*parts, (spent, "bold"))).cell_len <= room:
            break
    return text


def title(agent: AgentInfo, requests: Sequence[Request]) -> Text:
    """Return the two lines above the preview: an agent's name and state, and then its details."""
    shown = badge(agent, requests)
    notes = (
        agent.state not in (shown.word, "done") and agent.state,
        agent.state == "exited" and agent.outcome and f"outcome {agent.outcome}",
        agent.unread and "unread",
        agent.queued and f"{agent.queued} queued",
        not holding_up(requests) and (now := doing(agent, ())) != agent.error and now,
    )
    details = (
        "cost unknown" if agent.cost_usd is None else output.short_dollars(agent.cost_usd, agent.estimated_usd),
        agent.notional_usd and f"{output.dollars(agent.notional_usd)} on a subscription, not billed",
        agent.branch,
        work(agent),
        agent.model or agent.spec.get("program"),
        agent.runtime != runtimes.DEFAULT and agent.runtime,
        agent.group and f"group {agent.group}",
        agent.parent and f"child of {agent.parent}",
        not agent.branch and agent.dir,
    )
    name = one_line(agent.name, 80)
    return Text.assemble(
        (name, "bold"),
        "  ",
        (shown.label, shown.colour),
        "  ",
        (_joined(notes), MUTED),
        "\n",
        (_joined(details), MUTED),
    )


def approval_keys(request: Request) -> list[tuple[str, str]]:
    """Return the key hints for an approval. `Y` may grant more than the call that is shown, and its hint says so."""
    pairs = [("y", "approve"), ("d", "deny")]
    if request.pattern and not request.is_for_a_host:
        tool, exact, _ = one_line(request.pattern, 100).partition("(")
        scope = "this command" if tool == "exec" else f"{tool} there"
        pairs.append(("Y", f"always allow {scope}" if exact else f"allow every call of {tool}"))
    return pairs


def keys(*pairs: tuple[str, str]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold blue"), " ", (label, MUTED)) for key, label in pairs)


def blank(headline: str, advice: str, *offers: tuple[str, str]) -> Text:
    """Return the message that is shown in place of the list."""
    parts = Text.assemble((headline, "bold")), Text.assemble((printable(advice), MUTED)), keys(*offers)
    return Text("\n\n").join(part for part in parts if part)


def _joined(parts: Sequence[object]) -> str:
    return " · ".join(one_line(str(part), 200) for part in parts if part)
