"""The routes. Each only passes its arguments on."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from roost.api.routing import Size, StateReport, WithSpec, route
from roost.core import limits
from roost.core.names import MAIN_CHAT
from roost.core.secrets import Secret
from roost.core.snapshots import Restored, Snapshot
from roost.core.trees import Diff
from roost.core.views import (
    AgentInfo,
    Cost,
    Entry,
    Merge,
    Receipt,
    Request,
    Schedule,
    Screen,
    Status,
    Trashed,
    Upload,
    Why,
)
from roost.store.rows import EventRow
from roost.supervisor import lookup
from roost.supervisor.costs import Breakdown, read_costs
from roost.supervisor.feed import Follower
from roost.supervisor.hosting.terminals import Viewer
from roost.supervisor.inbox import Letter
from roost.supervisor.merges import MergeOrder
from roost.supervisor.schedules import When
from roost.supervisor.supervisor import Supervisor
from roost.supervisor.transcript import read_transcript

Environ = Annotated[
    dict[str, str] | None,
    Meta(description="The caller's environment: the source of keys, base URLs and PATH. Default: the supervisor's."),
]
Timeout = Annotated[float, Meta(ge=0, le=limits.DURATION_S)]
Natural = Annotated[int, Meta(ge=0, le=2**53)]
After = Annotated[tuple[str, ...], Meta(description="Agents or messages that have to end ok first.")]
EventPages = AsyncGenerator[list[EventRow], None]


class Caller(Struct):
    environ: Environ = None


@route("GET", "/api/status")
async def status(supervisor: Supervisor) -> Status:
    """Describe the supervisor."""
    return supervisor.status()


@route("POST", "/api/keys")
async def offer_keys(supervisor: Supervisor, body: Caller) -> Status:
    """Hand over the provider keys that are in an environment. They are held in memory only."""
    await supervisor.settings.take_keys(body.environ or {})
    await supervisor.secrets.take_password(body.environ or {})
    return supervisor.status()


@route("POST", "/api/restart", 202)
async def restart(supervisor: Supervisor, body: Caller) -> Status:
    """Replace the supervisor. Keys are handed over and workers go on."""
    await supervisor.request_restart(body.environ)
    return supervisor.status()


@route("POST", "/api/down", 202)
async def down(supervisor: Supervisor) -> Status:
    """Stop the supervisor and all workers. Open messages go on when it next starts."""
    supervisor.request_exit("down")
    return supervisor.status()


class InGroup(Struct):
    group: str | None = None


@route("GET", "/api/agents")
async def list_agents(supervisor: Supervisor, query: InGroup) -> list[AgentInfo]:
    """List agents, oldest first."""
    return await supervisor.statuses.agents(query.group)


class NewAgent(WithSpec):
    name: str
    environ: Environ = None


@route("POST", "/api/agents", 201)
async def create_agent(supervisor: Supervisor, body: NewAgent) -> AgentInfo:
    """Create an agent. With no `dir`, it gets a directory of its own."""
    return await supervisor.agents.create(body.name, body.spec, body.environ)


class ByPrefix(Struct):
    prefix: bool = False


@route("GET", "/api/agents/{name}")
async def get_agent(supervisor: Supervisor, name: str, query: ByPrefix) -> AgentInfo:
    """Describe an agent. With `prefix`, the unique beginning of a name will do."""
    return await supervisor.statuses.agent(name, prefix=query.prefix)


class Changes(WithSpec):
    environ: Environ = None


@route("PATCH", "/api/agents/{name}")
async def change_agent(supervisor: Supervisor, name: str, body: Changes) -> AgentInfo:
    """Change spec fields, from the next turn on. Null resets one."""
    return await supervisor.agents.change(name, body.spec, body.environ)


@route("DELETE", "/api/agents/{name}")
async def remove_agent(supervisor: Supervisor, name: str) -> AgentInfo:
    """Cancel an agent's open messages and move it to the trash."""
    return (await supervisor.agents.remove(lambda db: [lookup.agent(db, name)]))[0]


@route("GET", "/api/agents/{name}/why")
async def explain_agent(supervisor: Supervisor, name: str) -> Why:
    """List the reports behind an agent's state."""
    return await supervisor.statuses.why(name)


