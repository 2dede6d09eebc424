"""Runs the jobs that concern MCP servers and Python tools."""

from typing import TYPE_CHECKING

import msgspec

from roost.core.errors import RoostError
from roost.core.extensions import CallFunction, CallServer, ExtensionFindings, ListServers, LoadFiles, Request
from roost.core.jobs import Job, Result, output_file
from roost.system.clock import awake_timeout
from roost.worker.children import Children
from roost.worker.command import finish_in_a_thread
from roost.worker.extensions.outcome import ExtensionError, ToolOutcome
from roost.worker.extensions.python_tools import PythonTools
from roost.worker.output import Output

if TYPE_CHECKING:
    from roost.worker.extensions.servers import McpServers

_CHUNK = 64 * 1024


class ExtensionJobs:
    """Routes each job to the MCP servers or the Python tools, and bounds its time and output."""

    def __init__(self, outputs: str, children: Children) -> None:
        self._outputs = outputs
        self._children = children
        self._functions = PythonTools(children)
        self._servers: McpServers | None = None

    async def run(self, job: Job) -> Result:
        try:
            async with awake_timeout(job.timeout):
                done = await self._serve(msgspec.json.decode(job.request, type=Request), job)
        except TimeoutError:
            done = ToolOutcome(False, f"[timed out after {job.timeout:g} s]")
        except (ExtensionError, RoostError) as failure:
            done = ToolOutcome(False, str(failure))
        if isinstance(done, ExtensionFindings):
            return Result(job.id, True, "", answer=msgspec.json.encode(done))
        return await finish_in_a_thread(lambda: self._bounded(job, done))

    async def _serve(self, request: Request, job: Job) -> ExtensionFindings | ToolOutcome:
        match request:
            case LoadFiles():
                return await self._functions.load(request, job)
            case CallFunction(path=""):
                return ToolOutcome(False, f"Not run: the tool {request.tool} is no longer available.")
            case CallFunction():
                return await self._functions.call(request, job)
            case ListServers(servers=()) if not self._servers:
                return ExtensionFindings()
            case ListServers():
                return await self._mcp().list_tools(request, job)
            case CallServer():
                return await self._mcp().call(request, job)

    def _mcp(self) -> "McpServers":
        from roost.system import extras

        extras.require("mcp", "an MCP server")
        from roost.worker.extensions.servers import McpServers

        self._servers = self._servers or McpServers(self._children)
        return self._servers

    def _bounded(self, job: Job, outcome: ToolOutcome) -> Result:
        output = Output(output_file(self._outputs, job.id))
        try:
            data = outcome.text.encode(errors="replace")
            for start in range(0, len(data), _CHUNK):
                output.add(data[start : start + _CHUNK])
            return Result(job.id, outcome.ok, output.finish() or "[no output]", output.stored, outcome.images)
        finally:
            output.close()
