"""Diffs, merges and costs."""

from msgspec import Struct

from roost.api.routing import route
from roost.core.trees import Diff
from roost.core.views import (
    Cost,
    Merge,
)
from roost.supervisor.costs import Breakdown, read_costs
from roost.supervisor.supervisor import Supervisor
from roost.supervisor.work.merges import MergeOrder


class Diffing(Struct):
    patch: bool = True


@route("GET", "/api/agents/{name}/diff", scopes=("read", "mcp"))
async def get_diff(supervisor: Supervisor, name: str, query: Diffing) -> Diff:
    """An agent's committed, uncommitted and untracked work."""
    return await supervisor.worktrees.diff(name, patch=query.patch)


@route("POST", "/api/agents/{name}/merge", waits=True)
async def merge(supervisor: Supervisor, name: str, body: MergeOrder) -> Merge:
    """Build the result aside, check it, and only then move the target. Hanging up abandons it."""
    return await supervisor.merges.merge(name, body)


class Costing(Struct):
    by: Breakdown = "agent"
    group: str | None = None
    agent: str | None = None


@route("GET", "/api/costs")
async def list_costs(supervisor: Supervisor, query: Costing) -> list[Cost]:
    """Tokens and cost, by agent, group, day or message."""
    config = supervisor.settings.config
    return await supervisor.store.read(lambda db: read_costs(db, config, query.by, query.group, query.agent))