@route("POST", "/api/agents/{name}/stop")
async def stop_agent(supervisor: Supervisor, name: str) -> AgentInfo:
    """Cancel what is running and end the worker's process tree. Queued messages stay queued."""
    return (await supervisor.agents.stop(lambda db: [lookup.agent(db, name)]))[0]


@route("POST", "/api/groups/{group}/stop")
async def stop_group(supervisor: Supervisor, group: str) -> list[AgentInfo]:
    """Stop every agent of a group at once."""
    return await supervisor.agents.stop(lambda db: db.agents(group))


@route("DELETE", "/api/groups/{group}")
async def remove_group(supervisor: Supervisor, group: str) -> list[AgentInfo]:
    """Move every agent of a group to the trash at once."""
    return await supervisor.agents.remove(lambda db: db.agents(group))


@route("POST", "/api/agents/{name}/start")
async def start_agent(supervisor: Supervisor, name: str) -> AgentInfo:
    """Let a stopped agent go on, and try a refused key again."""
    return await supervisor.agents.start(name)


class Cancellation(Struct):
    queued: bool = False


@route("POST", "/api/agents/{name}/cancel")
async def cancel_agent(supervisor: Supervisor, name: str, body: Cancellation) -> list[Receipt]:
    """Cancel the current message of each chat; with `queued`, those behind it too."""
    return await supervisor.inbox.cancel_agent(name, queued_too=body.queued)


class Reading(Struct):
    last: Natural | None = None
    chat: str | None = None
    tools: bool = False
    peek: bool = False


@route("GET", "/api/agents/{name}/messages")
async def read_messages(supervisor: Supervisor, name: str, query: Reading) -> list[Entry]:
    """Read the conversation and, unless `peek`, mark it read."""
    return await read_transcript(
        supervisor.store, name, chat=query.chat, last=query.last, tools=query.tools, peek=query.peek
    )


class NewMessage(Struct):
    text: str
    key: str | None = None
    chat: str = MAIN_CHAT
    attachments: tuple[Upload, ...] = ()
    after: After = ()
    steer: Annotated[bool, Meta(description="Reach the running turn at its next step, ahead of the queue.")] = False
    create: Annotated[dict[str, Any] | None, Meta(description="Spec fields to create a missing agent with.")] = None
    environ: Environ = None


@route("POST", "/api/agents/{name}/messages", 202)
async def send_message(supervisor: Supervisor, name: str, body: NewMessage) -> Receipt:
    """Queue a message. The same key and text give the first receipt again."""
    letter = Letter(body.text, body.key, body.attachments, body.chat, body.steer, body.after)
    return await supervisor.inbox.send(name, letter, body.create, body.environ)


class NewTask(WithSpec):
    text: str
    name: str | None = None
    key: str | None = None
    attachments: tuple[Upload, ...] = ()
    after: After = ()
    environ: Environ = None


@route("POST", "/api/tasks", 202)
async def spawn(supervisor: Supervisor, body: NewTask) -> Receipt:
    """Create an agent and queue its first message, in one commit. The key is unique in the fleet."""
    return await supervisor.inbox.spawn(
        Letter(body.text, body.key, body.attachments, after=body.after), body.name, body.spec, body.environ
    )


class Patience(Struct):
    wait: Timeout = 0


@route("GET", "/api/messages/{id}")
async def get_message(supervisor: Supervisor, id: str, query: Patience) -> Receipt:
    """Fetch a receipt, after waiting up to `wait` seconds for the message to end."""
    await supervisor.store.read(lambda db: lookup.message(db, id))
    (receipt,) = await supervisor.statuses.wait([id], first=False, finished=True, timeout=query.wait)
    return receipt


@route("POST", "/api/messages/{id}/cancel")
async def cancel_message(supervisor: Supervisor, id: str) -> Receipt:
    """Cancel one message. One that has ended keeps its status."""
    return await supervisor.inbox.cancel_message(id)


class Waiting(Struct):
    targets: Annotated[list[str], Meta(description="Names of agents and ids of messages.")]
    any: bool = False
    finished: bool = False
    timeout: Timeout | None = None


@route("POST", "/api/wait", waits=True)
async def wait(supervisor: Supervisor, body: Waiting) -> list[Receipt]:
    """Wait until all targets, or `any`, have ended or (unless `finished`) need a person."""
    return await supervisor.statuses.wait(body.targets, first=body.any, finished=body.finished, timeout=body.timeout)


