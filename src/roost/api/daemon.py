"""The supervisor's process, from taking over the home's lock to passing it on."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from roost.api.server import Server
from roost.core.environ import encodable
from roost.core.errors import RoostError
from roost.home.launch import Handover, Started, launch, wake_launcher
from roost.home.layout import Home, file_error
from roost.home.prestart import await_appointment
from roost.supervisor.app import Supervisor
from roost.supervisor.masking.logs import MaskingFormatter
from roost.system import threads

if TYPE_CHECKING:
    from roost.api.http.listener import TcpListener

log = logging.getLogger("roost")
_formatter = MaskingFormatter()


def run_in_foreground(home: Home, lock: str, api: str = "{}") -> int:
    return _run(home, int(lock), Handover(encodable(os.environ), api=msgspec.json.decode(api)), detached=False)


def run_detached(home: Home) -> int:
    if not (granted := await_appointment()):
        return 0
    lock, handover = granted
    return _run(home, lock, msgspec.json.decode(handover, type=Handover), detached=True)


def _run(home: Home, lock: int, handover: Handover, *, detached: bool) -> int:
    os.set_inheritable(lock, False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # what its starter had blocked would reach every agent's commands
    (handler := logging.StreamHandler()).setFormatter(_formatter)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    sys.excepthook = lambda *crash: log.critical("the supervisor crashed", exc_info=crash)
    logging.raiseExceptions = False  # the log's disk may be full
    with contextlib.suppress(ValueError, OSError):  # every worker and every model call holds a descriptor
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10240) if hard > 0 else 10240), hard))
    report = _report_to_launcher if detached else _report_to_terminal
    try:
        successor = asyncio.run(_serve(home, handover, report, detached=detached))
    except RoostError as error:
        report(Started(error.code, error.message))
        return 2 if error.is_bad_input else 1
    if successor:
        launch(home, lock, successor)
    return 0


async def _serve(
    home: Home, handover: Handover, report: Callable[[Started], None], *, detached: bool
) -> Handover | None:
    """Run a supervisor until it is asked to exit. Returns what to hand to its successor, if it is to have one."""
    threads.use_for_to_thread()
    supervisor = Supervisor(home, handover)
    _formatter.mask = supervisor.redactor.mask
    server = Server(supervisor)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, supervisor.request_exit, "leave")
    how = "leave"
    try:
        listener = await _bind(supervisor, is_optional=detached)
        await supervisor.start()
        try:
            await server.start()
        except OSError as error:
            raise file_error(error, f"listen on {home.socket}", "run `roost doctor`") from None
        if listener:
            await server.listen(listener)
            log.info("listening on %s", listener.url)
        if os.path.exists(home.web_marker):
            await server.reopen_web()
        for warning in supervisor.warnings:
            log.warning(warning)
        Path(home.down_marker).unlink(missing_ok=True)
        wake_launcher(home)
        log.info("pid %d is serving %s", os.getpid(), home.socket)
        report(Started())
        how = await supervisor.exit
        log.info("shutting down (%s)", how)
        if how == "down":
            with contextlib.suppress(OSError):
                Path(home.down_marker).touch()  # so that neither waiting clients nor the service start another
            Path(home.web_marker).unlink(missing_ok=True)
        await server.close()
    finally:
        await supervisor.close(stop_workers=how == "down")
        Path(home.socket).unlink(missing_ok=True)
    if how == "down" and home.sockets != home.run:
        with contextlib.suppress(OSError):
            os.rmdir(home.sockets)
    return supervisor.handover() if how == "restart" else None


async def _bind(supervisor: Supervisor, *, is_optional: bool) -> "TcpListener | None":
    """Open the TCP port, if any.

    In the background, a port that is taken must not lock the owner out, so it only warns.
    """
    config = supervisor.api_config()
    if config.listen is None:
        return None
    from roost.api.http.listener import bind

    try:
        listener = await asyncio.to_thread(bind, supervisor.home, config)
    except RoostError as error:
        if not is_optional:
            raise
        supervisor.warnings.append(f"{error}, then run `roost restart`")
        return None
    if "listen" in supervisor.api_flags:
        supervisor.api_flags["listen"] = listener.address  # so that a successor gets the same port
    if listener.is_exposed:
        risk = "so tokens and messages can be read on the way; give it a TLS certificate, or use a tunnel"
        supervisor.warnings.append(f"{listener.url} is plain HTTP beyond this machine, {risk}")
    return listener


def _report_to_launcher(started: Started) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, msgspec.json.encode(started))
    os.dup2(2, 1)  # closes the pipe, which is what the launcher waits for


def _report_to_terminal(started: Started) -> None:
    if started.code:
        print(f"roost: {started.message}", file=sys.stderr)
