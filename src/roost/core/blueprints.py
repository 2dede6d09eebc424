"""What the API says about blueprints, and how a person names the source of one."""

import os
import re
from typing import Any

import msgspec

MANIFEST = "blueprint.toml"
AS_TEXT = "$text"  # {"$text": "5"} is a param as it was typed, to be converted to its declared type


class Param(msgspec.Struct, frozen=True, kw_only=True):
    key: str  # as an override names it: KEY, or author/name.KEY for a component's
    name: str
    component: str | None  # author/name
    type: str  # str, int, float, bool, list or dict
    default: Any
    required: bool
    description: str | None = None
    choices: list[Any] | None = None
    value: Any = None  # an agent's; for a blueprint, the default
    overridden: bool = False


class BlueprintInfo(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    digest: str
    path: str | None  # None for one that was only checked
    description: str | None
    kind: str | None = None  # None while it has a problem, and then params, requirements and spec are empty
    params: list[Param] = []  # its own, then those of its components
    components: list[str] = []  # direct or not
    requirements: list[str] = []
    spec: dict[str, Any] = {}  # as it was written
    agents: list[str] = []
    used_by: list[str] = []  # the blueprints that have it as a component
    added: bool = False  # itself, not only as a component
    shipped: bool = False
    problem: str | None = None  # why its stored files cannot be used


def is_git_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://|\w[\w.-]*@[\w.-]+:", source))


def without_credentials(text: str) -> str:
    """Each URL in it loses its user, password and query. A password may hold a slash; a port is no password."""
    text = re.sub(r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def manifest_in(folder: str) -> str | None:
    """Its path, in whatever letter case it was saved."""
    try:
        return next((f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.lower() == MANIFEST), None)
    except (OSError, ValueError):
        return None
