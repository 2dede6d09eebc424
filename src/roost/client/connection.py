"""Finds or starts the supervisor, gives it the caller's keys, and carries requests across its restarts."""

import math
import os
import time
from collections.abc import AsyncGenerator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

import msgspec

from roost.client.transport import Broken, Response, Transport, Unreachable
from roost.core import limits
from roost.core.errors import Code, RoostError
from roost.core.sse import EventParser
from roost.core.views import INSTANCE_HEADER, Event, Failed, Receipt, Status
from roost.home.launch import Handover, end_orphans, launch, try_lock
from roost.home.layout import Home

T = TypeVar("T")
Fields = Mapping[str, Any]

_ANSWER_S = 90.0  # stopping a stubborn process tree is the slowest thing that the supervisor does
_LATE_S = 5.0
_ATTEMPTS = 5
_POLL_S = 0.01  # only while another process starts or stops the supervisor
_POLL_WHILE_DOWN_S = 0.25


class Connection:
    def __init__(self, home: Home, environ: dict[str, str], transport: Transport) -> None:
        self.home = home
        self.environ = environ
        self.transport = transport
        self._instance: str | None = None  # of the supervisor that has our keys

    async def call(
        self,
        method: str,
        path: str,
        returns: type[T],
        fields: Fields | None = None,
        *,
        repeatable: bool = False,
        patient: bool = False,
    ) -> T:
        """`fields` are the query of a GET and the body of anything else. A `patient` call may take any time."""
        for _ in range(_ATTEMPTS if repeatable or method == "GET" else 1):
            try:
                return await _decoded(await self._open(method, path, fields, None if patient else _ANSWER_S), returns)
            except Broken:
                continue
            except TimeoutError:
                raise self._silent() from None
        raise RoostError(
            "unavailable", f"the supervisor died before it answered; check with `roost ls`, and see {self.home.log}"
        )

    async def wait(self, fields: Fields, timeout: float | None) -> list[Receipt]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left = None if timeout is None else max(0.0, deadline - time.monotonic())
            try:
                patience = None if left is None else left + _LATE_S
                return await _decoded(
                    await self._open("POST", "/api/wait", {**fields, "timeout": left}, patience), list[Receipt]
                )
            except Broken:
                await self._outlast_down(deadline)
            except TimeoutError:
                raise RoostError("timed_out", self._silent().message) from None

    async def events(self, query: Fields, after: int) -> AsyncGenerator[Event, None]:
        while True:
            try:
                response = await self._open("GET", "/api/events", {**query, "after": after}, None)
                try:
                    parser = EventParser()
                    while chunk := await response.read():
                        for data in parser.feed(chunk):
                            if data.startswith(b'{"error"'):
                                raise _error(data)
                            event = msgspec.json.decode(data, type=Event)
                            after = event.seq or after
                            yield event
                    return
                finally:
                    await response.close()
            except Broken:
                await self._outlast_down(math.inf)

    async def probe(self, method: str, path: str) -> Status | None:
        """Without starting a supervisor or giving it keys. None if there is none."""
        try:
            return await _decoded(await self._send(method, path, None, _ANSWER_S, None), Status)
        except (Unreachable, Broken):
            return None
        except TimeoutError:
            raise self._silent() from None
        except RoostError as error:
            if error.code == "new_supervisor":
                return None
            raise

    async def down(self) -> Status | None:
        stopped = None
        deadline = time.monotonic() + _ANSWER_S
        while os.path.exists(self.home.lock) and not self._lock_is_free():
            if time.monotonic() > deadline:
                raise self._silent()
            if not stopped:
                stopped = await self.probe("POST", "/api/down")
            elif await self.probe("GET", "/api/status"):
                break  # ours is gone, and someone has already started another
            await self.transport.sleep(_POLL_S)
        await self.transport.blocking(lambda: end_orphans(self.home, self.environ))
        return stopped

    async def _open(self, method: str, path: str, fields: Fields | None, timeout: float | None) -> Response:
        deadline = time.monotonic() + _ANSWER_S
        while time.monotonic() < deadline:
            try:
                instance = self._instance or await self._offer_keys(timeout)
                return await self._send(method, path, fields, timeout, instance)
            except Unreachable:
                self._instance = None
                if await self.transport.blocking(self._start_unless_locked):
                    continue
            except RoostError as error:
                if error.code != "new_supervisor":
                    raise
                self._instance = None
            await self.transport.sleep(_POLL_S)
        raise self._silent()

    async def _offer_keys(self, timeout: float | None) -> str:
        try:
            status = await _decoded(
                await self._send("POST", "/api/keys", {"environ": self.environ}, timeout, None), Status
            )
        except Broken:
            raise Unreachable from None  # the caller's own request has not been sent
        self._instance = status.instance
        return status.instance

    async def _send(
        self, method: str, path: str, fields: Fields | None, timeout: float | None, instance: str | None
    ) -> Response:
        headers = {"Content-Type": "application/json"} | ({INSTANCE_HEADER: instance} if instance else {})
        path, body = _encode(method, path, fields)
        self.home.check_sockets()
        response = await self.transport.open(self.home.socket, method, path, headers, body, timeout)
        if response.status >= 400:
            raise _error(await _body(response))
        return response

    def _start_unless_locked(self) -> bool:
        self.home.prepare()
        if (lock := try_lock(self.home)) is None:
            return False
        launch(self.home, lock, Handover(self.environ))
        return True

    def _lock_is_free(self) -> bool:
        if (lock := try_lock(self.home)) is not None:
            os.close(lock)
        return lock is not None

    async def _outlast_down(self, deadline: float) -> None:
        """A client that was merely waiting replaces a supervisor that died, but does not undo `roost down`."""
        await self.transport.sleep(_POLL_S)
        if self.home.is_down():
            import logging

            logging.getLogger("roost").warning("The supervisor was stopped. Waiting for `roost up`.")
        while self.home.is_down():
            if time.monotonic() > deadline:
                raise RoostError("timed_out", "timed out while the supervisor was down; `roost up` lets the work go on")
            await self.transport.sleep(_POLL_WHILE_DOWN_S)

    def _silent(self) -> RoostError:
        return RoostError(
            "unavailable",
            f"the supervisor is not answering; see {self.home.log}, which has its pid. Killing it loses no work",
        )


