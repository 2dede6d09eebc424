"""Applies [retention]: when asked, and by one timer, which exists only while the config has a rule."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from roost.config.retention import Rules
from roost.core.errors import RoostError
from roost.core.views import Pruned
from roost.supervisor.specs.config_source import ConfigSource
from roost.system.background import Background

if TYPE_CHECKING:
    from roost.supervisor.features.retention.sweep import Sweep

_FIRST_PAUSE_S = 60.0  # so that it does not compete with start-up
_MIN_PAUSE_S, _MAX_PAUSE_S = 1.0, 6 * 3600.0

log = logging.getLogger(__name__)


class Retention:
    """Runs the sweeps that remove and erase old agents and outputs, one at a time."""

    def __init__(self, source: ConfigSource, new_sweep: Callable[[Rules, bool], "Sweep"]) -> None:
        self._source = source
        self._new_sweep = new_sweep
        self._rules = Rules()
        self._timer: asyncio.TimerHandle | None = None
        self._lock = asyncio.Lock()
        self._background = Background()
        self._closed = False
        source.reloaded.connect(self.configure)

    def configure(self) -> None:
        if self._source.config.retention != self._rules:
            self._rules = self._source.config.retention
            self._set_timer(_FIRST_PAUSE_S)

    async def close(self) -> None:
        self._closed = True
        self._set_timer(0)
        await self._background.cancel()

    async def prune(self, ages: Mapping[str, object], *, dry_run: bool) -> Pruned:
        """Run one sweep. `ages` override those of the config."""
        async with self._lock:
            await self._source.reload()  # nothing is deleted by a rule that may have been taken out
            if not (rules := self._source.config.retention.overridden(ages)).ages:
                fix = "give an age, such as --agents 30d, or set one under [retention] in config.toml"
                raise RoostError("invalid_input", f"there is no rule to prune by; {fix}")
            done = await self._new_sweep(rules, dry_run).run()
        if not dry_run and (done.trashed or done.erased or done.files):
            counts = len(done.trashed), len(done.erased), done.files
            log.info("retention moved %d agents to the trash, erased %d and deleted %d files", *counts)
        return done

    def _set_timer(self, max_pause: float) -> None:
        if self._timer:
            self._timer.cancel()
        if self._rules.ages and not self._closed:
            pause = min(max(min(self._rules.ages) / 10, _MIN_PAUSE_S), max_pause)
            self._timer = asyncio.get_running_loop().call_later(pause, lambda: self._background.start(self._on_timer()))

    async def _on_timer(self) -> None:
        try:
            await self.prune({}, dry_run=False)
        except RoostError as error:
            if self._rules.ages:
                log.warning("retention has to wait: %s", error)
        finally:
            self._set_timer(_MAX_PAUSE_S)
