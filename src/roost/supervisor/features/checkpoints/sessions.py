"""Cuts a coding CLI's own record of its conversation at the end of a turn, for it to resume under a new id."""

import asyncio
import os
import uuid
from collections.abc import Callable
from typing import NamedTuple

from roost.core import events as e
from roost.core import limits
from roost.home.layout import Home, file_error
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.supervisor.work.worktrees import Worktrees
from roost.system.disk import write_whole
from roost.system.safe_open import open_inside

NEW_CONVERSATION = e.SessionIdentified(None)


class SessionAt(NamedTuple):
    """A program's conversation, and a moment in it."""

    session: e.SessionIdentified
    time: float

    @classmethod
    def read(cls, db: Queries, agent_id: str, seq: int) -> "SessionAt":
        """Returns the conversation that the agent had at an event."""
        found = next(db.events_before(seq + 1, agent_id, [e.SessionIdentified]), None)
        event, session = next(db.events_before(seq + 1, agent_id, None)), found and found.payload
        return cls(session if isinstance(session, e.SessionIdentified) else NEW_CONVERSATION, event.time)


class Sessions:
    """Copies conversations. The CLI's own log is never changed, which is how a rewind can be taken back."""

    def __init__(self, home: Home, worktrees: Worktrees, mask: Callable[[str], str]) -> None:
        self._home = home
        self._worktrees = worktrees
        self._mask = mask

    async def copy(
        self, agent: AgentRow, at: SessionAt, for_agent: str, relocated: Callable[[str], str] = str
    ) -> e.SessionIdentified | None:
        """Returns a conversation that ends at that moment, or None if this program's cannot be cut.

        `relocated` changes the paths in its JSON.
        """
        from roost.worker.terminal.dialects import load_dialect

        session = at.session
        if not (session.id and session.log and load_dialect(session.dialect)().place_for_log({}, "/", "")):
            return None
        if not session.is_a_copy:
            await self._worktrees.copy_back(agent)
        new_id = str(uuid.uuid4())
        path = f"{self._home.outputs(for_agent)}/conversation-{new_id}.jsonl"

        def write() -> None:
            text = relocated(self._read(agent, at)).replace(session.id or "", new_id)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_whole(path, self._mask(text).encode(), synced=True)

        try:
            await asyncio.to_thread(write)
        except ValueError:  # most likely the CLI has deleted the log, as it does with old ones
            return None
        except OSError as error:
            raise file_error(error, "copy its conversation", "nothing has changed") from None
        argv = tuple(word.replace(session.id, new_id) for word in session.argv)
        return e.SessionIdentified(new_id, argv, session.dialect, path, is_a_copy=True)

    def _read(self, agent: AgentRow, at: SessionAt) -> str:
        from roost.worker.terminal.logs import turns_until

        session, files = at.session, self._home.files(agent.id, None)
        assert session.log and session.dialect
        # An isolated agent names the file itself, so it must be one of its own.
        within = "/" if not agent.resolved.spec.isolated else files.outputs if session.is_a_copy else files.home
        try:
            file = open_inside(within, session.log)
        except OSError as error:
            raise ValueError(error) from None
        with file:
            if os.fstat(file.fileno()).st_size > limits.SNAPSHOT_EVENT_BYTES:
                raise ValueError("it is too large")
            return b"".join(turns_until(session.dialect, file, at.time)).decode()
