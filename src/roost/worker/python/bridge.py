"""Passes calls from a Python agent's code, on any thread, to the worker's loop."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from roost.core import limits
from roost.core.events import RequestClosed, RequestOpened, UsageReported
from roost.core.models import Usage
from roost.core.names import new_id
from roost.core.state import State
from roost.core.text import encodable, one_line
from roost.core.tools import CancelChild, Delegate, HostedTool, MessageChild, Roster
from roost.link.hosting import Decide
from roost.worker.hosting.outbox import Outbox
from roost.worker.python.agent import Child

_STATES: tuple[State, ...] = ("working", "idle", "blocked")
_REPORT_GAP_S = 0.05  # a tight loop may report all the time


class MethodCall:
    """One call of one of the agent's methods."""

    def __init__(self, method: str) -> None:
        self.method = method
        self.state: tuple[State, str | None] | None = None  # what the method last reported
        self.has_spent = False
        self.cancelled = threading.Event()
        self.waits: set[asyncio.Task[Any]] = set()

    @property
    def unattributed(self) -> bool:
        return self.method != "handle"

    def cancel(self) -> None:
        self.cancelled.set()
        for wait in self.waits:
            wait.cancel()


CURRENT_CALL = contextvars.ContextVar[MethodCall]("current_call")


class WorkerBridge:
    """Implements the methods of `Agent` that talk to Roost."""

    def __init__(self, outbox: Outbox, on_change: Callable[[], None]) -> None:
        self.turn: MethodCall | None = None
        self.lifecycle_call = MethodCall("setup")  # then run, then teardown
        self.question: RequestOpened | None = None
        self._outbox = outbox
        self._on_change = on_change
        self._loop = asyncio.get_running_loop()
        self._one_question = asyncio.Lock()
        self._answer: asyncio.Future[str | None] | None = None
        self._report_is_due = False

    def report(self, state: State, detail: str | None) -> None:
        if state not in _STATES:
            raise ValueError(f"a state is one of {', '.join(_STATES)}, not {state!r}")
        method_call = self._current_call()
        if method_call.cancelled.is_set() and not method_call.unattributed and not _in_a_loop():
            raise asyncio.CancelledError  # sync code has no other way to be interrupted
        method_call.state = state, None if detail is None else one_line(str(detail), 200)
        if not self._report_is_due:
            self._report_is_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _REPORT_GAP_S, self._pass_on_report)

    def spent(self, cost_usd: float | None, model: str | None, *tokens: int) -> None:
        """Log usage. `tokens` are the fields of `Usage`, in order."""
        usage = dict(zip(Usage.__struct_fields__, tokens, strict=True))
        event = msgspec.convert({"model": model, "usage": usage, "cost_usd": cost_usd}, UsageReported)
        if min(cost_usd or 0, *tokens) < 0:
            raise ValueError("what was spent cannot be negative")
        if usage["cache_read_tokens"] + usage["cache_write_tokens"] > usage["input_tokens"]:
            raise ValueError("input_tokens has to include the cached tokens; add them to it")
        method_call = self._current_call()
        method_call.has_spent = True
        self._loop.call_soon_threadsafe(lambda: self._outbox.note(event, unattributed=method_call is not self.turn))

    def ask(self, question: str) -> Any:
        question = str(question)
        limits.check_message(question)
        return self._wait_for(lambda method_call: self._ask(encodable(question), method_call))

    def spawn(self, task: str, name: str | None, spec: dict[str, Any]) -> Any:
        if isinstance(program := spec.get("program"), type):
            spec = spec | {"program": program.__name__}
        return self._call_store_tool(Delegate(task, name or "", spec), str)

    def send(self, child: str, text: str) -> Any:
        return self._call_store_tool(MessageChild(child, text), lambda _: None)

    def cancel(self, child: str) -> Any:
        return self._call_store_tool(CancelChild(child), lambda _: None)

    def children(self) -> Any:
        return self._call_store_tool(Roster(), lambda listing: msgspec.json.decode(listing, type=list[Child]))

    def decide(self, decision: Decide) -> None:
        if self.question and self.question.request == decision.request and self._answer and not self._answer.done():
            self._answer.set_result(decision.answer if decision.outcome == "answered" else None)

    def _current_call(self) -> MethodCall:
        """Return the caller's method call. The agent's own threads have none, and likely serve the current turn."""
        return CURRENT_CALL.get(None) or self.turn or self.lifecycle_call

    def _pass_on_report(self) -> None:
        self._report_is_due = False
        self._on_change()

    def _call_store_tool(self, tool: HostedTool, read: Callable[[str], object]) -> Any:
        async def call_tool(method_call: MethodCall) -> object:
            return read(await self._outbox.call_store_tool(tool, unattributed=method_call is not self.turn))

        return self._wait_for(call_tool)

    def _wait_for(self, work: Callable[[MethodCall], Coroutine[Any, Any, object]]) -> Any:
        """Run `work` on the worker's loop. Block sync callers, and return an awaitable to async ones."""
        method_call = self._current_call()

        async def unless_cancelled() -> object:
            if method_call.cancelled.is_set():
                raise asyncio.CancelledError
            task = asyncio.current_task()
            assert task
            method_call.waits.add(task)
            task.add_done_callback(method_call.waits.discard)
            return await work(method_call)

        future = asyncio.run_coroutine_threadsafe(unless_cancelled(), self._loop)
        if _in_a_loop():
            return asyncio.wrap_future(future)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None  # which `except Exception` lets through

    async def _ask(self, text: str, method_call: MethodCall) -> str | None:
        async with self._one_question:
            unattributed = method_call is not self.turn
            self.question = question = RequestOpened(new_id("r"), "question", text, new_id("c"), None)
            self._answer = self._loop.create_future()
            self._outbox.note(question, unattributed=unattributed)
            self._on_change()
            try:
                return await self._answer
            except asyncio.CancelledError:
                self._outbox.note(RequestClosed(question.request, "expired"), unattributed=unattributed)
                raise
            finally:
                self.question = self._answer = None
                self._on_change()


def _in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
