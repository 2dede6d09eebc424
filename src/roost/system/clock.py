"""Timers that stay right when the machine sleeps or the process is suspended."""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator

_TICK_S = 1.0
_LATE_S = 1.5  # a tick that is this late means a suspension, and not merely a busy loop
_MIN_RECHECK_S = 0.05
_MAX_TIMER_S = 30.0


class AwakeClock:
    """Counts the seconds in which this process could run.

    A sleep of the machine always shows, since the wall clock runs on and the monotonic one does not. SIGSTOP or a
    paused virtual machine shows as a late tick, so only while someone holds `ticking`. Any thread may read it.
    """

    def __init__(self, on_tick: Callable[[], None] = lambda: None) -> None:
        self._on_tick = on_tick
        self._seconds = 0.0
        self._monotonic = time.monotonic()
        self._wall = self._awake_since = time.time()
        self._reading = threading.Lock()
        self._holders = 0
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        with self._reading:
            monotonic, wall = time.monotonic(), time.time()
            step, wall_step = monotonic - self._monotonic, wall - self._wall
            self._monotonic, self._wall = monotonic, wall
            if self._timer and step > _TICK_S + _LATE_S:
                step = 0.0
            if wall_step > step + _LATE_S:
                self._awake_since = wall
            self._seconds += step
            return self._seconds

    def awake_since(self) -> float:
        """Returns the Unix time at which the clock was made, or last noticed a suspension."""
        self.now()
        return self._awake_since

    @contextlib.contextmanager
    def ticking(self) -> Iterator[None]:
        """Ticks once a second inside the block, so that a stop of the process is noticed."""
        self._holders += 1
        if not self._timer:
            self.now()
            self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)
        try:
            yield
        finally:
            self._holders -= 1

    def _tick(self) -> None:
        self.now()
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick) if self._holders else None
        self._on_tick()


class Stopwatch:
    """Measures time on an AwakeClock, and can be paused. Any thread may read it."""

    def __init__(self, clock: AwakeClock, seconds: float = 0.0) -> None:
        self._clock = clock
        self._state: tuple[float, float | None] = seconds, clock.now()  # the last reading, and when it resumed

    @property
    def seconds(self) -> float:
        before, since = self._state
        return before if since is None else before + self._clock.now() - since

    def set_paused(self, paused: bool) -> None:
        if paused != (self._state[1] is None):
            self._state = self.seconds, None if paused else self._clock.now()

    @contextlib.asynccontextmanager
    async def limit(self, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
        """Like `asyncio.timeout`, until this stopwatch shows that many seconds."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle | None = None

        def check() -> None:
            nonlocal timer
            assert seconds is not None
            if (left := seconds - self.seconds) > 0:
                timer = loop.call_later(max(left, _MIN_RECHECK_S), check)
            else:
                timeout.reschedule(loop.time())

        with self._clock.ticking():
            async with asyncio.timeout(None) as timeout:
                if seconds is not None:
                    check()
                try:
                    yield timeout
                finally:
                    if timer:
                        timer.cancel()


def awake_timeout(seconds: float) -> contextlib.AbstractAsyncContextManager[asyncio.Timeout]:
    """Like `asyncio.timeout`, but a suspension does not count."""
    return Stopwatch(AwakeClock()).limit(seconds)


class Alarm:
    """Calls back at a time of the wall clock. The loop's own timers stand still while the machine sleeps."""

    def __init__(self, when: float, callback: Callable[[], None]) -> None:
        self._when = when
        self._callback = callback
        self._set()

    def cancel(self) -> None:
        self._timer.cancel()

    def _set(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(min(self._when - time.time(), _MAX_TIMER_S), self._fire)

    def _fire(self) -> None:
        if time.time() < self._when:
            self._set()
        else:
            self._callback()
