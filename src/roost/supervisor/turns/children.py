"""What a parent may do with its children: spawn, message, cancel and list them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from roost.core import events as e
from roost.core import kinds, limits
from roost.core.classes import ClassName
from roost.core.errors import RoostError, suggest
from roost.core.hosts import HostList
from roost.core.names import MAIN_CHAT, check_name, new_id
from roost.core.parsing import check_keys
from roost.core.policy import SetBy
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec, fields_set_by
from roost.core.text import clipped, one_line
from roost.core.tools import TOOLS, Delegate, Exec, MessageChild, Spawn
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.log import endings, posting, replies
from roost.supervisor.specs.resolver import SpecResolver

_MAX_LISTED = 200


class Parent(NamedTuple):
    """The agent that calls a tool, and the message, if any, to which its children's results will go."""

    agent_id: str
    agent: str
    resolved: ResolvedSpec
    message_id: str | None = None
    chat: str | None = None

    @classmethod
    def of_message(cls, message: MessageRow) -> "Parent":
        return cls(message.agent_id, message.agent, message.resolved, message.id, message.chat)

    @property
    def subject(self) -> Subject:
        return Subject(self.agent_id, self.agent, self.message_id, self.chat)


class NewChild(NamedTuple):
    """A child whose spec has been resolved, but which is not in the store yet."""

    id: str
    resolved: ResolvedSpec
    request: Spawn | Delegate


async def resolve_child(resolver: SpecResolver, parent: Parent, request: Spawn | Delegate) -> NewChild:
    """Checks a request for a child, and resolves the child's spec from its parent's."""
    resolved = parent.resolved
    limits.check_message(request.task)
    if request.child:
        check_name(request.child)
    if isinstance(request, Delegate):
        fields = _delegated_fields(request.spec, resolved.spec)
    elif (
        kinds.traits_of(request.kind).runs_in_worker
        and resolved.spec.tools is not None
        and Exec.name not in resolved.spec.tools
    ):
        raise RoostError("invalid_input", "another program could run commands, and you may not; spawn a builtin one")
    else:
        fields = {name: value for name in ("kind", "program", "model") if (value := getattr(request, name))}
    child_id, given = new_id("a"), {"description": one_line(request.task, 100), **fields}
    child = await resolver.child(child_id, parent.agent_id, resolved, given)
    # The child's file is mounted for it, so a link that the parent has put in place of its own must not be followed.
    if resolved.spec.isolated and _file_of(child.spec) not in (None, _file_of(resolved.spec)):
        raise RoostError("conflict", "in isolation, a child's class must be in its parent's file, with no link to it")
    return NewChild(child_id, child, request)


def spawn(db: Transaction, parent: Parent, child: NewChild) -> str:
    """Creates the child, queues its task, and returns its name."""
    if len(db.ancestors(parent.agent_id)) >= limits.CHILD_DEPTH:
        raise RoostError("too_large", f"children may be at most {limits.CHILD_DEPTH} deep; do this yourself")
    wanted = child.request.child
    name = wanted if wanted and not db.agent_named(wanted) else posting.unused_name(db, wanted or child.request.task)
    db.emit(Subject(child.id, name), e.AgentCreated(child.resolved, parent.agent_id))
    _queue_task(db, parent, Subject(child.id, name), child.request.task)
    return name


def message_child(db: Transaction, parent: Parent, request: MessageChild) -> str:
    limits.check_message(request.text)
    child = _child(db, parent, request.child)
    if _has_more_rights(child.resolved.spec, parent.resolved.spec) or _has_more_access(child.resolved, parent.resolved):
        raise RoostError("conflict", f"{child.name} may do more than you now may; spawn another")
    steer = request.steer and not child.resolved.spec.kind_traits.runs_in_worker
    _queue_task(db, parent, Subject.of(child), request.text, steer=steer)
    return f"Queued, but a person has stopped {child.name}." if child.stopped else f"Sent to {child.name}."


def cancel_child(db: Transaction, parent: Parent, name: str) -> str:
    child = _child(db, parent, name)
    tasks = [task for task in db.open_messages(child.id) if task.parent_id or not parent.message_id]
    for task in tasks:
        endings.cancel(db, task.id, f"cancelled by {parent.agent}", by=parent.message_id)
    return f"Cancelled the work of {child.name}." if tasks else f"{child.name} has nothing to cancel."


def list_children(db: Queries, parent: Parent, name: str) -> str:
    if name:
        return _describe(db, _child(db, parent, name), 8 * limits.RESULT_EDGE_BYTES)
    children = _children_of(db, parent)[-_MAX_LISTED:]
    return "\n".join(one_line(_describe(db, child, 10**6), 150) for child in children) or "You have no children."


async def roster(store: Store, agent_id: str, outputs: str) -> str:
    """Returns each child's name, and the status, reply and error of its latest task, as JSON.

    A model, unlike a Python agent, also gets what each open task waits on.
    """

    def read(db: Queries) -> tuple[list[str], str]:
        listed = db.children(agent_id)[-_MAX_LISTED:]
        tasks = {child.name: db.last_open(child.id) or db.message(child.last_ended or "") for child in listed}
        results = replies.for_code(db, (task.id for task in tasks.values() if task), outputs)
        is_code = (agent := db.agent(agent_id)) is not None and agent.kind_traits.program == "class"
        rows: list[tuple[str | None, ...]] = []
        cut = []
        for name, task in tasks.items():
            if not (task and (result := results.get(task.id))):
                head = db.head(task.agent_id, task.chat) if task and not is_code else None
                row = (name, task.status if task else "idle", None, None)
                rows.append((*row, head.blocked_on) if head else row)
                continue
            reply = result.reply
            if reply and not is_code:
                reply = replies.for_a_model(db, task.id, limits.CHILD_RESULT_CHARS, outputs)
            if reply != result.reply or result.status != task.status:
                cut.append(task.id)
            rows.append((name, result.status, reply, result.error))
        return cut, msgspec.json.encode(rows).decode()

    cut, listing = await store.read(read)
    await replies.save(store, cut, outputs)
    return listing


