"""The `rewind` and `fork` commands."""

from typing import Literal

import click

from roost.cli.commands import completion
from roost.cli.render import output
from roost.cli.render.output import json_flag, remark, report, say
from roost.cli.render.rewinds import describe, print_turns
from roost.client.blocking import Fleet
from roost.core.names import split_turn


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.option("--to", type=click.IntRange(0), metavar="N", help="Go to the end of turn N. 0 is before the first.")
@click.option("--files", is_flag=True, help="Only its files, and with them its outcome.")
@click.option("--conversation", is_flag=True, help="Only its conversation, and with that its memory.")
@click.option("--list", "only_list", is_flag=True, help="Show its turns, and change nothing.")
@json_flag
def rewind(name: str, to: int | None, files: bool, conversation: bool, only_list: bool, as_json: bool) -> None:
    """Undo an agent's last turn, or go to the end of any turn.

    Nothing is deleted, so --to also undoes a rewind. NAME@N is the same as NAME --to N.
    """
    fleet, (name, to) = Fleet(), split_turn(name, to)
    if only_list:
        report(fleet.turns(name), as_json, lambda turns: print_turns(turns) if turns else remark("it has had no turn"))
        return
    only: Literal["files", "conversation"] | None = (
        None if files == conversation else "files" if files else "conversation"
    )
    result = fleet.rewind(name, to, only=only)
    report(result, as_json, lambda _: say("\n".join(describe(result))))
    if not as_json:
        output.warn(result.warnings)
