"""Ends a process tree, including whatever has left its process group, its session or its parent.

A worker that outlives an upgrade may import this file from the new release. So keep its path and the parameters of
`end_tree`, and import nothing of Roost's here.
"""

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable

import psutil

# On macOS, psutil 7.2.2 raises SystemError for a process whose arguments and environment the kernel withholds.
UNREADABLE = (psutil.Error, OSError, SystemError)

_GRACE_S = 1.0  # between SIGTERM and SIGKILL, so that a program such as git can remove its lock files
_TIMEOUT_S = 10.0


def end_tree(
    tag: str, *values: str, sessions: Iterable[int] = (), leader: int | None = None, last: int | None = None
) -> bool:
    """End every process that has `tag` set to one of `values` or is in one of `sessions`, and their descendants.

    `leader` adds the session that this process leads. `last` is a subreaper among the processes: it dies after the
    others, so that none can escape as an orphan. Blocks, and returns whether all are gone. Never ends the caller.
    """
    began = time.monotonic()
    found: set[psutil.Process] = set()
    asked: set[psutil.Process] = set()
    sessions = set(sessions) if leader is None else {*sessions, leader}
    pause = 0.002
    while found := _members(tag, values, sessions, found):
        waited = time.monotonic() - began
        if waited > _TIMEOUT_S:
            return False
        others = {process for process in found if process.pid != last}
        if others and waited < _GRACE_S:
            _signal(others - asked, signal.SIGTERM)
            asked |= others
        else:
            _signal(others or found, signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return True


def _signal(processes: set[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(*UNREADABLE):
            process.send_signal(number)  # psutil refuses a pid that has been reused


def _members(tag: str, values: tuple[str, ...], sessions: set[int], known: set[psutil.Process]) -> set[psutil.Process]:
    """Return the processes to end, and add the sessions that they lead to `sessions`."""
    children, in_session = defaultdict(list), defaultdict(list)
    roots = []
    for pid in psutil.pids():
        with contextlib.suppress(*UNREADABLE):
            process = psutil.Process(pid)
            with process.oneshot():
                # A zombie's other threads may still be on their way out, holding its files open.
                if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                    continue
                children[process.ppid()].append(process)
            in_session[session := os.getsid(pid)].append(process)
            if process in known or session in sessions or process.environ().get(tag) in values:
                roots.append(process)
    members = set()
    while roots:
        process = roots.pop()
        members.add(process)
        roots += children.pop(process.pid, [])
        if process.pid in in_session:
            sessions.add(process.pid)
            roots += in_session.pop(process.pid)
    return {process for process in members if process.pid != os.getpid()}
