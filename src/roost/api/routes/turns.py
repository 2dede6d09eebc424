"""Numbered turns, rewinds and forks."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, Key, Name, Natural, WithSpec, route
from roost.core.names import new_id
from roost.core.views import AgentInfo, Rewind, TurnInfo
from roost.supervisor.app import Supervisor
from roost.supervisor.features.checkpoints.rewind_plans import RewindRequest


@route("GET", "/api/agents/{name}/turns")
async def list_turns(supervisor: Supervisor, name: str) -> list[TurnInfo]:
    """An agent's numbered turns, with what each changed and cost, and whether it is undone."""
    return await supervisor.turn_diffs.listing(name)


class Rewinding(Struct):
    """Which turn to go to, and with what."""

    to: Annotated[Natural | None, Meta(description="0 is before the first. Default: undo the last turn.")] = None
    only: Annotated[Literal["files", "conversation"] | None, Meta(description="Default: both.")] = None
    chat: Annotated[str | None, Meta(description="Undo the last turn of this chat.")] = None
    key: Key | None = None


@route("POST", "/api/agents/{name}/rewind", waits=True)
async def rewind(supervisor: Supervisor, name: str, body: Rewinding) -> Rewind:
    """Take an agent's files, conversation and outcome to the end of a turn. The same key gives the same result."""
    request = RewindRequest(body.to, body.only, body.chat, body.key or new_id("w"))
    return await supervisor.rewinds.rewind(name, request)


class Forking(WithSpec):
    """A turn, a name for the new agent, and any spec fields in which it is to differ."""

    at: Annotated[Natural | None, Meta(description="0 is before the first. Default: where the agent is now.")] = None
    name: Name | None = None
    environ: Environ = None


@route("POST", "/api/agents/{name}/fork", waits=True)
async def fork(supervisor: Supervisor, name: str, body: Forking) -> AgentInfo:
    """Make a new agent from the end of a turn, with that turn's files in a worktree of its own."""
    return await supervisor.forks.fork(name, body.at, body.name, body.spec, body.environ)
