"""Puts a request to the person at the terminal. It runs in a thread, because they may answer somewhere else."""

import os
import select
import sys
import termios
import threading

import click

from roost.cli.output import remark
from roost.cli.requests import heading, indented
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.views import Request


class Asking:
    def __init__(self, fleet: Fleet, request: Request) -> None:
        self.request = request
        self._fleet = fleet
        self._withdrawn, self._withdraw = os.pipe()
        self._unanswered = True
        # Whatever was typed before the request was shown is no answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
        remark(heading(request), fg="yellow", bold=True)
        remark(indented(request.text))
        self._thread = threading.Thread(target=self._ask, daemon=True)
        self._thread.start()

    def withdraw(self, why: str = "") -> None:
        os.close(self._withdraw)
        self._thread.join()
        os.close(self._withdrawn)
        if self._unanswered:
            remark(why, dim=True)

    def _ask(self) -> None:
        is_question = self.request.kind == "question"
        while self._unanswered:
            click.echo("Answer: " if is_question else "Allow? [y]es, [a]lways, [n]o [and why]: ", nl=False, err=True)
            if self._withdrawn in select.select([self._withdrawn, sys.stdin], [], [])[0]:
                return
            if not (typed := os.read(sys.stdin.fileno(), 65536)):
                remark(f"\nLeft open as {self.request.id}; see `roost requests`.")
                return
            try:
                self._unanswered = not self._decide(typed.decode(errors="replace").strip())
            except RoostError as error:
                remark(error.message)
                return

    def _decide(self, typed: str) -> bool:
        word, _, reason = typed.partition(" ")
        if self.request.kind == "question":
            return bool(typed and self._fleet.answer(self.request.id, typed))
        if typed.lower() in ("y", "yes", "a", "always"):
            return bool(self._fleet.approve(self.request.id, always=typed.lower().startswith("a")))
        if word.lower().rstrip(",.:") in ("n", "no"):
            return bool(self._fleet.deny(self.request.id, reason.strip() or None))
        return False
