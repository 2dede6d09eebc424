"""The tools of `roost mcp`, limited to an agent's own children. They run in the agent's worker."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from roost.core import mcp_tools as t
from roost.core import tools
from roost.core.errors import RoostError, suggest
from roost.core.mcp_tools import McpTool, Reply
from roost.core.parsing import parse
from roost.core.quantities import seconds
from roost.core.state import OPEN_STATUSES
from roost.core.text import clipped
from roost.core.tools import CancelChild, Delegate, MessageChild, Roster
from roost.link.hosting import Open
from roost.worker.hosting.listener import Handler
from roost.worker.hosting.outbox import Outbox

_POLL_S = 0.5
_END_YOUR_TURN = "End your turn when you have nothing else to do; results come as your next message."


class _Child(NamedTuple):
    name: str
    status: str
    reply: str | None
    error: str | None
    waiting_on: str | None = None


class TeamSendMessage(McpTool, frozen=True):
    """Send a message to a child agent of yours, which is created if need be and works in your directory."""

    name = t.SendMessage.name
    agent_id: Annotated[str, Meta(description="A name of your choice.")]
    message: str
    system_prompt: Annotated[str | None, Meta(description="For a new one.")] = None
    description: str | None = None


class TeamSpawnAgent(McpTool, frozen=True):
    """Start a child agent of any kind on a task, in your directory. Returns at once."""

    name = t.SpawnAgent.name
    task: str
    agent_id: str | None = None
    kind: Annotated[str | None, Meta(description="builtin (default), terminal or acp.")] = None
    program: Annotated[str | None, Meta(description="For the other kinds: such as claude or codex.")] = None
    blueprint: Annotated[str | None, Meta(description="author/name:version")] = None
    params: dict[str, Any] | None = None
    model: Annotated[str | None, Meta(description="provider:model")] = None


class TeamGetMessages(McpTool, frozen=True):
    """Read the last reply of a child."""

    name = t.GetMessages.name
    reads_only = True
    agent_id: str


class TeamListAgents(McpTool, frozen=True):
    """List your children."""

    name = t.ListAgents.name
    reads_only = True


class TeamStopAgent(McpTool, frozen=True):
    """Cancel all that you have asked of a child."""

    name = t.StopAgent.name
    agent_id: str


class TeamCancel(McpTool, frozen=True):
    """The same as stop_agent."""

    name = t.Cancel.name
    target: str


class TeamWait(McpTool, frozen=True):
    """Get the results of children. It may tell you to end your turn instead, so that they can run."""

    name = t.Wait.name
    reads_only = True
    targets: Annotated[list[str], Meta(min_length=1, max_length=100)]
    timeout: Annotated[float, seconds, Meta(ge=0, le=3600, description="Seconds.")] = 50
    any: Annotated[bool, Meta(description="Return after the first.")] = False


class TeamGiveUp(McpTool, frozen=True):
    """End your own task as failed, if you cannot do it. A plain reply counts as success."""

    name = tools.GiveUp.name
    reason: tools.Text


TOOLS = (
    TeamSendMessage,
    TeamGetMessages,
    TeamListAgents,
    TeamStopAgent,
    TeamSpawnAgent,
    TeamWait,
    TeamCancel,
    TeamGiveUp,
)


def handlers_for(open_frame: Open, outbox: Outbox) -> dict[str, Handler]:
    return {"team": partial(_perform, outbox)} if open_frame.team else {}


async def _perform(outbox: Outbox, call: Mapping[str, Any]) -> Reply:
    shape = next((tool for tool in TOOLS if tool.name == call.get("tool")), None)
    if not (shape and isinstance(arguments := call.get("arguments"), dict)):
        raise RoostError("invalid_payload", "a call needs a tool and its arguments")
    match tool := parse(arguments, shape):
        case TeamSendMessage(name, text) if child := (await _children(outbox)).get(name.lower()):
            said = await outbox.call_store_tool(MessageChild(child.name, text))
            return _dispatched(outbox, child.name, f"{said} Its system_prompt stays." if tool.system_prompt else said)
        case TeamSendMessage(name, text):
            return await _delegate(outbox, text, name, tool, "system_prompt", "description")
        case TeamSpawnAgent(task, wanted):
            return await _delegate(outbox, task, wanted, tool, "kind", "program", "blueprint", "params", "model")
        case TeamGetMessages(name):
            (child,) = await _named(outbox, [name])
            messages = [{"role": "assistant", "content": [{"text": child.reply}]}] if child.reply else []
            return _state(child) | {"messages": messages}
        case TeamListAgents():
            return {"agents": [_state(child) for child in (await _children(outbox)).values()]}
        case TeamStopAgent(name) | TeamCancel(name):
            return {"message": await outbox.call_store_tool(CancelChild(name))}
        case TeamGiveUp(reason):
            return {"message": await outbox.call_store_tool(tools.GiveUp(reason))}
        case TeamWait():
            return await _wait(outbox, tool)
    raise AssertionError(tool)


async def _delegate(outbox: Outbox, task: str, wanted: str | None, tool: McpTool, *fields: str) -> Reply:
    spec = {field: value for field in fields if (value := getattr(tool, field))}
    if "blueprint" not in spec:
        spec = {"kind": "builtin"} | spec
    name = await outbox.call_store_tool(Delegate(task, wanted or "", spec))
    taken = f" {wanted} is taken, so use this name." if wanted and wanted != name else ""
    return _dispatched(outbox, name, f"Started {name}.{taken}")


def _dispatched(outbox: Outbox, name: str, said: str) -> Reply:
    then = _END_YOUR_TURN if outbox.message else "Use wait for its result."
    return {"status": "dispatched", "agent_id": name, "message": f"{said} {then}"}


async def _wait(outbox: Outbox, tool: TeamWait) -> Reply:
    """Wait for children, but only in a turn that a person typed. A message's turn holds a slot that they may need."""
    deadline = time.monotonic() + (0 if outbox.message else tool.timeout)
    while True:
        children = await _named(outbox, tool.targets)
        ended = [child.status not in OPEN_STATUSES for child in children]
        over = any(ended) if tool.any else all(ended)
        if over or time.monotonic() >= deadline:
            break
        await asyncio.sleep(_POLL_S)
    results = [
        _state(c) | {"reply": c.reply and clipped(c.reply, t.WAITED_CHARS, "see get_messages")} for c in children
    ]
    advice = {"message": _END_YOUR_TURN} if outbox.message and not over else {}
    return {"timed_out": not over, "results": results, **advice}


def _state(child: _Child) -> Reply:
    ended = {} if child.status in OPEN_STATUSES else {"outcome": child.status}
    why = {name: text for name, text in (("error", child.error), ("waiting_on", child.waiting_on)) if text}
    return {"agent_id": child.name, "processing": not ended, **ended, **why}


async def _children(outbox: Outbox) -> dict[str, _Child]:
    listing = msgspec.json.decode(await outbox.call_store_tool(Roster()), type=list[_Child])
    return {child.name.lower(): child for child in listing}


async def _named(outbox: Outbox, names: list[str]) -> list[_Child]:
    children = await _children(outbox)
    for name in names:
        if name.lower() not in children:
            advice = suggest(name, children, "list_agents names them")
            raise RoostError("not_found", f"you have no child {name[:80]!r}; {advice}")
    return [children[name.lower()] for name in names]
