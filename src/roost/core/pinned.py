"""The version of a blueprint that an agent uses, and the variables that tell its code of that."""

import os
from typing import Any

import msgspec

PACKAGES_VARIABLE = "ROOST_PACKAGES"  # where a worker finds the blueprint's requirements, if it has any
PARAMS_VARIABLE = "ROOST_PARAMS"
FOLDERS_VARIABLE = "ROOST_BLUEPRINT_PATH"
PACKAGES_IN_IMAGE = "/opt/roost/requirements"


class Pinned(msgspec.Struct, frozen=True, kw_only=True):
    """A blueprint as one agent has it: its stored folders, its params, and which spec fields came from it."""

    id: str
    folders: tuple[str, ...]  # its own, then those of its components
    params: dict[str, Any]  # with the defaults filled in
    components: dict[str, dict[str, Any]]  # the same for each, by author/name
    requirements: tuple[str, ...] = ()  # of them all; a wheel that one of them holds is an absolute path
    given: tuple[str, ...] = ()  # the spec fields that a person set, which win over the blueprint's
    rendered: tuple[str, ...] = ()  # those that came from the blueprint
    allow: tuple[str, ...] = ()  # as it came from the blueprint, to tell from what `approve --always` has added

    @property
    def digests(self) -> list[str]:
        return [os.path.basename(folder) for folder in self.folders]

    @property
    def all_params(self) -> dict[str, Any]:
        """Its own params as KEY, and those of its components as author/name.KEY."""
        theirs = self.components.items()
        return self.params | {f"{package}.{key}": value for package, params in theirs for key, value in params.items()}
