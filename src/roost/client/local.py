"""The connection to a supervisor on this machine."""

import os
import time
from collections.abc import Mapping

from roost.client import deadline
from roost.client.connection import ANSWER_S, ApiConnection, Fields, NotSent, T
from roost.client.transport import ConnectionLost, Response, Transport, Unreachable
from roost.client.watching import is_watching
from roost.core.errors import RoostError
from roost.core.text import encodable
from roost.core.views import INSTANCE_HEADER, Status
from roost.home.launch import Handover, end_orphans, launch, try_lock
from roost.home.layout import Home
from roost.home.prestart import dismiss_early

_POLL_S = 0.01  # only while another process starts or stops the supervisor
_POLL_WHILE_DOWN_S = 0.25


class LocalConnection(ApiConnection):
    """Reaches a home's supervisor over its Unix socket, starts it if need be, and gives it the caller's keys."""

    environ: dict[str, str]

    def __init__(self, home: Home, environ: Mapping[str, str], token: str | None, transport: Transport) -> None:
        super().__init__(home.socket, token, transport)
        self.home = home
        self.environ = {name: value for name, value in environ.items() if name != "ROOST_TOKEN"}
        self._instance: str | None = None  # of the supervisor that has our keys

    def path(self, path: str | os.PathLike[str]) -> str:
        try:
            whole = os.path.abspath(os.path.expanduser(path))
        except FileNotFoundError:
            raise RoostError("invalid_input", "the current directory no longer exists; change to another") from None
        if encodable(whole) != whole:
            raise RoostError("invalid_input", f"the path {whole!a} is not valid UTF-8; rename it")
        return whole

    def is_down(self) -> bool:
        return self.home.is_down()

    async def status(self) -> Status | None:
        self.home.check_sockets()
        return await self._probe("GET", "/api/status")

    async def peek(self, path: str, returns: type[T]) -> T | None:
        self.home.check_sockets()
        return await super().peek(path, returns)

    async def down(self) -> Status | None:
        self.home.check_sockets()
        stopped = None
        give_up_at = time.monotonic() + ANSWER_S
        while os.path.exists(self.home.lock) and not self._lock_is_free():
            if time.monotonic() > give_up_at:
                raise self._no_answer_error()
            if not stopped:
                stopped = await self._probe("POST", "/api/down")
            elif await self._probe("GET", "/api/status"):
                break  # that supervisor is gone, and someone has already started another
            await self.transport.sleep(_POLL_S)
        await self.transport.blocking(lambda: end_orphans(self.home, self.environ))
        return stopped

    async def _open(self, method: str, path: str, fields: Fields | None, timeout: float | None) -> Response:
        give_up_at = min(time.monotonic() + ANSWER_S, deadline.current().end(deadline.START_GRACE_S))
        while True:
            self.home.check_sockets()
            try:
                instance = self._instance or await self._offer_keys(timeout)
                return await self._send(method, path, fields, timeout, {**self.credentials, INSTANCE_HEADER: instance})
            except Unreachable:
                self._instance = None
                if time.monotonic() < give_up_at and await self.transport.blocking(self._start_unless_locked):
                    continue
            except RoostError as error:
                if error.code != "new_supervisor":
                    raise
                self._instance = None
            if time.monotonic() >= give_up_at:
                raise self._not_serving()
            await self.transport.sleep(_POLL_S)

    async def _offer_keys(self, timeout: float | None) -> str:
        """Give the supervisor this process's keys, and return its instance id.

        No token is sent: the keys are the process's own to give, whatever the token's scope.
        """
        try:
            offer = await self._send("POST", "/api/keys", {"environ": self.environ}, timeout, {})
            status = await self._decoded(offer, Status)
        except ConnectionLost:
            raise Unreachable from None  # the caller's own request has not been sent
        except TimeoutError:
            raise NotSent from None
        dismiss_early(self.home)
        self._instance = status.instance
        return status.instance

    def _start_unless_locked(self) -> bool:
        self.home.prepare()
        if (lock := try_lock(self.home)) is None:
            dismiss_early(self.home)
            return False
        if is_watching() and self.home.is_down():  # asked under the lock, so a shutdown cannot come in between
            os.close(lock)
            raise RoostError("unavailable", "the supervisor is down")
        try:
            launch(self.home, lock, Handover(self.environ), deadline.current().shorten(None, deadline.START_GRACE_S))
        except TimeoutError:
            raise self._not_serving() from None
        return True

    def _lock_is_free(self) -> bool:
        if (lock := try_lock(self.home)) is not None:
            os.close(lock)
        return lock is not None

    async def wait_to_retry(self) -> None:
        """Wait out a `roost down`. A waiting client replaces a supervisor that died, but not one that was stopped."""
        await self.transport.sleep(_POLL_S)
        if self.home.is_down():
            import logging

            logging.getLogger("roost").warning("The supervisor was stopped. Waiting for `roost up`.")
        while self.home.is_down():
            if deadline.current().has_passed():
                raise deadline.current().failure("the supervisor is down; `roost up` lets the work go on")
            await self.transport.sleep(_POLL_WHILE_DOWN_S)

    def _connection_lost_error(self) -> RoostError:
        return RoostError(
            "unavailable", f"the supervisor died before it answered; check with `roost ls`, and see {self.home.log}"
        )

    def _no_answer_advice(self) -> str:
        return f"the supervisor is not answering; see {self.home.log}, which has its pid. Killing it loses no work"

    def _not_serving(self) -> NotSent:
        fix = f"`roost up` waits for it, and {self.home.log} says more"
        return NotSent(f"the supervisor is not answering, since it has not finished starting or stopping; {fix}")
