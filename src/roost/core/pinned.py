"""A blueprint as one agent has it."""

from typing import Any

import msgspec

PACKAGES_VARIABLE = "ROOST_PACKAGES"  # where a worker finds the blueprint's requirements, if it has any


class Pinned(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    folders: tuple[str, ...]  # its own, then those of its components
    params: dict[str, Any]  # with the defaults filled in
    components: dict[str, dict[str, Any]]  # the same for each, by author/name
