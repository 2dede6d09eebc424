"""Agents, groups and the trash."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from roost.api.http.paging import EncodedPage, PageQuery
from roost.api.http.routing import Age, Environ, Name, WithSpec, route
from roost.core.views import AgentInfo, Emptied, Pruned, Trashed, Why
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.supervisor.app import Supervisor
from roost.supervisor.log import lookup


class _ListQuery(Struct):
    group: str | None = None


@route("GET", "/api/agents", scopes=("read", "mcp"))
async def list_agents(supervisor: Supervisor, query: _ListQuery, page: PageQuery) -> EncodedPage[AgentInfo]:
    """List agents, oldest first."""
    total, batches = await supervisor.statuses.listed(query.group, page.offset, page.limit)
    listing: EncodedPage[AgentInfo] = EncodedPage(total)
    async for batch in batches:
        listing.add([supervisor.statuses.info(records) for records in batch])
    return listing


class NewAgent(WithSpec):
    """An agent's name, and any fields of its spec."""

    name: Name
    stopped: Annotated[bool, Meta(description="Leave it stopped, so that its program does not start yet.")] = False
    environ: Environ = None


@route("POST", "/api/agents", 201)
async def create_agent(supervisor: Supervisor, body: NewAgent) -> AgentInfo:
    """Create an agent. With no `dir`, it gets a directory of its own."""
    return await supervisor.agents.create(body.name, body.spec, body.environ, stopped=body.stopped)


class _AgentQuery(Struct):
    prefix: bool = False


@route("GET", "/api/agents/{name}", scopes=("read", "mcp"))
async def get_agent(supervisor: Supervisor, name: str, query: _AgentQuery) -> AgentInfo:
    """Describe an agent. With `prefix`, the unique beginning of a name will do."""
    return await supervisor.statuses.agent(name, prefix=query.prefix)


class Changes(WithSpec):
    """The fields of the spec to change."""

    environ: Environ = None


@route("PATCH", "/api/agents/{name}")
async def change_agent(supervisor: Supervisor, name: str, body: Changes) -> AgentInfo:
    """Change spec fields, from the next turn on. Null resets one."""
    return await supervisor.agents.change(name, body.spec, body.environ)


@route("DELETE", "/api/agents/{name}")
async def remove_agent(supervisor: Supervisor, name: str) -> AgentInfo:
    """Cancel an agent's open messages and move it to the trash."""
    return (await supervisor.agents.remove(lambda db: [lookup.agent(db, name)]))[0]


@route("GET", "/api/agents/{name}/why")
async def explain_agent(supervisor: Supervisor, name: str) -> Why:
    """List the reports behind an agent's state."""
    return await supervisor.statuses.why(name)


@route("POST", "/api/agents/{name}/stop")
async def stop_agent(supervisor: Supervisor, name: str) -> AgentInfo:
    """Cancel what is running and end the worker's process tree. Queued messages stay queued."""
    return (await supervisor.agents.stop(lambda db: [lookup.agent(db, name)]))[0]


@route("POST", "/api/groups/{group}/stop")
async def stop_group(supervisor: Supervisor, group: str) -> list[AgentInfo]:
    """Stop every agent of a group at once."""
    return await supervisor.agents.stop(lambda db: db.agents(group))


@route("DELETE", "/api/groups/{group}")
async def remove_group(supervisor: Supervisor, group: str) -> list[AgentInfo]:
    """Move every agent of a group to the trash at once."""
    return await supervisor.agents.remove(lambda db: db.agents(group))


@route("POST", "/api/agents/{name}/start")
async def start_agent(supervisor: Supervisor, name: str) -> AgentInfo:
    """Let a stopped agent go on, and try a refused key again."""
    return (await supervisor.agents.start(lambda db: [lookup.agent(db, name)]))[0]


@route("POST", "/api/logins/{name}/apply")
async def apply_login(supervisor: Supervisor, name: str) -> list[AgentInfo]:
    """Let the isolated agents that wait for this profile's login go on, with what `roost login` has saved."""
    return await supervisor.agents.apply_login(name)


class Batch(Struct):
    """An action, and the agents to apply it to."""

    action: Literal["start", "stop", "remove"]
    names: list[str]


@route("POST", "/api/batch")
async def batch(supervisor: Supervisor, body: Batch) -> list[AgentInfo]:
    """Start, stop or remove these agents in one commit. An unknown name changes nothing."""
    agents = supervisor.agents
    act = {"start": agents.start, "stop": agents.stop, "remove": agents.remove}[body.action]

    def select(db: Queries) -> list[AgentRow]:
        named = (lookup.agent(db, name) for name in body.names)
        return list({agent.id: agent for agent in named}.values())

    return await act(select)


@route("GET", "/api/trash")
async def list_trash(supervisor: Supervisor) -> list[Trashed]:
    """List removed agents."""
    return await supervisor.trash.listing()


class Renaming(Struct):
    """The name to restore the agent under, if not its old one."""

    name: Name | None = None


@route("POST", "/api/trash/{which}/restore")
async def untrash(supervisor: Supervisor, which: str, body: Renaming) -> AgentInfo:
    """Bring a removed agent back, by id or name, with its history and files."""
    return await supervisor.trash.restore(which, body.name)


@route("DELETE", "/api/trash")
async def empty_trash(supervisor: Supervisor) -> Emptied:
    """Erase the removed agents for good, but for those that hold the only copy of something."""
    return await supervisor.trash.empty()


@route("DELETE", "/api/trash/{which}")
async def purge(supervisor: Supervisor, which: str) -> Trashed:
    """Erase a removed agent for good, whatever it holds. A directory that a user supplied is not touched."""
    return await supervisor.trash.purge(which)


class Pruning(Struct):
    """The ages to prune by."""

    agents: Annotated[Age, Meta(description="Move agents that finished this long ago to the trash.")] = None
    trash: Annotated[Age, Meta(description="Erase agents that have been in the trash this long.")] = None
    outputs: Annotated[Age, Meta(description="Delete the outputs of agents that finished this long ago.")] = None
    dry_run: bool = False


@route("POST", "/api/prune", waits=True)
async def prune(supervisor: Supervisor, body: Pruning) -> Pruned:
    """Clear away finished agents and old outputs. The ages default to the config's. Hanging up ends it early."""
    ages = {"agents": body.agents, "trash": body.trash, "outputs": body.outputs}
    return await supervisor.retention.prune(ages, dry_run=body.dry_run)
