"""What has been spent, beside the caps."""

from typing import Literal

from msgspec.structs import replace

from roost.core.config import Config
from roost.core.views import Cost
from roost.store.queries import Queries
from roost.supervisor import lookup

Breakdown = Literal["agent", "group", "day", "message"]


def read_costs(db: Queries, config: Config, by: Breakdown, group: str | None, name: str | None) -> list[Cost]:
    agent_id = name and lookup.agent(db, name).id
    if by == "message":
        return db.message_costs(group, agent_id)
    costs = db.costs(by, group, agent_id)
    if by == "group" and not name:
        return [replace(cost, cap_usd=config.group(cost.name).budget_usd) for cost in costs]
    if by == "day" and not (name or group):
        return [replace(cost, cap_usd=config.daily_budget_usd) for cost in costs]
    return costs