def _delegated_fields(fields: Mapping[str, Any], parent: Spec) -> dict[str, Any]:
    """Checks and completes a child's fields. A Python child is a class from its parent's module, or a blueprint."""
    if forbidden := (fields.keys() & Spec.__struct_fields__).difference(fields_set_by(SetBy.PARENT)):
        raise RoostError("invalid_input", f"{min(forbidden)}: a child has its parent's; leave it out")
    check_keys(fields, fields_set_by(SetBy.PARENT))
    given = {name: value for name, value in fields.items() if value is not None}
    kind = given.get("kind")
    wants_a_class = "program" in given if kind is None else kinds.traits_of(str(kind)).program == "class"
    if not wants_a_class and not ("program" in given and "blueprint" in given):
        return given
    params = given.get("params", {})
    if "blueprint" in given or parent.kind_traits.program != "class" or not isinstance(params, dict):
        raise RoostError(
            "invalid_input", "give a class from the agent's own module with a dict of params, or a blueprint"
        )
    own = ClassName.parse(parent.program or "")
    if not (name := str(given.get("program", own.name))).isidentifier():
        raise RoostError("invalid_input", f"program: give a class from {own.source}, or use a blueprint")
    inherited = {"blueprint": parent.blueprint} if parent.blueprint else {}
    program = f"{own.source}:{name}"
    return given | inherited | {"kind": parent.kind, "program": program, "params": parent.params | params}


def _file_of(spec: Spec) -> str | None:
    """Returns the file of a Python agent's class, or None if the class is in a module or a blueprint."""
    source = ClassName.parse(spec.program or "").source if spec.kind_traits.program == "class" else ""
    return source if source.startswith("/") else None


def _queue_task(db: Transaction, parent: Parent, child: Subject, text: str, *, steer: bool = False) -> None:
    open_count = len(db.open_tasks(parent.message_id)) if parent.message_id else db.count_open_below(parent.agent_id)
    if open_count >= limits.OPEN_CHILDREN:
        raise RoostError("too_large", f"at most {limits.OPEN_CHILDREN} tasks may be out at once; wait for results")
    posting.post(db, child, e.MessageQueued(text, steer=steer, parent=parent.message_id))


def _has_more_rights(child: Spec, parent: Spec) -> bool:
    """Whether the child has a looser approval mode than its parent, or tools that its parent lacks."""
    rank = ("readonly", "ask", "auto").index
    listed = TOOLS if child.tools is None else child.tools
    child_tools = {Exec.name} if child.program else set(listed)
    has_other_tools = parent.tools is not None and not child_tools <= set(parent.tools)
    return rank(child.approval) > rank(parent.approval) or has_other_tools


def _has_more_access(child: ResolvedSpec, parent: ResolvedSpec) -> bool:
    """Whether the child has secrets, files or a network that its parent lacks."""
    theirs, ours = child.spec, parent.spec
    if not set(theirs.secrets) <= set(ours.secrets):
        return True
    sees_no_more = theirs.isolated and child.root == parent.root and set(theirs.mounts) <= set(ours.mounts)
    reaches_no_more = ours.has_host_network or not theirs.has_network
    if ours.uses_proxy and theirs.uses_proxy:
        reaches_no_more = HostList(ours.allow_hosts).includes(HostList(theirs.allow_hosts))
    return ours.isolated and not (sees_no_more and reaches_no_more)


def _child(db: Queries, parent: Parent, name: str) -> AgentRow:
    if (child := db.agent_named(name)) and child.parent_id == parent.agent_id and _is_seen_by(db, parent, child):
        return child
    advice = suggest(name, [child.name for child in _children_of(db, parent)], "list_children names them")
    raise RoostError("not_found", f"you have no child {name[:80]!r}; {advice}")


def _children_of(db: Queries, parent: Parent) -> list[AgentRow]:
    return [child for child in db.children(parent.agent_id) if _is_seen_by(db, parent, child)]


def _is_seen_by(db: Queries, parent: Parent, child: AgentRow) -> bool:
    """Whether the child was spawned from a chat that shares this one's memory. Its task may be someone else's."""
    task, spec = db.first_message(child.id), parent.resolved.spec
    asked = db.message(task.parent_id or "") if task else None
    return spec.memory_of(asked.chat if asked else MAIN_CHAT) == spec.memory_of(parent.chat or MAIN_CHAT)


def _describe(db: Queries, child: AgentRow, max_chars: int) -> str:
    if heads := db.heads(child.id):
        head = heads[0]
        held = "stopped by a person" if child.stopped else head.blocked and f"waiting on {head.blocked_on}"
        return f"{child.name}: {held or head.status}"
    last = db.message(child.last_ended or "")
    if not (last and last.ended_seq):
        return f"{child.name}: idle"
    ended = db.data_at(last.ended_seq, e.MessageEnded)
    text = "\n".join(filter(None, (ended.error, ended.reply)))
    shown = clipped(text, max_chars, "its report to you names a file with the whole")
    return f"{child.name}: ended {ended.status}\n{shown}"
