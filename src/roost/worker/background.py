"""Runs the commands that go on after their `exec` call has returned, and the tool that reads and stops them."""

import asyncio
import codecs
import contextlib
import time
from collections.abc import Callable

from roost.core import limits
from roost.core.jobs import BackgroundCommand, Job, Result, output_file
from roost.core.names import new_id
from roost.core.tools import Background, Exec
from roost.system.clock import awake_timeout
from roost.worker.children import Children
from roost.worker.command import Pipe, finish_in_a_thread, kill_tree, shell_for
from roost.worker.output import Output
from roost.worker.tags import JOB_TAG

_FIRST_OUTPUT_S = 1.0  # long enough to show most commands that fail at once
_GATHERING_S = 0.2  # after the output that ends a wait, for the lines that come with it
_ENDED_KEPT = 16
_UNKNOWN = (
    "There is no background command {}. If there was, it is no longer running, and its exit code and unread output "
    "are lost: commands end with the worker that runs them, as when the agent is stopped or has been idle, and only "
    f"the last {_ENDED_KEPT} that have ended are remembered."
)


class _Command:
    """One command, and what it has printed since it was last read."""

    def __init__(self, text: str, job: Job, outputs: str, children: Children) -> None:
        self.id = new_id("b")  # random, so that a later worker cannot take it for one of its own
        self.text = text
        self.began = time.time()
        self.ending: str | None = None
        self.failed = False
        self.news = asyncio.Event()  # it has unread output, or has ended
        self._outputs = outputs
        self._unread = Output(output_file(outputs, self.id))
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")  # so that no read splits a character
        self._stopped: str | None = None
        argv, env = shell_for(text, job)
        self._pipe = Pipe(self._add)
        self._pid, self._exited = self._pipe.spawn(children, argv, job.dir, env | {JOB_TAG: self.id})
        self.watcher = asyncio.create_task(self._watch())

    @property
    def status(self) -> str:
        # The time also keeps a patient series of reads from counting as a loop.
        return self.ending or f"is running, for {time.time() - self.began:.0f} s so far"

    async def stop(self, why: str) -> bool:
        """Ends its whole tree, which may have outlived it. Returns whether all of that is gone."""
        leader = None if self._exited.done() else self._pid  # or its pid may be another's by now
        self._stopped = self._stopped or why
        return await finish_in_a_thread(lambda: kill_tree(self.id, leader))

    async def report(self, job_id: str, *, ok: bool = True, remark: str = "") -> Result:
        self._pipe.drain()
        status, ok = self.status, ok and not self.failed  # of this moment, or output could seem to be complete
        output, self._unread = self._unread, Output(output_file(self._outputs, self.id))
        if not self.ending:
            self.news.clear()
        output.path = output_file(self._outputs, job_id)
        with contextlib.closing(output):
            printed = await finish_in_a_thread(output.finish)
        return Result(job_id, ok, f"[{self.id} {status}{remark}]", output.stored, printed=printed)

    def forget(self) -> None:
        self._pipe.detach()
        self._unread.close()

    def _add(self, data: bytes) -> None:
        self._unread.add(self._decoder.decode(data).encode())
        self.news.set()

    async def _watch(self) -> None:
        try:
            async with awake_timeout(limits.BACKGROUND_S):
                await asyncio.wait([self._exited])
        except TimeoutError:
            await self.stop(f"was stopped at its time limit of {limits.BACKGROUND_S / 3600:g} h")
            await asyncio.wait([self._exited])
        code = self._exited.result()
        self.failed = bool(code) and not self._stopped
        self.ending = self._stopped or (f"was killed by signal {-code}" if code < 0 else f"ended with exit code {code}")
        self.news.set()


class BackgroundCommands:
    """One agent's background commands. Their output has no name on disk until a call takes it, and is masked then."""

    def __init__(self, outputs: str, children: Children, on_change: Callable[[], None]) -> None:
        self._outputs = outputs
        self._children = children
        self._on_change = on_change
        self._commands: dict[str, _Command] = {}

    @property
    def running(self) -> tuple[BackgroundCommand, ...]:
        return tuple(
            BackgroundCommand(each.id, each.text, each.began) for each in self._commands.values() if not each.ending
        )

    async def start(self, call: Exec, job: Job) -> Result:
        if len(self.running) >= limits.BACKGROUND_COMMANDS:
            refusal = f"Not run: {limits.BACKGROUND_COMMANDS} background commands are running, the limit. Stop one."
            return Result(job.id, False, refusal)
        for old in [each for each in self._commands.values() if each.ending][:-_ENDED_KEPT]:
            self._commands.pop(old.id).forget()
        command = _Command(call.command, job, self._outputs, self._children)
        self._commands[command.id] = command
        command.watcher.add_done_callback(lambda _: self._on_change())
        self._on_change()
        try:
            await asyncio.wait([command.watcher], timeout=_FIRST_OUTPUT_S)
            return await command.report(job.id)
        except asyncio.CancelledError:  # the model will never learn its id
            await command.stop("was stopped, since the call that started it was cancelled")
            raise

    async def run(self, call: Background, job: Job) -> Result:
        if call.action == "list":
            lines = (f"{each.id} {each.status}: {each.text}" for each in self._commands.values())
            return Result(job.id, True, "\n".join(lines) or "No background command is running.")
        if not (command := self._commands.get(call.id)):
            return Result(job.id, False, _UNKNOWN.format(call.id))
        if call.action == "stop":
            if not await command.stop("was stopped"):
                return await command.report(job.id, ok=False, remark="; some of its processes could not be killed")
            await asyncio.wait([command.watcher])
        elif call.wait and not command.news.is_set():
            with contextlib.suppress(TimeoutError):
                async with awake_timeout(min(call.wait, job.timeout)):
                    await command.news.wait()
                    await asyncio.wait([command.watcher], timeout=_GATHERING_S)
        return await command.report(job.id)

    def close(self) -> None:
        """Lets go of them all. Whoever stops the worker ends their processes."""
        for command in self._commands.values():
            command.watcher.cancel()
            command.forget()
