"""Messages, their receipts and the log."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct

from roost.api.http.access import refusal
from roost.api.http.paging import PageQuery
from roost.api.http.routing import After, Environ, EventPages, Key, MessageText, Name, Natural, Timeout, WithSpec, route
from roost.core.names import MAIN_CHAT
from roost.core.spec import Count
from roost.core.views import Entry, Receipt, Token, Upload
from roost.supervisor.app import Supervisor
from roost.supervisor.fleet.inbox import IncomingMessage
from roost.supervisor.log import lookup
from roost.supervisor.log.feed import Follower
from roost.supervisor.log.transcript import read_transcript


class Cancellation(Struct):
    """Whether to cancel queued messages too."""

    queued: bool = False


@route("POST", "/api/agents/{name}/cancel")
async def cancel_agent(supervisor: Supervisor, name: str, body: Cancellation) -> list[Receipt]:
    """Cancel the current message of each chat; with `queued`, those behind it too."""
    return await supervisor.inbox.cancel_agent(name, queued_too=body.queued)


class _TranscriptQuery(Struct):
    last: Natural | None = None
    chat: str | None = None
    tools: bool = False
    peek: bool = False


@route("GET", "/api/agents/{name}/messages", scopes=("read", "mcp"))
async def read_messages(
    supervisor: Supervisor, name: str, query: _TranscriptQuery, caller: Token, page: PageQuery
) -> list[Entry]:
    """Read the conversation. Unless you `peek`, ask for a page or may only read, this marks it read."""
    peek = query.peek or not page.is_whole or caller.scope == "read"
    return await read_transcript(supervisor.store, name, chat=query.chat, last=query.last, tools=query.tools, peek=peek)


class NewMessage(Struct):
    """A message to queue."""

    text: MessageText
    key: Key | None = None
    chat: str = MAIN_CHAT
    attachments: tuple[Upload, ...] = ()
    after: After = ()
    steer: Annotated[bool, Meta(description="Reach the running turn at its next step, ahead of the queue.")] = False
    create: Annotated[dict[str, Any] | None, Meta(description="Spec fields to create a missing agent with.")] = None
    environ: Environ = None


@route("POST", "/api/agents/{name}/messages", 202, scopes=("send",))
async def send_message(supervisor: Supervisor, name: str, body: NewMessage, caller: Token) -> Receipt:
    """Queue a message. The same key and text give the first receipt again."""
    incoming = IncomingMessage(body.text, body.key, body.attachments, body.chat, body.steer, body.after)
    if caller.scope == "full":
        return await supervisor.inbox.send(name, incoming, body.create, body.environ)
    if body.create is not None and not await supervisor.store.read(lambda db: db.agent_named(name)):
        raise refusal(caller, "creating an agent")
    await _check_targets(supervisor, caller, body.after)
    return await supervisor.inbox.send(name, incoming._replace(may_change=False), None, None)


async def _check_targets(supervisor: Supervisor, caller: Token, targets: Sequence[str]) -> None:
    """Let a `send` token name only messages, whose ids only their senders know.

    An agent's name would lead to the replies that others got.
    """
    if caller.scope != "send" or not targets:
        return
    if not await supervisor.store.read(lambda db: all(lookup.is_message_id(db, target) for target in targets)):
        raise refusal(caller, "naming an agent instead of a message's id")


class NewTask(WithSpec):
    """A first message, and any fields of the new agent's spec."""

    text: Annotated[str, Meta(description="With `issue`, it is optional.", examples=["Fix the failing test."])] = ""
    issue: Annotated[Count | None, Meta(description="Take the task from this issue on the forge of `dir`.")] = None
    name: Name | None = None
    key: Key | None = None
    attachments: tuple[Upload, ...] = ()
    after: After = ()
    environ: Environ = None


@route("POST", "/api/tasks", 202)
async def spawn(supervisor: Supervisor, body: NewTask) -> Receipt:
    """Create an agent and queue its first message, in one commit. The key is unique in the fleet."""
    incoming = IncomingMessage(body.text, body.key, body.attachments, after=body.after)
    if body.issue:
        environ = supervisor.environments.or_default(body.environ)
        task, warnings = await supervisor.pulls.task_from_issue(body.issue, body.spec.get("dir"), environ)
        incoming = incoming._replace(text=f"{task}\n\n{body.text}".strip(), warnings=warnings)
    return await supervisor.inbox.spawn(incoming, body.name, body.spec, body.environ)


class ReceiptQuery(Struct):
    """How long to wait for a message to end."""

    wait: Timeout = 0


@route("GET", "/api/messages/{id}", scopes=("read", "send", "mcp"))
async def get_message(supervisor: Supervisor, id: str, query: ReceiptQuery) -> Receipt:
    """Fetch a receipt, after waiting up to `wait` seconds for the message to end."""
    await supervisor.store.read(lambda db: lookup.message(db, id))
    (receipt,) = await supervisor.waiter.wait([id], first=False, finished=True, timeout=query.wait)
    return receipt


@route("POST", "/api/messages/{id}/cancel")
async def cancel_message(supervisor: Supervisor, id: str) -> Receipt:
    """Cancel one message. One that has ended keeps its status."""
    return await supervisor.inbox.cancel_message(id)


class Retrying(Struct):
    """What to retry."""

    targets: Annotated[list[str], Meta(description="Names of agents and ids of messages.")] = []
    group: Annotated[str | None, Meta(description="Instead of targets: every agent of this group.")] = None


@route("POST", "/api/retry")
async def retry(supervisor: Supervisor, body: Retrying) -> list[Receipt]:
    """Run what has failed again, with the dependants that it cancelled, and try at once what waits for a service."""
    return await supervisor.inbox.retry(body.targets, body.group)


class Waiting(Struct):
    """What to wait for, and for how long."""

    targets: Annotated[list[str], Meta(description="Names of agents and ids of messages.")]
    any: bool = False
    finished: bool = False
    timeout: Timeout | None = None
    outages: Annotated[bool, Meta(description="Also return as soon as one waits for a model's service.")] = False


@route("POST", "/api/wait", waits=True, scopes=("read", "send", "mcp"))
async def wait(supervisor: Supervisor, body: Waiting, caller: Token) -> list[Receipt]:
    """Wait until all targets, or `any`, have ended or (unless `finished`) need a person."""
    await _check_targets(supervisor, caller, body.targets)
    return await supervisor.waiter.wait(
        body.targets, first=body.any, finished=body.finished, timeout=body.timeout, outages=body.outages
    )


class _EventsQuery(Struct):
    after: Natural = 0
    agent: str | None = None
    message: str | None = None
    follow: bool = True
    deltas: bool = False


@route("GET", "/api/events")
async def events(supervisor: Supervisor, query: _EventsQuery) -> EventPages:
    """Stream the log as server-sent events, from `after` or the Last-Event-ID header."""
    agent_id, message = await supervisor.store.read(
        lambda db: (
            None if query.agent is None else lookup.agent(db, query.agent).id,
            None if query.message is None else lookup.message(db, query.message),
        )
    )
    follower = Follower(supervisor.store, supervisor.feed, query.after, agent_id, message, query.deltas)
    return follower.pages(follow=query.follow)
