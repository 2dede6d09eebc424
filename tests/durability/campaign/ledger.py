"""One file outside the home, to which commands, agents, the model, the person and the faults all append.

It gives what really happened in one order, whatever Roost has logged. A line is `WORD SUBJECT [DETAIL]`, and a subject
is mostly a letter's tag (`t00042`), its child (`t00042-0`) or one of its commands (`t00042.1`).
"""

import json
import re
from typing import NamedTuple

TAG = re.compile(r"t\d{5,}(?:-\w+)?")


class Line(NamedTuple):
    word: str
    subject: str
    detail: str = ""

    @property
    def tag(self):
        return self.subject.partition(".")[0]


class Ledger:
    def __init__(self, path):
        self.path = path
        self._lines = []
        self._read = 0
        path.touch()
        path.chmod(0o666)  # for the user in a container

    def write(self, *words):
        with self.path.open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def lines(self):
        with self.path.open("rb") as file:
            file.seek(self._read)
            whole = b"".join(file.read().rpartition(b"\n")[:2])
        self._read += len(whole)
        self._lines += map(_parse, whole.decode().splitlines())
        return self._lines


def _parse(text):
    if text.startswith("{"):  # a fake CLI's own record of a turn
        given = json.loads(text)["text"]
        if not (tag := TAG.search(given)):
            return Line("warmed", "up")
        return Line("resumed" if given.startswith("[You were interrupted") else "heard", tag[0], given)
    return Line(*text.split(" ", 2))


class Commands:
    """Follows the ledger, and knows which commands are under way in which worker."""

    def __init__(self, worker_of):
        self.running = {}
        self._worker_of = worker_of

    def follow(self, line):
        if line.word == "begin":
            self.running[line.subject] = self._worker_of(line.tag)
        elif line.word == "end":
            self.running.pop(line.subject, None)
        elif line.word in ("kill", "cancel", "ended"):
            self.running = {
                command: worker
                for command, worker in self.running.items()
                if worker != line.subject and not command.startswith(line.subject)
            }
