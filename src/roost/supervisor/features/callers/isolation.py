"""Where a caller's agents run: as the config says, else in the sandbox, else in Docker, else as a process."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Mapping
from typing import Any

from roost.config.config import Config
from roost.core import runtimes
from roost.core.environ import for_engine, for_worker
from roost.core.errors import BlockedError
from roost.core.spec import Spec
from roost.runtimes import sandbox

_DETECT_AGAIN_S = 10.0
_ENGINE_TIMEOUT_S = 10.0


class Isolation:
    """Chooses the runtime of a caller's agents."""

    def __init__(self) -> None:
        self._runtime = "process"
        self._detected_at = -math.inf
        self._lock = asyncio.Lock()

    async def fields(self, config: Config, environ: Mapping[str, str], wanted: Spec) -> dict[str, Any]:
        """Return the spec fields that isolate an agent, if any. A blueprint may ask for more, but not less."""
        defaults = config.defaults
        if wanted.isolated and not defaults.isolated:
            runtime = wanted.runtime
        else:
            runtime = defaults.runtime if config.names_runtime else await self._available(config, environ)
        if not runtimes.traits_of(runtime).isolated:
            return {}
        return {"runtime": runtime, "network": False not in (defaults.network, wanted.network)}

    async def _available(self, config: Config, environ: Mapping[str, str]) -> str:
        """Find an isolated runtime.

        It is kept once found, so that if its engine stops, agents wait for it and do not run unisolated.
        """
        async with self._lock:
            if self._runtime == "process" and time.monotonic() > self._detected_at + _DETECT_AGAIN_S:
                self._runtime, self._detected_at = await _detect(config, environ), time.monotonic()
            return self._runtime


async def _detect(config: Config, environ: Mapping[str, str]) -> str:
    with contextlib.suppress(BlockedError):
        await asyncio.to_thread(sandbox.bubblewrap, environ.get("PATH", os.defpath))
        return "sandbox"
    from roost.runtimes.docker.engine import Engine

    with contextlib.suppress(BlockedError):
        engine = await asyncio.to_thread(Engine.find, config.docker, for_worker(environ) | for_engine(environ))
        with contextlib.suppress(TimeoutError):  # one that is slow is there all the same
            await asyncio.wait_for(engine.traits(), _ENGINE_TIMEOUT_S)
        return "docker"
    return "process"
