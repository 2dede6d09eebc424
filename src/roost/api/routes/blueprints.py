"""Blueprints, and the params of agents."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, route
from roost.core.blueprints import BlueprintInfo, Param
from roost.supervisor.app import Supervisor
from roost.supervisor.specs.blueprints import BlueprintSearch


@route("GET", "/api/blueprints")
async def list_blueprints(supervisor: Supervisor) -> list[BlueprintInfo]:
    """List the blueprints that were added, their components, and those that ship with Roost."""
    return await supervisor.blueprints.listing()


class Source(Struct):
    """Where to find a blueprint."""

    source: Annotated[str, Meta(description="An absolute path, a git URL, or an id to look up in the registries.")]
    registries: Annotated[tuple[str, ...], Meta(description="Searched before those of the config.")] = ()
    local: Annotated[bool, Meta(description="Search only the registries that are folders.")] = False
    remote: Annotated[bool, Meta(description="Search only those in git.")] = False
    environ: Environ = None


class Addition(Source):
    """Where to find the blueprint to add."""

    restore: Annotated[bool, Meta(description="Prefer the files that were kept when it was removed.")] = False


@route("POST", "/api/blueprints", 201, waits=True)
async def add_blueprint(supervisor: Supervisor, body: Addition) -> BlueprintInfo:
    """Fetch, check and store a blueprint with its components, all or nothing."""
    return await supervisor.blueprints.add(body.source, await _search(supervisor, body), restore=body.restore)


@route("POST", "/api/blueprint-checks", waits=True)
async def check_blueprint(supervisor: Supervisor, body: Source) -> BlueprintInfo:
    """Fetch and check a blueprint, and store nothing."""
    return await supervisor.blueprints.check(body.source, await _search(supervisor, body))


@route("GET", "/api/blueprints/{id}")
async def get_blueprint(supervisor: Supervisor, id: str) -> BlueprintInfo:
    """Describe a blueprint. The slash in its id is written %2F."""
    return await supervisor.blueprints.get(id)


@route("POST", "/api/blueprints/{id}/trust")
async def trust_blueprint(supervisor: Supervisor, id: str) -> BlueprintInfo:
    """Consent to the approvals and secrets that a blueprint asks for, though it is not your own."""
    return await supervisor.blueprints.trust(id)


class Removal(Struct):
    """Whether to keep the blueprint's files."""

    keep_files: bool = False


@route("DELETE", "/api/blueprints/{id}")
async def remove_blueprint(supervisor: Supervisor, id: str, body: Removal) -> BlueprintInfo:
    """Remove a blueprint that has no agents, and the components that only it needed."""
    return await supervisor.blueprints.remove(id, keep_files=body.keep_files)


@route("GET", "/api/agents/{name}/params")
async def list_params(supervisor: Supervisor, name: str) -> list[Param]:
    """List the params of an agent and of its components, with their defaults and values."""
    return await supervisor.templates.overridables(name)


async def _search(supervisor: Supervisor, body: Source) -> BlueprintSearch:
    await (source := supervisor.config_source).reload()
    environ = supervisor.environments.or_default(body.environ)
    return BlueprintSearch((*body.registries, *source.config.registries), environ, body.local, body.remote)
