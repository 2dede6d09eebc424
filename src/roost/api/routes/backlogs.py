"""A repository's roost.toml, and backlog files."""

from typing import Annotated

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, WithSpec, route
from roost.core import limits
from roost.core.views import BacklogPlan, RepoSetup, TrustedFile
from roost.supervisor.app import Supervisor

_Directory = Annotated[str, Meta(description="An absolute path in the repository.")]


class Initialising(WithSpec):
    """A repository, and any spec fields to write into its new roost.toml."""

    repo: _Directory
    environ: Environ = None


@route("POST", "/api/repos/init", waits=True)
async def init(supervisor: Supervisor, body: Initialising) -> RepoSetup:
    """Draft and trust a roost.toml unless there is one, make one small billed model call, and run the preflight."""
    return await supervisor.repo_init.run(body.repo, body.spec, body.environ)


class Trusting(Struct):
    """A repository."""

    repo: _Directory


@route("POST", "/api/repos/trust")
async def trust(supervisor: Supervisor, body: Trusting) -> TrustedFile:
    """Accept the repository's roost.toml as it is now."""
    return await supervisor.repos.trust(body.repo)


class Applying(Struct):
    """A backlog file."""

    file: Annotated[
        str, Meta(description="Its path, which names the group and anchors relative paths. It is not read.")
    ]
    text: Annotated[str, Meta(max_length=limits.CONFIG_BYTES)]
    dir: Annotated[str | None, Meta(description="Where its tasks work, unless it says.")] = None
    dry_run: bool = False
    environ: Environ = None


@route("POST", "/api/backlogs", waits=True)
async def apply(supervisor: Supervisor, body: Applying) -> BacklogPlan:
    """Run the preflight, and then add the new tasks and update the queued ones, all or none."""
    return await supervisor.backlogs.apply(body.file, body.text, body.dir, body.environ, dry_run=body.dry_run)
