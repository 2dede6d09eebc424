"""The command with which a hosted program starts the team's MCP server."""

import json
import os
import sys
from typing import NamedTuple

from roost.core.environ import for_worker

SERVER_NAME = "roost"


class ServerCommand(NamedTuple):
    """A command line and environment, in the shape that CLIs take for an MCP server."""

    command: str
    args: list[str]
    env: dict[str, str]

    @classmethod
    def for_socket(cls, socket: str) -> "ServerCommand":
        for_python = {name: value for name, value in for_worker(os.environ).items() if name not in ("PATH", "HOME")}
        return cls(sys.executable, ["-P", "-m", __package__, socket], for_python)

    def as_json(self) -> str:
        return json.dumps(self._asdict())

    def as_toml(self) -> str:
        def quoted(value: object) -> str:
            return json.dumps(value, ensure_ascii=False)

        env = ",".join(f"{name}={quoted(value)}" for name, value in self.env.items())
        return f"{{command={quoted(self.command)},args={quoted(self.args)},env={{{env}}}}}"
