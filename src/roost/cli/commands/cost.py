"""The `cost` command."""

from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.options import group_filter
from roost.cli.render import output
from roost.cli.render.output import dollars, json_flag, remark, report, table
from roost.client.blocking import Fleet
from roost.core.views import Cost


@click.command()
@click.argument("name", required=False, shell_complete=completion.agents)
@click.option(
    "--by", type=click.Choice(["agent", "group", "day", "message"]), help="Default: agent; with NAME, message."
)
@group_filter
@click.option("--since", metavar="AGE|DATE", help="Only what was spent since then, such as 12h or 2027-01-31.")
@json_flag
def cost(name: str | None, by: str | None, group: str | None, everyone: bool, since: str | None, as_json: bool) -> None:
    """Show tokens and cost, beside the caps."""
    fleet, by = Fleet(), by or ("message" if name else "agent")
    agent = name and fleet.agent(name, prefix=True).name
    costs = fleet.costs(by, group=None if everyone or name else group, agent=agent, since=since)
    report(costs, as_json, lambda _: _costs(by, costs) if costs else remark("nothing has been spent"))


def _cap(cost: Cost) -> str:
    if cost.cap_usd is None:
        return "-"
    return dollars(cost.cap_usd) + (f" a {cost.period} ({dollars(cost.period_usd)} used)" if cost.period else "")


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
            _cap(cost),
        )

    fields = ("input_tokens", "output_tokens", "cost_usd", "known_usd", "estimated_usd", "notional_usd")
    summed = Cost(name="total", **{field: total(field) for field in fields})
    listed = [*costs, summed] if len(costs) > 1 else costs
    table((by.upper(), "IN", "OUT", "COST", "CAP"), [row(cost) for cost in listed])
    output.explain_notional(cost.notional_usd for cost in costs)
