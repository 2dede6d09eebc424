"""The MCP server, on the official SDK: each tool as calls of the client, and serving over standard input and output."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp_types import CallToolRequestParams, CallToolResult, ListToolsResult

from roost import __version__
from roost.client.caller import CallersFleet
from roost.core import mcp_tools as t
from roost.core.errors import RoostError
from roost.core.mcp_tools import McpTool, Reply, called, described
from roost.core.text import clipped
from roost.core.views import AgentInfo, Dispatch, Hit, Receipt

Context = ServerRequestContext[Any, Any]


def server_for(run_tool: Callable[[Context, McpTool], Awaitable[Reply]]) -> Server[Any]:
    """Build a server that lists the tools, and hands each call to `run_tool`."""
    # The list uses up a caller's context, so it leaves out the hint that MCP assumes anyway.
    tools = [tool if tool["annotations"]["readOnlyHint"] else tool | {"annotations": None} for tool in described(TOOLS)]
    listing = ListToolsResult.model_validate({"tools": tools})

    async def list_tools(*_: object) -> ListToolsResult:
        return listing

    async def call_tool(context: Context, call: CallToolRequestParams) -> CallToolResult:
        result = await called(TOOLS, call.name, call.arguments or {}, partial(run_tool, context))
        return CallToolResult.model_validate(result)

    return Server("roost", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(fleet: CallersFleet) -> None:
    server = server_for(lambda _, tool: perform(fleet, tool))
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


TOOLS = (
    t.SendMessage,
    t.GetMessages,
    t.ListAgents,
    t.StopAgent,
    t.SpawnAgent,
    t.Wait,
    t.GetResult,
    t.Cancel,
    t.Retry,
    t.GetDiff,
    t.ReviewTasks,
    t.Search,
)

_LISTED_FILES = 200


async def perform(fleet: CallersFleet, tool: t.McpTool) -> Reply:
    """Run one tool through the client, and return its reply."""
    match tool:
        case t.SendMessage():
            fields = _fields(tool, "aws_profile", "aws_region", "system_prompt", "system_prompt_file", "data_dir")
            fields |= {"description": tool.description or None, "tool_files": tool.tools or None}
            fields["mcp_config"] = tool.mcp_config_file or tool.mcp_config or None
            return _dispatched(await fleet.send_as_caller(tool.agent_id, tool.message, tool.key or None, fields))
        case t.SpawnAgent():
            fields = _fields(tool, "kind", "program", "blueprint", "params", "model", "check", "approval")
            fields |= _fields(tool, "dir", "description")
            return _dispatched(await fleet.spawn_as_caller(tool.agent_id or None, tool.task, tool.key or None, fields))
        case t.GetMessages():
            return await _messages(fleet, tool)
        case t.ListAgents(unread_only):
            agents = [agent for agent in await fleet.agents() if agent.unread or not unread_only]
            return {"agents": [_agent(agent) | await _progress(fleet, agent) for agent in agents]}
        case t.StopAgent(name):
            await fleet.act_as_caller("stop", name)
            return {"message": f"Agent {name} has been stopped."}
        case t.Wait(targets, timeout, first):
            receipts = await fleet.wait(*targets, any=first, timeout=timeout)
            settled = [receipt.ended or receipt.needs_a_person for receipt in receipts]
            is_ready = any(settled) if first else all(settled)
            timed_out = bool(settled) and not is_ready
            return {"timed_out": timed_out, "results": await _results(fleet, receipts, t.WAITED_CHARS)}
        case t.GetResult(message_id):
            return (await _results(fleet, [await fleet.result(message_id)]))[0]
        case t.Cancel(target) | t.Retry(target):
            receipts = await fleet.act_as_caller("cancel" if isinstance(tool, t.Cancel) else "retry", target)
            return {"results": [_result(receipt, t.WAITED_CHARS) for receipt in receipts]}
        case t.GetDiff():
            return await _diff(fleet, tool)
        case t.ReviewTasks(group):
            rows = await fleet.review(group or None)
            return {"tasks": [_if_any(**msgspec.to_builtins(row)) | {"cost_usd": row.cost_usd} for row in rows]}
        case t.Search(text, file):
            found = await fleet.search_as_caller(text, file or None)
            return {"hits": [_hit(hit) for hit in found.hits], **_if_any(more=found.more, indexing=found.indexing)}
    raise AssertionError(tool)


def _fields(tool: t.McpTool, *names: str) -> dict[str, Any]:
    """Return these arguments of a tool, with empty ones as None: models send empty text for what they leave out."""
    return {name: getattr(tool, name) or None for name in names}


def _dispatched(dispatch: Dispatch) -> Reply:
    receipt = dispatch.receipt
    return {
        "status": "dispatched",
        "agent_id": receipt.agent,
        "message_id": receipt.id,
        "message": "; ".join([f"The message is {receipt.status}", *dispatch.notices]) + ".",
        "runtime": dispatch.runtime,
        "network": dispatch.network,
    }


async def _messages(fleet: CallersFleet, tool: t.GetMessages) -> Reply:
    # The state comes first: if it says that the work is over, the messages that are read after it hold the reply.
    agent = await fleet.agent(tool.agent_id)
    if tool.auto_restart and agent.state == "exited":
        await fleet.act_as_caller("start", agent.name)
        agent = await fleet.agent(agent.name)
    progress = await _progress(fleet, agent)
    last = tool.count if tool.count > 0 else None
    entries = await fleet.messages(agent.name, last=last, tools=tool.include_tool_messages)
    return {
        "agent_id": agent.name,
        "container_id": agent.container,
        "data_dir": agent.data_dir,
        **progress,
        **_if_any(warnings=agent.warnings),
        "messages": [
            {"role": entry.role, "content": [{"text": entry.text}], **_if_any(tool=entry.tool, undone=entry.undone)}
            for entry in entries
        ],
    }


def _agent(agent: AgentInfo) -> Reply:
    return {
        "agent_id": agent.name,
        "status": "stopped" if agent.state == "exited" else "running",
        "created_at": _time(agent.created_at),
        "last_activity": _time(agent.active_at),
        "last_read": _time(agent.read_at) if agent.read_at else None,
        "data_dir": agent.data_dir,
        "description": agent.spec.get("description"),
        "has_unread": agent.unread,
    }


async def _progress(fleet: CallersFleet, agent: AgentInfo) -> Reply:
    processing = agent.state in ("working", "blocked") or (agent.queued > 0 and not agent.stopped)
    outcome = agent.outcome
    if agent.state == "unknown" and not processing:  # a silent program may have a message all the same
        for receipt in await fleet.wait(agent.name, timeout=0):
            processing, outcome = not receipt.ended, receipt.status
    more = {} if processing else _if_any(outcome=outcome, queued=agent.queued, work=agent.work, weakened=agent.weakened)
    return {
        "processing": processing,
        **more,
        **_if_any(failed_message=agent.failure, error=agent.error),
        **_blocked_fields(agent),
    }


def _blocked_fields(subject: AgentInfo | Receipt) -> Reply:
    next_try = subject.next_try and _time(subject.next_try)
    return _if_any(blocked=subject.reason, waiting_on=subject.waiting_on, cause=subject.cause, next_try=next_try)


async def _results(fleet: CallersFleet, receipts: Sequence[Receipt], max_chars: int | None = None) -> list[Reply]:
    """Describe receipts, each with the change that it waits to have approved, for the caller to show to its user."""
    results = []
    for receipt in receipts:
        try:
            diff = await fleet.diff_as_caller(receipt.request) if receipt.request else ""
        except RoostError as error:
            if error.code not in ("forbidden", "not_found"):  # a token that may only send; an agent just removed
                raise
            diff = ""
        results.append(
            _result(receipt, max_chars) | _if_any(diff=clipped(diff, max_chars or len(diff), "get_result has all"))
        )
    return results


def _result(receipt: Receipt, max_chars: int | None = None) -> Reply:
    reply = clipped(receipt.reply, max_chars, "get_result has all") if receipt.reply and max_chars else receipt.reply
    more = _if_any(error=receipt.error, retried_as=receipt.retry) | _blocked_fields(receipt)
    more |= _if_any(check=receipt.check, work=receipt.work, warnings=receipt.warnings)
    return {"agent_id": receipt.agent, "message_id": receipt.id, "outcome": receipt.status, "reply": reply, **more}


async def _diff(fleet: CallersFleet, tool: t.GetDiff) -> Reply:
    diff = await fleet.diff(tool.agent_id, patch=tool.max_chars > 0)
    patch = diff.patch or ""
    return {
        "files": [f"{file.status} {file.path}" for file in diff.files[:_LISTED_FILES]],
        "added": diff.added,
        "removed": diff.removed,
        **_if_any(conflicts=diff.conflicts, includes_work_of=[part.agent for part in diff.parts[:-1]]),
        "patch": patch[: tool.max_chars],
        "truncated": diff.truncated or len(patch) > tool.max_chars or len(diff.files) > _LISTED_FILES,
    }


def _hit(hit: Hit) -> Reply:
    where = {"agent_id": hit.agent, "turn": hit.turn, "message_id": hit.message, "time": _time(hit.time)}
    return {**where, "kind": hit.kind, "excerpt": hit.excerpt, **_if_any(undone=hit.undone)}


def _if_any(**fields: object) -> Reply:
    return {name: value for name, value in fields.items() if value}


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
