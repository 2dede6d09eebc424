"""What the API says about blueprints, and how a person names the source of one."""

import os
import re
from typing import Any

import msgspec

MANIFEST = "blueprint.toml"
AS_TEXT = "$text"  # {"$text": "5"} is a param as it was typed, to be converted to its declared type


class Param(msgspec.Struct, frozen=True, kw_only=True):
    """A parameter of a blueprint or a Python agent."""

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


class Asks(msgspec.Struct, frozen=True, kw_only=True):
    """The rights that a blueprint asks for."""

    approval: str | None = None
    allow: list[str] = []
    runtime: str | None = None
    secrets: list[str] = []
    variables: list[str] = []  # the user's, which its MCP servers name
    copy: list[str] = []  # patterns for the files of the user's checkout that git does not carry
    aws_profile: str | None = None
    network: bool = False
    team: bool = False
    open_to_mcp: bool = False

    def __bool__(self) -> bool:
        return any(msgspec.structs.astuple(self))

    def __str__(self) -> str:
        parts = {
            "approval": self.approval,
            "runtime": self.runtime,
            "secrets": ", ".join(self.secrets),
            "your variables": ", ".join(self.variables),
            "allow": ", ".join(self.allow),
            "copy": ", ".join(self.copy),
            "aws_profile": self.aws_profile,
            "network": "true" if self.network else None,
            "team": "true" if self.team else None,
            "open_to_mcp": "true" if self.open_to_mcp else None,
        }
        return "; ".join(f"{label}: {text}" for label, text in parts.items() if text)


class BlueprintInfo(msgspec.Struct, frozen=True, kw_only=True):
    """A blueprint, what it asks for, and who uses it."""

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
    asks: Asks = msgspec.field(default_factory=Asks)  # with the defaults of its params
    trusted: bool = False  # it is the user's own, ships with Roost, or has their consent
    needs_consent: bool = False  # it is not trusted, and asks for a right such as `auto`, a secret or `copy`


def is_git_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]*://|\w[\w.-]*@[\w.-]+:", source))


def without_credentials(text: str) -> str:
    """The text without the user, password and query of any URL. A password may hold a slash."""
    text = re.sub(r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def manifest_in(folder: str) -> str | None:
    """The path of the folder's blueprint.toml, in whatever letter case it was saved. Blocks."""
    try:
        return next((f"{folder}/{name}" for name in sorted(os.listdir(folder)) if name.lower() == MANIFEST), None)
    except (OSError, ValueError):
        return None
