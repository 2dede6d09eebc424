"""Shows one message's turn on a terminal as it happens."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

from roost.cli.render.narration import SETTLED_ELSEWHERE, WITHDRAWN, Narrator
from roost.cli.render.output import remark, say
from roost.cli.render.request_prompt import RequestPrompt
from roost.client import deadline
from roost.client.blocking import Fleet
from roost.core.views import Event, Receipt

_MAY_NEED_A_PERSON = (
    *("request.opened", "request.closed", "message.blocked", "message.stalled"),
    *("agent.stopped", "agent.state", "turn.ended", "message.resumed"),
)


class _TimeIsUp(BaseException):
    """Raised by the alarm signal when the command's timeout has passed."""


class _Lines:
    """A `TurnDisplay` that only appends lines to the terminal. It writes nothing to a piped standard output."""

    def __init__(self) -> None:
        self.shows_text = sys.stdout.isatty()
        self._line_is_open = False

    def write(self, text: str) -> None:
        if self.shows_text and text:
            say(text, end="")
            self._line_is_open = not text.endswith("\n")

    def finish(self) -> None:
        if self._line_is_open:
            say("")
        self._line_is_open = False

    def withdraw(self) -> None:
        if self.shows_text:
            self.aside(WITHDRAWN)

    def say(self, text: str) -> None:
        self.finish()
        if self.shows_text:
            say(text)
        else:
            remark(text)

    def aside(self, text: str) -> None:
        self.finish()
        remark(f"  {text}", dim=True)

    def warn(self, text: str) -> None:
        self.finish()
        remark(text, fg="yellow")


class LiveView:
    """Streams a message's events to the terminal, and prompts for its approvals and questions."""

    def __init__(self, fleet: Fleet, receipt: Receipt) -> None:
        self._display = _Lines()
        self.streams_text = self._display.shows_text  # a pipe gets only the reply, at the end
        self._can_ask = sys.stderr.isatty() and sys.stdin.isatty() and _in_foreground()
        self._fleet = fleet
        self._receipt = receipt
        self._narrator = Narrator(self._display)
        self._shown = {receipt.id}  # and the message whose turn it steers
        self._prompt: RequestPrompt | None = None

    def watch(self, timeout: float | None) -> None:
        """Show events until the message ends, time is up, or it needs something that cannot be asked for here."""
        try:
            with deadline.within(timeout) as limit, contextlib.suppress(_TimeIsUp), _alarm(limit.left()):
                self._follow()
        finally:
            self._display.finish()
            self._withdraw("")

    def _follow(self) -> None:
        if self._receipt.waiting_on and not self._handle_wait(self._receipt):
            return
        for event in self._events():
            if event.type == "request.closed" and self._prompt and self._prompt.request.id == event.data["request"]:
                self._withdraw(f"({event.data['outcome']} elsewhere)")
            if event.message in self._shown:
                if event.type == "message.joined":
                    self._shown.add(event.data["host"])
                if event.type != "message.ended" or self.streams_text:
                    self._narrator.show_event(event)
                if event.type == "message.ended":
                    return
            if event.type in _MAY_NEED_A_PERSON and not self._handle_wait(self._fleet.result(self._receipt.id)):
                return

    def _events(self) -> Iterator[Event]:
        # All of the agent's events, because a message that is ahead of this one may need a person too.
        own = self._fleet.events(self._receipt.agent, after=self._receipt.seq, follow=True, deltas=True)
        for event in own:
            yield event
            if event.seq and event.type == "turn.ended":
                # Follow its children too: the notice that one needs a person is not stored, so a restart could lose it.
                own.close()
                yield from self._fleet.events(after=event.seq, follow=True, deltas=True)

    def _handle_wait(self, receipt: Receipt) -> bool:
        """Show what the message waits for, prompting if it is a request, and return whether to keep watching."""
        asked = self._prompt and self._prompt.request
        if asked and asked.agent != receipt.agent and asked not in self._fleet.requests():
            self._withdraw(SETTLED_ELSEWHERE)
        if not receipt.needs_a_person:
            self._narrator.show_wait(receipt.waiting_on if receipt.reason or receipt is self._receipt else None)
            return True
        if not (self._can_ask and receipt.request):
            return False
        for request in self._fleet.requests():
            if request.id == receipt.request and not self._prompt:
                self._display.finish()
                with _uninterrupted():
                    self._prompt = RequestPrompt(self._fleet, request)
        return True

    def _withdraw(self, why: str) -> None:
        prompt, self._prompt = self._prompt, None
        if prompt:
            prompt.withdraw(why)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C and the alarm. Raised while a thread starts, either would break that thread's lock."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGALRM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _in_foreground() -> bool:
    """Whether this process may read the terminal. A background job that did would be suspended."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True  # not our controlling terminal, so job control does not apply


@contextlib.contextmanager
def _alarm(seconds: float | None) -> Iterator[None]:
    """Raise `_TimeIsUp` in the block after `seconds`."""

    def ring(*_: object) -> None:
        raise _TimeIsUp

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0 if seconds is None else max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
