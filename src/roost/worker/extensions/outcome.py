"""How a call of an MCP or Python tool ends."""

from typing import NamedTuple


class Outcome(NamedTuple):
    ok: bool
    text: str
    images: tuple[bytes, ...] = ()


class Failed(Exception):
    """A server or an interpreter could not do what it was asked. The text says why."""