@route("GET", "/api/requests")
async def list_requests(supervisor: Supervisor) -> list[Request]:
    """List open approvals and questions, oldest first."""
    return await supervisor.requests.open()


class Approval(Struct):
    always: bool = False


@route("POST", "/api/requests/{id}/approve")
async def approve(supervisor: Supervisor, id: str, body: Approval) -> Request:
    """Let a call run. With `always`, the request's pattern joins the agent's `allow`."""
    return await supervisor.requests.decide(id, "approved", always=body.always)


class Denial(Struct):
    reason: str | None = None


@route("POST", "/api/requests/{id}/deny")
async def deny(supervisor: Supervisor, id: str, body: Denial) -> Request:
    """Refuse a call, or decline a question. The model is told, and goes on."""
    return await supervisor.requests.decide(id, "denied", body.reason)


class Answer(Struct):
    text: str


@route("POST", "/api/requests/{id}/answer")
async def answer(supervisor: Supervisor, id: str, body: Answer) -> Request:
    """Answer a question."""
    return await supervisor.requests.decide(id, "answered", body.text)


class Following(Struct):
    after: Natural = 0
    agent: str | None = None
    message: str | None = None
    follow: bool = True
    deltas: bool = False


@route("GET", "/api/events")
async def events(supervisor: Supervisor, query: Following) -> EventPages:
    """Stream the log as server-sent events, from `after` or the Last-Event-ID header."""
    agent_id, message = await supervisor.store.read(
        lambda db: (
            None if query.agent is None else lookup.agent(db, query.agent).id,
            None if query.message is None else lookup.message(db, query.message),
        )
    )
    follower = Follower(supervisor.store, supervisor.feed, query.after, agent_id, message, query.deltas)
    return follower.pages(follow=query.follow)


class Looking(Struct):
    scrollback: bool = False


@route("GET", "/api/agents/{name}/screen")
async def get_screen(supervisor: Supervisor, name: str, query: Looking) -> Screen:
    """Read a terminal agent's screen as text."""
    return await supervisor.terminals.screen(name, scrollback=query.scrollback)


class Keystrokes(Struct):
    keys: Annotated[list[str], Meta(description="Names of keys, such as enter or ctrl-c, and text to type.")]
    literal: bool = False


@route("POST", "/api/agents/{name}/keys")
async def press_keys(supervisor: Supervisor, name: str, body: Keystrokes) -> Screen:
    """Type into a terminal agent as a person would. With `literal`, no word is taken for a key's name."""
    return await supervisor.terminals.keys(name, body.keys, literal=body.literal)


@route("GET", "/api/agents/{name}/terminal", 101)
async def attach(supervisor: Supervisor, name: str, query: Size) -> Viewer:
    """Attach over a WebSocket: binary messages are the terminal's bytes, and a text one with a size resizes it."""
    return await supervisor.terminals.viewer(name, query.columns, query.rows)


@route("POST", "/api/agent-reports")
async def report_state(supervisor: Supervisor, body: StateReport) -> Why:
    """Report the state of the program in a terminal."""
    return await supervisor.statuses.why(await supervisor.terminals.report(asdict(body)))


class Diffing(Struct):
    patch: bool = True


@route("GET", "/api/agents/{name}/diff")
async def get_diff(supervisor: Supervisor, name: str, query: Diffing) -> Diff:
    """An agent's committed, uncommitted and untracked work."""
    return await supervisor.trees.diff(name, patch=query.patch)


@route("POST", "/api/agents/{name}/merge", waits=True)
async def merge(supervisor: Supervisor, name: str, body: MergeOrder) -> Merge:
    """Build the result aside, check it, and only then move the target. Hanging up abandons it."""
    return await supervisor.merges.merge(name, body)


class Costing(Struct):
    by: Breakdown = "agent"
    group: str | None = None
    agent: str | None = None


@route("GET", "/api/costs")
async def list_costs(supervisor: Supervisor, query: Costing) -> list[Cost]:
    """Tokens and cost, by agent, group, day or message."""
    config = supervisor.settings.config
    return await supervisor.store.read(lambda db: read_costs(db, config, query.by, query.group, query.agent))


class OfAgent(Struct):
    agent: str | None = None


@route("GET", "/api/schedules")
async def list_schedules(supervisor: Supervisor, query: OfAgent) -> list[Schedule]:
    """List the schedules of an agent, or of the fleet."""
    return await supervisor.schedules.listing(query.agent)