def _encode(method: str, path: str, fields: Fields | None) -> tuple[str, bytes | None]:
    try:
        if method == "GET":
            given = {name: value for name, value in (fields or {}).items() if value is not None}
            query = urlencode({name: int(value) if isinstance(value, bool) else value for name, value in given.items()})
            return f"{path}?{query}" if query else path, None
        for name, value in (fields or {}).items():
            if isinstance(value, float) and not math.isfinite(value):  # JSON would make it null, which resets a field
                raise RoostError("invalid_input", f"{name}: {value} is not a number that Roost can use")
        body = msgspec.json.encode(fields or {}, enc_hook=os.fspath)
    except UnicodeEncodeError:
        raise RoostError("invalid_input", "some of the text is not valid UTF-8; convert it first") from None
    except TypeError as error:
        raise RoostError("invalid_input", f"a value cannot be sent as JSON: {error}") from None
    limits.check_size("the request", len(body), limits.HTTP_BODY_BYTES, "send less")
    return path, body


async def _body(response: Response) -> bytes:
    try:
        pieces = []
        while piece := await response.read():
            pieces.append(piece)
        return b"".join(pieces)
    finally:
        await response.close()


async def _decoded(response: Response, returns: type[T]) -> T:
    return msgspec.json.decode(await _body(response), type=returns)


def _error(body: bytes) -> RoostError:
    try:
        problem = msgspec.json.decode(body, type=Failed).error
    except msgspec.DecodeError:  # refused by the HTTP server itself, as a URL that is too long is
        return RoostError("invalid_input", f"the request was refused: {body[:100].decode(errors='replace')}")
    return RoostError(cast(Code, problem.code), problem.message)
