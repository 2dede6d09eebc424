"""The session of a Python agent: imports its class, calls its methods and reports its state."""

import asyncio
import inspect
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from roost.core import events as e
from roost.core import limits, runtimes
from roost.core.checkouts import with_startup
from roost.core.classes import ClassName
from roost.core.errors import RoostError
from roost.core.failures import Outage
from roost.core.models import Usage
from roost.core.state import UNTIL_WITHDRAWN, Reason, Report, State
from roost.core.text import encodable, one_line
from roost.link.hosting import Decide, Deliver, FromViewer, Open, ProgramStatus, Query
from roost.worker.children import Children
from roost.worker.hosting.outbox import Outbox
from roost.worker.hosting.session import InProcessSession
from roost.worker.python import loading
from roost.worker.python.agent import Agent, Child, GiveUp, Message, Unavailable
from roost.worker.python.bridge import MethodCall, WorkerBridge
from roost.worker.python.executor import AgentExecutor, CallOutcome
from roost.worker.python.tracebacks import raised

_SOURCE = "integration:python"
_METHODS = ("setup", "handle", "run", "teardown")
_SLOW_S = 2.0  # after this, a turn checks whether its loop is blocked

if isinstance(sys.stdout, TextIOWrapper):
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # it is worker.log


class PythonSession(InProcessSession):
    """One run of a Python agent, from its import to its teardown."""

    def __init__(self, open_frame: Open, outbox: Outbox, children: Children) -> None:
        assert open_frame.python
        self._python_class = open_frame.python
        self._class_name = ClassName.parse(open_frame.argv[0])
        self._dir = open_frame.dir
        self._env = with_startup(open_frame.env) | children.tags
        self._uses_gateway = bool(open_frame.routes)
        self._outbox = outbox
        self._bridge = WorkerBridge(outbox, self._publish_status)
        shares_loop = runtimes.traits_of(open_frame.python.runtime).shares == "loop"
        self._executor = AgentExecutor(open_frame.python.name, shares_loop=shares_loop)
        self._stopping = threading.Event()
        self._agent: Agent | None = None  # once it is set up
        self._calls: dict[MethodCall, asyncio.Future[CallOutcome]] = {}  # under way
        self._settled = asyncio.Event()  # it is set up, or never will be
        self._ending: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()  # why; None if asked to
        self._exit: str | None = None
        self._had_turn = False
        self._report = Report(_SOURCE, "unknown", time.monotonic())
        outbox.note(e.ProgramStarted(os.getpid()))
        self._publish_status()
        self._lifetime_task = asyncio.create_task(self._run_to_end())
        self._stop_task: asyncio.Task[None] | None = None

    async def run_turn(self, delivery: Deliver) -> e.MessageEnded:
        await self._settled.wait()
        if self._ending.done() or not self._agent:
            self._outbox.note_nothing_spent()
            return self._interrupted_ending()
        self._bridge.turn = turn = MethodCall("handle")
        if self._uses_gateway:  # which counts for it, even if it makes no call
            turn.has_spent = True
            self._outbox.note_nothing_spent()
        call = self._call(turn, partial(self._agent.handle, _message(delivery, turn)), self._agent.handle)
        try:
            await self._watch(turn, call)
        except asyncio.CancelledError:
            self._executor.interrupt(turn)
            done, _ = await asyncio.wait([call], timeout=limits.PYTHON_CANCEL_S)
            if not done:
                late = f"handle went on for {limits.PYTHON_CANCEL_S} s after its message was cancelled"
                self._fail(await self._stop_timeout_event(late), timeout=0)
            raise
        finally:
            turn.cancel()
            self._bridge.turn, self._had_turn = None, True
            self._publish_status()
        if not call.done():
            return self._interrupted_ending()
        outcome = call.result()
        if outcome.was_cancelled and isinstance(outcome.error, asyncio.CancelledError | None):
            return self._interrupted_ending(outcome.value or None)
        return self._conclude(turn, outcome)

    def decide(self, decision: Decide) -> None:
        self._bridge.decide(decision)

    async def answer(self, query: Query) -> dict[str, object]:
        if query.what != "finish":
            raise RoostError("invalid_input", "a Python agent has no terminal; `roost messages` shows its work")
        await self.finish()
        return {}

    def view(self, frame: FromViewer) -> None:
        """Do nothing, as there is no terminal."""

    def close(self) -> None:
        """Do nothing, as everything was released when the agent ended."""

    async def finish(self) -> str | None:
        await asyncio.shield(self._end(None))
        return None if self._lifetime_task.done() else await self._executor.describe_location()

    async def gone(self) -> None:
        await asyncio.wait([self._lifetime_task])

    async def _run_to_end(self) -> None:
        if agent := await self._set_up():
            self._agent = agent
            if _defines(agent, "run") and not self._ending.done():
                self._bridge.lifecycle_call = MethodCall("run")
                self._call(self._bridge.lifecycle_call, agent.run).add_done_callback(
                    lambda call: self._after_run(call.result())
                )
            self._settled.set()
            self._publish_status()
            await self._ending
        while self._calls:
            await asyncio.wait(self._calls.values())
        if agent and _defines(agent, "teardown"):
            self._bridge.lifecycle_call = MethodCall("teardown")
            if error := (await self._call(self._bridge.lifecycle_call, agent.teardown)).error:
                self._outbox.note(raised("teardown", error), unattributed=True)
        self._bridge.lifecycle_call.cancel()
        await self._executor.shut_down()

    async def _set_up(self) -> Agent | None:
        python_class, method_call = self._python_class, self._bridge.lifecycle_call
        try:
            os.makedirs(python_class.data_dir, exist_ok=True)
            if runtimes.traits_of(python_class.runtime).shares:
                loaded = CallOutcome(
                    await loading.load_shared(self._class_name, python_class.folders, self._lifetime_task)
                )
            else:
                load = partial(loading.load_alone, self._class_name, python_class.folders, self._dir, self._env)
                loaded = await self._call(method_call, load)
            if not loaded.error:
                loaded = CallOutcome(object.__new__(loaded.value))  # which an abstract class refuses
        except Exception as error:
            loaded = CallOutcome(error=error)
        if self._has_failed("import", loaded):
            return None
        agent: Agent = loaded.value
        vars(agent).update(
            _roost=self._bridge,
            name=python_class.name,
            params=python_class.params,
            components=python_class.components,
            dir=Path(self._dir),
            data_dir=Path(python_class.data_dir),
            secrets={name: self._env[name] for name in python_class.secrets},
            env=self._env,
            stopping=self._stopping,
        )
        # `__init__` runs where the first of its methods does, since what it makes may be bound to a thread or a loop.
        first = next(getattr(agent, name) for name in _METHODS if _defines(agent, name))
        for name in ("__init__", "setup"):
            if _defines(agent, name) and self._has_failed(
                name, await self._call(method_call, getattr(agent, name), first)
            ):
                return None
        return agent

    def _call(
        self, method_call: MethodCall, function: Callable[[], Any], like: object = None
    ) -> asyncio.Future[CallOutcome]:
        """Start one of the agent's methods, on a loop if `like`, or else `function` itself, is async."""

        def done(_: object) -> None:
            del self._calls[method_call]

        on_loop = inspect.iscoroutinefunction(like or function)
        then = None if method_call.unattributed else _as_text
        call = self._calls[method_call] = self._executor.call(method_call, function, on_loop=on_loop, then=then)
        call.add_done_callback(done)
        self._publish_status()
        return call

    async def _watch(self, turn: MethodCall, call: asyncio.Future[CallOutcome]) -> None:
        either: list[asyncio.Future[Any]] = [call, self._ending]
        await asyncio.wait(either, timeout=_SLOW_S, return_when=asyncio.FIRST_COMPLETED)
        if not (call.done() or turn.state) and (describe_blocked_loop := await self._executor.describe_blocked_loop()):
            turn.state = turn.state or ("working", describe_blocked_loop)
            self._publish_status()
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not call.done():
            await asyncio.wait([call], timeout=limits.PYTHON_CANCEL_S)

    def _conclude(self, turn: MethodCall, outcome: CallOutcome) -> e.MessageEnded:
        if isinstance(outcome.error, GiveUp):
            return e.MessageGivenUp(encodable(str(outcome.error))).ending(None)
        if isinstance(down := outcome.error, Unavailable):
            if not turn.has_spent:
                self._outbox.note_nothing_spent()
            until = None if down.retry_after is None else time.time() + down.retry_after
            return e.MessageEnded("failed", error=one_line(encodable(str(down)), 500), outage=Outage("outage", until))
        if outcome.error:
            event = raised("handle", outcome.error)
            self._outbox.note(event)
            return e.MessageEnded("failed", error=event.told)
        # Unless it has said what it spent, that is unknown.
        usage, cost_usd = (Usage(0, 0), 0.0) if turn.has_spent else (None, None)
        self._outbox.note(e.ModelReplied(outcome.value, (), "end", usage, cost_usd))
        return e.MessageEnded("ok", outcome.value)

    def _interrupted_ending(self, reply: str | None = None) -> e.MessageEnded:
        why = self._ending.result()
        return e.MessageEnded("failed" if why else "interrupted", reply, why or "it was stopped")

    def _after_run(self, outcome: CallOutcome) -> None:
        assert self._agent
        if not self._has_failed("run", outcome) and not _defines(self._agent, "handle"):
            self._end(f"{self._class_name.name}.run(): it has returned")
        self._publish_status()

    def _has_failed(self, method: str, outcome: CallOutcome) -> bool:
        if outcome.error and not (self._ending.done() and isinstance(outcome.error, asyncio.CancelledError)):
            self._fail(raised(method, outcome.error))
        return outcome.error is not None

    def _fail(self, event: e.AgentRaised, timeout: float = limits.PYTHON_STOP_S) -> None:
        self._outbox.note(event, unattributed=True)
        self._end(event.told, timeout)

    def _end(self, why: str | None, timeout: float = limits.PYTHON_STOP_S) -> "asyncio.Task[None]":
        if not self._stop_task:
            self._ending.set_result(why)
            self._stopping.set()
            self._settled.set()
            for method_call in self._calls:
                self._executor.interrupt(method_call)
            self._stop_task = asyncio.create_task(self._wait_for_stop(why, timeout))
            self._publish_status()
        return self._stop_task

    async def _wait_for_stop(self, why: str | None, timeout: float) -> None:
        await asyncio.wait([self._lifetime_task], timeout=timeout)
        if timeout and not self._lifetime_task.done():
            self._outbox.note(
                await self._stop_timeout_event(f"it had not stopped after {timeout} s"), unattributed=True
            )
        if why:
            self._exit = why.partition("\n")[0]
            self._outbox.note(e.ProgramExited(self._exit))
            self._publish_status()

    async def _stop_timeout_event(self, what: str) -> e.AgentRaised:
        return e.AgentRaised("stop", "TimeoutError", f"{what}; {await self._executor.describe_location()}", "")

    def _state(self) -> tuple[State, Reason | None, str | None]:
        bridge = self._bridge
        if self._exit:
            return "exited", None, self._exit
        if bridge.question:
            return "blocked", "question", one_line(bridge.question.text, 200)
        if self._ending.done():
            return "working", None, "stopping"
        if bridge.turn:
            state, detail = bridge.turn.state or ("working", None)
            if state != "blocked":
                return "working", None, detail or "handling a message"
        elif not self._agent:
            state, detail = bridge.lifecycle_call.state or ("working", "starting")
        elif bridge.lifecycle_call in self._calls:
            state, detail = bridge.lifecycle_call.state or ("working", "running")
        else:
            state, detail = "idle", None
        if state == "idle" and self._had_turn:
            state = "done"
        return state, "external_wait" if state == "blocked" else None, detail

    def _publish_status(self) -> None:
        if self._ending.done() and not self._ending.result() and not self._bridge.question:
            return  # whoever has asked it to finish knows what that means: a sleep is no exit
        state, reason, detail = self._state()
        if (state, reason, detail) != (self._report.state, self._report.reason, self._report.detail):
            self._report = Report(_SOURCE, state, time.monotonic(), UNTIL_WITHDRAWN, reason, detail)
        question, agent = self._bridge.question, self._agent
        not_ready = None
        if self._ending.done():
            not_ready = "its end"
        elif not agent:
            not_ready = "its setup"
        at_rest = agent and not (not_ready or question or self._bridge.turn or _defines(agent, "run"))
        status = ProgramStatus(
            reports=[self._report],
            running=not self._exit,
            not_ready_reason=None if self._exit else not_ready,
            request=question.request if question else None,
            may_sleep=bool(self._exit or at_rest),
        )
        self._outbox.set_status(status)


def _defines(agent: Agent, method: str) -> bool:
    return getattr(type(agent), method) is not getattr(Agent, method)


def _message(delivery: Deliver, turn: MethodCall) -> Message:
    parts = delivery.parts
    assert parts
    return Message(
        id=delivery.message,
        text=parts.text,
        attachments=tuple(map(Path, parts.attachments)),
        feedback=delivery.text if delivery.turn else parts.note,
        results=tuple(Child(result.child, result.status, result.reply, result.error) for result in parts.results),
        pending=parts.pending,
        after=tuple(Child(*earlier) for earlier in parts.after),
        cancelled=turn.cancelled,
    )


def _as_text(value: object) -> str:
    if isinstance(value, dict | list | tuple | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    reply = "" if value is None else encodable(str(value))
    limits.check_size("its reply", len(json.dumps(reply)), limits.PYTHON_RESULT_BYTES, "have it write a file instead")
    return reply
