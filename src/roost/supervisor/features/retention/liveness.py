"""Whether an agent is finished: nothing of its own is open, and nothing else counts on it."""

from collections.abc import Collection, Iterator
from itertools import chain

from roost.config.config import Config
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.retention import Aging
from roost.store.rows import AgentRow
from roost.supervisor.features.outbound.origins import channel_of
from roost.supervisor.hosted.restarts import will_restart
from roost.supervisor.workers.pool import Workers


class Liveness:
    """Decides whether an agent is finished: nothing of its own is open, and nothing else counts on it."""

    def __init__(self, home: Home, config: Config, workers: Workers) -> None:
        self._home = home
        self._config = config
        self._workers = workers

    def why_unfinished(self, db: Queries, agent: AgentRow) -> str | None:
        """Say why an agent is not finished, or return None."""
        return next(chain(self._own_reasons(db, agent), self._others_reasons(db, agent)), None)

    def why_needed(self, db: Queries, agent: AgentRow, gone: Collection[str]) -> str | None:
        """Say why a finished agent is still needed, or return None. The agents in `gone` count as removed."""
        # A child that is restored spends under the caps of its ancestors, so they outlast it in the trash.
        children = Aging(db).children(agent.id) if agent.removed_at else {c.id: c.name for c in db.children(agent.id)}
        users = db.users_of(self._home.agent_dir(agent.id), besides=agent.id)
        reasons = {user.id: f"{user.name} works in its directory" for user in users}
        reasons |= {child_id: f"its child {name} stays" for child_id, name in children.items()}
        return next((why for other_id, why in reasons.items() if other_id not in gone), None)

    def _own_reasons(self, db: Queries, agent: AgentRow) -> Iterator[str]:
        if db.open_requests_of(agent.id):
            yield "it waits for an answer"
        if db.count_open(agent.id):
            yield "it has an open message"
        if self._workers.may_be_up(agent.id):
            yield "its worker is up"
        if Aging(db).has_posts_waiting(agent.id):
            yield "a post about it has not been delivered"
        if agent.removed_at:
            return
        if db.schedules(agent.id):
            yield "it has a schedule"
        if will_restart(agent) or Aging(db).is_due_to_start(agent.id):
            yield "its program is to be started"
        if channel := channel_of(agent.name, self._config):
            yield f"it answers the channel {channel}"
        if not (agent.outcome or agent.exited):
            yield "it has had nothing to do yet"

    def _others_reasons(self, db: Queries, agent: AgentRow) -> Iterator[str]:
        if Aging(db).has_open_dependants(agent.id):
            yield "an open message comes after one of its own"
        if agent.parent_id and self._is_at_work(db, agent.parent_id):
            yield f"its parent {agent.parent} is at work"
        for child_id, name in Aging(db).children(agent.id).items():
            if self._is_at_work(db, child_id):
                yield f"its child {name} is at work"

    def _is_at_work(self, db: Queries, agent_id: str) -> bool:
        return bool(db.count_open(agent_id)) or self._workers.may_be_up(agent_id)
