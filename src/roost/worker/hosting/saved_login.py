"""Gives an isolated CLI the login that `roost login` has saved, and names that command when the CLI lacks one.

The worker writes the files, because the host must not follow the links in an agent's home.
"""

import os
import re
from pathlib import Path

from roost.core.errors import RoostError
from roost.core.logins import LOGIN_MARK, with_workspace
from roost.link.hosting import Open
from roost.link.worker_config import HOOK_SOCKET
from roost.system.disk import write_whole


def install_login(open_frame: Open) -> None:
    """Put the saved login in the private home, once: the CLI may have renewed its tokens since. Raises RoostError."""
    if not ((login := open_frame.login) and login.id):
        return
    home, mark = Path(login.home), login.id.encode()
    try:
        if (home / LOGIN_MARK).is_file() and (home / LOGIN_MARK).read_bytes() == mark:
            return
        for path, content in (login.files | {LOGIN_MARK: mark}).items():
            _write(home / path, content)
    except OSError as error:
        problem = f"its login cannot be written to {error.filename or home} ({error.strerror})"
        raise RoostError("unavailable", f"{problem}; clear the way, and `roost retry` the agent") from None


def skip_first_run(open_frame: Open) -> None:
    """Give an isolated CLI that needs no login the settings of one, unless it has its own. Raises OSError."""
    if not (open_frame.socket == HOOK_SOCKET and open_frame.profile):
        return
    for path, content in open_frame.profiles[open_frame.profile].login.settings.items():
        if not os.path.lexists(file := Path(open_frame.env["HOME"], path)):
            _write(file, with_workspace(path, content.encode(), open_frame.dir))


def _write(file: Path, content: bytes) -> None:
    os.makedirs(file.parent, mode=0o700, exist_ok=True)
    write_whole(file, content, synced=False, mode=0o600)


def login_advice(open_frame: Open) -> str | None:
    """Return how a person can log this program in, if `roost login` would do it."""
    if not open_frame.login:
        return None
    return f"isolated agents have a login of their own, so run `roost login {open_frame.profile}`"


def with_login_advice(open_frame: Open, problem: str) -> str:
    return f"{problem}; {advice}" if (advice := login_advice(open_frame)) else problem


def lack_of_login(open_frame: Open, output: str) -> str | None:
    """Return what to tell a person, if a program's last output shows that it exited for lack of a login."""
    pattern = (
        open_frame.profiles[open_frame.profile].login.dies_with if open_frame.login and open_frame.profile else None
    )
    found = re.search(pattern, output) if pattern else None
    return found and with_login_advice(open_frame, f'{open_frame.profile} has no login, and exited with "{found[0]}"')