class NewSchedule(Struct):
    text: str
    cron: str | None = None
    every: str | float | None = None
    at: str | None = None
    tz: str | None = None
    chat: str = MAIN_CHAT


@route("POST", "/api/agents/{name}/schedules", 201)
async def add_schedule(supervisor: Supervisor, name: str, body: NewSchedule) -> Schedule:
    """Send an agent a message by a `cron` expression, at `every` interval, or once `at` a time."""
    return await supervisor.schedules.add(name, body.chat, body.text, When(body.cron, body.every, body.at, body.tz))


@route("DELETE", "/api/schedules/{id}")
async def remove_schedule(supervisor: Supervisor, id: str) -> Schedule:
    """Remove a schedule. A run that is open goes on."""
    return await supervisor.schedules.remove(id)


@route("POST", "/api/schedules/{id}/pause")
async def pause_schedule(supervisor: Supervisor, id: str) -> Schedule:
    """Pause a schedule."""
    return await supervisor.schedules.set_paused(id, True)


@route("POST", "/api/schedules/{id}/resume")
async def resume_schedule(supervisor: Supervisor, id: str) -> Schedule:
    """Let a paused schedule go on from its next due time."""
    return await supervisor.schedules.set_paused(id, False)


@route("POST", "/api/schedules/{id}/run", 202)
async def run_schedule(supervisor: Supervisor, id: str) -> Receipt:
    """Queue a schedule's message now, unless its last run is still open."""
    return await get_message(supervisor, await supervisor.schedules.run_now(id), Patience())


@route("GET", "/api/secrets")
async def list_secrets(supervisor: Supervisor) -> list[Secret]:
    """List the names of the stored secrets. No route gives a value."""
    return await supervisor.secrets.listing()


class NewSecret(Struct):
    value: str
    password: Annotated[str | None, Meta(description="Of the encrypted file, where there is no OS keyring.")] = None
    environ: Environ = None


@route("PUT", "/api/secrets/{name}")
async def set_secret(supervisor: Supervisor, name: str, body: NewSecret) -> Secret:
    """Store a secret. A provider's key is bound to the base URL in `environ`."""
    return await supervisor.secrets.set(name, body.value, body.password, body.environ)


class Password(Struct):
    password: str | None = None


@route("DELETE", "/api/secrets/{name}")
async def remove_secret(supervisor: Supervisor, name: str, body: Password) -> Secret:
    """Delete a secret."""
    return await supervisor.secrets.remove(name, body.password)


@route("POST", "/api/unlock")
async def unlock(supervisor: Supervisor, body: Password) -> list[Secret]:
    """Open the encrypted file of secrets, until the supervisor is stopped."""
    return await supervisor.secrets.unlock(body.password)


class Archive(Struct):
    file: Annotated[str, Meta(description="An absolute path on the supervisor's machine.")]


@route("POST", "/api/agents/{name}/snapshot", waits=True)
async def snapshot(supervisor: Supervisor, name: str, body: Archive) -> Snapshot:
    """Write an agent, with its history, memory and workspace, to one archive."""
    return await supervisor.snapshots.write(name, body.file)


class Restoration(WithSpec):
    file: str
    name: str | None = None
    environ: Environ = None


@route("POST", "/api/restore", 201)
async def restore(supervisor: Supervisor, body: Restoration) -> Restored:
    """Make a stopped agent from an archive. Spec fields replace those in it."""
    return await supervisor.snapshots.restore(body.file, body.name, body.spec, body.environ)


@route("GET", "/api/trash")
async def list_trash(supervisor: Supervisor) -> list[Trashed]:
    """List removed agents."""
    return await supervisor.agents.trash()


class Renaming(Struct):
    name: str | None = None


@route("POST", "/api/trash/{which}/restore")
async def untrash(supervisor: Supervisor, which: str, body: Renaming) -> AgentInfo:
    """Bring a removed agent back, by id or name, with its history and files."""
    return await supervisor.agents.untrash(which, body.name)


@route("DELETE", "/api/trash/{which}")
async def purge(supervisor: Supervisor, which: str) -> Trashed:
    """Erase a removed agent for good. A directory that a user supplied is not touched."""
    return await supervisor.agents.purge(which)


@route("GET", "/api/openapi.json")
async def openapi(supervisor: Supervisor) -> dict[str, Any]:
    """This document."""
    from roost.api.openapi import document

    return document()
