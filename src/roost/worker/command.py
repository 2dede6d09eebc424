"""Runs a program with a time limit and bounded output."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Callable
from subprocess import DEVNULL
from typing import TypeVar

from roost.core.jobs import Job, Result
from roost.system.clock import awake_timeout
from roost.worker.children import Children
from roost.worker.output import Output
from roost.worker.tags import JOB_TAG

T = TypeVar("T")

_CHUNK = 64 * 1024
_PIPE_CHUNKS = 16  # a pipe holds at most 1 MiB
# Nobody is at a terminal, so nothing may wait for one.
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def shell_for(command: str, job: Job) -> tuple[list[str], dict[str, str]]:
    """Return the arguments and the environment that run a shell command."""
    env = {"PATH": os.defpath, **_UNATTENDED, **job.env}
    return [shutil.which("bash", path=env["PATH"]) or "/bin/sh", "-c", command], env


async def run_command(
    argv: list[str], job: Job, env: dict[str, str], output: Output, children: Children, *, show_exit: bool = True
) -> Result:
    pipe = Pipe(output.add)
    pid, exited = pipe.spawn(children, argv, job.dir, env | {JOB_TAG: job.id})
    try:
        with contextlib.suppress(TimeoutError):
            async with awake_timeout(job.timeout):
                await asyncio.wait([exited])
    finally:
        cut_short = not exited.done()
        try:
            all_ended = not cut_short or await finish_in_a_thread(lambda: kill_tree(job.id, pid))
        finally:
            pipe.detach()
    text = await finish_in_a_thread(output.finish)

    ok = not cut_short and exited.result() == 0
    if cut_short:
        fate = "it and its child processes were killed" if all_ended else "some of its processes could not be killed"
        ending = f"[timed out after {job.timeout:g} s; {fate}]"
    elif exited.result() < 0:
        ending = f"[killed by signal {-exited.result()}]"
    else:
        ending = f"[exit code {exited.result()}]" if show_exit else ""
    separator = "\n" if text and ending and not text.endswith("\n") else ""
    return Result(job.id, ok, text + separator + ending, stored=output.stored)


async def finish_in_a_thread(work: Callable[[], T]) -> T:
    """Run `work` in a thread. A cancellation waits for it, since a job that has ended must have no more effects."""
    thread = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        return await asyncio.shield(thread)
    except asyncio.CancelledError:
        await asyncio.gather(thread, return_exceptions=True)
        raise


def kill_tree(job_id: str, pid: int | None) -> bool:
    from roost.worker.tree import end_tree

    return end_tree(JOB_TAG, job_id, leader=pid)


class Pipe:
    """Passes on what a command prints. A process left in the background may go on writing, to nowhere."""

    def __init__(self, take: Callable[[bytes], None]) -> None:
        self._take: Callable[[bytes], None] | None = take
        self._read_end, self._write_end = os.pipe()
        self._open = True
        os.set_blocking(self._read_end, False)
        asyncio.get_running_loop().add_reader(self._read_end, self._read)

    def spawn(
        self, children: Children, argv: list[str], cwd: str, env: dict[str, str]
    ) -> tuple[int, asyncio.Future[int]]:
        """Start the command that writes to the pipe."""
        try:
            return children.spawn(argv, cwd, env, (DEVNULL, self._write_end, self._write_end))
        finally:
            os.close(self._write_end)

    def drain(self) -> None:
        """Read what is in the pipe by now."""
        for _ in range(_PIPE_CHUNKS):
            if not (self._open and self._read()):
                break

    def detach(self) -> None:
        """Read what is left in the pipe, and discard whatever comes later."""
        self.drain()
        self._take = None

    def _read(self) -> bool:
        try:
            data = os.read(self._read_end, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            asyncio.get_running_loop().remove_reader(self._read_end)
            os.close(self._read_end)
            self._open = False
        elif self._take:
            self._take(data)
        return bool(data)
