"""The command that gives one task to several agents."""

import shlex
from typing import Any

import click

from roost.cli.commands.consent import with_consent
from roost.cli.commands.options import SpecCommand, spec_from, text_from
from roost.cli.render import output
from roost.cli.render.output import json_flag, remark, report, say
from roost.client.blocking import Fleet
from roost.client.environment import shell_defaults
from roost.core.errors import RoostError


@click.command(cls=SpecCommand, most_used=("name", "each", "count", "check", "budget_usd", "approval", "runtime"))
@click.argument("task")
@click.option("--name", required=True, help="Of the race and its group. Its attempts are NAME-1, NAME-2 and so on.")
@click.option("--with", "each", multiple=True, metavar='"FLAGS"', help="One attempt, with these spec flags. Repeat it.")
@click.option("-n", "count", type=int, metavar="N", help="This many attempts, all alike.")
@json_flag
def race(task: str, name: str, each: tuple[str, ...], count: int | None, as_json: bool, **spec: Any) -> None:
    """Give one task to several agents, from one commit, and print their names.

    Flags outside --with are for every attempt, and --budget-usd there is for all of them together.
    `roost review` ranks the attempts, and merging one moves the others to the trash. For example:

    \b
    roost race "Fix the login test" --name login --check pytest \\
        --with "--terminal claude" --with "--terminal codex"
    """
    if bool(each) == (count is not None):
        raise click.UsageError("Give either --with for each attempt, or -n.", click.get_current_context())
    fields = spec_from(spec, **shell_defaults() | {"group": name})
    attempts = [_spec_in(flags) for flags in each] if count is None else count
    fleet, text = Fleet(), text_from(task)
    receipts = with_consent(fleet, spec, lambda: fleet.race(text, name=name, attempts=attempts, **fields))
    report(receipts, as_json, lambda _: say("\n".join(receipt.agent for receipt in receipts)))
    output.warn(list(dict.fromkeys(warning for receipt in receipts for warning in receipt.warnings)))
    for receipt in receipts:
        if receipt.ended:
            remark(f"{receipt.agent} has had this task already, and ended {receipt.status}")
        elif receipt.needs_a_person or receipt.cause:
            remark(f"queued; {receipt.agent} is waiting on {receipt.waiting_on}")
    if not as_json:
        remark(f"`roost review --group {shlex.quote(fields['group'])}` ranks them", dim=True)


def _spec_in(flags: str) -> dict[str, Any]:
    """Parse the value of one --with."""
    try:
        return spec_from(SpecCommand("--with", add_help_option=False).make_context("--with", shlex.split(flags)).params)
    except (click.UsageError, RoostError, ValueError) as error:
        problem = error.format_message() if isinstance(error, click.UsageError) else str(error)
        fix = 'it takes spec flags, as in --with "--model NAME"'
        raise RoostError("invalid_input", f"--with {flags[:80]!r}: {problem.rstrip('.')}; {fix}") from None
