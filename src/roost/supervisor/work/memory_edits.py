"""Notices what a built-in agent's own tools change in its MEMORY.md, which lies outside the workspace."""

import asyncio
import contextlib
import os
from pathlib import Path

from roost.builtin.memory.files import change_between, read_memory
from roost.core import events as e
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store


class MemoryEdits:
    """Keeps the memory's text from before a turn first writes, and compares it with the present one."""

    def __init__(self, home: Home, store: Store, redactor: Redactor) -> None:
        self._home = home
        self._store = store
        self._mask = redactor.mask

    async def begin(self, message: MessageRow) -> None:
        files = self._home.files_for_chat(message.agent_id, message.resolved, message.chat)

        def keep() -> None:
            with contextlib.suppress(OSError, ValueError):
                if text := read_memory(files):
                    os.makedirs(files.kept, exist_ok=True)
                    self._kept(message).write_text(text, "utf-8")

        if not message.kind_traits.runs_in_worker:
            await asyncio.to_thread(keep)

    async def change_by(self, agent: AgentRow, message: MessageRow) -> e.MemoryChange | None:
        """Returns what the message has changed. Once it has ended, this can be asked only once."""
        files, kept = self._home.files_for_chat(agent.id, agent.resolved, message.chat), self._kept(message)

        def names_it(db: Queries) -> bool:
            calls, name = db.data_backwards(message, [e.ToolStarted]), os.path.basename(files.memory)
            return any(isinstance(call, e.ToolStarted) and name in str(call.arguments) for call in calls)

        def compare() -> e.MemoryChange | None:
            with contextlib.suppress(OSError, ValueError):
                before = kept.read_text("utf-8") if kept.exists() else ""
                if message.ended_at:
                    kept.unlink(missing_ok=True)
                change = change_between(self._mask(before), self._mask(read_memory(files)))
                return change if change.added or change.removed else None
            return None

        if agent.kind_traits.runs_in_worker or not (
            message.has_checkpoint and (change := await asyncio.to_thread(compare))
        ):
            return None
        return change if await self._store.read(names_it) else None  # or else it was someone else

    def _kept(self, message: MessageRow) -> Path:
        return Path(self._home.files(message.agent_id, None).kept, f"memory-before-{message.id}")
