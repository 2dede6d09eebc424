"""Diffs, merges and costs."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from roost.api.http.routing import route
from roost.core.trees import Diff, MergeOptions
from roost.core.views import Cost, Merge
from roost.supervisor.app import Supervisor
from roost.supervisor.features.costs import Breakdown, read_costs


class _DiffQuery(Struct):
    patch: bool = True
    into: str | None = None


@route("GET", "/api/agents/{name}/diff", scopes=("read", "mcp"))
async def get_diff(supervisor: Supervisor, name: str, query: _DiffQuery) -> Diff:
    """What merging an agent would bring, its uncommitted and untracked work included."""
    return await supervisor.diffs.of(name, patch=query.patch, into=query.into)


class Merging(MergeOptions, frozen=True):
    """The options of a merge."""

    environ: Annotated[dict[str, str] | None, Meta(description="The caller's variables, for signing.")] = None


@route("POST", "/api/agents/{name}/merge", waits=True)
async def merge(supervisor: Supervisor, name: str, body: Merging) -> Merge:
    """Build the result aside, check it, and only then move the target. It goes on if you hang up."""
    options = msgspec.convert(body, MergeOptions, from_attributes=True)
    return await supervisor.merges.merge(name, options, body.environ or supervisor.environments.default)


class _CostsQuery(Struct):
    by: Breakdown = "agent"
    group: str | None = None
    agent: str | None = None


@route("GET", "/api/costs")
async def list_costs(supervisor: Supervisor, query: _CostsQuery) -> list[Cost]:
    """Tokens and cost, by agent, group, day or message."""
    config = supervisor.config_source.config
    return await supervisor.store.read(lambda db: read_costs(db, config, query.by, query.group, query.agent))
