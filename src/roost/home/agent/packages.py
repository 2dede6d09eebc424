"""Where the requirements of an agent's blueprint are installed, and the variables that describe the blueprint."""

import hashlib
import sysconfig
from collections.abc import Sequence

import msgspec

from roost.core import pinned
from roost.core.resolved_spec import ResolvedSpec
from roost.home.layout import Home


def key_of(requirements: Sequence[str]) -> str:
    """Returns a hash of the requirements. It covers a wheel's content too, whose path has its blueprint's hash."""
    return hashlib.sha256(msgspec.json.encode(requirements)).hexdigest()[:24]


def packages_of(home: Home, resolved: ResolvedSpec) -> str | None:
    """Returns the folder in the home for the blueprint's requirements, or None if the agent needs none there."""
    if not (resolved.blueprint and resolved.blueprint.requirements and resolved.spec.runtime_traits.packages == "home"):
        return None
    python = f"{sysconfig.get_python_version()}-{sysconfig.get_platform()}"
    suffix = "-wheels" if resolved.spec.isolated else ""
    return f"{home.packages}/{key_of(resolved.blueprint.requirements)}-{python}{suffix}"


def blueprint_variables(home: Home, resolved: ResolvedSpec) -> dict[str, str]:
    blueprint = resolved.blueprint
    if not (blueprint or resolved.spec.params):
        return {}
    in_image = blueprint and blueprint.requirements and resolved.spec.runtime_traits.packages == "image"
    params = blueprint.all_params if blueprint else resolved.spec.params
    variables = {
        pinned.PARAMS_VARIABLE: msgspec.json.encode(params).decode(),
        pinned.FOLDERS_VARIABLE: ":".join(blueprint.folders if blueprint else ()),
        pinned.PACKAGES_VARIABLE: pinned.PACKAGES_IN_IMAGE if in_image else packages_of(home, resolved),
    }
    return {name: value for name, value in variables.items() if value}
