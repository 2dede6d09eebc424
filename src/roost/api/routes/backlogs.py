"""A repository's roost.toml, backlog files, and races."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from roost.api.http.routing import Environ, MessageText, Name, WithSpec, route
from roost.core import limits
from roost.core.views import BacklogPlan, Receipt, RepoSetup, TrustedFile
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


class Racing(WithSpec):
    """A task, and any spec fields for all of its attempts. `budget_usd` is for all of them together."""

    text: MessageText
    name: Name
    attempts: Annotated[
        int | list[dict[str, Any]], Meta(description="How many, or the spec fields of each.", examples=[3])
    ]
    environ: Environ = None


@route("POST", "/api/races", 202)
async def race(supervisor: Supervisor, body: Racing) -> list[Receipt]:
    """Give one task to new agents NAME-1, NAME-2 and so on, all or none. A repeat returns the same receipts."""
    tasks = await supervisor.backlogs.races.start(body.name, body.text, body.attempts, body.spec, body.environ)
    return [supervisor.statuses.receipt(task) for task in tasks]
