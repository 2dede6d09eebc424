"""Finds an agent's MCP and Python tools, and builds the jobs that call them. Their code runs only in the worker."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from roost.builtin.toolboxes import Toolbox, ToolRoute, load_toolbox, save_toolbox
from roost.config.mcp_variables import fill_in, variables_of
from roost.core import limits
from roost.core.driver import Turn, Worker, WorkerGone
from roost.core.errors import BlockedError, RoostError
from roost.core.events import ToolStarted
from roost.core.extensions import (
    CALL_S,
    Bearer,
    CallFunction,
    CallServer,
    ExtensionFinding,
    ExtensionFindings,
    ListServers,
    LoadFiles,
    McpServer,
    Offer,
    Request,
)
from roost.core.jobs import Job
from roost.core.names import new_id
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.core.text import one_line, printable
from roost.core.tool_schemas import safe_name, safe_schema
from roost.core.tools import TOOLS, ToolSchema
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.mcp_servers import check_mcp_config, find_servers, peek_at_servers
from roost.home.agent.tool_files import ToolFiles, check_tool_files
from roost.home.layout import AgentFiles, Home

VariableSource = Callable[[ResolvedSpec, str], str | None]
BearerSource = Callable[[Turn, McpServer, str], Awaitable[Bearer]]


class DiscoveredTools(NamedTuple):
    """The MCP and Python tools that were found for a turn."""

    tools: tuple[ToolSchema, ...] = ()  # in a stable order
    servers: tuple[str, ...] = ()  # the names of the MCP servers that answered
    unavailable: tuple[str, ...] = ()  # and of those that did not
    warnings: tuple[str, ...] = ()


def check_extensions(home: Home, files: AgentFiles, spec: Spec, old: Spec | None) -> set[str]:
    """Refuses a spec that newly names something broken. Returns the variables that its MCP servers need. Blocks."""
    if not old or spec.mcp_config != old.mcp_config:
        check_mcp_config(spec, LastGoodCopy(files.kept) if old else None)  # a new agent may yet be refused
    check_tool_files(entry for entry in spec.tool_files if not (old and entry in old.tool_files))
    return variables_of(peek_at_servers(home, files, spec))


def server_variables(
    servers: Iterable[McpServer], resolved: ResolvedSpec, own: Mapping[str, str], variable: VariableSource
) -> dict[str, str]:
    """Returns the servers' variables. An isolated agent could read them, so it gets only its commands' `own`."""
    values = {
        name: own.get(name) if name in own or resolved.spec.isolated else variable(resolved, name)
        for name in variables_of(servers)
    }
    return {name: value for name, value in values.items() if value is not None}


class Extensions:
    """Discovers each turn's MCP and Python tools through the worker, and routes calls to them."""

    def __init__(self, home: Home, variable: VariableSource, bearer: BearerSource) -> None:
        self._home = home
        self._variable = variable
        self._bearer = bearer
        self._workers_asked: WeakValueDictionary[str, Worker] = WeakValueDictionary()  # by agent

    async def discover(self, turn: Turn, began: int) -> DiscoveredTools:
        """Rereads the configuration at the start of a turn, and asks the worker which tools it provides.

        A turn that asks again gets the same answer. `began` distinguishes it from the other turns of its message.
        """
        toolbox = await self._toolbox(turn, began)
        tools = tuple(route.schema for route in toolbox.routes.values())
        return DiscoveredTools(tools, tuple(toolbox.servers), toolbox.unavailable, toolbox.warnings)

    async def job(self, turn: Turn, began: int, started: ToolStarted) -> Job:
        """Builds the job for a call of a discovered tool. The worker and supervisor may have restarted since."""
        toolbox = await self._toolbox(turn, began)
        if not (route := toolbox.routes.get(started.name)):
            # Still a job, since the worker may hold this call's result. If not, it says that the tool is gone.
            return await _job(turn, started.call, CallFunction("", {}, started.name, {}, 0), limits.STARTUP_S)
        arguments = {route.renamed.get(name, name): value for name, value in started.arguments.items()}
        if route.mcp:
            server = toolbox.servers[route.source]
            variables = await self._variables(turn, [server])
            bearers = await self._bearers(turn, [server], variables, {})
            call = CallServer(server, variables, route.tool, arguments, bearers.get(server.name))
            return await _job(turn, started.call, call, 2 * server.startup_timeout + route.timeout)
        folder = os.path.dirname(route.source)
        texts = {path: text for path, text in toolbox.texts.items() if path.startswith(folder)}
        function = CallFunction(route.source, texts, route.tool, arguments, route.timeout)
        timeout = CALL_S + limits.STARTUP_S + route.timeout  # it may wait for another chat's call
        return await _job(turn, started.call, function, timeout)

    async def _toolbox(self, turn: Turn, began: int) -> Toolbox:
        spec = turn.resolved.spec
        if spec.approval == "readonly":
            await self._release(turn)
            return Toolbox()
        files = self._home.files(turn.agent_id, spec.data_dir, turn.resolved.parents_data)
        last_good = LastGoodCopy(files.kept)
        this_turn = f"{turn.message_id}-{began}"

        def read() -> Toolbox | tuple[list[McpServer], ToolFiles]:
            if saved := load_toolbox(files, this_turn):
                return saved
            return find_servers(self._home, files, spec, last_good), ToolFiles.find(self._home, files, spec, last_good)

        found = await asyncio.to_thread(read)
        if isinstance(found, Toolbox):
            return found
        servers, tool_files = found
        if not (servers or tool_files.paths()):
            await self._release(turn)
            return Toolbox(warnings=tuple(last_good.warnings))
        listed, loaded = await asyncio.gather(self._list(turn, servers), self._load(turn, tool_files, last_good))

        def assemble_and_save() -> Toolbox:
            toolbox = _assemble(servers, listed, loaded, last_good.warnings)
            save_toolbox(files, this_turn, toolbox)
            return toolbox

        return await asyncio.to_thread(assemble_and_save)

    async def _list(self, turn: Turn, servers: list[McpServer]) -> ExtensionFindings:
        variables = await self._variables(turn, servers)
        timeout = limits.STARTUP_S + 2 * max((server.startup_timeout for server in servers), default=0)

        async def ask(refused: Mapping[str, str]) -> tuple[ExtensionFindings, dict[str, str]]:
            bearers = await self._bearers(turn, servers, variables, refused)
            findings = await self._ask(turn, ListServers(tuple(servers), variables, bearers), timeout)
            sent = {name: bearer.token for name, bearer in bearers.items() if bearer.token}
            return findings, {
                one.source: sent[one.source] for one in findings.each if one.unauthorized and one.source in sent
            }

        try:
            if any(server.url for server in servers):
                await turn.worker()  # first, since a token could expire while an image is pulled
            findings, refused = await ask({})
            if refused:  # a server may end a token before its time
                findings, _ = await ask(refused)
            return findings
        except BlockedError:
            raise
        except RoostError as error:
            return ExtensionFindings(
                tuple(ExtensionFinding(server.name, False, problems=(error.message,)) for server in servers)
            )

    async def _load(self, turn: Turn, files: ToolFiles, last_good: LastGoodCopy) -> ExtensionFindings:
        async def load(paths: tuple[str, ...]) -> ExtensionFindings:
            return await self._ask(turn, LoadFiles(paths, files.working.texts), limits.STARTUP_S * (1 + 2 * len(paths)))

        try:
            findings = await load(files.paths())
            if fallbacks := files.stand_ins(findings):
                findings = await load(files.paths(fallbacks))
                last_good.warnings.append(
                    f"until the new tool_files work, the earlier ones stay: {', '.join(fallbacks)}"
                )
        except BlockedError:
            raise
        except RoostError as error:
            if files.paths():
                last_good.warnings.append(f"the Python tools are left out: {error.message}")
            return ExtensionFindings()
        if findings.each:
            await asyncio.to_thread(files.keep, findings, last_good)
        return findings

    async def _ask(self, turn: Turn, request: Request, timeout: float) -> ExtensionFindings:
        worker = self._workers_asked[turn.agent_id] = await turn.worker()
        try:
            return await _ask(worker, await _job(turn, new_id("s"), request, timeout))
        except WorkerGone:
            raise RoostError("unavailable", "the worker died while it was looking for tools") from None

    async def _release(self, turn: Turn) -> None:
        """Tells a worker that is still up from an earlier turn to stop the servers and tools that it started."""
        if worker := self._workers_asked.pop(turn.agent_id, None):
            with contextlib.suppress(WorkerGone, RoostError):
                for empty_request in (ListServers((), {}), LoadFiles((), {})):
                    await _ask(worker, await _job(turn, new_id("s"), empty_request, limits.STARTUP_S))

    async def _variables(self, turn: Turn, servers: Iterable[McpServer]) -> dict[str, str]:
        return server_variables(servers, turn.resolved, await turn.plain_environment(), self._variable)

    async def _bearers(
        self, turn: Turn, servers: Iterable[McpServer], variables: dict[str, str], refused: Mapping[str, str]
    ) -> dict[str, Bearer]:
        """Returns a bearer for each server that could have a login. `refused` has the tokens that got a 401."""
        asked = {}
        for server in servers:
            if server.url and not server.has_own_authorization:
                with contextlib.suppress(ValueError):  # the worker reports an unset variable
                    target = msgspec.structs.replace(server, url=fill_in(server.url, variables))
                    asked[server.name] = self._bearer(turn, target, refused.get(server.name, ""))
        return dict(zip(asked, await asyncio.gather(*asked.values()), strict=True))


