"""Notifies waiting clients of changes that leave no event on the message that they wait for."""

from roost.core import events as e
from roost.store.queries import Queries
from roost.store.rows import EventRow, MessageRow
from roost.store.store import Store
from roost.supervisor.log.feed import STALLED, WORKER_UNKNOWN, Feed
from roost.system.background import Background

_MAY_CHANGE_WHO_IS_NEEDED = {
    *(e.RequestOpened.type, e.RequestClosed.type, e.MessageBlocked.type, e.AgentStopped.type),
    *(e.StateChanged.type, STALLED),
}
_LOOK_AGAIN = '{"error":null}'


class Escalation:
    """Notifies waiting clients when a child or a dependency may need a person, or a worker's state is unknown.

    Neither leaves an event on the message that they wait for.
    """

    def __init__(self, store: Store, feed: Feed) -> None:
        self._store = store
        self._feed = feed
        self._background = Background()
        self._closed = False

    def on_event(self, event: EventRow) -> None:
        if event.type in _MAY_CHANGE_WHO_IS_NEEDED and event.data != _LOOK_AGAIN and not self._closed:
            self._background.start(self._notify_waiting(event.agent_id))

    def on_worker_unknown(self, agent_id: str, why: str) -> None:
        if not self._closed:
            self._background.start(self._notify_unknown(agent_id, why))

    async def close(self) -> None:
        self._closed = True
        await self._background.cancel()

    async def _notify_waiting(self, agent_id: str) -> None:
        for message in await self._store.read(lambda db: _all_waiting_for(db, agent_id)):
            self._feed.stream(message, STALLED, error=None)

    async def _notify_unknown(self, agent_id: str, why: str) -> None:
        agent, running = await self._store.read(lambda db: (db.agent(agent_id), db.running(agent_id)))
        if agent:
            self._feed.stream(agent, WORKER_UNKNOWN, error=why)
        for message in running:
            self._feed.stream(message, STALLED, error=why)


def _all_waiting_for(db: Queries, agent_id: str) -> list[MessageRow]:
    """Returns one message of each agent that waits for this one, directly or through others."""
    agents, waiting = [agent_id], dict[str, MessageRow]()
    for awaited in agents:  # the list grows during the loop
        for message in db.waiting_for(awaited):
            if waiting.setdefault(message.agent_id, message) is message:
                agents.append(message.agent_id)
    return list(waiting.values())
