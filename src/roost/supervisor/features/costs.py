"""Reports what has been spent, beside the caps."""

from typing import Any

from msgspec.structs import replace

from roost.config.config import Config, Group
from roost.core.views import Cost
from roost.store.ledger import Breakdown, Ledger
from roost.store.queries import Queries
from roost.supervisor.log import lookup


def read_costs(
    db: Queries, config: Config, by: Breakdown, group: str | None, name: str | None, since: float | None = None
) -> list[Cost]:
    agent_id = name and lookup.agent(db, name).id
    if since is not None:  # a cap is about another stretch of time, so none is shown
        return Ledger(db).costs_since(since, by, group, agent_id)
    if by == "message":
        return _with_remainder(Ledger(db).message_costs(group, agent_id), Ledger(db).costs("day", group, agent_id))
    costs = Ledger(db).costs(by, group, agent_id)
    if by == "group" and not name:
        return [_with_group_cap(db, config.group(cost.name), cost) for cost in costs]
    if by == "day" and not (name or group):
        return [replace(cost, cap_usd=config.daily_budget_usd) for cost in costs]
    return costs


def _with_group_cap(db: Queries, caps: Group, cost: Cost) -> Cost:
    if not (caps.period and cost.name):
        return replace(cost, cap_usd=caps.budget_usd)
    spent = Ledger(db).spent_by_group(cost.name, caps.period)
    return replace(cost, cap_usd=caps.budget_usd, period=caps.period, period_usd=spent)


def _with_remainder(of_messages: list[Cost], of_days: list[Cost]) -> list[Cost]:
    """Add a nameless row for spending that no listed message has, such as memory updates and erased agents."""

    def remainder(field: str) -> Any:
        whole, part = ([getattr(cost, field) for cost in costs] for costs in (of_days, of_messages))
        return None if None in whole or None in part else max(0, sum(whole) - sum(part))

    fields = ("input_tokens", "output_tokens", "cost_usd", "known_usd", "estimated_usd", "notional_usd")
    other = Cost(name=None, **{field: remainder(field) for field in fields})
    return [*of_messages, other] if other.known_usd > 1e-9 else of_messages
