"""Pull requests and issues. Nothing of this is loaded until one is asked for, or one is open."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from roost.core import events as e
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.store.work import WorkRows
from roost.supervisor.work.worktrees import Worktrees

if TYPE_CHECKING:
    from roost.supervisor.features.pulls.requests import PullRequests


class Pulls:
    """Starts and stops the looking after of pull requests."""

    def __init__(self, store: Store, worktrees: Worktrees, build: Callable[[], "PullRequests"]) -> None:
        self._store = store
        self._worktrees = worktrees
        self._build = build
        self._has_any = False

    @cached_property
    def requests(self) -> "PullRequests":
        self._has_any = True
        return self._build()

    async def task_from_issue(self, number: int, directory: object, environ: Environ) -> tuple[str, list[str]]:
        from roost.supervisor.features.pulls.issues import task_from

        if not (isinstance(directory, str) and os.path.isabs(directory)):
            raise RoostError("invalid_input", "issue: give dir too, the absolute path of a repository")
        await self._worktrees.check_trusted(directory)
        return await task_from(self.requests.access, number, directory, environ)

    async def start(self) -> None:
        for agent_id in await self._store.read(lambda db: WorkRows(db).with_live_pulls()):
            self.requests.watch(agent_id)

    async def close(self) -> None:
        if self._has_any:
            await self.requests.close()

    def on_event(self, event: EventRow) -> None:
        if event.type == e.AgentRestored.type:
            self.requests.watch(event.agent_id)
        elif self._has_any and event.type in (e.WorkSaved.type, e.AgentStarted.type, e.AgentRemoved.type):
            self.requests.look_soon(event.agent_id)
