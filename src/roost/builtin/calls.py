"""Runs a reply's tool calls, each at most once: commit that it starts, hand it over, commit its result, acknowledge."""

import asyncio
import contextlib
from functools import partial

import msgspec
from msgspec.structs import replace

from roost.builtin.call_policy import AllowedCall, ImmediateResult, check_call
from roost.builtin.conversation import INTERRUPTED
from roost.builtin.journal import Journal
from roost.builtin.sending import prepare_files
from roost.core import limits
from roost.core.driver import WorkerGone
from roost.core.events import Attachment, Call, RequestOpened, ToolFinished, ToolStarted
from roost.core.jobs import Job, Result, output_file
from roost.core.tools import TOOLS, Delegate, Message, MessageChild, Spawn, StoreTool, WebTool, arguments_of, effect_of
from roost.home.agent.attachments import store_images

WARN_AT_REPEATS = 3
GIVE_UP_AT_REPEATS = 5
_PARALLEL_READS = 16
_READ_ATTEMPTS = 3
_HARMLESS = ("read", "fetch")  # these may run side by side, and again after a crash


class ToolCallRunner:
    """Runs the pending tool calls of a turn, and records their results."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._turn = journal.turn
        self._progress = journal.progress
        self._services = journal.services
        self._redactor = journal.services.redactor

    async def run_next(self) -> RequestOpened | None:
        """Handles the next pending call, or the next batch of reads. Returns the request if it needs a person."""
        pending = list(self._progress.pending.values())
        if begun := [call for call in pending if call.id in self._progress.started]:
            await self._collect_all(begun)
            return None
        first = await check_call(pending[0], self._journal)
        match first:
            case RequestOpened():
                return first
            case ImmediateResult():
                await self._journal.record(self._result(*first))
            case AllowedCall(call, Message() as tool, hint) if tool.files:
                if isinstance(sent := await prepare_files(call, tool, self._journal), RequestOpened):
                    return sent
                await self._journal.record(*sent.events, self._result(call, hint, sent.ok, sent.output))
            case AllowedCall(call, tool, hint) if isinstance(tool, StoreTool):
                if isinstance(tool, Spawn | Delegate | MessageChild):  # a child works in its parent's directory
                    await self._turn.before_writing()
                self._journal.apply(await self._turn.act(tool, partial(self._result, call, hint)))
            case AllowedCall():
                batch = [first]
                candidates = pending[1:_PARALLEL_READS] if first.tool.effect in _HARMLESS else []
                for call in candidates:
                    checked = await check_call(call, self._journal)
                    if not (isinstance(checked, AllowedCall) and checked.tool.effect in _HARMLESS):
                        break
                    batch.append(checked)
                await self._start(batch)
        return None

    async def _start(self, batch: list[AllowedCall]) -> None:
        needs_worker = any(allowed.tool.effect != "fetch" for allowed in batch)
        if needs_worker:
            await self._turn.environment()  # a missing secret must hold the call up before it counts as started
        incarnation = (await self._turn.worker()).incarnation if needs_worker else ""
        if batch[0].tool.effect not in _HARMLESS:
            await self._turn.before_writing()
        await self._journal.record(
            *(ToolStarted(call.id, call.name, arguments_of(tool), hint, incarnation) for call, tool, hint in batch)
        )

    async def _collect_all(self, calls: list[Call]) -> None:
        self._turn.activity = ", ".join(self._progress.started[call.id].hint for call in calls)
        if len(calls) == 1:
            await self._collect(calls[0])
            return
        tasks = [asyncio.create_task(self._collect(call)) for call in calls]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _collect(self, call: Call) -> None:
        """Only the incarnation that a call was meant for knows whether it ran. A read may go to any."""
        started = self._progress.started[call.id]
        if effect_of(call.name) == "fetch":
            tool = msgspec.convert(started.arguments, TOOLS[call.name])
            assert isinstance(tool, WebTool)
            await self._accept(
                call, await self._services.web.run(tool, self._turn.resolved.spec, call.id, self._journal.files.outputs)
            )
            return
        harmless = effect_of(call.name) == "read"
        for _ in range(_READ_ATTEMPTS if harmless else 1):
            worker = await self._turn.worker()
            if harmless or worker.incarnation == started.incarnation:
                with contextlib.suppress(WorkerGone):
                    await self._accept(call, await worker.run(await self._job(started)))
                    worker.acknowledge(call.id)
                    return
        await self._turn.environment()  # a locked secret could not be masked
        await self._redactor.learn_project(self._turn.resolved)
        await self._mask_stored(call)  # the job may have finished before its worker died
        mishap = self._turn.mishap()
        cause = f"\nThe worker that ran it ended: {mishap}" if mishap else ""
        await self._journal.record(self._result(call, started.hint, False, INTERRUPTED + cause))

    async def _job(self, started: ToolStarted) -> Job:
        if started.name not in TOOLS:
            return await self._services.extensions.job(self._turn, self._journal.conversation.turn_began, started)
        resolved = self._turn.resolved
        assert resolved.spec.dir
        allowed = started.arguments.get("timeout", limits.FILE_TOOL_S)
        timeout = min(allowed, self._turn.seconds_left() + limits.DEADLINE_SLACK_S)
        env = await self._turn.environment()
        job = Job(started.call, self._turn.message_id, started.name, started.arguments, resolved.spec.dir, env, timeout)
        if effect_of(started.name) != "write":
            return job
        asked = self._progress.asked.get(started.call)
        return replace(job, basis=self._journal.conversation.seen.basis(asked.version if asked else None))

    async def _accept(self, call: Call, result: Result) -> None:
        await self._redactor.learn_project(self._turn.resolved)
        if result.stored:
            await self._mask_stored(call)
        images: tuple[Attachment, ...] = ()
        if result.images:
            images = await asyncio.to_thread(store_images, self._journal.files.outputs, result.images)
        hint = self._progress.started[call.id].hint
        finished = self._result(call, hint, result.ok, result.output, images)
        await self._journal.record(replace(finished, seen=result.seen))

    async def _mask_stored(self, call: Call) -> None:
        with contextlib.suppress(OSError, ValueError):  # there may be none, or a command may have emptied it
            await asyncio.to_thread(self._redactor.mask_file, output_file(self._journal.files.outputs, call.id))

    def _result(
        self, call: Call, hint: str, ok: bool, output: str, images: tuple[Attachment, ...] = ()
    ) -> ToolFinished:
        output = self._redactor.mask(output)
        note = None
        if (repeats := self._progress.repeats(call, output)) >= WARN_AT_REPEATS:
            note = (
                f"[You have now repeated this same call {repeats} times with the same result. "
                f"Try something else, or reply; at {GIVE_UP_AT_REPEATS} the turn is stopped.]"
            )
        return ToolFinished(call.id, call.name, hint, ok, output, note, images)
