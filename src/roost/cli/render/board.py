"""The table of several messages that `roost wait` shows: live while it waits, and once more at the end."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence

import click

from roost.cli.render import output
from roost.client import deadline
from roost.client.blocking import Fleet
from roost.client.environment import is_down
from roost.client.watching import watching
from roost.core.errors import RoostError
from roost.core.views import AgentInfo, Receipt

_REDRAW_S = 1.0
_MAX_FETCHED_SINGLY = 50
_MAX_NAMED = 8
_NO_WRAP, _WRAP, _ERASE_DOWN = "\x1b[?7l", "\x1b[?7h", "\x1b[J"


def watch(fleet: Fleet, targets: Sequence[str], *, first: bool, finished: bool, timeout: float | None) -> None:
    """Redraw the table on standard error, which must be a terminal, until the wait is over, and then erase it."""
    drawn, wait_s = 0, 0.0
    with deadline.within(timeout) as limit, watching():
        try:
            while True:
                began = time.monotonic()
                try:
                    receipts = fleet.wait(*targets, any=first, finished=finished, timeout=wait_s)
                except RoostError as error:
                    if error.code != "timed_out" and not is_down():
                        raise
                    while is_down() and not limit.has_passed():
                        time.sleep(_REDRAW_S)
                    if limit.has_passed():
                        raise
                    continue
                if time.monotonic() - began < wait_s or limit.has_passed():
                    return
                lines = _live(fleet, receipts)
                click.echo(_erase(drawn) + _NO_WRAP + "\n".join(lines) + _WRAP, err=True)
                drawn, wait_s = len(lines), _REDRAW_S
        finally:
            click.echo(_erase(drawn), nl=False, err=True)


def summarise(fleet: Fleet, receipts: Sequence[Receipt]) -> None:
    """Print the final table, with the total cost and advice on failures and outages."""
    agents = _agents_of(fleet, receipts)

    def work(name: str) -> str:
        return output.work(agents[name].work, agents[name].work_size) if name in agents else "-"

    rows = [
        (r.agent, r.status, r.check or "-", work(r.agent), *_time_and_cost(r), r.error or _wait(r) or r.reply)
        for r in receipts
    ]
    output.table(("AGENT", "STATUS", "CHECK", "WORK", "TIME", "COST", "DETAIL"), rows, fit=True)
    for receipt in receipts:
        if files := ", ".join(receipt.weakened or ()):
            output.remark(f"{receipt.agent} passes its check only with its changes to {files}", fg="yellow")
    output.remark(_tally(receipts, agents), dim=True)
    # Each cause is given once and in full: one outage may block every agent, and a cell has no room for its text.
    for first in {r.cause: r for r in reversed(receipts) if r.cause}.values():
        output.remark(f"{first.agent} is waiting on {first.waiting_on}", fg="yellow")
    if failed := [r.agent for r in receipts if r.agent in agents and agents[r.agent].failure == r.id]:
        names = " ".join(failed) if len(failed) <= _MAX_NAMED else "NAME"
        output.remark(f"`roost retry {names}` runs what failed again.", dim=True)


def _agents_of(fleet: Fleet, receipts: Sequence[Receipt]) -> dict[str, AgentInfo]:
    """Fetch the receipts' agents. A few are fetched one by one, since the fleet may have thousands."""
    if len(names := {receipt.agent for receipt in receipts}) > _MAX_FETCHED_SINGLY:
        return {agent.name: agent for agent in fleet.agents()}
    agents = {}
    for name in names:
        with contextlib.suppress(RoostError):  # it may have been removed
            agents[name] = fleet.agent(name)
    return agents


def _live(fleet: Fleet, receipts: list[Receipt]) -> list[str]:
    agents = _agents_of(fleet, receipts)
    doing = {name: agent.activity for name, agent in agents.items()}
    room = max(1, output.terminal_size().lines - 4)
    if len(shown := receipts) > room:
        shown = sorted(receipts, key=lambda r: (not r.needs_a_person, r.ended, r.status == "queued"))[:room]
    rows = [
        (
            r.agent,
            r.status,
            r.check or "-",
            *_time_and_cost(r),
            r.error if r.ended else _wait(r) or doing.get(r.agent),
        )
        for r in shown
    ]
    header = ("AGENT", "STATUS", "CHECK", "TIME", "COST", "NOW")
    return [*output.table_lines(header, rows, sys.stderr, fit=True), _tally(receipts, agents)]


def _wait(receipt: Receipt) -> str | None:
    return output.wait_in_brief(receipt.cause, receipt.next_try) if receipt.cause else receipt.waiting_on


def _time_and_cost(receipt: Receipt) -> tuple[str, str]:
    cost = None if receipt.cost_usd is None else receipt.cost_usd + receipt.children_usd
    return output.duration(receipt.seconds), output.short_dollars(cost, receipt.estimated_usd, receipt.notional_usd)


def _tally(receipts: Sequence[Receipt], agents: Mapping[str, AgentInfo]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in receipts).most_common())
    listed = {receipt.agent for receipt in receipts}
    parents = (r for r in receipts if r.agent not in agents or agents[r.agent].parent not in listed)
    spent, estimated = sum(r.known_usd + r.children_usd for r in parents), sum(r.estimated_usd for r in receipts)
    notional = sum(r.notional_usd for r in receipts)
    unknown = " and more that is unknown" if any(r.cost_usd is None for r in receipts) else ""
    return f"{counts}; these messages cost {output.short_dollars(spent, estimated, notional)}{unknown}"


def _erase(lines: int) -> str:
    """Return the escape codes that erase the last `lines` lines."""
    return f"\x1b[{lines}F{_ERASE_DOWN}" if lines else ""
