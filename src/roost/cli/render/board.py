"""Several messages as a table: live while `wait` waits, and once more when it is over."""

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
from roost.core.errors import RoostError
from roost.core.views import AgentInfo, Receipt

_REDRAW_S = 1.0
_ASKED_SINGLY = 50
_NAMED = 8
_NO_WRAP, _WRAP, _ERASE_DOWN = "\x1b[?7l", "\x1b[?7h", "\x1b[J"


def watch(fleet: Fleet, targets: Sequence[str], *, first: bool, finished: bool, timeout: float | None) -> None:
    """On standard error, which is a terminal. It leaves nothing behind."""
    drawn, patience = 0, 0.0
    with deadline.within(timeout) as limit:
        try:
            while True:
                began = time.monotonic()
                try:
                    receipts = fleet.wait(*targets, any=first, finished=finished, timeout=patience)
                except RoostError as error:
                    if error.code != "timed_out":
                        raise
                    while is_down() and not limit.has_passed():  # asking again would undo `roost down`
                        time.sleep(_REDRAW_S)
                    if limit.has_passed():
                        raise
                    continue
                if time.monotonic() - began < patience or limit.has_passed():
                    return
                lines = _live(fleet, receipts)
                click.echo(_back(drawn) + _NO_WRAP + "\n".join(lines) + _WRAP, err=True)
                drawn, patience = len(lines), _REDRAW_S
        finally:
            click.echo(_back(drawn), nl=False, err=True)


def summarise(fleet: Fleet, receipts: Sequence[Receipt]) -> None:
    agents = _agents_of(fleet, receipts)

    def work(name: str) -> str:
        return output.work(agents[name].work, agents[name].work_size) if name in agents else "-"

    rows = [
        (r.agent, r.status, r.check or "-", work(r.agent), *_time_and_cost(r), r.error or _wait(r) or r.reply)
        for r in receipts
    ]
    output.table(("AGENT", "STATUS", "CHECK", "WORK", "TIME", "COST", "DETAIL"), rows, fit=True)
    for receipt in (receipt for receipt in receipts if receipt.weakened):
        files = ", ".join(receipt.weakened)
        output.remark(f"{receipt.agent} passes its check only with its changes to {files}", fg="yellow")
    output.remark(_tally(receipts, agents), dim=True)
    # One service may hold up all of them, and a cell has no room for what it said.
    for first in {r.cause: r for r in reversed(receipts) if r.cause}.values():
        output.remark(f"{first.agent} is waiting on {first.waiting_on}", fg="yellow")
    if failed := [r.agent for r in receipts if r.agent in agents and agents[r.agent].failure == r.id]:
        names = " ".join(failed) if len(failed) <= _NAMED else "NAME"
        output.remark(f"`roost retry {names}` runs what failed again.", dim=True)


def _agents_of(fleet: Fleet, receipts: Sequence[Receipt]) -> dict[str, AgentInfo]:
    """A few are asked for one by one, since the fleet may have thousands."""
    if len(names := {receipt.agent for receipt in receipts}) > _ASKED_SINGLY:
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
    return output.duration(receipt.seconds), output.dollars_in_a_cell(cost, receipt.estimated_usd)


def _tally(receipts: Sequence[Receipt], agents: Mapping[str, AgentInfo]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in receipts).most_common())
    listed = {receipt.agent for receipt in receipts}
    parents = (r for r in receipts if r.agent not in agents or agents[r.agent].parent not in listed)
    spent, estimated = sum(r.known_usd + r.children_usd for r in parents), sum(r.estimated_usd for r in receipts)
    unknown = " and more that is unknown" * any(r.cost_usd is None for r in receipts)
    return f"{counts}; these messages cost {output.dollars_in_a_cell(spent, estimated)}{unknown}"


def _back(lines: int) -> str:
    return f"\x1b[{lines}F{_ERASE_DOWN}" if lines else ""
