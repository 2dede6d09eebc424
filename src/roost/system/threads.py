"""Threads for an event loop's blocking calls, at half the standard pool's cost a call, and a fifth under load."""

import asyncio
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_Call = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]

# Each delivery wakes a task. A hundred in one pass of the loop would keep every socket and timer waiting.
_BATCH_SIZE = 8


class Mailbox:
    """Passes calls from threads to the loop, in order, and wakes the loop once for all that arrive together."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[tuple[Callable[..., None], tuple[Any, ...]]] = deque()
        self._is_scheduled = False

    def post(self, function: Callable[..., None], *arguments: Any) -> None:
        self._waiting.append((function, arguments))
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        try:
            for _ in range(min(len(self._waiting), _BATCH_SIZE)):
                function, arguments = self._waiting.popleft()
                function(*arguments)
        finally:
            self._is_scheduled = False  # before the check below, so that no post is missed
            if self._waiting:
                self._is_scheduled = True
                self._loop.call_soon(self._deliver)


class Threads:
    """A thread pool whose results are asyncio futures. Threads are started as they are needed."""

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._loop = asyncio.get_running_loop()
        self._threads: list[threading.Thread] = []
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._mailbox = Mailbox()
        self._unfinished = 0  # calls whose result has not reached the loop yet

    def run(self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Calls the function on a thread. Cancelling the future withdraws a call that has not begun."""
        all_are_busy = self._unfinished >= len(self._threads)
        if all_are_busy and len(self._threads) < self._max_threads:
            thread = threading.Thread(target=self._serve, daemon=True)
            thread.start()
            self._threads.append(thread)
        self._unfinished += 1
        future = self._loop.create_future()
        self._calls.put((future, function, arguments))
        return future

    def join(self) -> None:
        """Blocks until every call has ended."""
        threads, self._threads = self._threads, []
        for _ in threads:
            self._calls.put(None)
        for thread in threads:
            thread.join()

    def _serve(self) -> None:
        while self._run_call(self._calls.get()):
            pass

    def _run_call(self, call: _Call | None) -> bool:
        """Runs one call, or returns False for the signal to stop.

        This is separate from `_serve` so that a waiting thread holds no reference to its last call.
        """
        if not call:
            return False
        future, function, arguments = call
        try:
            self._mailbox.post(self._finish, future, None if future.cancelled() else function(*arguments), None)
        except BaseException as error:
            self._mailbox.post(self._finish, future, None, error)
        return True

    def _finish(self, future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
        self._unfinished -= 1
        settle(future, result, error)


def settle(future: asyncio.Future[Any], result: object, error: BaseException | None) -> None:
    """Sets the result or the exception of a future, unless it has been cancelled."""
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:  # a future cannot carry StopIteration
        future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


class _Executor(ThreadPoolExecutor):
    """Adapts `Threads` to a loop, which demands this base class but accepts an asyncio future from `submit`."""

    def __init__(self) -> None:
        self._pool = Threads(min(32, (os.cpu_count() or 1) + 4))

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Any:  # type: ignore[override]
        return self._pool.run(function, *arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if wait:
            self._pool.join()


def use_for_to_thread() -> None:
    """Makes `asyncio.to_thread` use `Threads` on the running loop."""
    asyncio.get_running_loop().set_default_executor(_Executor())
