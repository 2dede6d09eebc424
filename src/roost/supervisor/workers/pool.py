"""Tracks which agents have a running worker. A worker starts on first need, and stops once its agent has been idle."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from roost.core.errors import BlockedError, RoostError
from roost.core.events import AgentWarned, EventData, WorkerStarted, WorkerStopped
from roost.core.jobs import BackgroundCommand
from roost.core.signal import Signal
from roost.core.text import one_line
from roost.link.worker_config import WorkerConfig
from roost.runtimes.handle import Handle
from roost.runtimes.registry import Runtimes
from roost.runtimes.runtime import Progress
from roost.store.queries import Queries
from roost.store.rows import QueuePosition
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.log import posting
from roost.system.background import Background

_ADOPTION_TIMEOUT_S = 2.0  # one hung worker must not keep the supervisor from serving
_DROP_TIMEOUT_S = 2.0
_START_ATTEMPTS = 2
_REPLACEMENT_POLL_S = 0.2
IDLE = "it was idle"
DOWN = "the supervisor went down"

log = logging.getLogger(__name__)


def _ignore_progress(_: str) -> None:
    pass


class Workers:
    """Starts, adopts and stops workers, and holds a handle on each that is up."""

    def __init__(self, runtimes: Runtimes, store: Store, mask: Callable[[str], str]) -> None:
        self.connected: Signal[str, Handle] = Signal()  # an agent's id, and its new or adopted worker
        self.found_dead: Signal[str] = Signal()  # its worker died while no supervisor was there
        self._runtimes = runtimes
        self._store = store
        self._mask = mask
        self._mishaps: dict[str, str] = {}
        self._handles: dict[str, Handle] = {}
        self._idle_timers: dict[str, asyncio.TimerHandle] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._background = Background()
        self._kept_awake: list[str] = []
        self._starting: set[asyncio.Task[Any] | None] = set()  # the starts that hold their agent's lock
        runtimes.signals.stoppable.connect(lambda agent_id: self._background.start(self._retry_stop(agent_id)))

    def __len__(self) -> int:
        return len(self._handles)

    def runtime_of(self, agent_id: str) -> str | None:
        """Returns the runtime of the agent's worker, or None if it has no worker."""
        return handle.runtime if (handle := self._handles.get(agent_id)) else None

    def may_be_up(self, agent_id: str) -> bool:
        """Whether the agent has a worker, has one starting or stopping, needs one for a job, or nobody knows."""
        is_known = agent_id in self._handles or agent_id in self._locks or agent_id in self._kept_awake
        return is_known or bool(self.lingering(agent_id) or self.doubt_about(agent_id))

    def container_of(self, agent_id: str) -> str | None:
        handle, holder = self._handles.get(agent_id), self._runtimes.holder_of(agent_id)
        return holder.container_of(agent_id, handle.incarnation) if handle and holder else None

    def pid_of(self, agent_id: str) -> int | None:
        """Returns the process id of the agent's worker, or None if it has none or that runs in a container."""
        return handle.pid if (handle := self._handles.get(agent_id)) else None

    def background_of(self, agent_id: str) -> list[BackgroundCommand]:
        """Returns the background commands that the agent's worker is running, each as one line."""
        running = handle.background if (handle := self._handles.get(agent_id)) else ()
        return [replace(each, command=one_line(self._mask(each.command), 200)) for each in running]

    def lingering(self, agent_id: str) -> str | None:
        """Says what is still running of a worker that has been stopped."""
        return holder.lingering(agent_id) if (holder := self._runtimes.holder_of(agent_id)) else None

    def doubt_about(self, agent_id: str) -> str | None:
        """Says why the state of the agent's worker is unknown, such as a cluster that does not answer."""
        return holder.doubt_about(agent_id) if (holder := self._runtimes.holder_of(agent_id)) else None

    def mishap_of(self, agent_id: str) -> str | None:
        """Says why the agent's last worker died, if it did and its runtime knows."""
        return self._mishaps.get(agent_id)

    def runs_under(self, agent_id: str, worker_config: WorkerConfig) -> bool:
        """Whether the agent has a running worker that was started with this config."""
        return bool((handle := self._handles.get(agent_id)) and _is_usable(handle, worker_config, None))

    def at_hand(self, agent_id: str, worker_config: WorkerConfig, owner: str | None) -> Handle | None:
        """Returns the worker that `get` would, if that takes no waiting."""
        handle = self._handles.get(agent_id)
        return handle if handle and _is_usable(handle, worker_config, owner) and agent_id not in self._locks else None

    async def volumes(self) -> list[str]:
        """Returns the agents that have a volume in a cluster."""
        return list(await self._runtimes.volumes())

    async def release_volume(self, agent_id: str) -> None:
        """Stops the agent's worker, and deletes its volume with all that is on it. Raises BlockedError."""
        if runtime := (await self._runtimes.volumes()).get(agent_id):
            async with self._preempting_lock(agent_id):
                await self._stop(agent_id, "its volume was released")
                await runtime.release_volume(agent_id)

    async def adopt(self) -> None:
        """Takes over the workers that an earlier supervisor left, and cleans up after those that have died."""
        if adoptions := [self._background.start(self._adopt(agent_id)) for agent_id in await self._runtimes.find()]:
            await asyncio.wait(adoptions, timeout=_ADOPTION_TIMEOUT_S)

    async def get(
        self,
        agent_id: str,
        worker_config: WorkerConfig,
        owner: str | None = None,
        progress: Progress = _ignore_progress,
    ) -> Handle:
        """Returns the agent's worker, starting it if need be.

        A worker with another config is replaced once its jobs are done, unless one of them belongs to the message
        `owner`.
        """
        while (handle := self._handles.get(agent_id)) and not _is_usable(handle, worker_config, owner) and handle.jobs:
            progress("its worker, which has to be replaced but is still in use")
            await asyncio.sleep(_REPLACEMENT_POLL_S)
        if handle := self.at_hand(agent_id, worker_config, owner):
            return handle
        start = self._background.start(self._get(agent_id, worker_config, owner, progress))
        try:
            return await asyncio.shield(start)  # a cancelled turn must not leave a worker half started
        finally:
            if worker_config.pod and not start.done():  # but its pod may never find a node
                self._background.start(self._abandon_start(agent_id, start))

    async def settled(self, agent_id: str) -> None:
        """Waits until no adoption, start or stop of this agent's worker is under way."""
        async with self._lock(agent_id):
            pass

    async def drop_jobs(self, agent_id: str, message_id: str) -> None:
        """Ends the message's jobs, and returns once none of them is running."""
        if handle := self._handles.get(agent_id):
            await asyncio.gather(*(handle.drop(job) for job, owner in handle.jobs.items() if owner == message_id))

    def sleep_later(self, agent_id: str) -> None:
        """Stops the worker after the agent's idle_timeout, unless another turn is under way by then."""
        if agent_id in self._handles or agent_id in self._locks:
            self._background.start(self._set_idle_timer(agent_id))

    @contextlib.contextmanager
    def kept_awake(self, agent_id: str) -> Iterator[None]:
        """Keeps the worker from being stopped as idle, for a job that belongs to no turn."""
        self._kept_awake.append(agent_id)
        try:
            yield
        finally:
            self._kept_awake.remove(agent_id)
            self.sleep_later(agent_id)

    async def stop(self, agent_id: str, cause: str) -> None:
        async with self._preempting_lock(agent_id):
            await self._stop(agent_id, cause)

    async def close(self, *, stop: bool) -> None:
        """Detaches from all workers, which run on for the next supervisor unless `stop` is set."""
        for agent_id in list(self._locks):
            async with self._preempting_lock(agent_id):
                pass
        if stop:
            for agent_id in await self._runtimes.find():
                self._background.start(self._shut_down(agent_id))
        await self._background.finish()
        for timer in self._idle_timers.values():
            timer.cancel()
        for handle in self._handles.values():
            handle.detach()
        await self._runtimes.close()

    @contextlib.asynccontextmanager
    async def _preempting_lock(self, agent_id: str) -> AsyncIterator[None]:
        """Takes the agent's lock, abandoning any long wait by which another task holds it."""

        async def keep_abandoning() -> None:
            while True:
                self._runtimes.abandon(agent_id)
                await asyncio.sleep(_REPLACEMENT_POLL_S)

        abandoning = asyncio.create_task(keep_abandoning())
        try:
            async with self._lock(agent_id):
                abandoning.cancel()
                yield
        finally:
            abandoning.cancel()

    async def _abandon_start(self, agent_id: str, start: asyncio.Task[Handle]) -> None:
        """Abandons a start that nobody waits for any more, as soon as it has the lock."""
        while not (await asyncio.wait([start], timeout=_REPLACEMENT_POLL_S))[0]:
            if start in self._starting:
                self._runtimes.abandon(agent_id)

    async def _shut_down(self, agent_id: str) -> None:
        """Drops the worker's jobs, then stops it. Otherwise it would save a killed command's output unredacted."""
        if (handle := self._handles.get(agent_id)) and not (handle.receiver or handle.hosting):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*map(handle.drop, handle.jobs)), _DROP_TIMEOUT_S)
        with contextlib.suppress(BlockedError):  # a shared worker ends with its last tenant
            await self.stop(agent_id, DOWN)

    async def _get(self, agent_id: str, worker_config: WorkerConfig, owner: str | None, progress: Progress) -> Handle:
        async with self._lock(agent_id):
            if (handle := self._handles.get(agent_id)) and _is_usable(handle, worker_config, owner):
                return handle
            for _ in range(_START_ATTEMPTS):
                await self._stop(agent_id, "it was replaced")
                self._starting.add(asyncio.current_task())
                try:
                    await self._runtimes.start(agent_id, worker_config, self._with_mishap(agent_id, progress))
                finally:
                    self._starting.remove(asyncio.current_task())
                if handle := await Handle.connect(self._runtimes, agent_id):
                    handle.plan = worker_config.fingerprint
                    self._register(agent_id, handle)
                    try:
                        await self._log(agent_id, WorkerStarted(handle.pid, handle.incarnation, handle.plan))
                    except RoostError:  # the next supervisor could not tell where it runs, nor so what it may do
                        await self._stop(agent_id, "its start could not be logged")
                        raise
                    return handle
            cause = await self._runtimes.stop(agent_id)
        problem = f"the worker died as it started: {cause or f'see agents/{agent_id}/worker.log in the home'}"
        raise BlockedError(problem) if worker_config.fingerprint else RoostError("unavailable", problem)

    def _with_mishap(self, agent_id: str, progress: Progress) -> Progress:
        """Returns a progress callback that also says why the last worker died."""
        if not (mishap := self.mishap_of(agent_id)):
            return progress
        progress(f"a new worker, since {mishap}")
        return lambda waiting_on: progress(f"{waiting_on}; before that, {mishap}")

    async def _adopt(self, agent_id: str) -> None:
        async with self._lock(agent_id):
            started = await self._store.read(
                lambda db: next(db.events_backwards(agent_id, None, [WorkerStarted]), None)
            )
            if not (handle := await Handle.connect(self._runtimes, agent_id)):
                if mishap := await self._runtimes.stop(agent_id):
                    await self._try_to_log(agent_id, *self._after_mishap(agent_id, mishap))
                self.found_dead.emit(agent_id)
                return
            event = started.payload if started else None
            if isinstance(event, WorkerStarted) and event.incarnation == handle.incarnation:
                handle.plan = event.plan
            self._register(agent_id, handle)
            agent = await self._store.read(lambda db: db.agent(agent_id))
            if not agent or agent.halted:
                await self._stop(agent_id, "its agent was stopped")
                return
            # The last supervisor may have died between committing a cancellation and acting on it.
            running = await self._store.read(lambda db: _running(db, agent_id))
            for message_id in set(handle.jobs.values()) - running:
                await self.drop_jobs(agent_id, message_id)
        self.sleep_later(agent_id)

    async def _set_idle_timer(self, agent_id: str) -> None:
        if agent := await self._store.read(lambda db: db.agent(agent_id)):
            self._cancel_idle_timer(agent_id)
            self._idle_timers[agent_id] = asyncio.get_running_loop().call_later(
                agent.resolved.spec.idle_timeout, lambda: self._background.start(self._stop_if_idle(agent_id))
            )

    async def _stop_if_idle(self, agent_id: str) -> None:
        self._idle_timers.pop(agent_id, None)
        async with self._lock(agent_id):
            busy = await self._store.read(lambda db: _running(db, agent_id)) or agent_id in self._kept_awake
            program = handle.receiver if (handle := self._handles.get(agent_id)) else None
            if not busy and not (handle and handle.background) and (not program or program.may_sleep):
                await self._stop(agent_id, IDLE)

    async def _stop(self, agent_id: str, cause: str) -> None:
        if handle := self._handles.get(agent_id):
            if handle.receiver:
                await handle.receiver.wind_up()
            await handle.stop(cause)
        await self._runtimes.stop(agent_id)

    async def _retry_stop(self, agent_id: str) -> None:
        async with self._lock(agent_id):
            if agent_id not in self._handles:
                await self._runtimes.stop(agent_id)
        await self._store.write(lambda db: posting.retry_blocked(db, agent_id))

    def _register(self, agent_id: str, handle: Handle) -> None:
        def gone(cause: str) -> None:
            if self._handles.get(agent_id) is handle:
                del self._handles[agent_id]
                self._cancel_idle_timer(agent_id)
            self._mishaps.pop(agent_id, None)
            events = self._after_mishap(agent_id, cause) if handle.mishap else (WorkerStopped(cause),)
            self._background.start(self._try_to_log(agent_id, *events))

        self._handles[agent_id] = handle
        handle.when_gone(gone)
        handle.on_background_ended = lambda: self.sleep_later(agent_id)
        self.connected.emit(agent_id, handle)

    def _after_mishap(self, agent_id: str, cause: str) -> tuple[EventData, ...]:
        """Remembers why a worker died, and returns the events to log. The cause may quote output, so it is redacted."""
        mishap = self._mishaps[agent_id] = self._mask(cause)
        warning = f"its worker ended, and is replaced when it is next needed: {mishap}"
        return WorkerStopped(mishap), AgentWarned((warning,))

    def _cancel_idle_timer(self, agent_id: str) -> None:
        if timer := self._idle_timers.pop(agent_id, None):
            timer.cancel()

    async def _log(self, agent_id: str, *events: EventData) -> None:
        def emit(db: Transaction) -> None:
            if agent := db.agent(agent_id):
                for event in events:
                    db.emit(agent, event)

        await self._store.write(emit)

    async def _try_to_log(self, agent_id: str, *events: EventData) -> None:
        try:
            await self._log(agent_id, *events)
        except RoostError as error:  # nothing is derived from these events, so work need not wait for the disk
            log.warning("%s of %s is not in the log: %s", events[0].type, agent_id, error)

    def _lock(self, agent_id: str) -> asyncio.Lock:
        return self._locks.setdefault(agent_id, asyncio.Lock())


def _is_usable(handle: Handle, worker_config: WorkerConfig, owner: str | None) -> bool:
    return not handle.ending and (handle.plan == worker_config.fingerprint or owner in handle.jobs.values())


def _running(db: Queries, agent_id: str) -> set[str]:
    return {head.id for head in db.heads(agent_id) if head.place == QueuePosition.IN_TURN}
