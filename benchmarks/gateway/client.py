"""Makes the calls, checks that every piece arrives, and times them."""

import asyncio
import re
import time
from statistics import median
from typing import NamedTuple

import aiohttp
import msgspec

from benchmarks.gateway.proxies import Front
from benchmarks.measures import cpu_seconds
from benchmarks.workload import Invalid

PIECES = 100
STREAMS = 100
_HISTORY = [{"role": ("user", "assistant")[n % 2], "content": f"{n} " + "some words " * 110} for n in range(40)]
_STAMP = re.compile(rb"<([\d.]+)>")


class Timing(NamedTuple):
    first_byte_s: float
    longest_delay_s: float  # of any piece, from the provider's sending it


async def call(session: aiohttp.ClientSession, front: Front, api: str, pause_s: float, pieces: int = PIECES) -> Timing:
    messages = [*_HISTORY, {"role": "user", "content": f"{pieces} {pause_s}"}]
    body = msgspec.json.encode({"model": api, "stream": True, "max_tokens": 8000, "messages": messages})
    headers = {"authorization": f"Bearer {front.key}", "content-type": "application/json"}
    began, arrivals = time.monotonic(), []
    async with session.post(front.urls[api], data=body, headers=headers) as response:
        if response.status != 200:
            raise Invalid(f"HTTP {response.status}: {(await response.text())[:1000]}")
        async for line in response.content:
            arrivals += [(time.monotonic(), float(sent)) for sent in _STAMP.findall(line)]
    if len(arrivals) != pieces:
        raise Invalid(f"{len(arrivals)} of {pieces} pieces arrived")
    if front.calls is not None:
        front.calls.append(api)
    return Timing(arrivals[0][0] - began, max(arrived - sent for arrived, sent in arrivals))


async def sample(front: Front, provider: Front, api: str) -> dict[str, float]:
    """All in milliseconds."""

    def cpu_s() -> float:
        return sum(map(cpu_seconds, front.pids))

    async def cpu_per_call(pause_s: float, calls: int) -> float:
        before = cpu_s()
        for _ in range(calls):
            await call(session, front, api, pause_s)
        await asyncio.sleep(0.2)  # for what it does after a reply
        return 1000 * (cpu_s() - before) / calls

    async def first_byte(through: Front) -> float:
        await asyncio.sleep(0.02)  # a program thinks between its calls
        return (await call(session, through, api, 0.002, pieces=3)).first_byte_s

    async def one_of_many(number: int) -> float:
        await asyncio.sleep(number / STREAMS)
        return (await call(session, front, api, *((0.04,) if number % 10 else (0.005, 8 * PIECES)))).longest_delay_s

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        for _ in range(10):
            await call(session, front, api, 0)
        pairs = [(await first_byte(front), await first_byte(provider)) for _ in range(50)]
        through, direct = (median(times) for times in zip(*pairs, strict=True))
        return {
            "first byte": 1000 * (through - direct),
            "paced": await cpu_per_call(0.005, 15),
            "slow": await cpu_per_call(0.025, 3),
            "burst": await cpu_per_call(0, 100),
            "stall": 1000 * max(await asyncio.gather(*map(one_of_many, range(STREAMS)))),
        }