async def _job(turn: Turn, job_id: str, request: Request, timeout: float) -> Job:
    resolved = turn.resolved
    assert resolved.spec.dir
    timeout = min(timeout, turn.seconds_left() + limits.DEADLINE_SLACK_S)
    env = await turn.plain_environment()
    return Job(job_id, turn.message_id, "", {}, resolved.spec.dir, env, timeout, msgspec.json.encode(request))


async def _ask(worker: Worker, job: Job) -> ExtensionFindings:
    result = await worker.run(job)
    worker.acknowledge(job.id)
    if not result.ok:
        raise RoostError("unavailable", result.output)
    return msgspec.json.decode(result.answer, type=ExtensionFindings)


def _assemble(
    servers: Sequence[McpServer], listed: ExtensionFindings, loaded: ExtensionFindings, earlier: Sequence[str]
) -> Toolbox:
    warnings = [problem for finding in loaded.each for problem in finding.problems] + list(earlier)
    routes: dict[str, ToolRoute] = {}
    for finding in loaded.each:
        for offer in finding.offers:
            if offer.name in TOOLS:
                problem = f"{offer.name} is the name of a built-in tool, so it is left out; rename it"
                warnings.append(f"{finding.source}: line {offer.line}: {problem}")
            else:
                routes[offer.name] = _route(offer.name, offer, finding.source, mcp=False)
    routes = dict(sorted(routes.items()))
    for finding in listed.each:
        state = "" if finding.works else " is unavailable"
        warnings += [f"MCP server {one_line(finding.source, 80)}{state}: {problem}" for problem in finding.problems]
        # Names that are already valid come first, so that a sanitized name cannot take one of them.
        for offer in sorted(finding.offers, key=lambda offer: (safe_name(offer.name, ()) != offer.name, offer.name)):
            name = safe_name(f"mcp_{finding.source}_{offer.name}", routes)
            routes[name] = _route(name, offer, finding.source, mcp=True)
    if surplus := list(routes)[limits.TOOLS_OFFERED :]:
        warnings.append(
            f"an agent may have {limits.TOOLS_OFFERED} MCP and Python tools, so {len(surplus)} are left out, from "
            f'{surplus[0]} on; switch some off with "disabled" or "disabledTools"'
        )
    answered = {finding.source for finding in listed.each if finding.works}
    return Toolbox(
        dict(list(routes.items())[: limits.TOOLS_OFFERED]),
        {server.name: server for server in servers if server.name in answered},
        tuple(server.name for server in servers if server.name not in answered),
        loaded.texts,
        tuple(dict.fromkeys(map(printable, warnings))),
    )


def _route(name: str, offer: Offer, source: str, *, mcp: bool) -> ToolRoute:
    parameters, renamed = safe_schema(offer.parameters)
    schema = ToolSchema(name, offer.description[: limits.TOOL_DESCRIPTION_CHARS] or name, parameters)
    return ToolRoute(schema, source, mcp, offer.name, offer.timeout, renamed)
