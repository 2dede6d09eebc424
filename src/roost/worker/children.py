"""Starts child processes and collects every exit, including those of orphans that the worker has adopted."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from functools import partial
from typing import TYPE_CHECKING

from roost.core.checkouts import with_startup
from roost.worker.tags import SESSIONS_VARIABLE, WORKER_TAG

if TYPE_CHECKING:
    from roost.worker.sessions import Sessions

_PR_SET_CHILD_SUBREAPER = 36
_WNOTHREAD = 0x20000000

_waiting: dict[int, tuple[subprocess.Popen[bytes], asyncio.Future[int]]] = {}
_sessions: "Sessions | None" = None


def start_reaping() -> None:
    global _sessions
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, _reap)
    if sys.platform == "linux":
        # A daemon that leaves its parent then becomes our child, not init's, and can still be found.
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if path := os.environ.pop(SESSIONS_VARIABLE, None):
        from roost.worker.sessions import Sessions

        _sessions = Sessions(path)


def sessions_of(tag: str, *values: str) -> set[int]:
    """Return the process sessions of the commands started with such a tag, where sessions are tracked."""
    return _sessions.tagged(tag, *values) if _sessions else set()


def _reap() -> None:
    """Collect exit codes, except for children of a Python agent's threads: `subprocess` would report those as 0."""
    pids, options = ([-1], os.WNOHANG | _WNOTHREAD) if sys.platform == "linux" else (list(_waiting), os.WNOHANG)
    for wanted in pids:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(wanted, options))[0]:
                pid, status = ended
                if pid in _waiting:
                    process, exited = _waiting.pop(pid)
                    process.returncode = os.waitstatus_to_exitcode(status)
                    exited.set_result(process.returncode)
                    if _sessions:
                        _sessions.lose_leader(pid)


class Children:
    """Starts the child processes of one agent, tagged so that they can be found later."""

    def __init__(self, tags: dict[str, str]) -> None:
        self.tags = {WORKER_TAG: os.environ[WORKER_TAG], **tags}

    def spawn(
        self, argv: list[str], cwd: str, env: dict[str, str], streams: tuple[int, int, int], *, terminal: bool = False
    ) -> tuple[int, asyncio.Future[int]]:
        """Start a program in a session of its own, and return its pid and a future of its exit code.

        With `terminal`, its standard input becomes its controlling terminal.
        """
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=with_startup(env) | self.tags,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            start_new_session=not terminal,
            preexec_fn=partial(os.login_tty, 0) if terminal else None,
        )
        exited = asyncio.get_running_loop().create_future()
        _waiting[process.pid] = process, exited
        if _sessions:
            _sessions.add(process.pid, self.tags)
        return process.pid, exited
