"""Prompts the person at the terminal for an approval or an answer."""

import contextlib
import contextvars
import os
import select
import sys
import termios
import threading
import tty
from collections.abc import Callable
from operator import methodcaller
from typing import Any

import click

from roost.cli.render.output import indented, remark, request_heading
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.views import Request

TYPED_AHEAD_S = 0.75  # keys that come this soon after a request was printed were not meant for it


def prompt_for(request: Request) -> str:
    return "Answer: " if request.kind == "question" else "Allow? [y]es, [a]lways, [n]o [and why]: "


def decision(request: Request, typed: str) -> Callable[[Any], Any] | None:
    """Return the call on a Fleet or an AsyncFleet that the typed text means, or None if it decides nothing."""
    word, _, reason = typed.partition(" ")
    if request.kind == "question":
        return methodcaller("answer", request.id, typed) if typed else None
    if typed.lower() in ("y", "yes", "a", "always"):
        return methodcaller("approve", request.id, always=typed.lower().startswith("a"))
    if word.lower().rstrip(",.:") in ("n", "no"):
        return methodcaller("deny", request.id, reason.strip() or None)
    return None


class RequestPrompt:
    """A prompt for one request. It runs in a thread, so that it can be withdrawn if the answer comes elsewhere."""

    def __init__(self, fleet: Fleet, request: Request) -> None:
        self.request = request
        self._fleet = fleet
        self._withdrawn, self._withdraw = os.pipe()
        self._unanswered = True
        remark(request_heading(request), fg="yellow", bold=True)
        remark(indented(request.text))
        # The thread inherits the command's deadline, since `withdraw` waits for a decision that is being sent.
        self._thread = threading.Thread(target=contextvars.copy_context().run, args=(self._ask,), daemon=True)
        self._thread.start()

    def withdraw(self, why: str = "") -> None:
        """End the prompt, and print `why` if it was not answered here."""
        os.close(self._withdraw)
        self._thread.join()
        os.close(self._withdrawn)
        if self._unanswered:
            remark(why, dim=True)

    def _discard_typing(self) -> None:
        """Discard input until typing pauses, so that the end of an earlier sentence is not taken as the answer."""
        with contextlib.suppress(termios.error, OSError):  # the terminal may be gone
            modes = termios.tcgetattr(sys.stdin)
            try:
                tty.setcbreak(sys.stdin)
                while select.select([self._withdrawn, sys.stdin], [], [], TYPED_AHEAD_S)[0] == [sys.stdin]:
                    if not os.read(sys.stdin.fileno(), 65536):
                        break
            finally:
                termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, modes)

    def _ask(self) -> None:
        self._discard_typing()
        while self._unanswered:
            click.echo(prompt_for(self.request), nl=False, err=True)
            if self._withdrawn in select.select([self._withdrawn, sys.stdin], [], [])[0]:
                return
            if not (typed := os.read(sys.stdin.fileno(), 65536)):
                remark(f"\nLeft open as {self.request.id}; see `roost requests`.")
                return
            try:
                if decide := decision(self.request, typed.decode(errors="replace").strip()):
                    decide(self._fleet)
                    self._unanswered = False
            except RoostError as error:
                remark(error.message)
                if error.code != "invalid_input":  # such as `always` where there is no pattern
                    return
