"""A turn as it happens, on a terminal."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

from roost.cli.asking import Asking
from roost.cli.output import remark, say
from roost.client.blocking import Fleet
from roost.core.text import one_line
from roost.core.views import Event, Receipt

_MAY_NEED_A_PERSON = ("request.opened", "message.blocked", "agent.stopped", "agent.state", "message.stalled")


class _TimeIsUp(BaseException):
    pass


class LiveView:
    def __init__(self, fleet: Fleet, receipt: Receipt) -> None:
        self.streams_text = sys.stdout.isatty()  # a pipe gets only the reply, at the end
        self._can_ask = sys.stderr.isatty() and sys.stdin.isatty() and _in_foreground()
        self._fleet = fleet
        self._receipt = receipt
        self._written = ""  # of the reply that is being streamed
        self._hinted: set[str] = set()
        self._last_stall = ""
        self._asking: Asking | None = None

    def watch(self, timeout: float | None) -> None:
        """Until the message ends, time is up, or it needs something that cannot be asked for here."""
        try:
            with contextlib.suppress(_TimeIsUp), _alarm(timeout):
                self._follow()
        finally:
            self._end_line()
            if self._asking:
                self._asking.withdraw()

    def _follow(self) -> None:
        if self._receipt.waiting_on and not self._carry_on(self._receipt):
            return
        # All of the agent's events, because a message that is ahead of this one may need a person too.
        for event in self._fleet.events(self._receipt.agent, after=self._receipt.seq, follow=True, deltas=True):
            if event.type == "request.closed" and self._asking and self._asking.request.id == event.data["request"]:
                self._asking.withdraw(f"({event.data['outcome']} elsewhere)")
                self._asking = None
            if event.message == self._receipt.id:
                self._show(event)
                if event.type == "message.ended":
                    return
            if event.type in _MAY_NEED_A_PERSON and not self._carry_on(self._fleet.result(self._receipt.id)):
                return

    def _carry_on(self, receipt: Receipt) -> bool:
        if not receipt.needs_a_person:
            self._say_held(receipt.waiting_on if receipt.reason or receipt is self._receipt else None)
            return True
        if not (self._can_ask and receipt.request):
            return False
        for request in self._fleet.requests():
            if request.id == receipt.request and not self._asking:
                self._end_line()
                self._asking = Asking(self._fleet, request)
        return True

    def _show(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "text.delta" if data["offset"] == len(self._written):
                self._write(data["text"])
            case "model.replied":
                # Deltas are not stored, so some may have been missed. The event has the whole text.
                if not data["text"].startswith(self._written.rstrip()):
                    self._end_line()
                self._write(data["text"][len(self._written) :])
                self._end_line()
            case "model.retried":
                self._aside(f"{data['error']}; retrying in {data['delay']:.1f} s")
            case "message.resumed" if data["after_crash"]:
                self._aside("the supervisor was restarted; going on")
            case "message.resumed":
                self._end_line()
            case "message.stalled":
                self._say_held(data["error"])
            case "request.opened" if data["kind"] == "question":
                self._hinted.add(data["call"])  # the question is shown in full
            case "tool.started" | "tool.finished" if data["call"] not in self._hinted:
                self._hinted.add(data["call"])
                self._aside(data["hint"])
        if event.type == "tool.finished" and not data["ok"]:
            lines = data["output"].strip().splitlines() or [""]
            self._aside(f"  {one_line(lines[-1 if data['name'] == 'exec' else 0], 100)}")

    def _say_held(self, waiting_on: str | None) -> None:
        if waiting_on and waiting_on != self._last_stall:
            self._last_stall = waiting_on
            self._aside(f"waiting on {waiting_on}")

    def _write(self, text: str) -> None:
        if self.streams_text:
            say(text, end="")
            self._written += text

    def _end_line(self) -> None:
        if self._written and not self._written.endswith("\n"):
            say("")
        self._written = ""

    def _aside(self, text: str) -> None:
        self._end_line()
        remark(f"  {text}", dim=True)


def _in_foreground() -> bool:
    """A background job that read the terminal would be suspended."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True  # not our controlling terminal, so job control does not apply


@contextlib.contextmanager
def _alarm(seconds: float | None) -> Iterator[None]:
    def ring(*_: object) -> None:
        raise _TimeIsUp

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0 if seconds is None else max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
