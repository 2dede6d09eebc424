"""The sessions that a worker's commands lead, for systems on which nothing else finds what they leave behind.

macOS has no subreaper, and hides the environment of its own programs, so there `sleep 90 &` has neither a parent nor a
tag. It still has its command's session. But the id of a session that has ended may go to a stranger, so one counts only
while it has a process that began before the session was last known to be ours.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path

import psutil

from roost.system.disk import write_whole
from roost.worker.tree import UNREADABLE

_CHECK_S = 2.0
_SLACK_S = 2 * _CHECK_S  # too short for the system to go through all its pids


class Sessions:
    """The live process sessions, also written to a file for the supervisor. Its mtime is that of the last check."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._tags: dict[int, Mapping[str, str]] = {}
        self._leaderless: set[int] = set()
        self._checked_at = time.time()
        self._written = b""
        self.add(os.getpid(), {})  # a Python agent's own processes are in the worker's session
        asyncio.get_running_loop().call_later(_CHECK_S, self._keep_checking)

    def add(self, leader: int, tags: Mapping[str, str]) -> None:
        self._tags[leader] = tags
        self._leaderless.discard(leader)
        self._check()

    def lose_leader(self, leader: int) -> None:
        self._check()  # until now it was ours for certain
        self._leaderless.add(leader)

    def tagged(self, tag: str, *values: str) -> set[int]:
        self._check()
        return {session for session, tags in self._tags.items() if tags.get(tag) in values}

    def _keep_checking(self) -> None:
        asyncio.get_running_loop().call_later(_CHECK_S, self._keep_checking)
        self._check()

    def _check(self) -> None:
        now = time.time()
        for ended in self._leaderless - still_ours(self._leaderless, self._checked_at):
            self._leaderless.remove(ended)
            del self._tags[ended]
        self._checked_at = now
        with contextlib.suppress(OSError):  # a full disk must not keep a command from running
            if (content := " ".join(map(str, self._tags)).encode()) != self._written:
                write_whole(self._path, content, synced=False)
                self._written = content
            os.utime(self._path, (now, now))


def recorded(path: Path) -> set[int]:
    """Return the sessions in a worker's file that still have processes."""
    try:
        checked_at = path.stat().st_mtime
        return still_ours({int(word) for word in path.read_text().split()}, checked_at)
    except (FileNotFoundError, ValueError):
        return set()


def still_ours(sessions: Collection[int], checked_at: float) -> set[int]:
    """Return those of `sessions` that have a process which began before they were last checked."""
    if not sessions:
        return set()
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(*UNREADABLE):
            if (session := os.getsid(pid)) in sessions and psutil.Process(pid).create_time() <= checked_at + _SLACK_S:
                found.add(session)
    return found
