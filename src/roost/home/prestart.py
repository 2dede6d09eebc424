"""Starts a supervisor's process ahead of need. It loads its code, and then waits until it is handed the home's lock.

A command that is likely to need a supervisor does this before its own imports, so this module imports little.
"""

import atexit
import contextlib
import os
import sys
import time
from collections.abc import Mapping

from roost.core import environ
from roost.home.layout import Home

_LOG_BYTES = 8 * 1024 * 1024
ALLOCATOR = {
    # Once glibc has seen a large block, it keeps the like for good: a few attachments would cost 140 MB.
    "MALLOC_MMAP_THRESHOLD_": str(2**20),
    "MALLOC_TRIM_THRESHOLD_": str(4 * 2**20),
    "MALLOC_ARENA_MAX": "1",  # Python's threads take turns anyway
}

_early: dict[str, "PrestartedSupervisor"] = {}  # by home


def command(home: Home) -> list[str]:
    return [sys.executable, "-P", "-m", "roost.api", home.path]


class PrestartedSupervisor:
    """A supervisor's process that waits for the lock. Creating one starts the process, or raises OSError."""

    def __init__(self, home: Home, caller: Mapping[str, str]) -> None:
        import socket
        import subprocess

        with contextlib.suppress(OSError):
            if os.path.getsize(home.log) > _LOG_BYTES:
                os.replace(home.log, home.log + ".1")
        with open(os.open(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as log:
            self._socket, theirs = socket.socketpair()
            for end in (self._socket, theirs):
                end.setblocking(True)  # whatever default timeout a program has set
            with theirs:
                self._process = subprocess.Popen(
                    command(home),
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd="/",
                    env=environ.for_supervisor(caller) | ALLOCATOR,
                    start_new_session=True,
                )

    def appoint(self, lock: int, handover: bytes, timeout: float | None) -> bytes:
        """Sends the lock and the handover, and returns the answer, which is empty if the process died.

        After a TimeoutError the supervisor may still finish starting.
        """
        import socket
        import subprocess

        began = time.monotonic()
        self._socket.settimeout(timeout)
        with self._socket, contextlib.suppress(ConnectionError):
            try:
                socket.send_fds(self._socket, [b"!"], [lock])
                self._socket.sendall(handover)
            except TimeoutError:
                self.dismiss()  # it could do nothing with a part of the handover
                raise
        try:
            return self._process.communicate(timeout=timeout and timeout - (time.monotonic() - began))[0]
        except subprocess.TimeoutExpired:
            raise TimeoutError from None

    def dismiss(self) -> None:
        """Kills the process."""
        import signal

        with self._socket, self._process, contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)


def await_appointment() -> tuple[int, bytes] | None:
    """In the prestarted process, waits for the lock and the handover. Returns None if its parent has gone."""
    import socket

    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as channel:
        _, locks, _, _ = socket.recv_fds(channel, 1, 1)
    return (locks[0], sys.stdin.buffer.read()) if locks else None


def start_early(caller: Mapping[str, str]) -> None:
    """Prestarts a supervisor if the caller's home has been used before and has none now."""
    with contextlib.suppress(OSError):  # the normal start will report it
        home = Home.of(caller)
        if os.path.exists(home.log) and not os.path.exists(home.socket):
            _early[home.path] = PrestartedSupervisor(home, caller)
            atexit.register(dismiss_early, home)


def dismiss_early(home: Home) -> None:
    if process := _early.pop(home.path, None):
        process.dismiss()


def early_or_new(home: Home, caller: Mapping[str, str]) -> PrestartedSupervisor:
    return _early.pop(home.path, None) or PrestartedSupervisor(home, caller)
