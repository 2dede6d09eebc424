"""Children: what a parent may do with them."""

import msgspec

from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError, suggest
from roost.core.names import check_name, new_id
from roost.core.spec import Spec
from roost.core.text import clipped, one_line
from roost.core.tools import TOOLS, Exec, MessageChild, Spawn
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.transaction import Subject, Transaction
from roost.supervisor import endings, posting
from roost.supervisor.settings import Settings

_LISTED = 200


class NewChild(msgspec.Struct, frozen=True):
    id: str
    setup: e.Setup
    order: Spawn


async def plan_child(settings: Settings, parent: MessageRow, order: Spawn) -> NewChild:
    setup = parent.setup
    limits.check_message(order.task)
    if order.child:
        check_name(order.child)
    if order.kind != "builtin" and setup.spec.tools is not None and Exec.name not in setup.spec.tools:
        raise RoostError("invalid_input", "another program could run commands, and you may not; spawn a builtin one")
    child_id = new_id("a")
    fields = {"kind": order.kind, "program": order.program, "model": order.model}
    given = {"description": one_line(order.task, 100), **{name: value for name, value in fields.items() if value}}
    return NewChild(child_id, await settings.child_setup(child_id, parent.agent_id, setup, given), order)


def spawn(db: Transaction, parent: MessageRow, child: NewChild) -> str:
    if len(db.ancestors(parent.agent_id)) >= limits.CHILD_DEPTH:
        raise RoostError("too_large", f"children may be at most {limits.CHILD_DEPTH} deep; do this yourself")
    wanted = child.order.child
    name = wanted if wanted and not db.agent_named(wanted) else posting.unused_name(db, wanted or child.order.task)
    db.emit(Subject(child.id, name), e.AgentCreated(child.setup, parent.agent_id))
    _give(db, parent, Subject(child.id, name), child.order.task)
    return f"Started {name}. Its result will come as a new message, once this turn is over."


def message_child(db: Transaction, parent: MessageRow, order: MessageChild) -> str:
    limits.check_message(order.text)
    child = _child(db, parent, order.child)
    if _may_do_more(child.setup.spec, parent.setup.spec) or _reaches_further(child.setup, parent.setup):
        raise RoostError("conflict", f"{child.name} may do more than you now may; spawn another")
    _give(db, parent, Subject.of(child), order.text, steer=order.steer and child.setup.endpoint is not None)
    return f"Queued, but a person has stopped {child.name}." if child.stopped else f"Sent to {child.name}."


def cancel_child(db: Transaction, parent: MessageRow, name: str) -> str:
    child = _child(db, parent, name)
    tasks = [task for task in db.open_messages(child.id) if task.parent_id]
    for task in tasks:
        endings.cancel(db, task.id, f"cancelled by {parent.agent}", by=parent.id)
    return f"Cancelled the work of {child.name}." if tasks else f"{child.name} has nothing to cancel."


def list_children(db: Queries, parent: MessageRow, name: str) -> str:
    if name:
        return _describe(db, _child(db, parent, name), 8 * limits.RESULT_EDGE_BYTES)
    children = db.children(parent.agent_id)[-_LISTED:]
    return "\n".join(one_line(_describe(db, child, 10**6), 150) for child in children) or "You have no children."


def _give(db: Transaction, parent: MessageRow, child: Subject, text: str, *, steer: bool = False) -> None:
    if len(db.open_tasks(parent.id)) >= limits.OPEN_CHILDREN:
        raise RoostError("too_large", f"at most {limits.OPEN_CHILDREN} tasks may be out at once; wait for results")
    posting.post(db, child, e.MessageQueued(text, steer=steer, parent=parent.id))


def _may_do_more(child: Spec, parent: Spec) -> bool:
    rank = ("readonly", "ask", "auto").index
    theirs = [Exec.name] if child.program else TOOLS if child.tools is None else child.tools
    has_other_tools = parent.tools is not None and not set(theirs) <= set(parent.tools)
    return rank(child.approval) > rank(parent.approval) or has_other_tools


def _reaches_further(child: e.Setup, parent: e.Setup) -> bool:
    theirs, ours = child.spec, parent.spec
    if not set(theirs.secrets) <= set(ours.secrets):
        return True
    sees_no_more = theirs.isolated and child.root == parent.root and set(theirs.mounts) <= set(ours.mounts)
    return ours.isolated and not (sees_no_more and theirs.has_network <= ours.has_network)


def _child(db: Queries, parent: MessageRow, name: str) -> AgentRow:
    if (child := db.agent_named(name)) and child.parent_id == parent.agent_id:
        return child
    advice = suggest(name, [child.name for child in db.children(parent.agent_id)], "list_children names them")
    raise RoostError("not_found", f"you have no child {name[:80]!r}; {advice}")


def _describe(db: Queries, child: AgentRow, most: int) -> str:
    for head in db.heads(child.id)[:1]:
        held = "stopped by a person" if child.stopped else head.blocked and f"waiting on {head.blocked_on}"
        return f"{child.name}: {held or head.status}"
    last = db.message(child.last_ended or "")
    if not (last and last.ended_seq):
        return f"{child.name}: idle"
    ended = db.fact_at(last.ended_seq, e.MessageEnded)
    return f"{child.name}: ended {ended.status}\n" + clipped("\n".join(filter(None, (ended.error, ended.reply))), most)
