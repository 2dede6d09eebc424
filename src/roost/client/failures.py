"""Reports agents' failures to the manager's error callbacks, as exceptions."""

import asyncio
import builtins
import contextlib
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from roost.client.fleet import AsyncFleet
from roost.client.projects import IN_A_CALLBACK
from roost.core import kinds
from roost.core.errors import RoostError
from roost.core.views import Event

Callback = Callable[[str, Exception], object]

_RETRY_S = 1.0
_FATAL = ("import", "__init__", "setup", "run")

log = logging.getLogger("roost")


class RemoteTraceback(Exception):
    """As the cause of an exception, this has Python print where it was raised in the worker."""


class FailureWatcher:
    """Follows a fleet's log on one thread, and calls the callbacks on another.

    That thread has no event loop, and Python waits for it before it exits.
    """

    def __init__(self, fleet: AsyncFleet, callbacks: Sequence[Callback], after: int) -> None:
        self._fleet = fleet
        self._callbacks = callbacks
        self._after = after
        self._held: dict[str, list[Exception]] = {}
        self._callback_thread = ThreadPoolExecutor(1, "roost callbacks")
        self._loop = asyncio.new_event_loop()
        self._following = self._loop.create_task(self._follow())
        self._thread = threading.Thread(target=self._work, name="roost failures", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop following, and wait until every logged failure has been reported, unless a callback is the caller."""
        self._loop.call_soon_threadsafe(self._following.cancel)
        self._thread.join()
        for name in list(self._held):
            self._release(name)
        self._callback_thread.shutdown(wait=not IN_A_CALLBACK.get())

    def _work(self) -> None:
        with contextlib.closing(self._loop), contextlib.suppress(RoostError):
            self._loop.run_until_complete(asyncio.wait([self._following]))
            if self._loop.run_until_complete(self._fleet.status()):
                self._loop.run_until_complete(self._read(follow=False))

    async def _follow(self) -> None:
        while True:
            try:
                await self._read(follow=True)
            except RoostError as error:
                log.warning("agents' failures cannot be followed just now: %s", error)
            await asyncio.sleep(_RETRY_S)

    async def _read(self, *, follow: bool) -> None:
        """Read the log and report failures.

        A crash is held until the agent has exited, so that a callback can start or remove it.
        """
        async with contextlib.aclosing(self._fleet.events(after=self._after, follow=follow)) as events:
            async for event in events:
                is_dying = event.agent in self._held and event.type not in ("program.exited", "worker.stopped")
                if failure := await self._failure_in(event):
                    self._held.setdefault(event.agent, []).append(failure)
                if not (is_dying or (event.type == "agent.raised" and event.data["method"] in _FATAL)):
                    self._release(event.agent)
                self._after = event.seq or self._after

    def _release(self, name: str) -> None:
        for failure in self._held.pop(name, ()):
            with contextlib.suppress(RuntimeError):  # Python is exiting
                self._callback_thread.submit(self._call_callbacks, name, failure)

    def _call_callbacks(self, name: str, failure: Exception) -> None:
        IN_A_CALLBACK.set(True)
        for callback in list(self._callbacks):
            try:
                if asyncio.iscoroutine(coming := callback(name, failure)):
                    asyncio.run(coming)
            except BaseException:  # sys.exit and pytest.fail included
                log.exception("an error callback failed")

    async def _failure_in(self, event: Event) -> Exception | None:
        data = event.data
        if event.type == "agent.raised":
            return _rebuilt(data["exception"], data["text"], data["traceback"])
        if event.type == "program.exited" and data["mishap"]:
            return ChildProcessError(data["detail"])
        if event.type == "message.ended" and data["status"] == "failed":
            with contextlib.suppress(RoostError):  # it has been removed since
                if data["cause"] or kinds.traits_of((await self._fleet.agent(event.agent)).kind).program != "class":
                    return RuntimeError(data["error"])
        return None


def _rebuilt(name: str, text: str, traceback: str) -> Exception:
    """Rebuild an agent's exception, without running or importing any of its code.

    A built-in exception keeps its class, and any other gets a new class of the same name.
    """
    module, _, name = name.rpartition(".")
    base = None if module else getattr(builtins, name, None)
    if not (isinstance(base, type) and issubclass(base, Exception)):
        base = Exception
    try:
        error: Exception | None = base(text) if base.__name__ == name else None
    except TypeError:
        error = None
    if error is None or str(error) != text:  # KeyError, for one, would quote it again
        members = {"__module__": module or "builtins", "__init__": Exception.__init__, "__str__": lambda _: text}
        error = type(name, (Exception if issubclass(base, BaseExceptionGroup) else base,), members)(text)
    assert error is not None
    error.__cause__ = RemoteTraceback(f"\n{traceback}") if traceback else None
    return error
