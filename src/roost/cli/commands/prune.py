"""The `roost prune` command, which clears away finished agents and old outputs."""

import sys

import click

from roost.cli.render.output import json_flag, remark, report, say, table
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.views import Pruned


@click.command()
@click.option("--agents", metavar="AGE", help="Move agents that finished this long ago, such as 30d, to the trash.")
@click.option("--trash", metavar="AGE", help="Erase agents that have been in the trash this long.")
@click.option("--outputs", metavar="AGE", help="Delete the stored outputs of agents that finished this long ago.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_flag
def prune(dry_run: bool, yes: bool, as_json: bool, **ages: str | None) -> None:
    """Clear away finished agents and old outputs.

    The ages default to those under [retention] in config.toml. An agent that is live, or has work that is not merged,
    is spared.
    """
    fleet = Fleet()
    if not (dry_run or yes):
        preview = fleet.prune(dry_run=True, **ages)
        if preview.erased or preview.files:
            if not sys.stdin.isatty():
                raise RoostError("invalid_input", "this cannot be undone; see it with --dry-run, or add --yes")
            click.confirm(f"This {_summary(preview)}. Go ahead?", abort=True, err=True)
    report(fleet.prune(dry_run=dry_run, **ages), as_json, _describe)


def _describe(done: Pruned) -> None:
    erased, trashed = ("would be erased", "would go to the trash") if done.dry_run else ("erased", "moved to the trash")
    rows = [
        *((name, erased) for name in done.erased),
        *((name, trashed) for name in done.trashed),
        *((each.agent, f"spared: {each.reason}") for each in done.spared),
    ]
    if rows:
        table(("NAME", "RESULT"), rows)
    if done.erased or done.trashed or done.files:
        say(_summary(done))
    else:
        remark("nothing to prune")


def _summary(done: Pruned) -> str:
    move, erase, delete = ("move", "erase", "delete") if done.dry_run else ("moved", "erased", "deleted")
    size = f"{done.bytes / 1e6:,.1f} MB"
    parts = []
    if done.trashed:
        parts.append(f"{move} {_counted(len(done.trashed), 'agent')} to the trash")
    if done.erased:
        parts.append(f"{erase} {_counted(len(done.erased), 'agent')} for good")
    if done.files:
        parts.append(f"{delete} {_counted(done.files, 'file')} of {size}")
    return ("would " if done.dry_run else "") + ", ".join(parts)


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
