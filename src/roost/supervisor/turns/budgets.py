"""Spending caps: of an agent and each of its ancestors, its group, its backlog's run, its heartbeat and the day.

A call of the built-in agent or through the gateway reserves the most that it can cost, and releases that only once its
true cost is on disk. A call that does not fit beside the calls in flight waits for them.
"""

import asyncio
import contextlib
import time
from bisect import bisect_right
from collections.abc import AsyncIterator
from typing import NamedTuple

from roost.config.config import Config
from roost.core.driver import Allowance, OverBudget, Waiting
from roost.core.events import AgentChanged
from roost.core.models import Price
from roost.core.resolved_spec import ResolvedSpec
from roost.providers.prices import Prices
from roost.store import heartbeat
from roost.store.ledger import Ledger, today
from roost.store.queries import Queries
from roost.store.repos import RepoRows
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.rules import unpriced
from roost.supervisor.turns.model_calls import ModelCalls

_CONFIG_STALE_S = 1.0
_MIN_OUTPUT_TOKENS = 1024  # a call that can afford less is not worth making


class _Cap(NamedTuple):
    """One spending cap, and how much of it is spent."""

    scope: str  # the id of an agent or a run, "group:NAME" or "day"
    name: str
    fix: str
    usd: float
    spent: float
    renews: bool = False
    assumes_a_price: bool = False  # for a model whose own is unknown, since nobody has asked for this cap

    def reached(self, needed: float | None = None, what_for: str = "the next call") -> OverBudget:
        figures = f"${self.usd:g}; {_dollars(self.spent)} is spent"
        if needed is not None:
            figures += f", and {what_for} could cost {_dollars(needed)}"
        return OverBudget(f"reached {self.name} ({figures}); {self.fix}", daily=self.renews)


class _Reservation:
    def __init__(self, caps: list[_Cap], allowance: Allowance) -> None:
        self.scopes = {cap.scope for cap in caps}
        self.allowance = allowance
        self.released = asyncio.Event()


class Budgets:
    """Enforces the spending caps, before model calls and while hosted programs run."""

    def __init__(self, store: Store, source: ConfigSource, prices: Prices, calls: ModelCalls) -> None:
        self._calls = calls
        self._store = store
        self._source = source
        self._prices = prices
        self._reservations: list[_Reservation] = []
        self._changed: set[str] = set()  # agents that may have been given a cap in the middle of a turn
        self._config_seen_at = 0.0
        self._reserving = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def reserve(
        self,
        agent_id: str,
        resolved: ResolvedSpec,
        price: Price | None,
        input_tokens: int,
        output_tokens: int,
        waiting: Waiting,
        message_id: str | None = None,
    ) -> AsyncIterator[Allowance | None]:
        """Reserves a model call's greatest cost while the block runs. Yields None if no cap applies."""
        reservation = None
        if await self._may_be_capped(agent_id, resolved):
            reservation = await self._acquire(
                agent_id, resolved, price, input_tokens, output_tokens, waiting, message_id
            )
        if not reservation:
            yield None
            return
        try:
            yield reservation.allowance
        finally:
            self._reservations.remove(reservation)
            reservation.released.set()

    async def check(self, agent_id: str, resolved: ResolvedSpec, *, cost_is_known: bool = True) -> None:
        """Raises if a hosted agent has reached a cap, or is under one and its cost cannot be known."""
        if not (await self._may_be_capped(agent_id, resolved) and (caps := await self._caps(agent_id))):
            return
        price = await self._prices.of_program(resolved.spec.program or "", None)
        if price and price.is_free:
            return
        unpriced_message = await self._store.read(lambda db: db.unpriced_message(agent_id))
        cannot_be_priced = unpriced_message and not (price and unpriced_message.input_tokens)
        if not (resolved.metered and cost_is_known) or cannot_be_priced:
            raise unpriced(resolved)
        for cap in caps:
            if cap.spent >= cap.usd:
                raise cap.reached()

    async def apply_to(self, agent_id: str, resolved: ResolvedSpec) -> bool:
        """Whether the agent is under any cap."""
        await self._source.refresh()
        return await self._may_be_capped(agent_id, resolved) and bool(await self._caps(agent_id))

    def on_event(self, event: EventRow) -> None:
        if event.type == AgentChanged.type:
            self._changed.add(event.agent_id)

    async def _may_be_capped(self, agent_id: str, resolved: ResolvedSpec) -> bool:
        """Whether a cap might apply. Most calls are under none, and this spares them a database read."""
        if time.monotonic() > self._config_seen_at + _CONFIG_STALE_S:
            self._config_seen_at = time.monotonic()
            await self._source.refresh()
        return (
            resolved.parents_data is not None
            or resolved.run is not None
            or bool(resolved.spec.heartbeat)
            or agent_id in self._changed
            or self._source.config.is_capped(resolved.spec)
        )

    async def _acquire(
        self,
        agent_id: str,
        resolved: ResolvedSpec,
        price: Price | None,
        input_tokens: int,
        wanted: int,
        waiting: Waiting,
        message_id: str | None,
    ) -> _Reservation | None:
        while True:
            async with self._reserving:
                await self._calls.caught_up()
                # Copied before the read, so that a call which commits meanwhile counts twice rather than not at all.
                in_flight = list(self._reservations)
                if not (caps := await self._caps(agent_id, message_id)) or (price and price.is_free):
                    return None
                if not price and all(cap.assumes_a_price for cap in caps):
                    price = heartbeat.ASSUMED_PRICE
                if not price:
                    raise unpriced(resolved)
                left, cap = min((cap.usd - cap.spent - _reserved_usd(in_flight, cap), cap) for cap in caps)
                competing = next((other for other in in_flight if cap.scope in other.scopes), None)
                if not competing or price.most_for(input_tokens, wanted) <= left:
                    reservation = _Reservation(caps, _allowance(price, input_tokens, wanted, left, cap))
                    self._reservations.append(reservation)
                    return reservation
            reserved = _dollars(_reserved_usd(in_flight, cap))
            with waiting(f"room in {cap.name} (${cap.usd:g}), of which calls under way have reserved {reserved}"):
                await competing.released.wait()

    async def _caps(self, agent_id: str, message_id: str | None = None) -> list[_Cap]:
        def read(db: Queries) -> list[_Cap]:
            return [*_caps(db, agent_id, self._source.config), *_heartbeat_cap(db, message_id)]

        caps = await self._store.read(lambda db: None if self._source.is_stale() else read(db))  # one trip to a thread
        if caps is not None:
            return caps
        await self._source.refresh()
        return await self._store.read(read)


