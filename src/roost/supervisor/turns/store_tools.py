"""The tools that only change the store, such as `spawn` and `cron`."""

from collections.abc import Awaitable, Callable, Collection

import msgspec

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.plans import PlanStep
from roost.core.text import one_line
from roost.core.timing import described, shown, zone
from roost.core.tools import (
    CancelChild,
    Cron,
    Delegate,
    GiveUp,
    HostedTool,
    ListChildren,
    Message,
    MessageChild,
    Plan,
    SearchHistory,
    Spawn,
    StoreTool,
)
from roost.core.views import Found, Schedule
from roost.credentials.redactor import Redactor
from roost.store.transaction import Transaction
from roost.supervisor.log import lookup, schedule_runs
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.turns import children
from roost.supervisor.turns.children import Parent
from roost.system.time_zone import zone_for

Effect = Callable[[Transaction], str]  # changes the store, and returns the tool's output
Recall = Callable[[str, str, Collection[str], str | None], Awaitable[Found]]  # see `Search.recall`


class StoreTools:
    """Turns a call of a store tool into a function to run in the transaction that logs its result."""

    def __init__(self, resolver: SpecResolver, redactor: Redactor, recall: Recall) -> None:
        self._recall = recall
        self._resolver = resolver
        self.mask = redactor.mask

    async def prepare(self, parent: Parent, tool: StoreTool | HostedTool) -> Effect:
        """Masks and checks the call, and returns its effect. Either step may raise RoostError for the model to read."""
        match msgspec.json.decode(self.mask(msgspec.json.encode(tool).decode()), type=type(tool)):
            case Message(text):
                return lambda db: _send_message(db, parent, text)
            case GiveUp(reason):
                return lambda db: _give_up(db, parent, reason)
            case Delegate() as request:
                child = await children.resolve_child(self._resolver, parent, request)
                return lambda db: children.spawn(db, parent, child)
            case Spawn() as request:
                child = await children.resolve_child(self._resolver, parent, request)
                then = "Its result will come as a new message, once this turn is over."
                return lambda db: f"Started {children.spawn(db, parent, child)}. {then}"
            case ListChildren(name):
                return lambda db: children.list_children(db, parent, name)
            case MessageChild() as note:
                return lambda db: children.message_child(db, parent, note)
            case CancelChild(name):
                return lambda db: children.cancel_child(db, parent, name)
            case Plan(steps):
                return lambda db: _set_plan(db, parent, steps)
            case SearchHistory(query):
                chats = parent.resolved.spec.chats_of_its_person(parent.chat or MAIN_CHAT)
                found = await self._recall(query, parent.agent_id, chats, parent.message_id)
                return lambda db: _describe_hits(found, parent)
            case Cron() as cron:
                return lambda db: _cron(db, parent, cron)
        raise AssertionError(tool)


def _send_message(db: Transaction, parent: Parent, text: str) -> str:
    limits.check_message(text)
    if not parent.message_id:
        raise RoostError("conflict", "nobody has sent a message that this could be an answer to")
    db.emit(parent.subject, e.MessageTold(text))
    return "Sent. Do not repeat it."


def _give_up(db: Transaction, parent: Parent, reason: str) -> str:
    limits.check_message(reason)
    if not parent.message_id:
        raise RoostError("conflict", "no message is under way, so there is nothing to fail; tell the user instead")
    db.emit(parent.subject, e.MessageGivenUp(reason))
    return "The task counts as failed. Do no more for it, and end your turn."


def _set_plan(db: Transaction, parent: Parent, steps: tuple[PlanStep, ...]) -> str:
    db.emit(parent.subject, e.PlanSet(steps))
    return f"Kept; {sum(step.status == 'done' for step in steps)} of {len(steps)} steps are done."


def _describe_hits(found: Found, parent: Parent) -> str:
    local, speakers = zone_for(parent.resolved), {"message": "The user", "reply": "You"}
    lines = [f"[{shown(hit.time, local)}] {speakers[hit.kind]}: {hit.excerpt}" for hit in found.hits]
    if found.more:
        lines.append("[There are older passages; add a word to narrow them down.]")
    if found.indexing:
        lines.append("[Recent conversations have yet to be indexed; try again in a moment.]")
    return "\n\n".join(lines) or "Nothing has all of those words. Try fewer, or others."


def _cron(db: Transaction, parent: Parent, cron: Cron) -> str:
    chat = parent.chat or MAIN_CHAT
    if cron.action == "add":
        when = schedule_runs.When(cron.cron, cron.every, cron.at, cron.tz, cron.quiet)
        return (
            f"Added {_describe_schedule(schedule_runs.add(db, lookup.agent(db, parent.agent), chat, cron.text, when))}"
        )
    if cron.action == "remove":
        schedule = schedule_runs.find_from(db, parent.agent_id, parent.resolved.spec, chat, cron.id)
        return f"Removed {schedule_runs.remove(db, schedule).id}."
    schedules = schedule_runs.seen_from(db, parent.agent_id, parent.resolved.spec, chat)
    return "\n".join(_describe_schedule(schedule_runs.view(row)) for row in schedules) or "There are no schedules."


def _describe_schedule(schedule: Schedule) -> str:
    when = described(schedule.cron, schedule.every) + (", quiet" if schedule.quiet else "")
    due = f"next on {shown(schedule.next_run, zone(schedule.tz))}" if schedule.next_run else "paused"
    return f"{schedule.id} ({when}; {due}; chat {schedule.chat}): {one_line(schedule.text, 200)}"
