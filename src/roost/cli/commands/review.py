"""Commands that review agents' work: diff, merge and cost."""

import os
import sys
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.render import output
from roost.cli.render.output import dollars, json_flag, remark, report, say, table
from roost.client.blocking import Fleet
from roost.core.text import printable_lines
from roost.core.trees import Diff, DiffPart
from roost.core.views import Cost, Merge

_STYLES: list[tuple[tuple[str, ...], dict[str, Any]]] = [
    (("diff --git ", "index ", "--- a/", "--- /dev/null", "+++ b/", "+++ /dev/null"), {"bold": True}),
    (("# The work of ",), {"bold": True, "fg": "yellow"}),
    (("@@",), {"fg": "cyan"}),
    (("+",), {"fg": "green"}),
    (("-",), {"fg": "red"}),
]
_PROBLEMS = {
    "conflict": "it conflicts with {target} in these files",
    "blocked": "it would overwrite your own changes to these files; commit or stash them, and merge again",
    "check_failed": "the check fails on the result",
    "failed": "its work did not end ok",
    "weakened": "the check passes only with its changes to these files",
    "stale": "work that it built on has changed",
    "removed": "it was removed with its work unmerged",
    "secret": "its commits hold a secret, in these files",
    "hook": "the repository's commit hooks refuse it",
}
_FIX = "`roost merge {name} --fix` hands this back to the agent"
_ADVICE = {
    "failed": "`roost retry {name}` runs it again; `roost merge {name} --anyway` takes it as it is.",
    "weakened": "`roost merge {name} --anyway` accepts them; " + _FIX + ".",
    "stale": "`roost merge {name} --fix` brings it up to date.",
    "secret": _FIX + ". If the secret is only in its history, --squash leaves that out.",
    **dict.fromkeys(("conflict", "check_failed", "hook"), _FIX + "."),
}


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.option("--stat", is_flag=True, help="Only the files, and how much changed in each.")
@click.option("--into", metavar="BRANCH", help="Default: the branch that the agent was spawned from.")
@json_flag
def diff(name: str, stat: bool, into: str | None, as_json: bool) -> None:
    """Show what merging an agent would bring, its uncommitted and untracked work included.

    The unmerged work of those that it came after is shown first, under their names.
    """
    fleet = Fleet()
    agent = fleet.agent(name, prefix=True)
    changes = fleet.diff(agent.name, patch=not stat, into=into)
    report(changes, as_json, _stats if stat else _patch)
    if changes.conflicts:
        output.warn([f"it conflicts with its target in {', '.join(changes.conflicts)}"])
    if agent.weakened:
        output.warn([f"its check passes only with its changes to {', '.join(agent.weakened)}"])


def _heading(part: DiffPart) -> str:
    return f"# The work of {part.agent}"


def _stats(changes: Diff) -> None:
    for part in changes.parts:
        say(_heading(part))
        _stat(part)
    if not changes.parts:
        _stat(changes)


def _stat(changes: Diff) -> None:
    rows = [
        (file.status, "binary" if file.added is None else f"+{file.added} -{file.removed}", file.path)
        for file in changes.files
    ]
    table(None, rows)
    say(f"{output.counted(len(changes.files), 'file')} changed, +{changes.added} -{changes.removed}")


def _coloured(line: str) -> str:
    style = next((style for prefixes, style in _STYLES if line.startswith(prefixes)), {})
    return click.style(line, **style)


def _patch(changes: Diff) -> None:
    patch = "".join(f"{_heading(part)}\n{part.patch}" for part in changes.parts) or changes.patch
    if not patch:
        remark("no changes")
    elif sys.stdout.isatty():
        lines = printable_lines(patch).removesuffix("\n").split("\n")

        os.environ.setdefault("LESS", "FRX")  # as git does: colours, and no pager for one screen
        click.echo_via_pager("\n".join(map(_coloured, lines)), color=True)
    else:
        click.echo(patch.encode(), nl=False)  # unchanged, so that `git apply` takes it
    if changes.truncated:
        remark("the patch is cut short; --stat lists every file")
    if changes.masked:
        output.warn(["its work holds a key or secret, which the patch shows as [key hidden]"])


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.option("--into", metavar="BRANCH", help="Default: the branch that the agent was spawned from.")
@click.option("--squash", is_flag=True, help="Make one commit of it.")
@click.option("-m", "--message", help="Of the commit. Default: the agent's first task.")
@click.option("--fix", is_flag=True, help="Hand what stops the merge back to the agent.")
@click.option("--anyway", is_flag=True, help="Merge even a failure, or work that has weakened its check.")
@json_flag
def merge(name: str, as_json: bool, **options: Any) -> int:
    """Merge an agent's work, if the result passes its check.

    The result is built and checked aside. Unless all is well, the target and your checkout stay as they are.
    The unmerged work of those that it came after lands first. It goes on if you press Ctrl-C.
    """
    fleet = Fleet()
    if sys.stderr.isatty() and (check := fleet.agent(name).spec["check"]):
        remark(f"building the result, to check it with: {check}", dim=True)
    report(outcome := fleet.merge(name, **options), as_json, _explain)
    output.warn(outcome.warnings)
    return output.OK if outcome.ok else output.NOT_OK


def _explain(outcome: Merge) -> None:
    if outcome.status == "merged":
        files, first = output.counted(len(outcome.files), "file"), "".join(f"{name}, then " for name in outcome.parents)
        say(f"merged {first}{outcome.agent} into {outcome.target} ({(outcome.commit or '')[:9]}, {files})")
        return
    if outcome.ok:
        say(f"{outcome.agent} has nothing that {outcome.target} lacks")
        return
    problem = _PROBLEMS.get(outcome.status, outcome.status).format(target=outcome.target)
    if outcome.status == "conflict" and outcome.output:
        problem = "its worktree is not in order"
    whose = f" because of {outcome.stopped_by}, which it came after" if outcome.stopped_by else ""
    details = outcome.output or "\n".join(f"  {file}" for file in outcome.files)
    remark(f"{outcome.agent} is not merged{whose}: {problem}{':' if details else ''}", fg="red")
    if details:
        remark(details)
    if outcome.message:
        remark(f"Handed back as {outcome.message}. `roost wait {outcome.agent}`, then merge again.")
    elif advice := _ADVICE.get(outcome.status):
        remark(advice.format(name=outcome.stopped_by or outcome.agent))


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
        amount += output.notional_part(cost.known_usd, cost.notional_usd) + output.estimated_part(cost.estimated_usd)
        if (cost.family_usd or 0) > cost.known_usd + 1e-9:
            amount += f" ({dollars(cost.family_usd)} with children)"
        return (
            cost.name or ("(other)" if by == "message" else "(none)"),
            *tokens,
            amount,
            "-" if cost.cap_usd is None else dollars(cost.cap_usd),
        )

    fields = ("input_tokens", "output_tokens", "cost_usd", "known_usd", "estimated_usd", "notional_usd")
    summed = Cost(name="total", **{field: total(field) for field in fields})
    listed = [*costs, summed] if len(costs) > 1 else costs
    table((by.upper(), "IN", "OUT", "COST", "CAP"), [row(cost) for cost in listed])
    output.explain_notional(cost.notional_usd for cost in costs)
