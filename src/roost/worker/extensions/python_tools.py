"""Loads and calls users' Python tools, in a child process for each folder."""

import asyncio
import base64
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Mapping
from typing import Any

import msgspec

from roost.core import environ, limits
from roost.core.extensions import CallFunction, ExtensionFinding, ExtensionFindings, LoadFiles, Offer
from roost.core.jobs import Job
from roost.system.clock import awake_timeout
from roost.worker.children import Children
from roost.worker.extensions.outcome import ExtensionError, ToolOutcome
from roost.worker.extensions.runner.modules import read_source
from roost.worker.program import Program, describe_failure_to_start


class Interpreter:
    """A child process that runs the tools of one folder, one call at a time. It is restarted when needed."""

    def __init__(self, folder: str, job: Job, children: Children) -> None:
        self.folder = folder
        self.texts: dict[str, str] = {}  # of the folder's modules that the process has imported
        self._dir_and_env = job.dir, job.env
        self._children = children
        self._offers: dict[str, tuple[Offer, ...]] = {}
        self._process: tuple[Program, asyncio.Task[str]] | None = None
        self._lock = asyncio.Lock()
        self._retired = False

    def serves(self, folder: str, job: Job) -> bool:
        return (self.folder, self._dir_and_env) == (folder, (job.dir, job.env))

    def agrees_with(self, texts: Mapping[str, str]) -> bool:
        return all(texts.get(path, text) == text for path, text in self.texts.items())

    async def is_current(self, paths: list[str]) -> bool:
        """Whether it runs what is on disk, and can list these files' tools without waiting for a call."""
        if self._offers.keys() - paths or (self._lock.locked() and paths - self._offers.keys()):
            return False
        return await asyncio.to_thread(_on_disk, dict(self.texts))

    async def load(self, path: str, pinned: dict[str, str]) -> tuple[Offer, ...]:
        """Import a file and return its tools, using `pinned` texts in place of their files. Raises ExtensionError."""
        if path in self._offers:
            return self._offers[path]
        async with self._exclusive():
            return await self._load(path, pinned)

    async def call(self, request: CallFunction) -> dict[str, Any]:
        async with self._exclusive():
            try:
                if request.path not in self._offers:
                    await self._load(request.path, request.texts)
            except ExtensionError as failure:
                raise ExtensionError(f"Not run: {request.path}: {failure}") from None
            question = {"path": request.path, "tool": request.tool, "arguments": request.arguments}
            return await self._ask(question, request.timeout)

    async def retire(self) -> None:
        """Stop the process once no call is using it, as another chat's call may be."""
        self._retired = True
        if not self._lock.locked():
            await self._stop()

    @contextlib.asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._lock:
            if self._process and self._process[1].done():
                await self._stop()
            try:
                yield
            finally:
                if self._retired:
                    await self._stop()

    async def _load(self, path: str, pinned: dict[str, str]) -> tuple[Offer, ...]:
        own = {name: text for name, text in pinned.items() if name.startswith(self.folder)}
        answer = await self._ask({"path": path, "pinned": own}, limits.STARTUP_S)
        if not answer["ok"]:
            raise ExtensionError(answer["text"])
        self._offers[path] = msgspec.convert(answer["offers"], tuple[Offer, ...])
        return self._offers[path]

    async def _ask(self, question: dict[str, Any], timeout: float) -> dict[str, Any]:
        program, ended = self._process or await self._start()
        await program.send({"jsonrpc": "2.0", **question})
        try:
            async with awake_timeout(timeout):
                answer = await program.receive()
        except TimeoutError:
            await self._stop()
            raise ExtensionError(f"timed out after {timeout:g} s, and its process was killed") from None
        except asyncio.CancelledError:
            await self._stop()
            raise
        if not answer:
            why = await asyncio.shield(ended)
            await self._stop()
            raise ExtensionError(why)
        self.texts |= answer["imported"]
        return answer

    async def _start(self) -> tuple[Program, asyncio.Task[str]]:
        directory, agents = self._dir_and_env
        ours = environ.for_worker(os.environ)
        env = ours | agents
        if search := [each["PYTHONPATH"] for each in (agents, ours) if "PYTHONPATH" in each]:
            env["PYTHONPATH"] = ":".join(search)
        argv = [sys.executable, "-P", "-u", "-m", "roost.worker.extensions.runner", self.folder]
        try:
            program = Program(argv, directory, env, self._children, "JSON-RPC")
        except (OSError, ValueError) as error:
            raise ExtensionError(describe_failure_to_start("Python", directory, error)) from None
        program.name = "its Python process"

        async def live() -> str:
            await connected
            return await program.ended()

        connected = asyncio.create_task(program.connect())
        self._process = program, asyncio.create_task(live())
        await asyncio.shield(connected)
        return self._process

    async def _stop(self) -> None:
        process, self._process, self._offers, self.texts = self._process, None, {}, {}
        if process:
            process[0].abort("was stopped")
            await asyncio.shield(process[1])


def _on_disk(texts: Mapping[str, str]) -> bool:
    try:
        return all(read_source(path) == text for path, text in texts.items())
    except (OSError, ValueError):
        return False


class PythonTools:
    """The worker's Python tools. Each folder has its own interpreter, so that two may both have a `helpers.py`."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._interpreters: list[Interpreter] = []
        self._loading = asyncio.Lock()

    async def load(self, request: LoadFiles, job: Job) -> ExtensionFindings:
        folders: dict[str, list[str]] = {}
        for path in request.paths:
            folders.setdefault(os.path.dirname(path), []).append(path)
        async with self._loading:
            current = {}
            for each in list(self._interpreters):
                wanted = each.folder in folders and each.folder not in current and each.serves(each.folder, job)
                if wanted and await each.is_current(folders[each.folder]):
                    current[each.folder] = each
                else:
                    self._interpreters.remove(each)
                    await each.retire()
            findings: dict[str, ExtensionFinding] = {}
            texts: dict[str, str] = {}
            for folder, paths in folders.items():
                interpreter = current.get(folder) or self._new(folder, job)
                for path in paths:
                    findings[path] = await _load(interpreter, path, request.working)
                    texts |= interpreter.texts
        return ExtensionFindings(tuple(findings[path] for path in request.paths), texts)

    async def call(self, request: CallFunction, job: Job) -> ToolOutcome:
        folder = os.path.dirname(request.path)
        fitting = (each for each in self._interpreters if each.serves(folder, job) and each.agrees_with(request.texts))
        answer = await (next(fitting, None) or self._new(folder, job)).call(request)
        return ToolOutcome(answer["ok"], answer["text"], tuple(map(base64.b64decode, answer.get("images", ()))))

    def _new(self, folder: str, job: Job) -> Interpreter:
        self._interpreters.append(Interpreter(folder, job, self._children))
        return self._interpreters[-1]


async def _load(interpreter: Interpreter, path: str, working: dict[str, str]) -> ExtensionFinding:
    """Load one tool file, falling back on its last working version."""
    try:
        return ExtensionFinding(path, True, await interpreter.load(path, {}))
    except ExtensionError as failure:
        problem = f"{path}: {failure}"
    try:
        if path in working:
            offers = await interpreter.load(path, working)
            return ExtensionFinding(path, True, offers, (f"{problem}; its last working version is used",))
    except ExtensionError:
        pass
    return ExtensionFinding(path, False, problems=(f"{problem}; it is left out",))
