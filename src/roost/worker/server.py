"""Takes jobs from whichever supervisor is connected, runs each once, and keeps its result until acknowledged."""

import asyncio
import os
import traceback
from collections import deque
from typing import TYPE_CHECKING

import msgspec

from roost.core.jobs import FILES_JOB, Job, Result
from roost.core.tools import Background, Exec
from roost.link.frames import REVISION, VERSION, Ack, Drop, Dropped, Frame, Hello, Running
from roost.link.hosting import Open, ToHost
from roost.link.stream import Link, LinkLost
from roost.link.tunnel_frames import CallStatus, TunnelFrame
from roost.worker.background import BackgroundCommands
from roost.worker.children import Children
from roost.worker.network.ports import Ports
from roost.worker.run import run_job
from roost.worker.tags import PLAN_TAG

if TYPE_CHECKING:
    from roost.worker.extensions.jobs import ExtensionJobs
    from roost.worker.files import FileJobs
    from roost.worker.hosting.host import Host

# Long enough for a supervisor to restart, however short the agent's idle_timeout is.
MIN_WAIT_ALONE_S = 5.0


class Server:
    """The worker's end of one agent's link."""

    def __init__(self, incarnation: str, outputs: str, idle_seconds: float, children: Children) -> None:
        self._incarnation = incarnation
        self._outputs = outputs
        self._wait_alone_s = max(idle_seconds, MIN_WAIT_ALONE_S)
        self._children = children
        self._channel: Link | None = None
        self._jobs: dict[str, tuple[str | None, asyncio.Task[Result]]] = {}  # with the message that each is kept for
        self._forgotten: deque[str] = deque(maxlen=1000)
        self._link_changed = asyncio.Event()
        self._ports = Ports()
        self._background = BackgroundCommands(outputs, children, lambda: self._send(Running(self._background.running)))
        self._host: Host | None = None
        self._extensions: ExtensionJobs | None = None
        self._files: FileJobs | None = None

    async def until_abandoned(self) -> None:
        """Return once no supervisor has been connected for a while, and nothing is held for one.

        While a supervisor is connected, it decides when the worker stops.
        """
        while True:
            self._link_changed.clear()
            try:
                await asyncio.wait_for(self._link_changed.wait(), None if self._channel else self._wait_alone_s)
            except TimeoutError:
                home_is_gone = not await asyncio.to_thread(os.path.isdir, self._outputs)
                is_needed = self._jobs or self._background.running or (self._host and self._host.must_keep_running)
                if home_is_gone or not is_needed:
                    return

    async def attend(self, channel: Link) -> None:
        """Handle the frames of a new connection, which replaces any earlier one."""
        if self._channel:
            self._channel.close()
        self._channel = channel
        self._link_changed.set()
        held = {job_id: message for job_id, (message, _) in self._jobs.items() if message is not None}
        if self._host and self._host.message:
            held[self._host.message] = self._host.message
        hosting, background = self._host is not None, self._background.running
        channel.send(Hello(VERSION, self._incarnation, os.getpid(), held, hosting, background, REVISION))
        if self._host:
            self._host.connect(channel)
        self._ports.connect(channel)
        try:
            while True:
                match self._with_own_environment(await channel.receive()):
                    case frame if isinstance(frame, TunnelFrame | CallStatus):
                        if self._channel is channel:
                            self._ports.receive(frame)
                    case Job() as job:
                        self._accept(job)
                    case Ack(job_id):
                        self._forget(job_id)
                    case Drop(job_id) if self._host and job_id not in self._jobs:
                        self._host.drop(job_id)
                    case Drop(job_id):
                        self._drop(job_id)
                    case frame if isinstance(frame, ToHost):
                        self._host = self._host or self._new_host(channel)
                        self._host.receive(frame)
        except LinkLost:
            channel.close()
            if self._channel is channel:
                self._channel = None
                self._ports.connect(None)
                if self._host:
                    self._host.connect(None)
                self._link_changed.set()

    async def finish(self) -> str | None:
        """Stop all work, in a process that goes on. Return a description of in-process code that still runs."""
        if self._channel:
            self._channel.close()
        await self._ports.close()
        for _, task in self._jobs.values():
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*(task for _, task in self._jobs.values()), return_exceptions=True)
        self._background.close()
        return await self._host.finish() if self._host else None

    async def close(self) -> None:
        """Wait for whatever was still running. Call this after `finish`, once the processes have been ended."""
        if self._host:
            await self._host.close()

    def _new_host(self, channel: Link) -> "Host":
        from roost.worker.hosting.host import Host

        return Host(self._children, channel, self._ports)

    def _new_extensions(self) -> "ExtensionJobs":
        from roost.worker.extensions.jobs import ExtensionJobs

        return ExtensionJobs(self._outputs, self._children)

    def _new_files(self) -> "FileJobs":
        from roost.worker.files import FileJobs

        return FileJobs()

    def _accept(self, job: Job) -> None:
        if job.id in self._forgotten:
            self._send(Result(job.id, False, "This call has already run, and its result is no longer held."))
        elif job.id not in self._jobs:
            task = asyncio.create_task(self._run(job))
            task.add_done_callback(self._send_result)
            if not job.kept:
                task.add_done_callback(lambda _: self._jobs.pop(job.id, None))
            self._jobs[job.id] = (job.message if job.kept else None), task
        elif (task := self._jobs[job.id][1]).done():
            self._send_result(task)

    async def _run(self, job: Job) -> Result:
        try:
            if job.tool == FILES_JOB:
                self._files = self._files or self._new_files()
                return await self._files.run(job)
            if job.request:
                self._extensions = self._extensions or self._new_extensions()
                return await self._extensions.run(job)
            began = asyncio.get_running_loop().time()
            return self._with_refusals(await run_job(job, self._outputs, self._children, self._background), job, began)
        except Exception as error:
            traceback.print_exc()
            return Result(job.id, False, f"The tool crashed, and may have taken effect: {error!r}"[:2000])

    def _with_refusals(self, result: Result, job: Job, began: float) -> Result:
        """Adds why the proxy refused a command its hosts. Most programs print only the status."""
        reasons = self._ports.refusals_since(began) if job.tool in (Exec.name, Background.name) else ()
        added = "".join(f"\n[Roost: {reason}]" for reason in reasons if reason not in result.output)
        return msgspec.structs.replace(result, output=result.output + added) if added else result

    def _with_own_environment(self, frame: Frame) -> Frame:
        """Fill in the frame's variables. In isolation, add the worker's, which are the image's and hold no secret."""
        if not isinstance(frame, Job | Open):
            return frame
        own = {name: value for name, value in os.environ.items() if name != PLAN_TAG} if PLAN_TAG in os.environ else {}
        frame = msgspec.structs.replace(frame, env=own | self._ports.fill_in(frame.env))
        if isinstance(frame, Job):
            return frame
        routes = {name: msgspec.structs.replace(r, url=self._ports.filled(r.url)) for name, r in frame.routes.items()}
        return msgspec.structs.replace(frame, routes=routes)

    def _drop(self, job_id: str) -> None:
        def dropped(_: object = None) -> None:
            self._forget(job_id)
            self._send(Dropped(job_id))

        if job_id not in self._jobs:
            dropped()
            return
        task = self._jobs[job_id][1]
        task.add_done_callback(dropped)
        if not task.cancelling():
            task.cancel()

    def _forget(self, job_id: str) -> None:
        self._jobs.pop(job_id, None)
        self._forgotten.append(job_id)

    def _send_result(self, task: asyncio.Task[Result]) -> None:
        if not task.cancelled():
            self._send(task.result())

    def _send(self, frame: Result | Dropped | Running) -> None:
        if self._channel:
            self._channel.send(frame)
