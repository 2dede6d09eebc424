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

_LOOK_AGAIN_S = 10.0
_ENGINE_ANSWER_S = 10.0


class Isolation:
    def __init__(self) -> None:
        self._found = "process"
        self._looked_at = -math.inf
        self._looking = asyncio.Lock()

    async def fields(self, config: Config, environ: Mapping[str, str], wanted: Spec) -> dict[str, Any]:
        """Empty where there is no isolation. A blueprint may have asked for more of it, but not for less."""
        defaults = config.defaults
        if wanted.isolated and not defaults.isolated:
            runtime = wanted.runtime
        else:
            runtime = defaults.runtime if config.names_runtime else await self._available(config, environ)
        if not runtimes.traits_of(runtime).isolated:
            return {}
        return {"runtime": runtime, "network": False not in (defaults.network, wanted.network)}

    async def _available(self, config: Config, environ: Mapping[str, str]) -> str:
        """Once found it is kept, so an engine that stops holds its agents up and does not let them out."""
        async with self._looking:
            if self._found == "process" and time.monotonic() > self._looked_at + _LOOK_AGAIN_S:
                self._found, self._looked_at = await _look(config, environ), time.monotonic()
            return self._found


async def _look(config: Config, environ: Mapping[str, str]) -> str:
    with contextlib.suppress(BlockedError):
        await asyncio.to_thread(sandbox.bubblewrap, environ.get("PATH", os.defpath))
        return "sandbox"
    from roost.runtimes.docker.engine import Engine

    with contextlib.suppress(BlockedError):
        engine = await asyncio.to_thread(Engine.find, config.docker, for_worker(environ) | for_engine(environ))
        with contextlib.suppress(TimeoutError):  # one that is slow is there all the same
            await asyncio.wait_for(engine.traits(), _ENGINE_ANSWER_S)
        return "docker"
    return "process"
