"""Notification targets, chat channels and the outbox."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import route
from roost.core import limits
from roost.core.views import Outgoing, Outlet
from roost.supervisor.app import Supervisor


@route("GET", "/api/outlets")
async def list_outlets(supervisor: Supervisor) -> list[Outlet]:
    """List the notification targets and chat channels of the config, and how each is doing."""
    return await (await supervisor.outbound.manager()).outlets()


class Trial(Struct):
    """The outlet to test. Without a name, all are tested."""

    name: str | None = None


@route("POST", "/api/outlets/test", waits=True)
async def test_outlets(supervisor: Supervisor, body: Trial) -> list[Outlet]:
    """Send a test to one target or to all, and check the tokens of channels."""
    return await (await supervisor.outbound.manager()).test(body.name)


class _OutboxQuery(Struct):
    last: Annotated[int, Meta(ge=1, le=limits.OUTBOX_POSTS)] = 20


@route("GET", "/api/outbox")
async def list_outbox(supervisor: Supervisor, query: _OutboxQuery) -> list[Outgoing]:
    """List the newest posts, whether they wait, were sent or were given up."""
    return await (await supervisor.outbound.manager()).outbox(query.last)
