"""The types and errors of MultiAgentManager, and the conversion between its overrides and spec fields."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from roost.core import runtimes
from roost.core.blueprints import BlueprintInfo
from roost.core.errors import RoostError
from roost.core.public_id import PublicId
from roost.core.spec import Spec
from roost.core.views import AgentInfo

Overrides = Mapping[str, Any]
# Either [{"public_id": "author/name:version", KEY: VALUE}] or {"author/name": {KEY: VALUE}}.
ComponentOverrides = Sequence[Overrides] | Mapping[Any, Overrides]

IN_A_CALLBACK = ContextVar("in_a_callback", default=False)


class Refused(RoostError, ValueError):
    """Bad input to the manager. Nothing has changed."""


class ProjectNotFoundError(Refused):
    """The project has not been added, or no registry has it."""


class ProjectCheckError(Refused):
    """The project's files are not a valid blueprint. `source_exception` is the underlying error."""

    source_exception: Exception


class ProjectPackageConsistencyCheckError(Refused):
    """The project needs another version of a component than the one in use."""


@dataclass(frozen=True)
class Project:
    """A blueprint that has been added: its id, where its files are, and the names of its agents."""

    public_id: PublicId
    path: str
    agents: frozenset[str]

    @classmethod
    def of(cls, blueprint: BlueprintInfo) -> Self:
        return cls(PublicId.from_str(blueprint.id), blueprint.path or "", frozenset(blueprint.agents))


@dataclass(frozen=True)
class AgentAlias:
    """A description of one agent of a project."""

    agent_name: str
    project: Project
    data_dir: str
    config: list[dict[str, Any]]  # as `add_agent_with_config` takes it


@contextlib.contextmanager
def refusals(*, of_a_project: bool = False) -> Iterator[None]:
    """Turn a RoostError about bad input into the matching `Refused`."""
    try:
        yield
    except RoostError as error:
        if isinstance(error, Refused) or not error.is_bad_input:
            raise
        raise refusal(error, of_a_project=of_a_project) from None


def refusal(error: RoostError, *, of_a_project: bool = False) -> Refused:
    match error.code:
        case "invalid_blueprint":
            failed = ProjectCheckError(error.code, error.message)
            failed.source_exception = error
            return failed
        case "version_conflict":
            return ProjectPackageConsistencyCheckError(error.code, error.message)
        case "not_found" if of_a_project:
            return ProjectNotFoundError(error.code, error.message)
    return Refused(error.code, error.message)


def spec_fields(project: BlueprintInfo, own: Overrides | None, theirs: ComponentOverrides | None) -> dict[str, Any]:
    """Turn the overrides of an agent and its components into spec fields.

    An override is a param, unless only the spec has a field of that name.
    """
    fields, declared = _table(own or {}, "agent_overrides"), {param.key for param in project.params}
    params = _table(fields.pop("params", {}), "params")
    params |= {key: fields.pop(key) for key in list(fields) if key in declared or key not in Spec.__struct_fields__}
    if "blueprint" in fields:
        raise Refused("invalid_input", "an agent keeps its project; add another agent")
    for component, values in _by_component(theirs or (), project.components):
        params |= {f"{component.package}.{key}": value for key, value in values.items()}
    return fields | {"params": params}


def config_of(agent: AgentInfo, components: Collection[str]) -> list[dict[str, Any]]:
    """Return all that an agent overrides, except the runtime that the manager's mode gives it."""
    own, theirs = split(agent.spec["params"], components)
    kept = (name for name in agent.overridden if name != "runtime" or runtimes.traits_of(agent.runtime).isolated)
    fields = {name: agent.spec[name] for name in kept}
    return [own | fields if own.keys().isdisjoint(fields) else {"params": own, **fields}, *theirs]


def split(params: Overrides, components: Collection[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Split params into the agent's own and those of each component."""
    theirs = []
    for component in components:
        prefix = PublicId.from_str(component).package + "."
        if values := {key.removeprefix(prefix): value for key, value in params.items() if key.startswith(prefix)}:
            theirs.append({"public_id": component, **values})
    return {key: value for key, value in params.items() if "/" not in key}, theirs


def _by_component(overrides: ComponentOverrides, components: Collection[str]) -> Iterator[tuple[PublicId, Overrides]]:
    if isinstance(overrides, Mapping):
        overrides = [{**_table(values, str(name)), "public_id": name} for name, values in overrides.items()]
    if not isinstance(overrides, list | tuple):
        raise Refused("invalid_input", f"component_overrides must be a list of dicts, not {type(overrides).__name__}")
    for override in overrides:
        values = _table(override, "a component's override")
        if "public_id" not in values:
            raise Refused("invalid_input", "a component's override needs a public_id, such as acme/tools:1.0.0")
        wanted = PublicId.from_str(str(values.pop("public_id")))
        if not any(wanted.covers(PublicId.from_str(component)) for component in components):
            raise Refused("invalid_input", f"{wanted} is not among its components: {', '.join(components) or 'none'}")
        yield wanted, values


def _table(value: object, what: str) -> dict[str, Any]:
    if not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise Refused("invalid_input", f"{what} must be a dict of names and values, not {type(value).__name__}")
    return dict(value)
