"""Routes for schedules."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import MessageText, route
from roost.api.routes.messages import ReceiptQuery, get_message
from roost.core.names import MAIN_CHAT
from roost.core.views import Receipt, Schedule
from roost.supervisor.app import Supervisor
from roost.supervisor.log.schedule_runs import When


class _ListQuery(Struct):
    agent: str | None = None


@route("GET", "/api/schedules")
async def list_schedules(supervisor: Supervisor, query: _ListQuery) -> list[Schedule]:
    """List the schedules of an agent, or of the fleet."""
    return await supervisor.schedules.listing(query.agent)


class NewSchedule(Struct):
    """A message, and when to send it."""

    text: MessageText
    cron: str | None = None
    every: Annotated[str | float | None, Meta(examples=["2h"])] = None
    at: str | None = None
    tz: str | None = None
    chat: str = MAIN_CHAT
    quiet: bool = False


@route("POST", "/api/agents/{name}/schedules", 201)
async def add_schedule(supervisor: Supervisor, name: str, body: NewSchedule) -> Schedule:
    """Send an agent a message by a `cron` expression, at `every` interval, or once `at` a time."""
    when = When(body.cron, body.every, body.at, body.tz, body.quiet)
    return await supervisor.schedules.add(name, body.chat, body.text, when)


@route("DELETE", "/api/schedules/{id}")
async def remove_schedule(supervisor: Supervisor, id: str) -> Schedule:
    """Remove a schedule. A run that is open goes on."""
    return await supervisor.schedules.remove(id)


@route("POST", "/api/schedules/{id}/pause")
async def pause_schedule(supervisor: Supervisor, id: str) -> Schedule:
    """Pause a schedule."""
    return await supervisor.schedules.set_paused(id, True)


@route("POST", "/api/schedules/{id}/resume")
async def resume_schedule(supervisor: Supervisor, id: str) -> Schedule:
    """Let a paused schedule go on from its next due time."""
    return await supervisor.schedules.set_paused(id, False)


@route("POST", "/api/schedules/{id}/run", 202)
async def run_schedule(supervisor: Supervisor, id: str) -> Receipt:
    """Queue a schedule's message now, unless its last run is still open."""
    return await get_message(supervisor, await supervisor.schedules.run_now(id), ReceiptQuery())
