"""Runs the store tools that a hosted program calls to deal with its children."""

from typing import get_args

import msgspec

from roost.core import events as e
from roost.core.errors import RoostError
from roost.core.tools import HostedTool, Roster, hint
from roost.home.layout import Home
from roost.link.hosting import Note, StoreToolCall, StoreToolResult
from roost.store.queries import Queries
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.turns import children
from roost.supervisor.turns.children import Parent
from roost.supervisor.turns.store_tools import Effect, StoreTools

_TOOLS: dict[str, type[HostedTool]] = {tool.name: tool for tool in get_args(HostedTool)}


class StoreCalls:
    """Runs a hosted program's calls of store tools, such as spawning a child. Each call takes effect once."""

    def __init__(self, home: Home, store: Store, store_tools: StoreTools) -> None:
        self._home = home
        self._store = store
        self._store_tools = store_tools

    async def execute(self, agent_id: str, incarnation: str, runtime: str, note: Note) -> StoreToolResult:
        """Runs the call in a note, and returns its result. Raises RoostError only if it is worth trying again."""
        try:
            request = msgspec.json.decode(note.data, type=StoreToolCall)
        except (ValueError, RecursionError, msgspec.DecodeError):
            return StoreToolResult("", False, "")
        try:
            tool = msgspec.convert(request.arguments, _TOOLS[request.tool])
        except (KeyError, msgspec.ValidationError) as error:
            return StoreToolResult(request.call, False, f"{request.tool[:40]}: {error}")
        if isinstance(tool, Roster):  # it may be asked often, and changes nothing
            roster = await children.roster(self._store, agent_id, self._home.outputs(agent_id))
            return StoreToolResult(request.call, True, roster)

        def commit(db: Transaction, ok: bool, effect: Effect) -> StoreToolResult:
            if note.number <= db.last_note(agent_id, incarnation):
                return _earlier_result(db, agent_id, request.call)
            about = _parent(db, agent_id, note.message, runtime).subject if ok else db.agent(agent_id)
            output = effect(db)
            if about:
                db.emit(about, e.ToolFinished(request.call, tool.name, self._store_tools.mask(hint(tool)), ok, output))
            db.mark_noted(agent_id, incarnation, note.number)
            return StoreToolResult(request.call, ok, output)

        try:
            parent = await self._store.read(lambda db: _parent(db, agent_id, note.message, runtime))
            effect = await self._store_tools.prepare(parent, tool)
            return await self._store.write(lambda db: commit(db, True, effect))
        except RoostError as error:
            if error.code == "disk_full":
                raise
            refusal = error.message
        return await self._store.write(lambda db: commit(db, False, lambda _: refusal))


def _parent(db: Queries, agent_id: str, message_id: str | None, runtime: str) -> Parent:
    agent, message = db.agent(agent_id), db.message(message_id or "")
    if not agent or agent.halted:
        raise RoostError("conflict", "the agent has been stopped")
    is_in_turn = message and message.agent_id == agent_id and not (message.ended_at or message.between_turns)
    if message_id and not is_in_turn:
        raise RoostError("conflict", "the message that this was for has ended")
    parent = Parent.of_message(message) if message else Parent(agent_id, agent.name, agent.resolved)
    if parent.resolved.spec.runtime != runtime:  # or a child would get the rights that it is only about to have
        raise RoostError("conflict", "the agent's runtime has been changed; stop it and start it first")
    return parent


def _earlier_result(db: Queries, agent_id: str, call: str) -> StoreToolResult:
    """Returns the logged result of a call that the last supervisor ran, but died before answering."""
    for event in db.events_backwards(agent_id, None, [e.ToolFinished]):
        if isinstance(done := event.payload, e.ToolFinished) and done.call == call:
            return StoreToolResult(call, done.ok, done.output)
    return StoreToolResult(call, False, "it was carried out or refused earlier, and there is no record of which")
