"""Carries requests to a supervisor, across its restarts."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar, cast

import msgspec

from roost.client.transport import Address, Broken, Response, Transport, Unreachable
from roost.core import limits
from roost.core.errors import Code, RoostError
from roost.core.names import new_id
from roost.core.sse import EventParser
from roost.core.views import Event, Failed, Receipt, Status
from roost.home.layout import Home

T = TypeVar("T")
Fields = Mapping[str, Any]

ANSWER_S = 90.0  # stopping a stubborn process tree is the slowest thing that the supervisor does
_LATE_S = 5.0
_PEEK_S = 2.0
_ATTEMPTS = 5
_FROM_A_PROXY = (502, 503, 504)


class Connection(ABC):
    environ: dict[str, str] | None = None  # what the supervisor is told of the caller's
    url: str | None = None  # of a supervisor that is reached over TCP

    def __init__(self, address: Address, token: str | None, transport: Transport) -> None:
        self.address = address
        self.credentials = _credentials(token)
        self.transport = transport

    @abstractmethod
    def path(self, path: str | os.PathLike[str]) -> str:
        """What the supervisor should be told for this path."""

    def is_down(self) -> bool:
        """Whether `roost down` is known to be why there is no supervisor."""
        return False

    @abstractmethod
    async def status(self) -> Status | None: ...

    @abstractmethod
    async def down(self) -> Status | None: ...

    @abstractmethod
    async def outlast(self, deadline: float) -> None:
        """After a lost connection, wait until it is worth trying again."""

    @abstractmethod
    async def _open(self, method: str, path: str, fields: Fields | None, timeout: float | None) -> Response: ...

    @abstractmethod
    def _cut_off(self) -> RoostError: ...

    @abstractmethod
    def _silent(self) -> RoostError: ...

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
                return await self._decoded(
                    await self._open(method, path, fields, None if patient else ANSWER_S), returns
                )
            except Broken:
                continue
            except TimeoutError:
                raise self._silent() from None
        raise self._cut_off()

    async def wait(self, fields: Fields, timeout: float | None) -> list[Receipt]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            left = None if timeout is None else max(0.0, deadline - time.monotonic())
            try:
                patience = None if left is None else left + _LATE_S
                return await self._decoded(
                    await self._open("POST", "/api/wait", {**fields, "timeout": left}, patience), list[Receipt]
                )
            except Broken:
                await self.outlast(deadline)
            except TimeoutError:
                raise RoostError("timed_out", self._silent().message) from None

    async def events(self, query: Fields, after: int) -> AsyncGenerator[Event, None]:
        while True:
            try:
                async with aclosing(self.stream("/api/events", {**query, "after": after}, Event)) as events:
                    async for event in events:
                        after = event.seq or after
                        yield event
                return
            except Broken:
                await self.outlast(math.inf)

    async def stream(self, path: str, query: Fields, item: type[T]) -> AsyncGenerator[T, None]:
        """Over one connection. Raises Broken if that is lost."""
        response = await self._open("GET", path, query, None)
        try:
            parser = EventParser()
            while chunk := await response.read():
                for data in parser.feed(chunk):
                    if data.startswith(b'{"error"'):
                        raise _error(data) or Broken
                    yield _decode(data, item)
        finally:
            await response.close()

    async def peek(self, path: str, returns: type[T]) -> T | None:
        """None unless a supervisor is running, and answers at once."""
        try:
            return await self._decoded(await self._send("GET", path, None, _PEEK_S, self.credentials), returns)
        except (Unreachable, Broken, TimeoutError):
            return None

    async def _probe(self, method: str, path: str) -> Status | None:
        """Without starting a supervisor or giving it keys. None if there is none."""
        try:
            return await self._decoded(await self._send(method, path, None, ANSWER_S, self.credentials), Status)
        except (Unreachable, Broken):
            return None
        except TimeoutError:
            raise self._silent() from None
        except RoostError as error:
            if error.code == "new_supervisor":
                return None
            raise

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
        response = await self.transport.open(self.address, method, path, headers, body, timeout)
        if response.status < 300:
            return response
        body = await _body(response)
        if error := _error(body):
            raise error
        if response.status in _FROM_A_PROXY:
            raise Broken
        # Refused by the HTTP server itself, as a URL that is too long is, or by another server altogether.
        words = body[:100].decode(errors="replace")
        raise RoostError("invalid_input", f"the request was refused with status {response.status}: {words}")

    async def _decoded(self, response: Response, returns: type[T]) -> T:
        return _decode(await _body(response), returns)


def connect(
    home: str | os.PathLike[str] | None,
    environ: Mapping[str, str],
    url: str | None,
    token: str | None,
    transport: Transport,
) -> Connection:
    """Arguments beat variables, and ROOST_TOKEN goes to no other place than the one that it came with."""
    usual_url, usual_home = environ.get("ROOST_URL") or None, Home.of(environ)
    if url := url or (None if home else usual_url):
        from roost.client.remote import RemoteConnection

        if token is None and usual_url in (url, None):
            token = environ.get("ROOST_TOKEN") or None
        return RemoteConnection(url, token, environ.get("ROOST_CA_FILE"), transport)
    from roost.client.local import LocalConnection

    chosen = Home(home) if home else usual_home
    if token is None and not usual_url and chosen.path == usual_home.path:
        token = environ.get("ROOST_TOKEN") or None
    return LocalConnection(chosen, environ, token, transport)


def url_of(collection: str, name: str, action: str = "") -> str:
    if not name.strip(".") or not name.isprintable():
        raise RoostError("invalid_input", f"{name!r} is not a name or an id")
    return f"/api/{collection}/{_quoted(name[:200])}/{action}".rstrip("/")


def key_or_new(key: str | None) -> str:
    """With a key of some kind, a request can be sent again when the supervisor dies before it answers."""
    return new_id("auto") if key is None else key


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
            given = {name: value for name, value in (fields or {}).items() if value is not None}
            query = "&".join(f"{name}={_quoted(value)}" for name, value in given.items())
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
