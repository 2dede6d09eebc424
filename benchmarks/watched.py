"""python -m benchmarks.watched LOG MODULE [ARGUMENT...]: runs a module, and logs how late its event loops are.

Each line of the log has the time at which a timer ran, by the monotonic clock, and how many seconds late it was.
"""

import asyncio
import runpy
import sys
import time

TICK_S = 0.005

log = open(sys.argv[1], "a", buffering=1)  # noqa: SIM115


def tick(loop: asyncio.AbstractEventLoop, due: float) -> None:
    now = time.monotonic()
    print(now, now - due, file=log)
    loop.call_later(TICK_S, tick, loop, now + TICK_S)


class Watching(asyncio.DefaultEventLoopPolicy):
    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        loop = super().new_event_loop()
        loop.call_soon(tick, loop, time.monotonic())
        return loop


asyncio.set_event_loop_policy(Watching())
del sys.argv[:2]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
