"""Commands for the evening: init, trust and apply."""

import shlex
import sys
from typing import Any

import click

from roost.cli.commands.options import SpecCommand, spec_from
from roost.cli.render import output
from roost.cli.render.output import counted, dollars, json_flag, remark, report, say, table
from roost.client.blocking import Fleet
from roost.client.environment import shell_defaults
from roost.core.views import BacklogPlan, RepoSetup


@click.command(cls=SpecCommand, most_used=("setup", "check", "model", "terminal", "approval", "runtime"))
@json_flag
def init(as_json: bool, **spec: Any) -> int:
    """Set this repository up: draft its roost.toml, check the model, and run the preflight.

    Flags go into the new file. Checking the model is one small billed call. Run again, it repeats the checks.
    """
    fields = spec_from(spec)
    _say_it_may_take_long()
    report(done := Fleet().init(fields.pop("dir", "."), **fields), as_json, print_setup)
    return output.NOT_OK if any(finding.status == "problem" for finding in done.findings) else output.OK


def print_setup(done: RepoSetup) -> None:
    if done.created:
        say(f"wrote and trusted {done.file}; commit it:\n\n{output.indented(done.text.rstrip())}\n")
    table(None, [(one.status, one.check, one.detail.partition("\n")[0]) for one in done.findings])
    for finding in done.findings:
        if printed := finding.detail.partition("\n")[2]:
            say(output.indented(printed))


@click.command()
@click.argument("directory", default=".", type=click.Path(readable=False))
@json_flag
def trust(directory: str, as_json: bool) -> None:
    """Print this repository's roost.toml, and accept it as it is now.

    The file can run commands, so new agents are refused until you have, and again after each change.
    """
    trusted = Fleet().trust(directory.removesuffix("roost.toml") or ".")
    report(trusted, as_json, lambda _: say(f"{trusted.text.rstrip()}\n\ntrusted {trusted.file}"))


@click.command()
@click.argument("file", type=click.Path(readable=False))
@click.option("--dry-run", is_flag=True, help="Only validate it, and print the order and the most that it can cost.")
@json_flag
def apply(file: str, dry_run: bool, as_json: bool) -> None:
    """Start the tasks of a backlog file, all or none, in a group named after the file.

    Applying it again adds new tasks, updates those that are still queued, and leaves the rest. For example:

    \b
    approval = "auto"       # spec fields at the top are defaults
    run_budget_usd = 20     # for all of its tasks together
    [tasks.schema]
    task = "Add a users table"
    [tasks.api]
    task = "Add the /users route"
    after = ["schema"]
    """
    if not dry_run:
        _say_it_may_take_long()
    plan = Fleet().apply(file, dir=shell_defaults().get("dir"), dry_run=dry_run)
    report(plan, as_json, print_plan)
    output.warn(plan.warnings)


def print_plan(plan: BacklogPlan) -> None:
    rows = [
        (task.agent, task.action, "-" if task.budget_usd is None else dollars(task.budget_usd), ", ".join(task.after))
        for task in plan.tasks
    ]
    table(("TASK", "WOULD BE" if plan.dry_run else "", "BUDGET", "AFTER"), rows)
    if plan.most_usd is None:
        cost = "Nothing limits what they can cost; set run_budget_usd in the file."
    else:
        cost = f"They can cost at most {dollars(plan.most_usd)} from now on."
    say(f"\n{counted(len(plan.tasks), 'task')} in the group {plan.group}. {cost}")
    if not plan.dry_run:
        say(f"When you are back: `roost review --group {shlex.quote(plan.group)}`")


def _say_it_may_take_long() -> None:
    if sys.stderr.isatty():
        remark("the preflight runs setup and the check on a fresh checkout, unless it has for this commit…", dim=True)
