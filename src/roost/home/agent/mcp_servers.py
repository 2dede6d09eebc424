"""Finds the MCP servers that an agent has. These functions block."""

import contextlib
import json
import os
from typing import Any

from roost.config.mcp import McpConfig, Servers, parse_servers, server_entries
from roost.config.mcp_variables import unbraced_in
from roost.core import limits
from roost.core.credential_detection import looks_like_credential
from roost.core.errors import RoostError, suggest
from roost.core.extensions import McpServer
from roost.core.spec import Spec
from roost.core.text import one_line, printable
from roost.home.agent.last_good import LastGoodCopy
from roost.home.files import read_text
from roost.home.layout import AgentFiles, Home
from roost.system import extras


def check_mcp_config(spec: Spec, last_good: LastGoodCopy | None) -> None:
    """Raises RoostError if the spec's `mcp_config` is unusable.

    `last_good` is None for a new agent. For an existing one, as after a restore, a file's bad entries are only
    warnings.
    """
    path = spec.mcp_file
    try:
        parsed = parse_servers(read_text(path) if path else spec.mcp_config or {})
        if not (last_good and path):
            parsed.check_usable()
    except ValueError as error:
        raise RoostError("invalid_input", f"mcp_config: {path}: {error}" if path else f"mcp_config: {error}") from None
    if any(parsed.servers.values()):
        extras.require("mcp", "mcp_config")
    if last_good and path:
        _load(path, last_good)


def find_servers(home: Home, files: AgentFiles, spec: Spec, last_good: LastGoodCopy) -> list[McpServer]:
    """Returns the servers of the home, the data directory and the spec. A later one wins a clash of names."""
    found: Servers = {}
    for path in _paths(home, files, spec):
        here = _load(path, last_good)
        if spec.isolated and path == home.mcp_config != spec.mcp_file:  # it was not written with this agent in mind
            for name in [name for name, server in here.items() if server and _holds_a_credential(server)]:
                here = {**here, name: None}
                fix = "write it as ${NAME}, and grant that with --secrets"
                last_good.warnings.append(
                    f"{path}: {name} is left out, since the agent could read its credential; {fix}"
                )
        found |= here
    inline = _inline(spec)
    last_good.warnings += [f"mcp_config: {problem}; that server is left out" for problem in inline.problems.values()]
    servers = [server for _, server in sorted((found | inline.servers).items()) if server]
    if len(servers) > limits.MCP_SERVERS:
        last_good.warnings.append(
            f"there are more than {limits.MCP_SERVERS} MCP servers, so some are left out; disable a few"
        )
    servers = servers[: limits.MCP_SERVERS]
    for server in servers:
        if names := unbraced_in(server):
            problem = f"$NAME in {one_line(', '.join(names), 200)} is passed as written"
            last_good.warnings.append(f"MCP server {server.name[:80]!r}: {problem}; write ${{NAME}} for a variable")
    return servers


def peek_at_servers(home: Home, files: AgentFiles, spec: Spec) -> list[McpServer]:
    """Like `find_servers`, but it saves nothing and skips what is broken, since the agent may not exist yet."""
    found: Servers = {}
    for path in _paths(home, files, spec):
        with contextlib.suppress(ValueError):
            found |= parse_servers(read_text(path)).servers
    return [server for server in (found | _inline(spec).servers).values() if server]


def server_named(home: Home, name: str, agent: tuple[AgentFiles, Spec] | None) -> tuple[McpServer, dict[str, Any]]:
    """Returns one server of an agent, or of the home, and its entry as it was written. Raises RoostError."""
    paths = _paths(home, *agent) if agent else [home.mcp_config] * os.path.lexists(home.mcp_config)
    inline = agent[1].mcp_config if agent and not agent[1].mcp_file else None
    names: list[str] = []
    for path in (None, *reversed(paths)):
        try:
            config = read_text(path) if path else inline or {}
            servers, problems = parse_servers(config)
            if name in problems:
                raise ValueError(problems[name])
        except ValueError as error:
            raise RoostError("invalid_input", f"{path or 'mcp_config'}: {error}") from None
        if server := servers.get(name):
            return server, server_entries(config)[name]
        if name in servers:
            raise RoostError("invalid_input", f"{path or 'mcp_config'}: {name[:80]!r} is disabled; enable it first")
        names += servers
    where = "among that agent's" if agent else f"in {home.mcp_config}"
    advice = suggest(name, names, "add it to mcp.json first" if agent else "add it, or name its agent with --agent")
    raise RoostError("not_found", f"there is no MCP server {name[:80]!r} {where}; {advice}")


def _load(path: str, last_good: LastGoodCopy) -> Servers:
    """Returns a file's servers. If the file or one entry is broken, its last working version is used."""
    try:
        servers, problems = parse_servers(text := read_text(path))
    except ValueError as error:
        whole = last_good.fall_back(path, str(error), parse_servers)
        return whole.servers if whole else {}
    if problems:
        earlier: dict[str, Any] = {}
        with contextlib.suppress(ValueError):
            earlier = server_entries(last_good.recall(path) or {})
        valid = {name: entry for name, entry in server_entries(text).items() if name not in problems}
        text = json.dumps({"mcpServers": valid | {name: earlier[name] for name in problems if name in earlier}})
        servers |= parse_servers(text).servers
    for name, problem in problems.items():
        outcome = "its last working version is used" if servers[name] else "that server is left out"
        last_good.warnings.append(printable(f"{path}: {problem}; {outcome}"))
    last_good.keep(path, text)
    return servers


def _holds_a_credential(server: McpServer) -> bool:
    unnamed = (("", value) for value in (server.url, *server.args))
    return any(looks_like_credential(*pair) for pair in (*server.env.items(), *server.headers.items(), *unnamed))


def _paths(home: Home, files: AgentFiles, spec: Spec) -> list[str]:
    paths = [path for path in (home.mcp_config, files.mcp_config) if os.path.lexists(path)]
    named = spec.mcp_file
    return [*(path for path in paths if path != named), named] if named else paths


def _inline(spec: Spec) -> McpConfig:
    return parse_servers(spec.mcp_config if spec.mcp_config and not spec.mcp_file else {})
