"""Sends requests to a supervisor, and carries on across its restarts."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar, cast

import msgspec

from roost.client import deadline
from roost.client.transport import Address, ConnectionLost, Response, Transport, Unreachable
from roost.core import limits
from roost.core.errors import Code, RoostError
from roost.core.names import new_id
from roost.core.views import Event, Failed, Receipt, Status
from roost.system.sse import EventParser

T = TypeVar("T")
Fields = Mapping[str, Any]

ANSWER_S = 90.0  # stopping a stubborn process tree is the slowest thing that the supervisor does
_PEEK_S = 2.0
_ATTEMPTS = 5
_FROM_A_PROXY = (502, 503, 504)


class NotSent(TimeoutError):
    """No supervisor took the request in time. The exception's text, if any, is the cause and the fix."""


class ApiConnection(ABC):
    """The retries, deadlines and decoding that local and remote connections share."""

    environ: dict[str, str] | None = None  # the caller's variables, if the supervisor is to get them
    url: str | None = None  # of a supervisor that is reached over TCP

    def __init__(self, address: Address, token: str | None, transport: Transport) -> None:
        self.address = address
        self.credentials = _credentials(token)
        self.transport = transport

    @abstractmethod
    def path(self, path: str | os.PathLike[str]) -> str:
        """Return a path in the form that the supervisor needs."""

    def is_down(self) -> bool:
        """Whether `roost down` is known to be why there is no supervisor."""
        return False

    @abstractmethod
    async def status(self) -> Status | None: ...

    @abstractmethod
    async def down(self) -> Status | None: ...

    @abstractmethod
    async def wait_to_retry(self) -> None:
        """After a lost connection, wait until it is worth trying again."""

    @abstractmethod
    async def _open(self, method: str, path: str, fields: Fields | None, timeout: float | None) -> Response:
        """Send one request. Raises ConnectionLost or TimeoutError, which is a NotSent if the request never left."""

    @abstractmethod
    def _connection_lost_error(self) -> RoostError:
        """Return the error for a connection that was lost before the answer came."""

    @abstractmethod
    def _no_answer_advice(self) -> str:
        """Return the cause and the fix for a supervisor that does not answer."""

    async def call(
        self,
        method: str,
        path: str,
        returns: type[T],
        fields: Fields | None = None,
        *,
        repeatable: bool = False,
        long_running: bool = False,
    ) -> T:
        """Send a request, and decode its answer as `returns`.

        `fields` are the query of a GET and the body of anything else; those of a message have a `key`.
        A GET or a `repeatable` call is sent again if the connection is lost.
        A `long_running` call has no time limit but the caller's deadline.
        """
        key = (fields or {}).get("key")
        for attempt in range(_ATTEMPTS if repeatable or method == "GET" else 1):
            try:
                response = await self._open(method, path, fields, None if long_running else ANSWER_S)
                answer = await self._decoded(response, returns)
            except ConnectionLost:
                continue
            except TimeoutError as error:
                may_have_arrived = attempt > 0 or not isinstance(error, NotSent)
                raise self._no_answer_error(error, _delivery_note(key, may_have_arrived) if key else None) from None
            if key and isinstance(answer, Receipt):
                deadline.current().note_accepted(answer.id)
            return answer
        raise self._connection_lost_error()

    async def wait(self, fields: Fields, timeout: float | None) -> list[Receipt]:
        with deadline.within(timeout) as limit:
            while True:
                try:
                    response = await self._open("POST", "/api/wait", {**fields, "timeout": limit}, None)
                    return await self._decoded(response, list[Receipt])
                except ConnectionLost:
                    if limit.has_passed(deadline.ANSWER_GRACE_S):
                        raise self._no_answer_error() from None
                    await self.wait_to_retry()
                except TimeoutError as error:
                    raise self._no_answer_error(error) from None

    async def persist(self, path: str, returns: type[T], fields: Fields) -> T:
        """POST a long request that is safe to repeat, for as long as it takes. Like a wait, it does not undo `down`."""
        while True:
            try:
                return await self._decoded(await self._open("POST", path, fields, None), returns)
            except ConnectionLost:
                await self.wait_to_retry()
            except TimeoutError as error:
                raise self._no_answer_error(error) from None

    async def events(self, query: Fields, after: int) -> AsyncGenerator[Event, None]:
        """Yield events after a sequence number, and resume from the last one if the connection is lost."""
        while True:
            try:
                async with aclosing(self.stream("/api/events", {**query, "after": after}, Event)) as events:
                    async for event in events:
                        after = event.seq or after
                        yield event
                return
            except ConnectionLost:
                await self.wait_to_retry()

    async def stream(self, path: str, query: Fields, item: type[T]) -> AsyncGenerator[T, None]:
        """Yield server-sent events from one connection. Raises ConnectionLost if that is lost."""
        try:
            response = await self._open("GET", path, query, None)
            try:
                parser = EventParser()
                while chunk := await _read(response):
                    for data in parser.feed(chunk):
                        if data.startswith(b'{"error"'):
                            raise _error(data) or ConnectionLost
                        yield _decode(data, item)
            finally:
                await response.close()
        except TimeoutError as error:
            raise self._no_answer_error(error) from None

    async def peek(self, path: str, returns: type[T]) -> T | None:
        """GET a path, or return None unless a supervisor is running and answers at once."""
        try:
            return await self._decoded(await self._send("GET", path, None, _PEEK_S, self.credentials), returns)
        except (Unreachable, ConnectionLost, TimeoutError):
            return None

    async def _probe(self, method: str, path: str) -> Status | None:
        """Return the supervisor's status, or None if there is none.

        This starts no supervisor and hands over no keys.
        """
        try:
            return await self._decoded(await self._send(method, path, None, ANSWER_S, self.credentials), Status)
        except (Unreachable, ConnectionLost):
            return None
        except TimeoutError as error:
            raise self._no_answer_error(error) from None
        except RoostError as error:
            if error.code == "new_supervisor":
                return None
            raise

    def _no_answer_error(self, error: TimeoutError | None = None, delivery: str | None = None) -> RoostError:
        cause = str(error) if isinstance(error, NotSent) and error.args else self._no_answer_advice()
        return deadline.current().failure(cause, delivery)

    async def _send(
        self,
        method: str,
        path: str,
        fields: Fields | None,
        timeout: float | None,
        headers: Mapping[str, str],
    ) -> Response:
        path, body = _encode(method, path, fields)
        headers = {"Content-Type": "application/json", **headers}
        if (limit := deadline.current()).missed:
            raise NotSent
        response = await self.transport.open(self.address, method, path, headers, body, limit.shorten(timeout))
        if response.status < 300:
            return response
        body = await _body(response)
        if error := _error(body):
            raise error
        if response.status in _FROM_A_PROXY:
            raise ConnectionLost
        # Refused by the HTTP server itself, as a URL that is too long is, or by another server altogether.
        words = body[:100].decode(errors="replace")
        raise RoostError("invalid_input", f"the request was refused with status {response.status}: {words}")

    async def _decoded(self, response: Response, returns: type[T]) -> T:
        return _decode(await _body(response), returns)


