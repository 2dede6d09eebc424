"""Logs what happened elsewhere, as part of a transaction."""

import sqlite3

from roost.core.events import EventData
from roost.store.ledger import Amounts
from roost.store.rows import EventRow
from roost.store.transaction import Subject, Transaction


class Replay(Transaction):
    """Its events are old, so no listener is told of them."""

    def __init__(self, within: Transaction) -> None:
        super().__init__(within._db)

    def repeat(self, subject: Subject, event: EventData, time: float) -> int:
        """Gives its seq. Raises ValueError if it does not fit with those before it."""
        try:
            seq = self.emit(subject, event).seq
        except (sqlite3.IntegrityError, OverflowError) as error:
            raise ValueError(str(error)) from None
        self.emitted.clear()
        self._run("UPDATE events SET time = ? WHERE seq = ?", time, seq)
        return seq

    def finish(self, agent_id: str) -> None:
        time_of = "(SELECT time FROM events WHERE events.seq = messages.{})".format
        times = f"created_at = {time_of('seq')}, ended_at = {time_of('ended_seq')}"
        self._run(f"UPDATE messages SET {times} WHERE agent_id = ?", agent_id)

    def _add_to_ledger(self, event: EventRow, group: str, spent: Amounts) -> None:
        """What it spent stays in its own totals, but is in the ledger of the home where it was spent."""
