"""What is said of agents. Every state has a sign and a word, as well as a colour."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from roost.cli.render import output
from roost.cli.top.roster import Roster, Section, has_failed_you
from roost.cli.top.themes import MUTED
from roost.core import runtimes
from roost.core.state import FAILED_STATUSES, NEEDS_A_PERSON
from roost.core.text import one_line, printable
from roost.core.views import AgentInfo, Request


class Badge(NamedTuple):
    sign: str
    word: str
    colour: str

    @property
    def label(self) -> str:
        return f"{self.sign} {one_line(self.word, 30)}"


_REASONS = {"authentication": "needs key", "tool_error": "tool error", "unknown": "blocked"}
_CAUSES = {"credit": "no credit", "login": "needs login", "unreachable": "unreachable"}


def badge(agent: AgentInfo, requests: Sequence[Request]) -> Badge:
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
    if requests:
        return requests[0].text
    if agent.cause and agent.state == "blocked":
        return output.wait_in_brief(agent.cause, agent.next_try)
    usual = next(iter(agent.warnings), None) or agent.spec.get("description") or ""
    return agent.activity or agent.waiting_on or agent.error or usual


def work(agent: AgentInfo) -> str:
    """While it is at work, its state is only that of its last message."""
    is_known = agent.work and agent.state not in ("working", "blocked")
    return output.work(agent.work) + ", check weakened" * bool(agent.weakened) if is_known else ""


def trouble(agent: AgentInfo) -> Text:
    """In full, where the list and the title have room only for the beginning."""
    lines = []
    if agent.failure:
        lines.append(Text(f"✗ {agent.outcome}: {one_line(agent.error or '', 500)}", "red"))
    if agent.weakened:
        lines.append(
            Text(f"Its check passes only with its changes to {one_line(', '.join(agent.weakened), 500)}", "yellow")
        )
    if agent.waiting_on and (agent.cause or agent.reason in NEEDS_A_PERSON):
        lines.append(Text(f"{'Waiting on ' * bool(agent.cause)}{one_line(agent.waiting_on, 1000)}", "yellow"))
    return Text("\n").join(lines)


def age(agent: AgentInfo) -> str:
    """Seconds are not counted, since that would take a redraw each second."""
    return "now" if time.time() - agent.active_at < 60 else output.age(agent.active_at)


def tally(roster: Roster, group: str | None, room: int) -> Text:
    """Who needs you, what has finished, and what it cost. Without room, words are left out from the right."""
    agents, costs = roster.in_group(group), roster.costs_of(group)
    sections = [roster.section_of(agent) for agent in agents]
    unread = [agent for agent, section in zip(agents, sections, strict=True) if section == Section.UNREAD]
    failed = sum(map(has_failed_you, agents))
    finished = sum(agent.outcome == "ok" and agent.state != "unknown" for agent in unread)
    others = len(unread) - finished  # cancelled, unconfirmed or not known: they get no tick
    in_need = sections.count(Section.NEEDS_YOU)
    at_work = sum(
        agent.state in ("working", "blocked") and section != Section.NEEDS_YOU
        for agent, section in zip(agents, sections, strict=True)
    )
    figures = [
        ("▲", in_need, " needs you" if in_need == 1 else " need you", "bold yellow"),
        *[("✗", failed, " failed", "red")] * bool(failed),
        ("✓", finished, " finished", "green"),
        *[("○", others, " other", MUTED)] * bool(others),
        ("●", at_work, " at work", "cyan"),
    ]
    spent = output.dollars_in_a_cell(sum(cost.known_usd for cost in costs), sum(cost.estimated_usd for cost in costs))
    spent += " + ?" * any(cost.cost_usd is None for cost in costs)
    for worded in range(len(figures), 0, -1):
        parts = [
            (f"{sign} {count:,}{words * (place < worded)}  ", colour if count else MUTED)
            for place, (sign, count, words, colour) in enumerate(figures)
        ]
        if (text := Text.assemble(*parts, (spent, "bold"))).cell_len <= room:
            break
    return text


def title(agent: AgentInfo, requests: Sequence[Request]) -> Text:
    """Two lines."""
    shown = badge(agent, requests)
    notes = (
        agent.state not in (shown.word, "done") and agent.state,
        agent.state == "exited" and agent.outcome and f"outcome {agent.outcome}",
        agent.unread and "unread",
        agent.queued and f"{agent.queued} queued",
        not requests and (now := doing(agent, ())) != agent.error and now,
    )
    details = (
        "cost unknown" if agent.cost_usd is None else output.dollars_in_a_cell(agent.cost_usd, agent.estimated_usd),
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


def verdicts(request: Request) -> list[tuple[str, str]]:
    """The keys for an approval. `Y` may grant more than the call that is shown, and says so."""
    pairs = [("y", "approve"), ("d", "deny")]
    if request.pattern:
        tool, exact, _ = one_line(request.pattern, 100).partition("(")
        scope = "this command" if tool == "exec" else f"{tool} there"
        pairs.append(("Y", f"always allow {scope}" if exact else f"allow every call of {tool}"))
    return pairs


def keys(*pairs: tuple[str, str]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold blue"), " ", (label, MUTED)) for key, label in pairs)


def blank(headline: str, advice: str, *offers: tuple[str, str]) -> Text:
    """In place of the list."""
    parts = Text.assemble((headline, "bold")), Text.assemble((printable(advice), MUTED)), keys(*offers)
    return Text("\n\n").join(part for part in parts if part)


def _joined(parts: Sequence[object]) -> str:
    return " · ".join(one_line(str(part), 200) for part in parts if part)
