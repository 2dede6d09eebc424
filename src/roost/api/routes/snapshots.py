"""Routes that write and restore snapshots."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, WithSpec, route
from roost.core.views import Restored, Snapshot
from roost.supervisor.app import Supervisor


class Archive(Struct):
    """The file to write."""

    file: Annotated[str, Meta(description="An absolute path on the supervisor's machine.")]


@route("POST", "/api/agents/{name}/snapshot", waits=True)
async def snapshot(supervisor: Supervisor, name: str, body: Archive) -> Snapshot:
    """Write an agent, with its history, memory and workspace, to one archive."""
    return await supervisor.snapshots.write(name, body.file)


class Restoration(WithSpec):
    """The archive to restore, and any fields of the spec to replace."""

    file: str
    name: str | None = None
    environ: Environ = None


@route("POST", "/api/restore", 201)
async def restore(supervisor: Supervisor, body: Restoration) -> Restored:
    """Make a stopped agent from an archive. Spec fields replace those in it."""
    return await supervisor.snapshots.restore(body.file, body.name, body.spec, body.environ)
