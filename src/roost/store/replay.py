"""Logs the events of an agent that is restored from a snapshot, or forked from another."""

import sqlite3

from roost.core.events import EventData, Spending
from roost.store.ledger import Amounts
from roost.store.rows import EventRow
from roost.store.transaction import Subject, Transaction


class Replay(Transaction):
    """Logs old events with their original times, within another transaction. No listener is notified of them."""

    def __init__(self, within: Transaction) -> None:
        super().__init__(within._db)

    def repeat(self, subject: Subject, event: EventData, time: float) -> int:
        """Logs an event and returns its seq. Raises ValueError if it does not fit with the events before it."""
        try:
            seq = self.emit(subject, event).seq
        except (sqlite3.IntegrityError, OverflowError) as error:
            raise ValueError(str(error)) from None
        self.emitted.clear()
        self._run("UPDATE events SET time = ? WHERE seq = ?", time, seq)
        return seq

    def finish(self, agent_id: str) -> None:
        """Gives the agent's messages the original times of their events."""
        time_of = "(SELECT time FROM events WHERE events.seq = messages.{})".format
        times = f"created_at = {time_of('seq')}, ended_at = {time_of('ended_seq')}"
        self._run(f"UPDATE messages SET {times} WHERE agent_id = ?", agent_id)

    def _add_to_ledger(self, event: EventRow, group: str, run: str | None, spent: Amounts) -> None:
        """Adds nothing: the cost stays in the agent's totals, but belongs to the ledger of the home that spent it."""


class UnbilledReplay(Replay):
    """A replay that counts no cost at all, since the agent that spent it is in this home and still has it."""

    def _spend(self, event: EventRow, data: Spending) -> None:
        return
