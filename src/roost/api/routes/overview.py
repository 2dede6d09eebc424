"""What a dashboard reads: the listing as it changes, pages of history, memory and the timeline."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import FleetUpdates, Natural, route
from roost.core import limits
from roost.core.names import MAIN_CHAT
from roost.core.views import AgentInfo, Event, Memory, Timeline
from roost.supervisor.app import Supervisor
from roost.supervisor.log import transcript


@route("GET", "/api/agent-updates")
async def agent_updates(supervisor: Supervisor) -> FleetUpdates:
    """Stream all agents, and from then on those that change. Each item has all the open requests."""
    from roost.supervisor.fleet.updates import LiveListing

    return LiveListing(supervisor.store, supervisor.feed, supervisor.statuses).updates()


class _HistoryQuery(Struct):
    last: Annotated[int, Meta(ge=1, le=limits.HISTORY_EVENTS)] = 200
    before: Natural | None = None
    types: Annotated[str | None, Meta(description="Only events of these types, separated by commas.")] = None


@route("GET", "/api/agents/{name}/history")
async def read_history(supervisor: Supervisor, name: str, query: _HistoryQuery) -> list[Event]:
    """An agent's `last` events `before` a seq, oldest first; fewer if they are large. It marks nothing read."""
    types = query.types.split(",") if query.types else None
    return await supervisor.store.read(lambda db: transcript.history(db, name, query.last, query.before, types))


class Seen(Struct):
    """How far the replies have been read."""

    through: Annotated[Natural | None, Meta(description="A seq; what came later stays unread.")] = None


@route("POST", "/api/agents/{name}/read")
async def mark_read(supervisor: Supervisor, name: str, body: Seen) -> AgentInfo:
    """Mark an agent's replies read."""
    await supervisor.store.write(lambda db: transcript.mark_read(db, name, body.through))
    return await supervisor.statuses.agent(name)


class _MemoryQuery(Struct):
    chat: str = MAIN_CHAT


@route("GET", "/api/agents/{name}/memory")
async def get_memory(supervisor: Supervisor, name: str, query: _MemoryQuery) -> Memory:
    """The MEMORY.md that a built-in agent uses in a chat, and the end of its HISTORY.md."""
    return await supervisor.agents.memory(name, query.chat)


class _TimelineQuery(Struct):
    seconds: Annotated[float, Meta(ge=1, le=limits.DURATION_S, description="How far back from now.")] = 3600
    steps: Annotated[int, Meta(ge=1, le=1000, description="How many parts the spending is split into.")] = 60
    group: str | None = None
    agents: Annotated[int, Meta(ge=0, le=1000, description="How many get a lane: the busy, then the latest.")] = 100


@route("GET", "/api/timeline")
async def get_timeline(supervisor: Supervisor, query: _TimelineQuery) -> Timeline:
    """What was spent, and who was working, blocked or stopped. Outside its spans, an agent was idle."""
    from roost.supervisor.features.timeline import read_timeline

    return await read_timeline(supervisor.store, query.seconds, query.steps, query.group, query.agents)