def url_of(collection: str, name: str, action: str = "") -> str:
    if not name.strip(".") or not name.isprintable():
        raise RoostError("invalid_input", f"{name!r} is not a name or an id")
    return f"/api/{collection}/{_quoted(name[:200])}/{action}".rstrip("/")


def key_or_new(key: str | None) -> str:
    """Return `key`, or a new one. A key makes it safe to send again if the supervisor dies before it answers."""
    return new_id("auto") if key is None else key


def _delivery_note(key: str, may_have_arrived: bool) -> str:
    """Tell the person what may have become of a message that got no answer."""
    if not may_have_arrived:
        return "The message was not sent; send it again"
    import shlex

    return f"The message may have been accepted, or may yet be; to be sure, send it again with --key {shlex.quote(key)}"


def _credentials(token: str | None) -> dict[str, str]:
    if token is None:
        return {}
    token = token.strip()
    if not (0 < len(token) <= limits.LABEL_CHARS and token.isascii() and token.isprintable()):
        raise RoostError("unauthorized", "that is not a token; give the line that `roost token add` printed")
    return {"Authorization": f"Bearer {token}"}


def _quoted(value: object) -> str:
    text = str(int(value) if isinstance(value, bool) else value)
    if text.isascii() and text.replace("_", "").replace("-", "").isalnum():
        return text  # which spares most commands an import
    from urllib.parse import quote

    return quote(text, safe="")


def _encode(method: str, path: str, fields: Fields | None) -> tuple[str, bytes | None]:
    try:
        if method == "GET":
            lists = {name: value if isinstance(value, list) else [value] for name, value in (fields or {}).items()}
            query = "&".join(f"{name}={_quoted(one)}" for name in lists for one in lists[name] if one is not None)
            return f"{path}?{query}" if query else path, None
        # A deadline goes as the time that is left now, since finding a supervisor may have taken some.
        fields = {name: v.left() if isinstance(v, deadline.Deadline) else v for name, v in (fields or {}).items()}
        for name, value in fields.items():
            if isinstance(value, float) and not math.isfinite(value):  # JSON would make it null, which resets a field
                raise RoostError("invalid_input", f"{name}: {value} is not a number that Roost can use")
        body = msgspec.json.encode(fields, enc_hook=os.fspath)
    except UnicodeEncodeError:
        raise RoostError("invalid_input", "some of the text is not valid UTF-8; convert it first") from None
    except TypeError as error:
        raise RoostError("invalid_input", f"a value cannot be sent as JSON: {error}") from None
    limits.check_size("the request", len(body), limits.HTTP_BODY_BYTES, "send less")
    return path, body


async def _read(response: Response) -> bytes:
    return await response.read(deadline.current().shorten(None))


async def _body(response: Response) -> bytes:
    try:
        pieces = []
        while piece := await _read(response):
            pieces.append(piece)
        return b"".join(pieces)
    finally:
        await response.close()


def _decode(body: bytes, returns: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=returns)
    except (msgspec.DecodeError, UnicodeError) as error:
        fix = "check ROOST_URL if it is set, and that both ends are the same version"
        raise RoostError("unavailable", f"the answer is not one that Roost gives ({error}); {fix}") from None


def _error(body: bytes) -> RoostError | None:
    try:
        problem = msgspec.json.decode(body, type=Failed).error
    except (msgspec.DecodeError, UnicodeError):
        return None
    return RoostError(cast(Code, problem.code), problem.message)
