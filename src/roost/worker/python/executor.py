"""Runs a Python agent's methods on other threads, so that the worker can still report its state."""

import asyncio
import contextlib
import contextvars
import inspect
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

from roost.worker.python.bridge import CURRENT_CALL, MethodCall
from roost.worker.python.tracebacks import own_frames

_PING_S = 0.5

_OWNER = contextvars.ContextVar["AgentExecutor"]("owner")


class CallOutcome(NamedTuple):
    """The value or the exception with which one of the agent's methods ended."""

    value: Any = None
    error: BaseException | None = None
    was_cancelled: bool = False  # before it returned, so its value may be only part of the work


class AgentExecutor:
    """Runs one agent's methods: async ones on a shared or private loop, and sync ones on one thread.

    A sync `run` gets a second thread.
    """

    def __init__(self, name: str, *, shares_loop: bool) -> None:
        self._name = name
        self._shares_loop = shares_loop
        self._worker_loop = asyncio.get_running_loop()
        self._loop: _Loop | None = None
        self._threads: dict[bool, ThreadPoolExecutor] = {}
        self._pool: ThreadPoolExecutor | None = None
        self._offloaded: set[Future[Any]] = set()
        self.is_shut_down = False
        self._busy_threads: set[int] = set()
        self._calls: dict[MethodCall, asyncio.Task[None]] = {}  # only its loop touches these two
        self._tasks: set[asyncio.Task[Any]] = set()

    def call(
        self,
        method_call: MethodCall,
        function: Callable[[], Any],
        *,
        on_loop: bool,
        then: Callable[[Any], Any] | None = None,
    ) -> asyncio.Future[CallOutcome]:
        """Start a call. `then` converts the result on the same thread, since even `str` may run the agent's code."""
        done: asyncio.Future[CallOutcome] = self._worker_loop.create_future()
        context = contextvars.Context()
        context.run(CURRENT_CALL.set, method_call)
        context.run(_OWNER.set, self)

        def finish(outcome: CallOutcome) -> None:
            was_cancelled = method_call.cancelled.is_set()
            if then and not outcome.error:
                try:
                    outcome = CallOutcome(then(outcome.value))
                except BaseException as error:
                    outcome = CallOutcome(error=error)
            self._worker_loop.call_soon_threadsafe(done.set_result, outcome._replace(was_cancelled=was_cancelled))

        def to_loop(function: Callable[[], Any]) -> None:
            self._loop = self._loop or (_shared_loop() if self._shares_loop else _Loop(self._name))
            self._loop.soon(lambda: asyncio.create_task(self._await(method_call, function, finish)), context.copy())

        def on_thread() -> None:
            with self._busy():
                outcome = _attempt(method_call, function)
            if inspect.isawaitable(outcome.value):  # a decorator has hidden that it is async
                self._worker_loop.call_soon_threadsafe(to_loop, lambda: outcome.value)
            else:
                finish(outcome)

        try:
            if on_loop:
                to_loop(function)
            else:
                self._thread(for_run=method_call.method == "run").submit(context.run, on_thread)
        except (OSError, RuntimeError) as error:  # out of descriptors or threads
            done.set_result(CallOutcome(error=error))
        return done

    def interrupt(self, method_call: MethodCall) -> None:
        method_call.cancel()
        if self._loop:
            self._loop.soon(lambda: method_call in self._calls and self._calls[method_call].cancel())

    async def shut_down(self) -> None:
        """Cancel the tasks that the agent left behind, and wait for them and for the work they gave to threads."""
        if self._loop:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._cancel_tasks(), self._loop.loop))
            if not self._shares_loop:
                self._loop.close()
        for thread in filter(None, (*self._threads.values(), self._pool)):
            thread.shutdown(wait=False)

    async def describe_blocked_loop(self) -> str | None:
        """Describe what blocks the agent's loop, or return None if it responds."""
        if not self._loop:
            return None
        responded = asyncio.Event()
        self._loop.soon(lambda: self._worker_loop.call_soon_threadsafe(responded.set))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(responded.wait(), _PING_S)
            return None
        whose = "the loop that all task agents share" if self._shares_loop else "its loop"
        return f"{whose} is blocked{_at(_stack_of(self._loop.ident))}"

    async def describe_location(self) -> str:
        """Describe where the agent's code is running now."""
        if busy := list(self._busy_threads):
            return f"it is{_at(_stack_of(busy[0])) or ' in a thread'}"
        if description := await self.describe_blocked_loop():
            return description
        found: asyncio.Queue[list[tuple[Any, int]]] = asyncio.Queue()

        def look() -> None:  # on the agent's loop, since a task that is running does not show what it awaits
            frames = [(frame, frame.f_lineno) for task in list(self._tasks) for frame in _frames_of(task)]
            self._worker_loop.call_soon_threadsafe(found.put_nowait, frames)

        where = ""
        if self._loop:
            self._loop.soon(look)
            with contextlib.suppress(TimeoutError):
                where = _at(traceback.StackSummary.extract(await asyncio.wait_for(found.get(), _PING_S)))
        return f"it is{where or ' in a task'}"

    def adopt(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def offload(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        """Run `asyncio.to_thread` work in the agent's own pool.

        In the loop's pool, a few agents could take every thread, and their work could outlive their stop.
        """

        def work() -> Any:
            with self._busy():
                return function()

        self._pool = self._pool or ThreadPoolExecutor(thread_name_prefix=self._name)
        future = self._pool.submit(work)
        self._offloaded.add(future)
        future.add_done_callback(self._offloaded.discard)
        return asyncio.wrap_future(future)

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        self._busy_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._busy_threads.discard(threading.get_ident())

    def _thread(self, *, for_run: bool) -> ThreadPoolExecutor:
        if for_run not in self._threads:
            self._threads[for_run] = ThreadPoolExecutor(1, self._name)
        return self._threads[for_run]

    async def _await(
        self, method_call: MethodCall, function: Callable[[], Any], finish: Callable[[CallOutcome], None]
    ) -> None:
        task = asyncio.current_task()
        assert task
        self._calls[method_call] = task
        outcome = _attempt(method_call, function)
        try:
            while inspect.isawaitable(outcome.value):  # such as `return self.ask(...)`
                outcome = CallOutcome(await outcome.value)
        except BaseException as error:  # sys.exit included
            outcome = CallOutcome(error=error)
        del self._calls[method_call]
        finish(outcome)

    async def _cancel_tasks(self) -> None:
        while left := [*self._tasks, *map(asyncio.wrap_future, list(self._offloaded))]:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(left)
        self.is_shut_down = True


class _EventLoop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        if executor is None and (owner := _OWNER.get(None)) and not owner.is_shut_down:
            return owner.offload(partial(func, *args))
        return super().run_in_executor(executor, func, *args)


class _Loop:
    def __init__(self, name: str) -> None:
        self.loop = _EventLoop()
        self.loop.set_task_factory(_owned_task)
        self._closing = False
        thread = threading.Thread(target=self._run_forever, name=name, daemon=True)
        thread.start()
        self.ident = thread.ident or 0

    def soon(self, callback: Callable[[], object], context: contextvars.Context | None = None) -> None:
        if not self._closing:
            self.loop.call_soon_threadsafe(callback, context=context)

    def close(self) -> None:
        self._closing = True
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _run_forever(self) -> None:
        """Run the loop until it is closed. Neither sys.exit in a stray task nor loop.stop() ends it for the others."""
        asyncio.set_event_loop(self.loop)
        while not self._closing:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
        self.loop.close()


@cache
def _shared_loop() -> _Loop:
    return _Loop("task agents")


def _owned_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
    if owner := _OWNER.get(None):
        owner.adopt(task)
    return task


def _attempt(method_call: MethodCall, function: Callable[[], Any]) -> CallOutcome:
    try:
        if method_call.cancelled.is_set():
            raise asyncio.CancelledError
        if inspect.isgenerator(value := function()) or inspect.isasyncgen(value):
            raise TypeError("it is a generator, which nothing would run; use return in place of yield")
        return CallOutcome(value)
    except BaseException as error:
        return CallOutcome(error=error)


def _stack_of(thread: int) -> traceback.StackSummary:
    frame = sys._current_frames().get(thread)
    return traceback.extract_stack(frame) if frame else traceback.StackSummary()


def _frames_of(task: asyncio.Task[Any]) -> list[Any]:
    frames = []
    awaited: Any = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        frames.append(frame)
        awaited = awaited.cr_await
    return frames


def _at(stack: traceback.StackSummary) -> str:
    frames = own_frames(stack)
    return f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
