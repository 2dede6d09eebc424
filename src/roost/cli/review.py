"""diff, merge and cost."""

import os
import sys
from typing import Any

import click

from roost.cli import completion, output
from roost.cli.output import dollars, json_flag, remark, report, say, table
from roost.client.blocking import Fleet
from roost.core.text import printable_lines
from roost.core.trees import Diff
from roost.core.views import Cost, Merge

_STYLES: list[tuple[tuple[str, ...], dict[str, Any]]] = [
    (("diff --git ", "index ", "--- a/", "--- /dev/null", "+++ b/", "+++ /dev/null"), {"bold": True}),
    (("@@",), {"fg": "cyan"}),
    (("+",), {"fg": "green"}),
    (("-",), {"fg": "red"}),
]
_PROBLEMS = {
    "conflict": "it conflicts with {target} in these files",
    "blocked": "it would overwrite your own changes to these files; commit or stash them, and merge again",
    "check_failed": "the check fails on the result",
    "failed": "its work did not end ok",
}


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.option("--stat", is_flag=True, help="Only the files, and how much changed in each.")
@json_flag
def diff(name: str, stat: bool, as_json: bool) -> None:
    """Show an agent's work: committed, uncommitted and untracked."""
    fleet = Fleet()
    report(fleet.diff(fleet.agent(name, prefix=True).name, patch=not stat), as_json, _stat if stat else _patch)


def _stat(changes: Diff) -> None:
    rows = [
        (file.status, "binary" if file.added is None else f"+{file.added} -{file.removed}", file.path)
        for file in changes.files
    ]
    table(None, rows)
    say(f"{output.counted(len(changes.files), 'file')} changed, +{changes.added} -{changes.removed}")


def _patch(changes: Diff) -> None:
    if not changes.patch:
        remark("no changes")
    elif sys.stdout.isatty():
        lines = printable_lines(changes.patch).removesuffix("\n").split("\n")
        styled = (
            click.style(line, **next((s for starts, s in _STYLES if line.startswith(starts)), {})) for line in lines
        )
        os.environ.setdefault("LESS", "FRX")  # as git does: colours, and no pager for one screen
        click.echo_via_pager("\n".join(styled), color=True)
    else:
        click.echo(changes.patch.encode(), nl=False)  # as it is, so that `git apply` takes it
    if changes.truncated:
        remark("the patch is cut short; --stat lists every file")
    if changes.masked:
        output.warn(["its work holds a key or secret, which the patch shows as [key hidden]"])


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.option("--into", metavar="BRANCH", help="Default: the branch that the agent was spawned from.")
@click.option("--squash", is_flag=True, help="Make one commit of it.")
@click.option("-m", "--message", help="Of the commit. Default: the agent's first task.")
@click.option("--fix", is_flag=True, help="Hand a conflict or a failing check back to the agent.")
@click.option("--anyway", is_flag=True, help="Merge even if the agent's outcome is a failure.")
@json_flag
def merge(name: str, as_json: bool, **order: Any) -> int:
    """Merge an agent's work, if the result passes its check.

    The result is built and checked aside. Unless all is well, the target and your checkout stay as they are.
    """
    fleet = Fleet()
    if sys.stderr.isatty() and (check := fleet.agent(name).spec["check"]):
        remark(f"building the result, to check it with: {check}", dim=True)
    report(outcome := fleet.merge(name, **order), as_json, _explain)
    output.warn(outcome.warnings)
    return output.OK if outcome.ok else output.NOT_OK


def _explain(outcome: Merge) -> None:
    if outcome.status == "merged":
        files = output.counted(len(outcome.files), "file")
        say(f"merged {outcome.agent} into {outcome.target} ({(outcome.commit or '')[:9]}, {files})")
        return
    if outcome.ok:
        say(f"{outcome.target} has the work of {outcome.agent} already")
        return
    problem = _PROBLEMS.get(outcome.status, outcome.status).format(target=outcome.target)
    problem = "its worktree is not in order" if outcome.status == "conflict" and outcome.output else problem
    remark(f"{outcome.agent} is not merged: {problem}:", fg="red")
    remark(outcome.output or "\n".join(f"  {file}" for file in outcome.files))
    if outcome.message:
        remark(f"Handed back as {outcome.message}. `roost wait {outcome.agent}`, then merge again.")
    elif outcome.status == "failed":
        remark(
            f"`roost retry {outcome.agent}` runs it again; `roost merge {outcome.agent} --anyway` takes it as it is."
        )
    elif outcome.status != "blocked":
        remark(f"`roost merge {outcome.agent} --fix` hands this back to the agent.")


@click.command()
@click.argument("name", required=False, shell_complete=completion.agents)
@click.option(
    "--by", type=click.Choice(["agent", "group", "day", "message"]), help="Default: agent; with NAME, message."
)
@click.option(
    "--group", help="Only this group. Default: $ROOST_GROUP.", envvar="ROOST_GROUP", shell_complete=completion.groups
)
@click.option("--all", "everyone", is_flag=True, help="Every group.")
@json_flag
def cost(name: str | None, by: str | None, group: str | None, everyone: bool, as_json: bool) -> None:
    """Show tokens and cost, beside the caps."""
    fleet, by = Fleet(), by or ("message" if name else "agent")
    agent = name and fleet.agent(name, prefix=True).name
    costs = fleet.costs(by, group=None if everyone or name else group, agent=agent)
    report(costs, as_json, lambda _: _costs(by, costs) if costs else remark("nothing has been spent"))


def _costs(by: str, costs: list[Cost]) -> None:
    def total(field: str) -> Any:
        values = [getattr(cost, field) for cost in costs]
        return None if None in values else sum(values)

    def row(cost: Cost) -> tuple[object, ...]:
        tokens = ("unknown" if count is None else f"{count:,}" for count in (cost.input_tokens, cost.output_tokens))
        partly = cost.cost_usd is None and cost.known_usd
        amount = f"over {dollars(cost.known_usd)}" if partly else dollars(cost.cost_usd)
        amount += output.estimated_part(cost.estimated_usd)
        if (cost.family_usd or 0) > cost.known_usd + 1e-9:
            amount += f" ({dollars(cost.family_usd)} with children)"
        return (
            cost.name or ("(other)" if by == "message" else "(none)"),
            *tokens,
            amount,
            "-" if cost.cap_usd is None else dollars(cost.cap_usd),
        )

    fields = ("input_tokens", "output_tokens", "cost_usd", "known_usd", "estimated_usd")
    summed = Cost(name="total", **{field: total(field) for field in fields})
    table((by.upper(), "IN", "OUT", "COST", "CAP"), [row(cost) for cost in (*costs, *[summed] * (len(costs) > 1))])
