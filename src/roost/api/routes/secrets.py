"""Routes for stored secrets."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, SecretsPassword, route
from roost.core.secrets import Secret
from roost.supervisor.app import Supervisor


@route("GET", "/api/secrets")
async def list_secrets(supervisor: Supervisor) -> list[Secret]:
    """List the names of the stored secrets. No route gives a value."""
    return await supervisor.secrets.listing()


class NewSecret(Struct):
    """The value of a secret."""

    value: Annotated[str, Meta(examples=["not-a-real-secret"])]
    password: SecretsPassword = None
    environ: Environ = None


@route("PUT", "/api/secrets/{name}")
async def set_secret(supervisor: Supervisor, name: str, body: NewSecret) -> Secret:
    """Store a secret. A provider's key is bound to the base URL in `environ`."""
    return await supervisor.secrets.set(name, body.value, body.password, body.environ)


class Password(Struct):
    """The password of the encrypted file, where there is no OS keyring."""

    password: str | None = None


@route("DELETE", "/api/secrets/{name}")
async def remove_secret(supervisor: Supervisor, name: str, body: Password) -> Secret:
    """Delete a secret."""
    return await supervisor.secrets.remove(name, body.password)


@route("POST", "/api/unlock")
async def unlock(supervisor: Supervisor, body: Password) -> list[Secret]:
    """Open the encrypted file of secrets, until the supervisor is stopped."""
    return await supervisor.secrets.unlock(body.password)
