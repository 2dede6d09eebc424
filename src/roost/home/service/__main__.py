"""python -m roost.home.service HOME is the launcher: it starts a supervisor whenever the home has none and is not down.

The service manager runs this and not the supervisor, which any command may start or replace, and whose keys would be
lost each time the unit was restarted.
"""

import contextlib
import math
import os
import select
import sys
import time
from collections.abc import Iterator

from roost.core.environ import encodable
from roost.core.errors import RoostError
from roost.home import launch
from roost.home.layout import Home

_FIRST_PAUSE_S = 0.5
_MAX_PAUSE_S = 60.0
_STEADY_S = 30.0  # a supervisor that lasted this long is replaced at once


def keep_running(home: Home) -> None:
    _forget_down_before_boot(home)
    pause, tried_at = 0.0, -math.inf
    while True:
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(home.run, 0o700)  # but never the home itself, which may have been removed on purpose
            launch.wait_until_free(home)
            with _open_wake_pipe(home) as pipe:
                if home.is_down():
                    _wait(pipe, _MAX_PAUSE_S)  # a home that was removed and made again has another pipe
                    continue
                if time.monotonic() - tried_at > _STEADY_S:
                    pause = 0.0
                if _wait(pipe, pause):
                    continue
            pause, tried_at = min(max(pause * 2, _FIRST_PAUSE_S), _MAX_PAUSE_S), time.monotonic()
            _start(home)
        except (RoostError, OSError) as error:  # such as a home that is not mounted yet
            _log_failure(error)
            time.sleep(_MAX_PAUSE_S)


def _start(home: Home) -> None:
    home.prepare()  # a reboot empties /tmp, where the sockets of a home with a long path are
    if (lock := launch.try_lock(home)) is None:
        return
    if home.is_down():
        os.close(lock)
        return
    try:
        launch.launch(home, lock, launch.Handover(encodable(os.environ)))
    except RoostError as error:
        _log_failure(error)


def _forget_down_before_boot(home: Home) -> None:
    # Both clocks count the time spent asleep, the second only on macOS.
    uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    with contextlib.suppress(OSError):
        if os.path.getmtime(home.down_marker) < time.time() - uptime:
            os.unlink(home.down_marker)


@contextlib.contextmanager
def _open_wake_pipe(home: Home) -> Iterator[int]:
    with contextlib.suppress(FileExistsError):
        os.mkfifo(launch.bell_of(home), 0o600)
    pipe = os.open(launch.bell_of(home), os.O_RDWR | os.O_NONBLOCK)  # with no writer it would always be ready
    try:
        yield pipe
    finally:
        os.close(pipe)


def _wait(pipe: int, seconds: float) -> bool:
    """Waits on the pipe, and returns whether someone else started a supervisor in that time."""
    return bool(select.select([pipe], [], [], seconds)[0] and os.read(pipe, 4096))


def _log_failure(error: Exception) -> None:
    with contextlib.suppress(OSError):  # the log's disk may be full
        print(f"roost: cannot start the supervisor, and will try again: {error}", file=sys.stderr, flush=True)


keep_running(Home(sys.argv[1]))
