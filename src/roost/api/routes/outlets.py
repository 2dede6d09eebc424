"""Notification targets, chat channels and the outbox."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, SecretsPassword, route
from roost.core import limits
from roost.core.outlet_setup import OutletNeeds, Pairing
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


class _NeedsQuery(Struct):
    name: str | None = None
    base_url: str | None = None


@route("GET", "/api/outlet-kinds/{kind}", scopes=())
async def outlet_needs(supervisor: Supervisor, kind: str, query: _NeedsQuery) -> OutletNeeds:
    """Say whether a kind is a channel or a target, which tokens an outlet of it needs, and which of them are set."""
    return await (await supervisor.outbound.manager()).setup.needs(kind, query.name, query.base_url)


class NewTarget(Struct):
    """A notification target to add."""

    kind: str
    name: Annotated[str | None, Meta(description="Of its table. By default, the kind.")] = None
    tokens: Annotated[dict[str, str], Meta(description="By variable. One that is set may be left out.")] = {}
    on: Annotated[tuple[str, ...] | None, Meta(description="By default needs_person, failed and cap.")] = None
    password: SecretsPassword = None
    environ: Environ = None


@route("POST", "/api/targets", waits=True)
async def add_target(supervisor: Supervisor, body: NewTarget) -> Outlet:
    """Send a test to a target. If that works, store its URL as a secret, and add it to the config."""
    setup = (await supervisor.outbound.manager()).setup
    return await setup.add_target(body.kind, body.name, body.tokens, body.on, body.password, body.environ)


class NewPairing(NewTarget):
    """A channel to add, or to pair another person with."""

    base_url: str | None = None
    agent: Annotated[str | bool | None, Meta(description="A new channel gets the assistant. False is none.")] = None
    owner: Annotated[bool | None, Meta(description="By default, only the first person is the owner.")] = None


@route("POST", "/api/pairings", waits=True)
async def add_channel(supervisor: Supervisor, body: NewPairing) -> Pairing:
    """Check and store a channel's tokens, and make a one-time code. The config changes once someone sends it."""
    return await (await supervisor.outbound.manager()).setup.add_channel(
        body.kind,
        body.name,
        body.tokens,
        base_url=body.base_url,
        agent=body.agent,
        owner=body.owner,
        causes=body.on,
        password=body.password,
        environ=body.environ,
    )


@route("POST", "/api/pairings/{id}/wait", waits=True)
async def wait_for_pairing(supervisor: Supervisor, id: str) -> Pairing:
    """Wait until someone is paired, or the pairing has ended in another way."""
    return await supervisor.outbound.pairings().wait(id)


@route("DELETE", "/api/pairings/{id}")
async def cancel_pairing(supervisor: Supervisor, id: str) -> Pairing:
    """Make a code worthless, unless it has been used."""
    return await supervisor.outbound.pairings().cancel(id)


class _OutboxQuery(Struct):
    last: Annotated[int, Meta(ge=1, le=limits.OUTBOX_POSTS)] = 20


@route("GET", "/api/outbox")
async def list_outbox(supervisor: Supervisor, query: _OutboxQuery) -> list[Outgoing]:
    """List the newest posts, whether they wait, were sent or were given up."""
    return await (await supervisor.outbound.manager()).outbox(query.last)
