"""Saves the tools discovered for a turn, so that it keeps them through approvals and restarts."""

import contextlib
import os
from pathlib import Path

import msgspec

from roost.core.extensions import McpServer
from roost.core.tools import ToolSchema
from roost.home.layout import AgentFiles

_MAX_SAVED_TURNS = 32  # an older turn that is still open discovers its tools again


class ToolRoute(msgspec.Struct, frozen=True):
    """How a tool that the model knows is called."""

    schema: ToolSchema
    source: str  # a server's name, or a file
    mcp: bool
    tool: str
    timeout: float
    renamed: dict[str, str]  # the real names of its arguments


class Toolbox(msgspec.Struct, frozen=True):
    """A turn's MCP and Python tools. It is saved to disk, so it holds no variable's value."""

    routes: dict[str, ToolRoute] = {}
    servers: dict[str, McpServer] = {}  # those that answered
    unavailable: tuple[str, ...] = ()
    texts: dict[str, str] = {}
    warnings: tuple[str, ...] = ()


def load_toolbox(files: AgentFiles, turn: str) -> Toolbox | None:
    try:
        with open(f"{files.kept}/turns/{turn}", "rb") as file:
            return msgspec.json.decode(file.read(), type=Toolbox)
    except (OSError, msgspec.DecodeError):
        return None


def save_toolbox(files: AgentFiles, turn: str, toolbox: Toolbox) -> None:
    """Ignores errors: a lost or partly written file only means discovering the tools again."""
    with contextlib.suppress(OSError):
        os.makedirs(files.kept, mode=0o700, exist_ok=True)
        turns = Path(files.kept, "turns")
        turns.mkdir(exist_ok=True)
        (turns / turn).write_bytes(msgspec.json.encode(toolbox))
        for old in sorted(turns.iterdir(), key=os.path.getmtime)[:-_MAX_SAVED_TURNS]:
            old.unlink()
