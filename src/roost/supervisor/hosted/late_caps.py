"""Puts a running Python agent behind the gateway when it comes under a cap. Its `run` may never get a message."""

from roost.core import events as e
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.specs.config_source import ConfigSource
from roost.system.background import Background


class LateCaps:
    """Looks at the Python agents that are awake, whenever an agent or a cap in the config changes."""

    def __init__(self, store: Store, source: ConfigSource, programs: Programs) -> None:
        self._store = store
        self._source = source
        self._programs = programs
        self._caps = source.config.daily_budget_usd, source.config.groups
        self._busy: set[str] = set()  # to be restarted once their message has ended
        self._background = Background()
        source.reloaded.connect(self._on_reload)

    def look(self) -> None:
        if awake := self._programs.python_agents():
            self._background.start(self._restart_behind_the_gateway(awake))

    def on_event(self, event: EventRow) -> None:
        if event.type == e.AgentChanged.type:
            self.look()
        elif event.type == e.MessageEnded.type and event.agent_id in self._busy:
            self._background.start(self._restart_behind_the_gateway([event.agent_id]))

    async def close(self) -> None:
        await self._background.cancel()

    def _on_reload(self) -> None:
        before, self._caps = self._caps, (self._source.config.daily_budget_usd, self._source.config.groups)
        if before != self._caps:
            self.look()

    async def _restart_behind_the_gateway(self, agent_ids: list[str]) -> None:
        self._busy.difference_update(agent_ids)
        for agent in await self._store.read(lambda db: [db.agent(agent_id) for agent_id in agent_ids]):
            if agent and await self._programs.lacks_its_gateway(agent):
                self._busy.add(agent.id)
                if await self._programs.stop_if_outdated(agent):
                    self._busy.discard(agent.id)
                    await self._programs.start_up(agent.id)
