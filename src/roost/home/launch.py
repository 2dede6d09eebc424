"""Starts a supervisor.

Whoever wins the home's lock starts it and passes the locked descriptor down, so that the lock is never free in
between and racing commands start exactly one.
"""

import contextlib
import fcntl
import os
import sys
from collections.abc import Mapping

import msgspec

from roost.core import environ
from roost.core.errors import Code, RoostError
from roost.home.layout import Home, file_error
from roost.home.prestart import early_or_new


class HeldKey(msgspec.Struct, frozen=True):
    """An API key that is passed on to a new supervisor."""

    variable: str
    base_url: str
    secret: str


class Handover(msgspec.Struct, frozen=True):
    """What a new supervisor reads from its standard input, which keeps keys out of its environment."""

    environ: dict[str, str]
    keys: list[HeldKey] = []
    api: dict[str, str] = {}  # the flags of `roost serve`, which are laid over [api] in the config


class Started(msgspec.Struct, frozen=True):
    """What a new supervisor writes to its standard output once it serves, or has failed to start."""

    code: Code | None = None
    message: str = ""


def try_lock(home: Home) -> int | None:
    """Returns a descriptor that holds the home's lock until it is closed, or None if another process holds it."""
    lock = _open_lock(home)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def wait_until_free(home: Home) -> None:
    lock = _open_lock(home)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    finally:
        os.close(lock)


def _open_lock(home: Home) -> int:
    try:
        return os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise file_error(error, f"open {home.lock}", "check its owner and permissions") from None


def bell_of(home: Home) -> str:
    """Returns the pipe on which the service's launcher waits while there is no supervisor whose lock it could await."""
    return f"{home.run}/bell"


def wake_launcher(home: Home) -> None:
    with contextlib.suppress(OSError):  # no launcher is waiting
        pipe = os.open(bell_of(home), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b"!")
        finally:
            os.close(pipe)


def end_orphans(home: Home, caller: Mapping[str, str]) -> None:
    """Stops the workers of a supervisor that died, as `down` would. It needs neither the config nor the database."""
    import subprocess

    from roost.core.runtimes import RUNTIMES
    from roost.home.ownership import agents_in

    if not os.path.isdir(home.run):
        return
    if (lock := try_lock(home)) is None:
        return  # a new supervisor has taken them over
    try:
        with contextlib.suppress(OSError), open(home.down_marker, "w"):
            pass  # the marker stops the launcher, which may be about to try again
        if not any(agents_in(home.run, traits.record_suffix) for traits in RUNTIMES.values()):
            return
        argv = [sys.executable, "-P", "-m", "roost.runtimes", home.path]
        done = subprocess.run(argv, cwd="/", env=environ.for_supervisor(caller), capture_output=True, text=True)
    finally:
        os.close(lock)
    if done.returncode:
        raise RoostError("unavailable", done.stderr.strip().rpartition("\n")[2])


def launch(home: Home, lock: int, handover: Handover, timeout: float | None = None) -> None:
    """Starts a detached supervisor, and returns once it serves. Takes over `lock`. Raises TimeoutError."""
    try:
        answer = early_or_new(home, handover.environ).appoint(lock, msgspec.json.encode(handover), timeout)
    except TimeoutError:
        raise
    except OSError as error:
        raise file_error(error, "start the supervisor", "run `roost doctor`") from None
    finally:
        os.close(lock)
    try:
        started = msgspec.json.decode(answer, type=Started)
    except msgspec.DecodeError:
        raise RoostError("unavailable", f"the supervisor died while starting; see {home.log}") from None
    if started.code:
        raise RoostError(started.code, started.message)
