"""Commands for the morning: review, check and path."""

import shlex
import sys
from collections.abc import Iterator

import click

from roost.cli.commands import completion
from roost.cli.commands.options import group_filter
from roost.cli.render import output
from roost.cli.render.output import counted, json_flag, remark, report, say, short_dollars
from roost.cli.render.receipts import print_outcome
from roost.client.blocking import Fleet
from roost.core import runtimes
from roost.core.text import one_line
from roost.core.views import TaskReview

_HEADER = ("TASK", "OUTCOME", "WORK", "CHECK", "SIZE", "COST", "TIME", "NEXT")
_MAX_NAMED = 5


@click.command()
@group_filter
@json_flag
def review(group: str | None, everyone: bool, as_json: bool) -> None:
    """Show what has become of each task, and what to run next.

    It also predicts conflicts, with the target branch and between tasks. The attempts of a race are ranked.
    """
    group = None if everyone else group
    report(Fleet().review(group), as_json, lambda rows: print_review(rows) if rows else remark("there are no tasks"))


def print_review(rows: list[TaskReview]) -> None:
    width = output.terminal_size().columns - 2 if sys.stdout.isatty() else 500
    headings, cells = list(_HEADER), [list(_cells(row)) for row in rows]
    if any(row.race for row in rows):
        headings.insert(1, "RANK")
        for row, its_cells in zip(rows, cells, strict=True):
            its_cells.insert(1, row.rank or "-")
    header, *lines = output.table_lines(headings, cells, sys.stdout, fit=False)
    click.echo(header)
    for row, line in zip(rows, lines, strict=True):
        click.echo(line)
        if summary := row.summary or row.task:
            say(f"  {one_line(summary, width)}", dim=True)
        for note in _notes(row):
            say(f"  ! {one_line(note, 500)}", fg="yellow")
    say(f"\n{_total(rows)}")
    output.explain_notional(row.notional_usd for row in rows)


def _cells(row: TaskReview) -> tuple[object, ...]:
    size = f"{counted(row.files, 'file')} +{row.added} -{row.removed}" if row.files else "-"
    work = output.work(row.work) + (f" (#{row.pull.number} {row.pull.state})" if row.pull else "")
    cost = short_dollars(row.cost_usd, row.estimated_usd, row.notional_usd)
    return row.agent, row.outcome, work, row.check or "-", size, cost, output.duration(row.seconds), row.next


def _notes(row: TaskReview) -> Iterator[str]:
    if row.detail:
        yield f"it waits on {row.detail}" if row.outcome in ("queued", "running") else row.detail
    if row.conflicts:
        yield f"it conflicts with its target in {_some(row.conflicts)}"
    if row.conflicts_with:
        files = sorted({file for files in row.conflicts_with.values() for file in files})
        yield f"it will conflict with {_some(list(row.conflicts_with))} in {_some(files)}"
    yield from row.warnings


def _some(names: list[str]) -> str:
    rest = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + rest


def _total(rows: list[TaskReview]) -> str:
    cost = f"{output.dollars(known := sum(row.known_usd for row in rows))} in all"
    if any(row.cost_usd is None for row in rows):
        cost = f"at least {cost}" if known else "their cost is unknown"
    tasks = {row.race or row.agent: row for row in reversed(rows)}.values()  # a race counts as its best attempt
    summary = f"{sum(row.ready for row in tasks)} of {counted(len(tasks), 'task')} ready to merge; {cost}."
    if any(row.race and row.ready for row in rows):
        summary += " Merging one attempt of a race moves the others to the trash."
    groups = {row.group for row in tasks if row.outcome == "ok" and row.work in ("unmerged", "conflicts", "stale")}
    if len(groups) != 1 or not (group := groups.pop()):
        return summary
    return (
        f"{summary} Next: `roost merge --group {shlex.quote(group)} --fix`, or `roost pr --group {shlex.quote(group)}`."
    )


@click.command()
@click.argument("name", shell_complete=completion.agents)
@json_flag
def check(name: str, as_json: bool) -> int:
    """Run an agent's check again, without buying a turn.

    If its task had failed only for the check, a pass makes the task ok.
    """
    fleet = Fleet()
    receipt = fleet.check(name)
    if as_json or receipt.status != "ok":
        return print_outcome(fleet, receipt, as_json)
    output.warn(receipt.warnings)
    say(f"{receipt.agent}: the check has passed")
    return output.OK


@click.command()
@click.argument("name", shell_complete=completion.agents)
@json_flag
def path(name: str, as_json: bool) -> None:
    """Print the directory that an agent works in."""
    agent = Fleet().agent(name, prefix=True)
    report({"dir": agent.dir, "branch": agent.branch, "port": agent.port}, as_json, lambda _: say(agent.dir or ""))
    if not runtimes.traits_of(agent.runtime).shares_disk:
        output.warn(["its files are on its volume, and this is an older copy"])
