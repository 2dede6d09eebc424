"""The defaults of a new agent: config.toml's, with those of its repository and its backlog file on top."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from roost.config.repo_config import FILE_NAME
from roost.core.spec import POLICIES, Spec, change, with_implied
from roost.supervisor.specs.rules import Fields

GIVEN = "given"


class Origin(NamedTuple):
    """Where the request for a new agent comes from, if not from a person's own flags."""

    file: str | None = None  # the path of a backlog file
    defaults: Fields = {}  # noqa: RUF012
    run: str | None = None
    is_capped: bool = False  # by the budget of that run
    is_a_caller: bool = False  # of MCP

    @property
    def name(self) -> str:
        return os.path.basename(self.file) if self.file else GIVEN


A_PERSON = Origin()


class Defaults:
    """Layers of spec fields. Unlike a field that is given, a default that means nothing to an agent is ignored."""

    def __init__(self, config: Spec, of_the_repo: Fields, origin: Origin) -> None:
        if origin.is_a_caller:  # a caller's rights come from config.toml alone
            of_the_repo = {name: value for name, value in of_the_repo.items() if _grants_nothing(name)}
        plain = Spec()
        self.spec = config
        self.sources = {name: "config.toml" for name in POLICIES if getattr(config, name) != getattr(plain, name)}
        self.of_files: dict[str, Any] = {}
        self._models: dict[tuple[str, str | None], tuple[str, str]] = {}  # by kind and program, with the source
        for source, fields in ((FILE_NAME, of_the_repo), (origin.name, origin.defaults)):
            if fields:
                self.spec = change(self.spec, fields)
                self.sources |= dict.fromkeys(with_implied(fields), source)
                self.of_files |= fields
            if "model" in fields:
                self._models[_thinker(self.spec)] = fields["model"], source

    def model_for(self, spec: Spec) -> tuple[str, str] | None:
        """Returns the model that a file has chosen for this kind and program, and the name of that file."""
        return self._models.get(_thinker(spec))


def sources_of(spec: Spec, sources: Mapping[str, str]) -> dict[str, str]:
    """Keeps the sources of the fields that have ended up with a value."""
    return {name: source for name, source in sources.items() if getattr(spec, name) not in (None, (), {})}


def _thinker(spec: Spec) -> tuple[str, str | None]:
    return spec.kind, spec.program if spec.kind_traits.runs_in_worker else None


def _grants_nothing(name: str) -> bool:
    return name in ("setup", "check") or (POLICIES[name].risk == "harmless" and name not in ("group", "worktree"))
