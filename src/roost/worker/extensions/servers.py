"""Lists and calls the tools of MCP servers, and converts their results."""

import asyncio
import base64
import json
import os
from collections.abc import Mapping
from typing import Any

import msgspec
from mcp import MCPError
from mcp_types import CallToolResult, ContentBlock, TextResourceContents, Tool

from roost.config.mcp_variables import expand, hide
from roost.core import limits
from roost.core.environ import KEY_MASK
from roost.core.extensions import Bearer, CallServer, ExtensionFinding, ExtensionFindings, ListServers, McpServer, Offer
from roost.core.images import media_type_of
from roost.core.jobs import Job
from roost.core.text import one_line
from roost.worker.children import Children
from roost.worker.extensions.connection import McpConnection, SessionLost
from roost.worker.extensions.outcome import ExtensionError, ToolOutcome


class McpServers:
    """The worker's MCP connections. Each lasts until it dies, or until a listing no longer asks for its server."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._connections: list[McpConnection] = []

    async def list_tools(self, request: ListServers, job: Job) -> ExtensionFindings:
        """List the tools of the requested servers, and close the connections to all others."""
        wanted: dict[str, McpServer] = {}
        findings: dict[str, ExtensionFinding] = {}
        for server in request.servers:
            try:
                wanted[server.name] = _target(server, request.variables, job)
            except ExtensionError as failure:
                findings[server.name] = ExtensionFinding(server.name, False, problems=(str(failure),))
        # The old one goes first, since it may hold a lock or a port that its successor needs.
        unwanted = [each for each in self._connections if each.target != wanted.get(each.target.name)]
        await asyncio.gather(*(each.retire() for each in unwanted))
        asked = (
            self._list(each, wanted[each.name], request.variables, request.bearers.get(each.name))
            for each in request.servers
            if each.name in wanted
        )
        findings |= {finding.source: finding for finding in await asyncio.gather(*asked)}
        return ExtensionFindings(tuple(findings[server.name] for server in request.servers))

    async def call(self, request: CallServer, job: Job) -> ToolOutcome:
        server = request.server

        async def call() -> ToolOutcome:
            connection = self._connection(_target(server, request.variables, job), request.bearer)
            return outcome_of(await connection.call(request.tool, request.arguments, server))

        try:
            try:
                outcome = await call()
            except SessionLost:
                outcome = await call()
        except (ExtensionError, MCPError) as error:
            outcome = ToolOutcome(False, hide(f"MCP server {server.name}: {error}", request.variables))
        # Here, since the supervisor that collects the result may have locked secrets, or newer tokens.
        token = request.bearer.token if request.bearer else ""
        return outcome._replace(text=outcome.text.replace(token, KEY_MASK)) if token else outcome

    async def _list(
        self, server: McpServer, target: McpServer, variables: Mapping[str, str], bearer: Bearer | None
    ) -> ExtensionFinding:
        if bearer and bearer.token:  # to be hidden; no variable can have this name
            variables = {**variables, "access token": bearer.token}
        while True:
            connection = self._connection(target, bearer)
            had_worked = connection.tools is not None
            try:
                finding = _finding(server, await connection.list_tools(server.startup_timeout), variables)
            except ExtensionError as failure:
                if not had_worked:  # one that has gone stale since the last turn is replaced without a word
                    problem = hide(str(failure), variables)[:3000]
                    return ExtensionFinding(server.name, False, (), (problem,), connection.unauthorized)
            else:
                if bearer and bearer.problem:  # it answers strangers too, and may show them less
                    problems = (*finding.problems, f"it is used without a login: {bearer.problem}")
                    return msgspec.structs.replace(finding, problems=problems)
                return finding

    def _connection(self, target: McpServer, bearer: Bearer | None) -> McpConnection:
        bearer = bearer if bearer and bearer.url == target.url else None
        self._connections = [each for each in self._connections if not each.gone]
        for connection in self._connections:
            if connection.target == target and connection.usable:
                connection.bearer = bearer
                return connection
        self._connections.append(McpConnection(target, bearer, self._children))
        return self._connections[-1]


def _target(server: McpServer, variables: Mapping[str, str], job: Job) -> McpServer:
    """Reduce a server's entry to the settings that decide what is at the other end, with variables expanded."""
    try:
        full = expand(server, variables, job.dir, job.env.get("HOME", "/"))
    except ValueError as error:
        raise ExtensionError(str(error)) from None
    env = {"PATH": os.defpath, **job.env, **full.env}
    return McpServer(full.name, full.command, full.args, env, full.cwd, full.url, full.headers, full.sse)


def _finding(server: McpServer, tools: list[Tool], variables: Mapping[str, str]) -> ExtensionFinding:
    offers: dict[str, Offer] = {}
    too_large, room = [], limits.LISTED_BYTES
    for tool in tools:
        if tool.name in server.disabled_tools or (server.only_tools and tool.name not in server.only_tools):
            continue
        size = len(msgspec.json.encode(tool.input_schema)) + len(tool.name)
        description = hide(tool.description or tool.title or "", variables)[: limits.TOOL_DESCRIPTION_CHARS]
        if size > limits.SCHEMA_BYTES or limits.nests_too_deep(tool.input_schema) or size + len(description) > room:
            too_large.append(tool.name)
        else:
            room -= size + len(description)
            offers[tool.name] = Offer(tool.name, description, _redacted(tool.input_schema, variables), server.timeout)
    problem = f"these tools are left out, as their schemas are too large: {one_line(', '.join(too_large), 200)}"
    return ExtensionFinding(server.name, True, tuple(offers.values()), (problem,) if too_large else ())


def _redacted(value: Any, variables: Mapping[str, str], *, prose: bool = False) -> Any:
    """Redact variables that a server quotes in its schema, which is logged. What a call must match is left alone."""
    if isinstance(value, dict):
        shown = ("description", "title", "default", "examples")
        return {key: _redacted(item, variables, prose=key in shown) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, variables, prose=prose) for item in value]
    return hide(value, variables) if prose and isinstance(value, str) else value


def outcome_of(result: CallToolResult) -> ToolOutcome:
    """Convert an MCP tool's result to text and images."""
    parts = [_part(block) for block in result.content]
    texts = [block.text for block in result.content if block.type == "text"]
    if result.structured_content is not None and not _is_repeated_in(result.structured_content, texts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = "\n".join(part if isinstance(part, str) else f"[{media_type_of(part)}]" for part in parts)
    return ToolOutcome(not result.is_error, text, tuple(part for part in parts if isinstance(part, bytes)))


def _is_repeated_in(data: Any, texts: list[str]) -> bool:
    """Whether the texts already repeat the structured content, as they do with most servers.

    The Python SDK wraps anything but an object in "result", and gives a list as one text for each item.
    """
    values = list(map(_value_of, texts))
    inner = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    return bool(texts) and (data in values or inner in (*texts, *values, texts, values))


def _value_of(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _part(block: ContentBlock) -> str | bytes:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[{block.name}: {block.uri}]"
    if block.type != "resource":
        return _image(block.data, block.mime_type)
    if isinstance(block.resource, TextResourceContents):
        return f"[{block.resource.uri}]\n{block.resource.text}"
    return _image(block.resource.blob, block.resource.mime_type)


def _image(encoded: str, stated_type: str | None) -> str | bytes:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        data = b""
    return data if media_type_of(data) else f"[{stated_type or 'binary'} content that cannot be shown]"
