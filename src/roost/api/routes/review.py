"""Reviews, diffs, checks, merges, pull requests and costs."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from roost.api.http.routing import Environ, Key, Natural, Timeout, route
from roost.core.models import Dollars
from roost.core.names import check_label, new_id
from roost.core.quantities import moment
from roost.core.spec import Tries
from roost.core.trees import Diff, MergeRequest
from roost.core.views import Cost, Merge, Push, Receipt, TaskReview, Token
from roost.store.ledger import Breakdown
from roost.supervisor.app import Supervisor
from roost.supervisor.features.costs import read_costs

_Group = Annotated[str | None, Meta(description="Also every task of this group that has a branch.")]


class _ReviewQuery(Struct):
    group: str | None = None


@route("GET", "/api/review", scopes=("read", "mcp"))
async def review(supervisor: Supervisor, query: _ReviewQuery) -> list[TaskReview]:
    """A row for each task: how it ended, its work, check, cost and conflicts, and the next command to run."""
    return await supervisor.reviews.of(query.group)


class _DiffQuery(Struct):
    patch: bool = True
    into: str | None = None
    path: Annotated[list[str], Meta(description="Only this file, folder or glob. It may be repeated.")] = []
    since_review: Annotated[bool, Meta(description="Only what has changed since a diff was last marked.")] = False
    turn: Annotated[Natural | None, Meta(description="Only what this turn changed.")] = None
    mark: Annotated[bool, Meta(description="Count a whole diff as reviewed. It takes a full token.")] = False


@route("GET", "/api/agents/{name}/diff", scopes=("read", "mcp"))
async def get_diff(supervisor: Supervisor, name: str, query: _DiffQuery, caller: Token) -> Diff:
    """What merging an agent would bring, its uncommitted and untracked work included; or what one turn changed."""
    return await supervisor.diffs.of(
        name,
        patch=query.patch,
        turn=query.turn,
        into=query.into,
        paths=query.path,
        since_review=query.since_review,
        mark=query.mark and caller.scope == "full",
        or_in_trash=caller.scope != "mcp",
    )


@route("POST", "/api/agents/{name}/check", waits=True)
async def check(supervisor: Supervisor, name: str) -> Receipt:
    """Run an agent's check again, without a turn."""
    return await supervisor.rechecks.run(name)


class Merging(MergeRequest, frozen=True):
    """The options of a merge."""

    environ: Annotated[dict[str, str] | None, Meta(description="The caller's variables, for signing.")] = None


@route("POST", "/api/agents/{name}/merge", waits=True)
async def merge(supervisor: Supervisor, name: str, body: Merging) -> Merge:
    """Try once: build the result aside, check it, and only then move the target. It goes on if you hang up."""
    request = msgspec.convert(body, MergeRequest, from_attributes=True)
    return await supervisor.merge_queue.merge_once(name, request, body.environ or supervisor.environments.default)


class MergingAll(Merging, frozen=True):
    """Which agents to merge, and how."""

    names: tuple[str, ...] = ()
    group: _Group = None
    rm: Annotated[bool | None, Meta(description="Move each agent to the trash once it is merged.")] = None
    dry_run: bool = False
    key: Key | None = None
    timeout: Timeout | None = None


@route("POST", "/api/merges", waits=True)
async def merge_all(supervisor: Supervisor, body: MergingAll) -> list[Merge]:
    """Merge agents in a queue, which waits for their fixes and survives a crash. The same key gives the same queue."""
    check_label("key", key := new_id("q") if body.key is None else body.key)
    request = msgspec.convert(body, MergeRequest, from_attributes=True)
    environ = body.environ or supervisor.environments.default
    return await supervisor.merge_queue.merge_all(
        key, body.names, body.group, request, environ, remove=body.rm, dry_run=body.dry_run, timeout=body.timeout
    )


class Publishing(Struct):
    """Whose pull requests to open or update."""

    names: tuple[str, ...] = ()
    group: _Group = None
    anyway: Annotated[bool, Meta(description="Push the named ones even if failed, stale or weakened.")] = False
    fix: Annotated[bool, Meta(description="Hand what stops a push back to the agent.")] = False
    rounds: Annotated[Tries | None, Meta(description="How often feedback may go to each agent.")] = None
    budget_usd: Annotated[Dollars | None, Meta(description="What each may spend on feedback from now on.")] = None
    environ: Environ = None


@route("POST", "/api/pulls", waits=True)
async def open_pulls(supervisor: Supervisor, body: Publishing) -> list[Push]:
    """Push branches, open or update their pull requests, and pass on their news. It goes on if you hang up."""
    from roost.supervisor.features.pulls.publishing import PullOptions

    options = PullOptions(body.anyway, body.fix, body.rounds, body.budget_usd)
    return await supervisor.pulls.requests.open(body.names, body.group, options, body.environ)


class _CostsQuery(Struct):
    by: Breakdown = "agent"
    group: str | None = None
    agent: str | None = None
    since: Annotated[str | None, Meta(description="How long ago, or a date and time.", examples=["12h"])] = None


@route("GET", "/api/costs")
async def list_costs(supervisor: Supervisor, query: _CostsQuery) -> list[Cost]:
    """Tokens and cost, by agent, group, day or message."""
    config, since = supervisor.config_source.config, None if query.since is None else moment(query.since, "since")
    return await supervisor.store.read(lambda db: read_costs(db, config, query.by, query.group, query.agent, since))