def _reserved_usd(reservations: list[_Reservation], cap: _Cap) -> float:
    return sum(reservation.allowance.usd for reservation in reservations if cap.scope in reservation.scopes)


def _allowance(price: Price, input_tokens: int, wanted: int, left: float, cap: _Cap) -> Allowance:
    """Works out how many output tokens `left` dollars pay for. Raises OverBudget if that is too few."""
    affordable = bisect_right(range(1, wanted + 1), left, key=lambda output: price.most_for(input_tokens, output))
    if affordable < (minimum := min(wanted, _MIN_OUTPUT_TOKENS)):
        raise cap.reached(price.most_for(input_tokens, minimum))
    short = cap.reached(price.most_for(input_tokens, wanted), "a whole reply") if affordable < wanted else None
    return Allowance(price.most_for(input_tokens, affordable), affordable, short)


def _dollars(usd: float) -> str:
    return f"${usd:.2f}" if usd >= 1 else f"${usd:.6f}".rstrip("0").removesuffix(".")


def _heartbeat_cap(db: Queries, message_id: str | None) -> list[_Cap]:
    run = heartbeat.run_behind(db, message_id) if message_id else None
    if not (run and (schedule := db.schedule(run.schedule_id or "")) and (agent := db.agent(run.agent_id))):
        return []
    since = min(run.created_at, schedule.timing.start_of_day(time.time()))
    usd, spent = agent.resolved.spec.heartbeat_budget_usd, heartbeat.spent_since(db, agent.id, since)
    fix = f"it goes on tomorrow, or raise that with `roost set {agent.name} --heartbeat-budget-usd`"
    return [_Cap(schedule.id, f"today's budget for the heartbeat of {agent.name}", fix, usd, spent, True, True)]


def _caps(db: Queries, agent_id: str, config: Config) -> list[_Cap]:
    caps = []
    family = [agent for member_id in (agent_id, *db.ancestors(agent_id)) if (agent := db.agent(member_id))]
    for agent in family:
        if (usd := agent.resolved.spec.budget_usd) is not None:
            fix = f"raise it with `roost set {agent.name} --budget-usd`, then send 'go on'"
            caps.append(_Cap(agent.id, f"the budget of {agent.name}", fix, usd, agent.family_usd))
    group = family[0].resolved.spec.group if family else None
    if group and (usd := config.group(group).budget_usd) is not None:
        fix = f"raise budget_usd under [groups.{group}] in config.toml, then send 'go on'"
        period = config.group(group).period
        name = f"the budget of the group {group}" + (f" for this {period}" if period else "")
        caps.append(_Cap(f"group:{group}", name, fix, usd, Ledger(db).spent_by_group(group, period), bool(period)))
    run = RepoRows(db).run(run_id) if family and (run_id := family[0].resolved.run) else None
    if run and run.budget_usd is not None:
        fix = f"raise run_budget_usd in its file, apply that again, and run `roost retry --group {run.group}`"
        name, spent = f"the budget of this run of {run.group}", Ledger(db).spent("run", run.id)
        if not run.file:
            name, fix = "the budget of its race", "merge an attempt as it is, or start another race with more"
        caps.append(_Cap(run.id, name, fix, run.budget_usd, spent))
    if (usd := config.daily_budget_usd) is not None:
        fix = "raise daily_budget_usd in config.toml or wait for tomorrow, then send 'go on'"
        caps.append(_Cap("day", "today's budget", fix, usd, Ledger(db).spent("day", today()), renews=True))
    return caps
