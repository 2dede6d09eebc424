"""Chooses the port that a new worktree's commands get as $ROOST_PORT."""

import contextlib
import random
import socket

from roost.store.queries import Queries
from roost.store.repos import RepoRows

_PORTS = range(20_000, 32_768)  # below those that a system hands out by itself


class WorktreePorts:
    """Hands out ports that no other agent has and nothing listens on. Past 12,768 worktrees, some are shared."""

    def __init__(self) -> None:
        self._next = random.randrange(len(_PORTS))  # so that two homes on one machine seldom meet

    def take(self, db: Queries) -> int:
        for _ in _PORTS:
            port = _PORTS[self._next % len(_PORTS)]
            self._next += 1
            if not RepoRows(db).has_port(port):
                with contextlib.suppress(OSError), socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
                    break
        return port
