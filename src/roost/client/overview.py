"""Client calls that only dashboards need: live updates, history and read marks."""

import contextlib
from collections.abc import AsyncGenerator

from roost.client.connection import url_of
from roost.client.fleet import AsyncFleet
from roost.client.transport import ConnectionLost
from roost.core.views import AgentInfo, Event, FleetUpdate


async def follow_agents(fleet: AsyncFleet) -> AsyncGenerator[FleetUpdate | None, None]:
    """Yield all agents, and then those that change. None means a lost connection; then all come again."""
    api = fleet._api
    while True:
        with contextlib.suppress(ConnectionLost):
            async with contextlib.aclosing(api.stream("/api/agent-updates", {}, FleetUpdate)) as updates:
                async for update in updates:
                    yield update
        yield None
        await api.wait_to_retry()


async def history(fleet: AsyncFleet, name: str, last: int) -> list[Event]:
    """Return an agent's last events, oldest first, without marking anything read."""
    events: list[Event] = []
    while len(events) < last:  # a page of large events is a short one
        query = {"last": last - len(events), "before": events[0].seq if events else None}
        if not (page := await fleet._call("GET", url_of("agents", name, "history"), list[Event], query)):
            break
        events = page + events
    return events


async def mark_read(fleet: AsyncFleet, name: str, through: int) -> AgentInfo:
    return await fleet._call("POST", url_of("agents", name, "read"), AgentInfo, {"through": through}, repeatable=True)
