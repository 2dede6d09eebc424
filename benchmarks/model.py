"""Starts the model server, tells it what to play and asks for its verdict."""

import itertools
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any

import msgspec

from benchmarks.lineup import ROOT
from benchmarks.workload import Call, Invalid, Turn


class Model:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}/v1"
        self._port = port
        self._ids = itertools.count()

    def announce(self, history: int = 0, calls: tuple[Call, ...] = ()) -> Turn:
        turn = Turn(next(self._ids), history, calls)
        self._post("/announce", turn)
        return turn

    def verify(self) -> None:
        """Raises Invalid unless every announced turn was played in full, and nothing else was asked."""
        if faults := self._post("/settle", None):
            raise Invalid("; ".join(faults[:5]))

    def _post(self, path: str, body: object) -> Any:
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=30)) as connection:
            connection.request("POST", path, msgspec.json.encode(body))
            return msgspec.json.decode(connection.getresponse().read())


@contextmanager
def serving() -> Iterator[Model]:
    command = [sys.executable, "-m", "benchmarks.server"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, env={}, stdin=pipe, stdout=pipe, start_new_session=True) as server:
        assert server.stdout
        yield Model(int(server.stdout.readline()))
