"""Defines the tools that Roost serves over MCP. Keep descriptions short, since they use up a caller's context.

The first four have the shapes of containerized-strands-agents.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from roost.core.errors import RoostError, suggest
from roost.core.parsing import parse
from roost.core.quantities import seconds

WAITED_CHARS = 4000  # of each reply that `wait` gives

Reply = dict[str, Any]
Key = Annotated[str | None, Meta(description="Makes a retry safe: the same key and text are one message.")]


class McpTool(msgspec.Struct, frozen=True):
    """The arguments of one call. The docstring of a subclass is the tool's description."""

    name: ClassVar[str]
    reads_only: ClassVar[bool] = False


class SendMessage(McpTool, frozen=True):
    """Send a message to a background agent, which is created or woken if need be. Returns at once.

    The agent goes on when you disconnect. Use wait or get_messages for its reply.
    """

    name = "send_message"
    agent_id: Annotated[str, Meta(description="A name of your choice.")]
    message: str
    aws_profile: str | None = None
    aws_region: str | None = None
    system_prompt: Annotated[str | None, Meta(description="Ignored once the agent has history.")] = None
    system_prompt_file: str | None = None
    tools: Annotated[list[str] | None, Meta(description="Paths of Python tool files.")] = None
    data_dir: Annotated[str | None, Meta(description="Holds its workspace and memory.")] = None
    mcp_config: Annotated[dict[str, Any] | str | None, Meta(description='{"mcpServers": {...}}')] = None
    mcp_config_file: str | None = None
    description: str | None = None
    key: Key = None


class GetMessages(McpTool, frozen=True):
    """Read an agent's latest messages, and mark them read."""

    name = "get_messages"
    agent_id: str
    count: Annotated[int, Meta(le=2**53, description="0 for all.")] = 1
    include_tool_messages: bool = False
    auto_restart: Annotated[bool, Meta(description="Start it if it is stopped.")] = False


class ListAgents(McpTool, frozen=True):
    """List the agents."""

    name = "list_agents"
    reads_only = True
    unread_only: bool = False


class StopAgent(McpTool, frozen=True):
    """Cancel what an agent is doing and end its processes. Its history stays, and a message wakes it."""

    name = "stop_agent"
    agent_id: str


class SpawnAgent(McpTool, frozen=True):
    """Start a new background agent of any kind on a task. Returns at once."""

    name = "spawn_agent"
    task: str
    agent_id: str | None = None
    kind: Annotated[str | None, Meta(description="builtin (default), terminal, acp or python.")] = None
    program: Annotated[str | None, Meta(description="For the other kinds: such as claude or codex.")] = None
    blueprint: Annotated[str | None, Meta(description="author/name:version")] = None
    params: dict[str, Any] | None = None
    model: Annotated[str | None, Meta(description="provider:model")] = None
    dir: Annotated[str | None, Meta(description="Default: the project. In git, it gets its own branch.")] = None
    check: Annotated[str | None, Meta(description="A command that has to pass.")] = None
    approval: Annotated[str | None, Meta(description="readonly, to let it change nothing.")] = None
    description: str | None = None
    key: Key = None


class Wait(McpTool, frozen=True):
    """Wait until agents or messages have ended or need a person, and give their results. A timeout stops no work."""

    name = "wait"
    reads_only = True
    targets: Annotated[list[str], Meta(min_length=1, max_length=100, description="Agent ids or message ids.")]
    timeout: Annotated[float, seconds, Meta(ge=0, le=3600, description="Seconds.")] = 50
    any: Annotated[bool, Meta(description="Return after the first.")] = False


class GetResult(McpTool, frozen=True):
    """A message's outcome and whole reply. Only the outcome ok means success."""

    name = "get_result"
    reads_only = True
    message_id: str


class Cancel(McpTool, frozen=True):
    """Cancel a message, or all open messages of an agent."""

    name = "cancel"
    target: str


class Retry(McpTool, frozen=True):
    """Run a failed message, or an agent's failures, again. One that waits out an outage is tried at once."""

    name = "retry"
    target: str


class GetDiff(McpTool, frozen=True):
    """The changes that an agent has made in git, or with ID@N those of turn N."""

    name = "get_diff"
    reads_only = True
    agent_id: str
    max_chars: Annotated[int, Meta(ge=0, description="Of the patch; 0 for only the files.")] = 20_000


class ReviewTasks(McpTool, frozen=True):
    """A row for each task: its outcome, work, check, size, cost, summary, conflicts and pull request."""

    name = "review_tasks"
    reads_only = True
    group: str = ""


class Search(McpTool, frozen=True):
    """Find messages, replies and commands, or the turns that changed a file."""

    name = "search"
    reads_only = True
    text: str = ""
    file: str = ""


def described(tools: Iterable[type[McpTool]]) -> list[dict[str, Any]]:
    """Return the tools as MCP's `tools/list` gives them."""
    listing = []
    for tool in tools:
        (schema,) = msgspec.json.schema_components([tool])[1].values()
        for field in schema["properties"].values():  # null is taken for any argument, which need not be said
            field |= next((option for option in field.pop("anyOf", ()) if option.get("type") != "null"), {})
            if "default" in field and field["default"] is None:
                del field["default"]
        del schema["title"]
        description, hints = " ".join(schema.pop("description").split()), {"readOnlyHint": tool.reads_only}
        listing.append({"name": tool.name, "description": description, "inputSchema": schema, "annotations": hints})
    return listing


async def called(
    tools: Iterable[type[McpTool]], name: str, arguments: Mapping[str, Any], perform: Callable[[Any], Awaitable[Reply]]
) -> dict[str, Any]:
    """Run a tool and return an MCP result.

    A failure is not marked `isError`, since some clients would raise and never read it.
    """
    shapes = {tool.name: tool for tool in tools}
    try:
        if name not in shapes:
            advice = suggest(name, shapes, f"the tools are {', '.join(shapes)}")
            raise RoostError("not_found", f"there is no tool {name[:80]!r}; {advice}")
        given = {argument: value for argument, value in arguments.items() if value is not None}
        reply = {"status": "success"} | await perform(parse(given, shapes[name], strict=False))
    except RoostError as error:
        reply = {"status": "error", "error": error.message}
    return {"content": [{"type": "text", "text": msgspec.json.encode(reply).decode()}], "structuredContent": reply}
