"""The result and the error of a call to an MCP or Python tool."""

from typing import NamedTuple


class ToolOutcome(NamedTuple):
    """What a tool returned."""

    ok: bool
    text: str
    images: tuple[bytes, ...] = ()


class ExtensionError(Exception):
    """A server or an interpreter could not do what it was asked. The text says why."""
