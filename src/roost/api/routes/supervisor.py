"""Routes for the supervisor itself: its status, keys, restart and shutdown."""

import asyncio
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from roost.api.http.routing import Environ, SecretsPassword, ServerControl, Text, route
from roost.core.errors import RoostError
from roost.core.views import Finding, ProviderInfo, Status
from roost.supervisor.app import Supervisor


class ClientEnviron(Struct):
    """The environment of the client."""

    environ: Environ = None


@route("GET", "/api/status", scopes=("read", "send"))
async def status(supervisor: Supervisor) -> Status:
    """Describe the supervisor."""
    return replace(supervisor.status(), warnings=[*supervisor.warnings, *await supervisor.outbound.warnings()])


class Health(Struct):
    """The result of a health check."""

    status: str


@route("GET", "/healthz", public=True)
async def health(supervisor: Supervisor) -> Health:
    """Whether the supervisor answers and can read its database. It needs no token."""
    try:
        await supervisor.store.read(lambda db: db.last_seq())
    except RoostError as error:  # whose message names paths
        raise RoostError(error.code, "the database cannot be read; run `roost doctor`") from None
    return Health("ok")


@route("GET", "/metrics")
async def metrics(supervisor: Supervisor) -> Text:
    """Numbers for Prometheus."""
    from roost.supervisor.features.metrics import read_metrics

    text = await read_metrics(supervisor.store, supervisor.statuses, supervisor.status)
    return Text(text, "text/plain; version=0.0.4; charset=utf-8")


@route("POST", "/api/keys")
async def offer_keys(supervisor: Supervisor, body: ClientEnviron) -> Status:
    """Hand over the provider keys that are in an environment. They are held in memory only."""
    await supervisor.environments.offer(body.environ or {})
    await supervisor.secrets.take_password(body.environ or {})
    return supervisor.status()


class ModelToCheck(ClientEnviron):
    """The model to call."""

    model: str | None = None


@route("POST", "/api/model-check", waits=True)
async def check_model(supervisor: Supervisor, body: ModelToCheck) -> list[Finding]:
    """Make one small real call, by default to the model that a new agent would get. It is billed and counted."""
    return await supervisor.model_check.run(body.model, body.environ)


@route("POST", "/api/providers")
async def list_providers(supervisor: Supervisor, body: ClientEnviron) -> list[ProviderInfo]:
    """List the providers that a default model can be set up with, at the addresses that `environ` gives them."""
    return await supervisor.default_model.providers(body.environ)


class ModelChoice(ClientEnviron, kw_only=True):
    """A model, and how to reach it."""

    model: str
    key: Annotated[str | None, Meta(description="Without one, a key that Roost holds is used.")] = None
    base_url: str | None = None
    password: SecretsPassword = None


@route("PUT", "/api/default-model", waits=True)
async def set_default_model(supervisor: Supervisor, body: ModelChoice) -> list[Finding]:
    """Check a model with one billed call. Only if it works, store its key as a secret and it as the default."""
    return await supervisor.default_model.set(body.model, body.key, body.base_url, body.password, body.environ)


@route("POST", "/api/restart", 202)
async def restart(supervisor: Supervisor, body: ClientEnviron) -> Status:
    """Replace the supervisor. Keys are handed over and workers go on."""
    await supervisor.config_source.reload()
    if (config := supervisor.api_config()).listen is not None:
        from roost.api.http.listener import load_tls

        await asyncio.to_thread(load_tls, supervisor.home, config)  # or a remote client would be locked out
    await supervisor.request_restart(body.environ)
    return supervisor.status()


@route("POST", "/api/down", 202)
async def down(supervisor: Supervisor) -> Status:
    """Stop the supervisor and all workers. Open messages go on when it next starts."""
    supervisor.request_exit("down")
    return supervisor.status()


@route("GET", "/api/openapi.json", scopes=("read", "send"))
async def openapi(supervisor: Supervisor, server: ServerControl) -> dict[str, Any]:
    """This document."""
    return server.openapi_document()
