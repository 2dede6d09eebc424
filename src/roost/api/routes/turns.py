"""Numbered turns, rewinds and forks."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from roost.api.http.routing import Key, Natural, route
from roost.core.names import new_id
from roost.core.views import Rewind, TurnInfo
from roost.supervisor.app import Supervisor
from roost.supervisor.features.checkpoints.rewind_plans import RewindRequest


@route("GET", "/api/agents/{name}/turns", scopes=("read", "mcp"))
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
    request = RewindRequest(
        body.to, body.only != "conversation", body.only != "files", body.chat, body.key or new_id("w")
    )
    return await supervisor.rewinds.rewind(name, request)
