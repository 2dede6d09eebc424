"""An agent as it is stored. This is JSON in the log, so a field may be added but never renamed."""

from typing import Any

import msgspec

from roost.core.models import Endpoint
from roost.core.pinned import Pinned
from roost.core.spec import Spec
from roost.core.trees import Tree


class Grant(msgspec.Struct, frozen=True):
    """A secret variable that a CLI's profile passes to it. The value is never stored."""

    variable: str
    scope: str
    key_id: str


class ResolvedSpec(msgspec.Struct, frozen=True):
    """An agent's spec, with what it inherited from its creator."""

    spec: Spec
    endpoint: Endpoint | None  # only a built-in agent has one
    environ: dict[str, str]
    grants: tuple[Grant, ...] = ()
    tree: Tree | None = None
    parents_data: str | None = None  # a child has the skills, tools and MCP servers of this data directory
    root: str | None = None  # in isolation: the directory that it may write, which is its `dir` or holds it
    engine: dict[str, str] = {}  # its creator's DOCKER_HOST and the like
    metered: bool = True  # whether its use of a model can be seen
    host_path: str | None = None  # in isolation: its PATH, without the places that it could put a program in
    blueprint: Pinned | None = None
    sources: dict[str, str] = {}  # where each spec field that is not at its default came from
    run: str | None = None  # the run of a backlog, or the race, whose budget it shares
    applied: dict[str, Any] | None = None  # the fields that its backlog file had for it
    race: str | None = None  # the name of the race that it is an attempt in
    attempts: tuple[str, ...] = ()  # the ids of that race's agents; one that is not among them is in no race
    fallbacks: tuple[Endpoint, ...] = ()  # those of the models in its spec's `fallback`

    @property
    def host_environ(self) -> dict[str, str]:
        """The variables for what the host runs on the agent's behalf, such as git."""
        return self.environ if self.host_path is None else self.environ | {"PATH": self.host_path}

    @property
    def engine_environ(self) -> dict[str, str]:
        """The variables for the client of a container engine or a cluster."""
        return {"PATH": self.host_path or "", "HOME": self.environ.get("HOME", "/"), **self.engine}
