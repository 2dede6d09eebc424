"""The `rewind` and `fork` commands."""

from typing import Any, Literal

import click

from roost.cli.commands import completion
from roost.cli.commands.options import SpecCommand, spec_from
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


@click.command(cls=SpecCommand)
@click.argument("source", metavar="NAME", shell_complete=completion.agents)
@click.option("--at", type=click.IntRange(0), metavar="N", help="From the end of turn N. Default: its last.")
@click.option("--name", help="Of the new agent. Default: NAME-fork.")
@json_flag
def fork(source: str, at: int | None, name: str | None, as_json: bool, **spec: Any) -> None:
    """Make a new agent from a turn of another.

    It gets that turn's files in a worktree of its own, and the conversation up to there. Flags replace what the spec
    says, such as the model or the program. NAME@N is the same as NAME --at N.
    """
    agent = Fleet().fork(source, at, name=name, **spec_from(spec))
    report(agent, as_json, lambda _: say(agent.name))
    if not as_json:
        output.warn(agent.warnings)
        remark(f"it is in {agent.dir}; go on with `roost send {agent.name} TEXT`", dim=True)
