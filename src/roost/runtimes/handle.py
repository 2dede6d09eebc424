"""The supervisor's connection to one incarnation of a worker."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import msgspec

from roost.core import limits, runtimes
from roost.core.driver import WorkerGone
from roost.core.errors import RoostError
from roost.core.jobs import LOAD_JOB, BackgroundCommand, Job, Result
from roost.core.tools import Background, Exec
from roost.link.frames import VERSION, Ack, Drop, Dropped, Hello, Running
from roost.link.hosting import FromHost, ToHost
from roost.link.stream import Link, LinkLost, NetworkLost
from roost.link.tunnel_frames import CallStatus, Connect, TunnelFrame
from roost.link.tunnels import Tunnels
from roost.runtimes.registry import Runtimes
from roost.runtimes.runtime import Runtime, StartAbandoned
from roost.system.clock import awake_timeout

_ANSWER_TIMEOUT_S = 30.0  # a worker that is this late with any answer is taken to be hung
_RESULT_CHARS = 16 * limits.RESULT_EDGE_BYTES
DIED = "it died"
_TOO_OLD = (
    "Not run: your worker was started before Roost was upgraded, and cannot do this. A new one replaces it once you "
    "have been idle, or if the user runs `roost down` and `roost up`."
)
_FROM_A_WORKER = Result | Dropped | Running | FromHost | TunnelFrame
_LINK_LOSSES = 5  # in a row, with no frame in between
_SOUND_LINK_S = 1.0  # a link that lasts this long resets that count, even if no frame came

log = logging.getLogger(__name__)


class FrameReceiver(Protocol):
    """Receives the frames about the program that a worker hosts."""

    async def receive(self, frame: FromHost) -> None: ...

    def reconnected(self) -> None:
        """Called after a new link is opened. Frames may have been lost, in both directions."""

    @property
    def may_sleep(self) -> bool:
        """Whether nothing would be lost by stopping the worker."""

    async def wind_up(self) -> None:
        """Called just before the worker is stopped."""


class Handle:
    """Runs jobs in one worker. It reconnects and resends when a link is lost, so callers see only the worker's end."""

    def __init__(self, runtime: Runtimes, agent_id: str, link: Link, hello: Hello, pid: int | None) -> None:
        self.incarnation = hello.incarnation
        self.pid = pid
        self.plan: str | None = None  # the fingerprint of its WorkerConfig, if that is known
        self.jobs = dict(hello.jobs)  # the message of each job that the worker holds
        self.hosting = hello.hosting
        self.background = hello.background[: limits.BACKGROUND_COMMANDS]  # the commands that are running
        self.on_background_ended: Callable[[], None] = lambda: None  # called when the last of them has
        self.mishap: str | None = None  # why it died, if its runtime knows
        self.receiver: FrameReceiver | None = None
        self.accept: Callable[[Connect], asyncio.Protocol] | None = None  # serves the worker's tunnels
        self._revision = hello.revision
        self._runtimes = runtime
        self._agent_id = agent_id
        self._link = link
        self._awaited: dict[tuple[type, str], tuple[Job | Drop, asyncio.Future[Result | Dropped]]] = {}
        self._cause: str | None = None
        self._reconnecting = False
        self._reconnections = 0
        self._task = asyncio.create_task(self._maintain_link())

    @classmethod
    async def connect(cls, runtime: Runtimes, agent_id: str) -> Self | None:
        greeted = await greet(runtime, agent_id)
        return cls(runtime, agent_id, *greeted, await runtime.pid_of(agent_id)) if greeted else None

    @property
    def runtime(self) -> str:
        """The runtime that the worker is in, which its agent's spec may no longer name."""
        if self.plan is None:
            return "unknown"
        return self.plan.partition(":")[0] or runtimes.DEFAULT

    @property
    def ending(self) -> bool:
        return self._cause is not None

    def when_gone(self, callback: Callable[[str], object]) -> None:
        """Calls back with the cause once the worker has ended, but not if the handle is detached."""

        def call(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                callback(self._cause or "")

        self._task.add_done_callback(call)

    async def run(self, job: Job) -> Result:
        """Runs a job and returns its result, which the worker keeps until `acknowledge`. Raises WorkerGone."""
        if self._revision < _revision_for(job):
            return Result(job.id, False, _TOO_OLD)
        self.jobs[job.id] = job.message
        result = await self._ask(job, Result, job.timeout + _ANSWER_TIMEOUT_S)
        return _bounded(result)

    async def try_briefly(self, jobs: Sequence[Job], timeout_s: float) -> list[Result] | None:
        """Runs jobs and returns their results, or None if they do not all finish in time."""
        answers = [self._expect(job, Result) for job in jobs]
        try:
            async with asyncio.timeout(timeout_s):
                return [_bounded(await answer) for answer in answers]
        except TimeoutError:
            return None
        finally:
            for job in jobs:
                self._awaited.pop((Result, job.id), None)

    def send(self, frame: ToHost | CallStatus) -> None:
        self._link.send(frame)

    def acknowledge(self, job_id: str) -> None:
        self.jobs.pop(job_id, None)
        self._link.send(Ack(job_id))

    async def drop(self, job_id: str) -> None:
        """Ends a job, and returns once its processes are gone."""
        with contextlib.suppress(WorkerGone):
            await self._ask(Drop(job_id), Dropped, _ANSWER_TIMEOUT_S)
        self.jobs.pop(job_id, None)

    async def stop(self, cause: str) -> None:
        self._cause = self._cause or cause
        self._link.close()
        if self._reconnecting:
            self._runtimes.abandon(self._agent_id)
        await asyncio.wait([self._task])

    def detach(self) -> None:
        """Disconnects, and leaves the worker running for the next supervisor."""
        self._task.cancel()
        self._link.close()

    def _expect(self, frame: Job | Drop, answer: type) -> asyncio.Future[Result | Dropped]:
        key = answer, frame.id
        if key not in self._awaited:
            self._awaited[key] = frame, asyncio.get_running_loop().create_future()
            self._link.send(frame)
        return self._awaited[key][1]

    async def _ask(self, frame: Job | Drop, answer: type, timeout_s: float) -> Result | Dropped:
        if self._task.done():
            raise WorkerGone
        future = self._expect(frame, answer)
        either: list[asyncio.Future[Any]] = [future, self._task]
        while True:
            reconnections = self._reconnections
            with contextlib.suppress(TimeoutError):
                async with awake_timeout(timeout_s):
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if future.done():
                return future.result()
            was_cut_off = self._reconnecting or reconnections != self._reconnections
            if self.ending or not (was_cut_off and isinstance(frame, Job)):
                break
            timeout_s = _ANSWER_TIMEOUT_S  # it has had no fair chance to answer
        await self.stop("it stopped answering")
        raise WorkerGone

    async def _maintain_link(self) -> None:
        """Reads frames and reconnects for as long as the worker lives, then has its runtime clean up."""
        losses = 0
        while losses < _LINK_LOSSES:
            opened = time.monotonic()
            was_healthy = await self._read_answers() or time.monotonic() - opened > _SOUND_LINK_S
            losses = 1 if was_healthy else losses + 1
            if not (greeted := await self._reconnect()):
                break
            self._link, hello = greeted
            if self.ending or hello.incarnation != self.incarnation:
                break
            self._note_background(hello.background)
            for frame, _ in self._awaited.values():
                self._link.send(frame)
            if self.receiver:
                self.receiver.reconnected()
        self._cause = self._cause or DIED
        self._link.close()
        try:
            if (cause := await self._runtimes.stop(self._agent_id)) and self._cause == DIED:
                self._cause = self.mishap = cause
        except RoostError as error:
            log.error("%s", error)  # and the runtime will refuse to start a replacement

    def _note_background(self, commands: tuple[BackgroundCommand, ...]) -> None:
        before, self.background = self.background, commands[: limits.BACKGROUND_COMMANDS]
        if before and not commands:
            self.on_background_ended()

    async def _reconnect(self) -> tuple[Link, Hello] | None:
        self._reconnecting = True
        try:
            while not self.ending:
                with contextlib.suppress(StartAbandoned):
                    return await greet(self._runtimes, self._agent_id)
            return None
        finally:
            self._reconnecting = False
            self._reconnections += 1

    async def _read_answers(self) -> bool:
        """Reads frames until the link is lost. Returns True if any came, or if the network caused the loss."""
        got_frame, tunnels = False, Tunnels(self._link)
        try:
            while isinstance(frame := await self._link.receive(), _FROM_A_WORKER):
                got_frame = True
                if isinstance(frame, TunnelFrame):
                    tunnels.receive(frame, self.accept)
                    continue
                if isinstance(frame, Running):
                    self._note_background(frame.commands)
                    continue
                if isinstance(frame, FromHost):
                    if self.receiver:
                        await self.receiver.receive(frame)
                    continue
                if isinstance(frame, Dropped) and (unanswered := self._awaited.pop((Result, frame.id), None)):
                    unanswered[1].cancel()
                if (awaited := self._awaited.pop((type(frame), frame.id), None)) and not awaited[1].cancelled():
                    awaited[1].set_result(frame)
        except LinkLost as loss:
            got_frame = got_frame or isinstance(loss, NetworkLost)
        finally:
            tunnels.lose_all()
        self._link.close()
        return got_frame


def _revision_for(job: Job) -> int:
    """Returns the first revision of the worker that can run a job."""
    starts_in_background = job.tool == Exec.name and job.arguments.get("background")
    return 1 if starts_in_background or job.tool in (Background.name, LOAD_JOB) else 0


def _bounded(result: Result | Dropped) -> Result:
    assert isinstance(result, Result)
    return msgspec.structs.replace(result, output=result.output[:_RESULT_CHARS], printed=result.printed[:_RESULT_CHARS])


async def greet(runtime: Runtime | Runtimes, agent_id: str) -> tuple[Link, Hello] | None:
    """Connects and reads the worker's Hello, or returns None if no working one is there. A lost link is retried."""
    losses = 0
    while losses < _LINK_LOSSES and (link := await runtime.connect(agent_id)):
        try:
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                hello = await link.receive()
        except LinkLost as loss:
            link.close()
            losses += not isinstance(loss, NetworkLost)
            continue
        except TimeoutError:
            hello = None
        if isinstance(hello, Hello) and hello.version == VERSION:
            return link, hello
        link.close()
        break
    return None
