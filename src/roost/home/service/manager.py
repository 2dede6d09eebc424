"""The service managers that can run a home's launcher: systemd and launchd."""

import subprocess
from collections.abc import Mapping
from typing import Protocol

from roost.core.errors import RoostError
from roost.core.text import one_line

MARK = "Written by `roost service install`, which overwrites changes."

_PATIENCE_S = 30


class Manager(Protocol):
    """What Roost needs from a service manager."""

    kind: str
    name: str
    path: str

    def render(self, command: list[str], variables: Mapping[str, str]) -> str: ...

    def enable(self, *, start: bool) -> None: ...

    def disable(self) -> None:
        """Stop the launcher, while its file is still there."""

    def forget(self) -> None:
        """Tidy up once the file is gone."""

    def is_active(self) -> bool: ...

    def why_not_at_boot(self) -> str | None: ...

    def how_to_start(self) -> str: ...

    def access_needed(self) -> str | None:
        """Say what access a service has to be granted, although a command in a terminal has it."""


def run(environ: Mapping[str, str], *command: str) -> str:
    """Runs a command and returns its output. Raises RoostError with its error text."""
    try:
        done = subprocess.run(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except OSError as error:
        raise RoostError("unavailable", f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise RoostError("unavailable", f"{command[0]} did not answer in {_PATIENCE_S} s") from None
    if done.returncode:
        complaint = one_line(done.stderr or done.stdout, 300) or f"exit code {done.returncode}"
        raise RoostError("unavailable", f"{command[0]} failed: {complaint}")
    return done.stdout.strip()


def ask(environ: Mapping[str, str], *command: str) -> str | None:
    """Runs a command and returns its output, or None if it failed."""
    try:
        return run(environ, *command)
    except RoostError:
        return None
