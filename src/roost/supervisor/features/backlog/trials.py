"""Runs a preflight for agents that do not exist yet. A short-lived agent lends it a worker in the real runtime."""

import asyncio
import contextlib
from collections.abc import Sequence

from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.store.queries import Queries
from roost.store.repos import BaseCheck
from roost.store.store import Store
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.trash import Trash
from roost.supervisor.log import lookup
from roost.supervisor.specs.defaults import Origin
from roost.supervisor.specs.rules import Fields
from roost.supervisor.work.preflight import Preflights
from roost.system.background import Background

_NAME = "roost-preflight"


class Trials:
    """Tries `setup` and checks on the base that agents with some spec fields would start from."""

    def __init__(self, store: Store, agents: Agents, trash: Trash, preflights: Preflights) -> None:
        self._store = store
        self._agents = agents
        self._trash = trash
        self._preflights = preflights
        self._background = Background()

    async def start(self) -> None:
        """Erase the agents of trials that a crash has cut off."""

        def left_over(db: Queries) -> list[str]:
            agents = (lookup.agent(db, name) for name in db.names_starting_with(f"{_NAME}_", 100))
            return [agent.name for agent in agents if not db.first_message(agent.id)]

        for name in await self._store.read(left_over):
            self._background.start(self._erase(name))

    async def close(self) -> None:
        await self._background.cancel()

    async def run(
        self, fields: Fields, environ: Environ | None, origin: Origin, checks: Sequence[str]
    ) -> dict[str, BaseCheck]:
        """Return what each check gives, or nothing if such agents would have no worktree."""
        name, fields = new_id(_NAME), {**fields, "branch": None, "data_dir": None, "description": "Runs a preflight"}
        try:
            await self._agents.create(name, fields, environ, stopped=True, origin=origin)
            agent = await self._store.read(lambda db: lookup.agent(db, name))
            return await self._preflights.run(agent.id, agent.resolved, checks) if agent.resolved.tree else {}
        finally:
            await asyncio.shield(self._background.start(self._erase(name)))

    async def _erase(self, name: str) -> None:
        with contextlib.suppress(RoostError):  # it may never have been made
            (removed,) = await self._agents.remove(lambda db: [lookup.agent(db, name)])
            await self._trash.purge(removed.id)
