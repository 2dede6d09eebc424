"""The connection to a supervisor at a URL."""

import logging
import os
import time
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from roost.client import deadline
from roost.client.connection import ANSWER_S, ApiConnection, Fields, NotSent
from roost.client.transport import ConnectionLost, Response, TcpAddress, Transport, Unreachable
from roost.config.api import is_loopback
from roost.core.errors import RoostError
from roost.core.views import Receipt, Status

if TYPE_CHECKING:
    import ssl

log = logging.getLogger("roost")

_RESTART_S = 15.0  # how long a supervisor that has answered before may be away
_POLL_S = 0.1
_POLL_WHILE_AWAY_S = 1.0
_UNREACHED_FIX = "check ROOST_URL, and that `roost status` there shows it"


class RemoteConnection(ApiConnection):
    """Reaches a supervisor over TCP. It never starts one, and sends none of this machine's variables or paths."""

    def __init__(self, url: str, token: str | None, ca_file: str | None, transport: Transport) -> None:
        self._server = _parse_url(url, ca_file)
        super().__init__(self._server, token, transport)
        self.url = self._server.url
        self._has_answered = False
        if not (self._server.tls or is_loopback(self._server.host)):
            log.warning("warning: %s is plain HTTP, so the token can be read on the way; use https", self._server.url)

    def path(self, path: str | os.PathLike[str]) -> str:
        if not os.path.isabs(path := os.fspath(path)):
            fix = "give an absolute path on that machine"
            raise RoostError("invalid_input", f"{path[:200]!r} means nothing to {self._server.url}; {fix}")
        return path

    async def status(self) -> Status:
        """Return the status, or raise: from here, a stopped supervisor cannot be told from an unreachable one."""
        return await self.call("GET", "/api/status", Status)

    async def wait(self, fields: Fields, timeout: float | None) -> list[Receipt]:
        with deadline.within(timeout):
            if not self._has_answered:  # so that a wrong address is not waited for like a supervisor that is away
                await self.status()
            return await super().wait(fields, timeout)

    async def down(self) -> Status:
        stopped = await self.call("POST", "/api/down", Status)
        give_up_at = time.monotonic() + ANSWER_S
        while (found := await self._probe("GET", "/api/status")) and found.instance == stopped.instance:
            if time.monotonic() > give_up_at:
                raise self._no_answer_error()
            await self.transport.sleep(_POLL_S)
        return stopped

    async def wait_to_retry(self) -> None:
        if not self._has_answered:
            raise self._connection_lost_error()
        warn_at: float | None = time.monotonic() + _RESTART_S
        while True:
            await self.transport.sleep(_POLL_S if warn_at else _POLL_WHILE_AWAY_S)
            try:
                await (await self._send("GET", "/healthz", None, _RESTART_S, {})).close()
                return
            except RoostError:
                return  # the caller's own request will meet the same refusal
            except (TimeoutError, Unreachable, ConnectionLost):
                pass
            if deadline.current().has_passed():
                raise deadline.current().failure(f"{self._server.url} could not be reached; {_UNREACHED_FIX}")
            if warn_at and time.monotonic() > warn_at:
                warn_at = None
                log.warning("%s cannot be reached. Waiting for it.", self._server.url)

    async def _open(self, method: str, path: str, fields: Fields | None, timeout: float | None) -> Response:
        give_up_at, late_at = time.monotonic() + _RESTART_S, deadline.current().end()
        while True:
            try:
                response = await self._send(method, path, fields, timeout, self.credentials)
            except Unreachable as error:
                if time.monotonic() >= late_at:
                    raise NotSent(f"{self._server.url} could not be reached: {error}; {_UNREACHED_FIX}") from None
                if not self._has_answered or time.monotonic() > give_up_at:
                    problem = f"cannot reach {self._server.url}: {error}"
                    raise RoostError("unavailable", f"{problem}; {_UNREACHED_FIX}") from None
            except RoostError as error:
                if error.code == "new_supervisor" and time.monotonic() >= late_at:
                    raise NotSent from None
                if error.code != "new_supervisor" or time.monotonic() > give_up_at:
                    raise
                self._has_answered = True
            else:
                self._has_answered = True
                return response
            await self.transport.sleep(_POLL_S)

    def _connection_lost_error(self) -> RoostError:
        if not (self._has_answered or self._server.tls):
            fix = "if it uses TLS, write https://; else check with `roost ls` what was done"
        else:
            fix = "check with `roost ls` what was done"
        return RoostError("unavailable", f"{self._server.url} hung up before it answered; {fix}")

    def _no_answer_advice(self) -> str:
        return f"{self._server.url} is not answering; see roost.log on that machine"


def _parse_url(url: str, ca_file: str | None) -> TcpAddress:
    try:
        parts = urlsplit(url.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        if parts.scheme not in ("http", "https") or not host or not host.isprintable() or " " in host:
            raise ValueError
        if parts.username is not None or parts.query or parts.fragment:
            raise ValueError
        prefix = quote(parts.path.rstrip("/"), safe="/%")
    except ValueError:  # the URL is not repeated, since it may hold a password
        fix = "write it as https://HOST:PORT or http://HOST:PORT, with the token in ROOST_TOKEN"
        raise RoostError("invalid_input", f"ROOST_URL is not the address of a supervisor; {fix}") from None
    tls = _trusting(ca_file) if parts.scheme == "https" else None
    return TcpAddress(host, port or (443 if tls else 80), prefix, tls)


def _trusting(ca_file: str | None) -> "ssl.SSLContext":
    from roost.system.tls import trusting

    try:
        return trusting(file=os.path.expanduser(ca_file) if ca_file else None)
    except (OSError, ValueError):
        fix = "ROOST_CA_FILE must name a file with a certificate in PEM form"
        raise RoostError("invalid_input", f"cannot read a certificate from {ca_file!r}; {fix}") from None
