"""Writes the diffs of a message's dependencies for its agent, so that it can review them or build on them."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.text import clipped
from roost.core.trees import Diff
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.supervisor.log import lookup, replies
from roost.supervisor.log.due import DueWork
from roost.supervisor.masking.exits import masked_diff
from roost.supervisor.work.parents import parents_of, work_of, work_taken_from
from roost.supervisor.work.worktrees import Worktrees


class ParentDiffs:
    """Describes what each dependency has changed."""

    def __init__(self, home: Home, store: Store, redactor: Redactor, worktrees: Worktrees, due: DueWork) -> None:
        self._home = home
        self._store = store
        self._redactor = redactor
        self._worktrees = worktrees
        self._due = due

    async def note_for(self, message: MessageRow, earlier: Sequence[tuple[MessageRow, AgentRow]]) -> str:
        """Returns the text that follows the message's own. A long diff is clipped, and is whole in a file."""
        notes = []
        for other, agent in earlier:
            with contextlib.suppress(RoostError):  # the work itself does not depend on it
                if patch := (await masked_diff(self._redactor, agent.resolved, await self._diff(other, agent))).patch:
                    path = f"{self._home.outputs(message.agent_id)}/diff-{other.id}.patch"
                    shown = clipped(patch, limits.DEPENDENCY_DIFF_CHARS // len(earlier), f"the whole is in {path}")
                    if shown != patch:
                        await asyncio.to_thread(replies.write, path, patch)
                    notes.append(f"[The changes that {agent.name} has made:]\n{shown.rstrip()}")
        return "\n\n".join(notes)

    async def _diff(self, message: MessageRow, agent: AgentRow) -> Diff:
        if not message.work_commit:
            await self._due.finished([agent.id])
            message = await self._store.read(partial(lookup.message, message_id=message.id))
        if not message.work_commit:
            return Diff([], 0, 0)
        merge = await self._worktrees.preview(agent)
        if await merge.has(message.work_commit):  # it is merged already
            merge = merge.supposing(merge.tree.base)
        for parent in await self._store.read(partial(parents_of, agent_id=agent.id)):
            await merge.add(work_taken_from(parent, merge))
        return await merge.brought_by(await merge.add(work_of(agent.resolved, message.work_commit, merge)), patch=True)
