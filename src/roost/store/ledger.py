"""The one record of what was spent. Every total of a day, a group or the fleet comes from here, and outlives agents.

`ledger` has a row for each day, agent and group. `spending` holds the sums that caps ask for, and `charges` the time
of each call. `Ledger.add` writes all three.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Literal, NamedTuple

import msgspec

from roost.core import events as e
from roost.core.driver import NO_AGENT, Payer
from roost.core.views import Cost
from roost.store.queries import Queries, filter_by

Breakdown = Literal["agent", "group", "day", "message"]
Period = Literal["day", "week", "month"]

_ADD = """
    ON CONFLICT (day, agent_id, grp) DO UPDATE SET input_tokens = input_tokens + excluded.input_tokens,
        output_tokens = output_tokens + excluded.output_tokens, cost_usd = cost_usd + excluded.cost_usd,
        known_usd = known_usd + excluded.known_usd, counted_usd = counted_usd + excluded.counted_usd,
        estimated_usd = estimated_usd + excluded.estimated_usd, notional_usd = notional_usd + excluded.notional_usd"""
_FIGURES = "input_tokens, output_tokens, cost_usd, known_usd, counted_usd, estimated_usd, notional_usd"
_RECENT_EVENTS = 1000  # how many of an agent's events are searched for a call that has just ended


class Amounts(NamedTuple):
    """What one event adds to the totals. An unknown figure is None, which makes every total with it unknown too."""

    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    known_usd: float
    counted_usd: float  # towards caps
    estimated_usd: float
    notional_usd: float

    @classmethod
    def of(cls, event: e.Spending) -> "Amounts":
        read, written = (event.usage.input_tokens, event.usage.output_tokens) if event.usage else (None, None)
        known = event.cost_usd or 0.0
        counted = event.reserved_usd if event.cost_usd is None else known
        notional = known if isinstance(event, e.HostedSpending) and event.notional else 0.0
        return cls(read, written, event.cost_usd, known, counted, known if event.estimated else 0.0, notional)


class Charge(NamedTuple):
    """The time and cost of one model call."""

    time: float
    agent_id: str
    usd: float | None
    estimated: bool
    notional: bool


class Ledger:
    """Reads and writes what was spent, and the model calls that are in flight."""

    def __init__(self, within: Queries) -> None:
        self._db = within._db

    def add(self, at: float, payer: Payer, name: str, group: str, run: str | None, spent: Amounts) -> None:
        day = today()
        sql = f"INSERT INTO ledger (day, agent_id, grp, agent, {_FIGURES}) VALUES (?,?,?,?,?,?,?,?,?,?,?) {_ADD}"
        self._db.execute(sql, (day, payer.agent_id, group, name, *spent))
        if spent.cost_usd != 0 or spent.input_tokens or spent.output_tokens:
            money = spent.cost_usd, bool(spent.estimated_usd), bool(spent.notional_usd)
            charge = at, payer.agent_id, group, *money, payer.message_id, *spent[:2]
            self._db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", charge)
        if spent.counted_usd:
            sql = f"""
                INSERT INTO spending VALUES ('day', ?1, ?4), ('group', ?2, ?4) {", ('run', ?3, ?4)" if run else ""}
                ON CONFLICT (scope, name) DO UPDATE SET usd = usd + ?4"""
            self._db.execute(sql, (day, group, run, spent.counted_usd))

    def spent_by_group(self, group: str, period: Period | None) -> float:
        """Returns what a group has spent in the current period, or else ever, as caps count it."""
        if not period:
            return self.spent("group", group)
        sql = "SELECT total(counted_usd) FROM ledger WHERE day >= ? AND +grp = ?"
        usd: float = self._db.execute(sql, (first_day_of(period), group)).fetchone()[0]
        return usd

    def spent(self, scope: Literal["day", "group", "run"], name: str) -> float:
        """Returns the spending of a day, a group or the run of a backlog, as caps count it."""
        row = self._db.execute("SELECT usd FROM spending WHERE scope = ? AND name = ?", (scope, name)).fetchone()
        return row[0] if row else 0.0

    def costs(self, by: Literal["agent", "group", "day"], group: str | None, agent_id: str | None) -> list[Cost]:
        key, name = {"agent": ("agent_id", "agent"), "group": ("grp", "nullif(grp, '')"), "day": ("day", "day")}[by]
        totals = (f"iif(count({n}) = count(*), sum({n}), NULL)" for n in ("input_tokens", "output_tokens", "cost_usd"))
        of_agent = "(SELECT {} FROM agents WHERE id = agent_id)".format
        cap = f"""{of_agent("json_extract(setup, '$.spec.budget_usd')")}, {of_agent("family_usd")}"""
        sql = f"""
            SELECT {name}, {", ".join(totals)}, total(known_usd), {cap if by == "agent" else "NULL, NULL"},
                total(estimated_usd), total(notional_usd)
            FROM ledger WHERE {filter_by("grp", group)} AND {filter_by("agent_id", agent_id)}
            GROUP BY {key} ORDER BY 1"""
        return self._costs(sql, group, agent_id)

    def costs_since(self, since: float, by: Breakdown, group: str | None, agent_id: str | None) -> list[Cost]:
        """Totals the calls since a time. Those from before tokens were kept call by call have unknown tokens."""
        nameless = f"iif(agent_id = '{NO_AGENT}', agent_id, '(erased)')"
        name = {
            "agent": f"coalesce((SELECT name FROM agents WHERE id = agent_id), {nameless})",
            "group": "nullif(grp, '')",
            "day": "date(time, 'unixepoch', 'localtime')",
            "message": "message_id",
        }[by]
        totals = (f"iif(count({n}) = count(*), sum({n}), NULL)" for n in ("input_tokens", "output_tokens", "usd"))
        sql = f"""
            SELECT {name}, {", ".join(totals)}, total(usd), NULL, NULL, total(usd * estimated), total(usd * notional)
            FROM charges WHERE time >= ? AND {filter_by("grp", group)} AND {filter_by("agent_id", agent_id)}
            GROUP BY 1 ORDER BY {"min(time)" if by == "message" else "1"}"""
        return self._costs(sql, since, group, agent_id)

    def message_costs(self, group: str | None, agent_id: str | None) -> list[Cost]:
        """Returns the cost of each message.

        A message is in the group that it spent in, or else in its agent's. One that spent in two is in neither.
        """
        its_group = "json_extract(a.setup, '$.spec.group')"
        ever_in_it = f"({its_group} = ?1 OR a.id IN (SELECT agent_id FROM ledger WHERE grp = ?1))"
        in_group = "?1 IS NULL" if group is None else f"{ever_in_it} AND coalesce(m.grp, {its_group}) = ?1"
        sql = f"""
            SELECT m.id, m.input_tokens, m.output_tokens, m.cost_usd, m.known_usd, NULL, m.cost_usd + children_usd,
                m.estimated_usd, m.notional_usd
            FROM agents a JOIN messages m ON a.id = agent_id
            WHERE {in_group} AND {filter_by("a.id", agent_id)} AND NOT is_command ORDER BY seq"""
        return self._costs(sql, group, agent_id)

    def of_chat(self, agent_id: str, chat: str) -> tuple[float | None, float, float]:
        """Returns what a chat's messages have cost, and how much of that is known and how much estimated."""
        totals = "iif(count(cost_usd) = count(*), total(cost_usd), NULL), total(known_usd), total(estimated_usd)"
        sql = f"SELECT {totals} FROM messages WHERE agent_id = ? AND chat = ?"
        cost, known, estimated = self._db.execute(sql, (agent_id, chat)).fetchone()
        return cost, known, estimated

    def charges(self, after: float, until: float, group: str | None) -> Iterator[Charge]:
        which = f"time > ? AND time <= ? AND {filter_by('grp', group)}"
        sql = f"SELECT time, agent_id, usd, estimated, notional FROM charges WHERE {which}"
        return (Charge(*row) for row in self._db.execute(sql, (after, until, group)))

    def erased(self) -> list[str]:
        """Returns the agents that have been erased, but still have rows of their own."""
        sql = "SELECT agent_id FROM ledger WHERE agent_id NOT IN ('', ?) EXCEPT SELECT id FROM agents"
        return [agent_id for (agent_id,) in self._db.execute(sql, (NO_AGENT,))]

    def fold(self, agent_ids: Sequence[str]) -> None:
        """Merges the rows of erased agents into one for each day and group, so that the totals stay."""
        theirs = f"SELECT day, '', grp, '(erased)', {_FIGURES} FROM ledger WHERE agent_id = ?"
        for agent_id in agent_ids:
            self._db.execute(f"INSERT INTO ledger (day, agent_id, grp, agent, {_FIGURES}) {theirs} {_ADD}", (agent_id,))
            self._db.execute("DELETE FROM ledger WHERE agent_id = ?", (agent_id,))

    def open_call(self, payer: Payer, at_most: e.UsageReported) -> None:
        row = at_most.call_id, *payer, msgspec.json.encode(at_most).decode()
        self._db.execute("INSERT INTO open_calls VALUES (?, ?, ?, ?, ?)", row)

    def close_call(self, call_id: str) -> bool:
        """Returns whether it was open, and so has not been counted."""
        return bool(self._db.execute("DELETE FROM open_calls WHERE id = ?", (call_id,)).rowcount)

    def open_calls(self) -> list[tuple[Payer, e.UsageReported]]:
        rows = self._db.execute("SELECT agent_id, chat, message_id, at_most FROM open_calls").fetchall()
        return [(Payer(*payer), msgspec.json.decode(at_most, type=e.UsageReported)) for *payer, at_most in rows]

    def has_open_call(self, message_id: str) -> bool:
        return self._db.execute("SELECT 1 FROM open_calls WHERE message_id = ?", (message_id,)).fetchone() is not None

    def has_counted(self, agent_id: str, call_id: str) -> bool:
        recent = f"SELECT type, data FROM events WHERE agent_id = ? ORDER BY seq DESC LIMIT {_RECENT_EVENTS}"
        kinds = ", ".join(repr(kind.type) for kind in e.SPENDING_KINDS)
        sql = f"SELECT 1 FROM ({recent}) WHERE type IN ({kinds}) AND json_extract(data, '$.call_id') = ?"
        return self._db.execute(sql, (agent_id, call_id)).fetchone() is not None

    def _costs(self, sql: str, *values: object) -> list[Cost]:
        return [Cost(**dict(zip(Cost.__struct_fields__, row, strict=False))) for row in self._db.execute(sql, values)]


def first_day_of(period: Period) -> str:
    now = date.today()
    return str(now - timedelta({"day": 0, "week": now.weekday(), "month": now.day - 1}[period]))


def today() -> str:
    return time.strftime("%Y-%m-%d")
