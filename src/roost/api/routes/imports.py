"""Routes that bring an assistant over from another program."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, SecretsPassword, route
from roost.core.assistant import ASSISTANT
from roost.core.views import Imported
from roost.supervisor.app import Supervisor


class NanobotImport(Struct):
    """What to import, and into which agent."""

    dir: Annotated[str, Meta(description="nanobot's home or workspace: an absolute path on the supervisor's machine.")]
    name: str = ASSISTANT
    dry_run: bool = False
    password: SecretsPassword = None
    environ: Environ = None


@route("POST", "/api/imports/nanobot", waits=True)
async def import_nanobot(supervisor: Supervisor, body: NanobotImport) -> Imported:
    """Bring a nanobot's files, memory, schedules and MCP servers to an assistant. It is safe to repeat."""
    return await supervisor.nanobot.run(body.dir, body.name, body.password, body.environ, dry_run=body.dry_run)
