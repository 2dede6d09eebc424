"""Puts the parts together, starts them and shuts them down."""

import asyncio
import os
import time
from functools import partial
from typing import Literal

from roost import __version__
from roost.builtin.extensions import Extensions
from roost.builtin.loop import BuiltinDriver
from roost.builtin.memory.consolidation import Memory
from roost.builtin.models import Models
from roost.builtin.services import Services
from roost.builtin.web import Web
from roost.core.events import AgentRemoved, AgentStopped
from roost.core.names import MAIN_CHAT, new_id
from roost.core.views import Status
from roost.home.files import load_config
from roost.home.launch import Handover, HeldKey
from roost.home.layout import Home
from roost.providers.catalog import Catalog
from roost.providers.gateway import Gateway
from roost.providers.keys import Keyring
from roost.runtimes.process import ProcessRuntime
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.agents import Agents
from roost.supervisor.cancellations import Cancellations
from roost.supervisor.deeds import Deeds
from roost.supervisor.family import Escalation
from roost.supervisor.feed import Feed
from roost.supervisor.hosting.driver import HostedDriver
from roost.supervisor.hosting.programs import Programs
from roost.supervisor.hosting.terminals import Terminals
from roost.supervisor.inbox import Inbox
from roost.supervisor.requests import Requests
from roost.supervisor.scheduler import Scheduler
from roost.supervisor.schedules import Schedules
from roost.supervisor.settings import Environ, Settings
from roost.supervisor.status import Statuses
from roost.supervisor.turn import RunningTurn, Surroundings
from roost.supervisor.workers import Workers

# `down` stops the workers too, `restart` starts a successor, and `leave` does neither.
Exit = Literal["down", "restart", "leave"]


class Supervisor:
    def __init__(self, home: Home, handover: Handover) -> None:
        """The caller holds the home's lock."""
        self.home = home
        self.instance = new_id("s")
        self.exit: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self._started_at = time.time()
        self._keyring = keyring = Keyring()
        for key in handover.keys:
            keyring.add(key.variable, key.base_url, key.secret)
        self.settings = settings = Settings(home, load_config(home), handover.environ, keyring)
        self.feed = feed = Feed()
        self.store = store = Store(home.database, feed.publish)
        extensions = Extensions(home, settings.variable)
        web = Web(lambda: settings.config.web, keyring)
        models = Models(Gateway(keyring), Catalog(home.catalog), settings.price_of)
        self._builtin = BuiltinDriver(Services(home, keyring, models, Memory(models, keyring), extensions, web))
        self._workers = workers = Workers(ProcessRuntime(home), store)
        self._programs = workers.observer = programs = Programs(home, store, feed, settings, keyring, workers)
        hosted = HostedDriver(store, programs)
        self._scheduler = scheduler = Scheduler(
            store,
            workers,
            programs,
            keyring,
            drivers={"builtin": self._builtin, "terminal": hosted, "acp": hosted},
            new_turn=partial(
                RunningTurn, surroundings=Surroundings(home, store, feed, workers, Deeds(settings, keyring))
            ),
            max_running=settings.config.max_running,
        )
        self._cancellations = cancellations = Cancellations(home, store, scheduler, workers)
        self._escalation = Escalation(store, feed)
        self.schedules = Schedules(store, keyring)
        for part in (scheduler, programs, cancellations, self._escalation, self.schedules):
            feed.listen(part.on_event)
        feed.listen(self._halt_builtin)
        keyring.listeners += [scheduler.on_key, programs.on_key]
        programs.on_change = lambda agent_id: scheduler.wake((agent_id, MAIN_CHAT))
        self.statuses = Statuses(home, store, feed, scheduler, workers, programs)
        self.terminals = Terminals(store, programs)
        self.agents = Agents(home, store, settings, keyring, scheduler, workers, self.statuses, programs, cancellations)
        self.inbox = Inbox(home, store, settings, keyring, self.statuses, self.agents, cancellations)
        self.requests = Requests(store, keyring)

    async def start(self) -> None:
        await self._workers.adopt()
        await self._programs.start()
        await self._scheduler.start()
        self.schedules.start()

    async def close(self, *, stop_workers: bool) -> None:
        await self.schedules.close()
        await self._scheduler.close()
        await self._cancellations.close()
        await self._workers.close(stop=stop_workers)
        await self._programs.close()
        await self._builtin.close()
        await self._escalation.close()
        await self.store.close()

    def status(self) -> Status:
        return Status(
            pid=os.getpid(),
            socket=self.home.socket,
            version=__version__,
            home=self.home.path,
            instance=self.instance,
            started_at=self._started_at,
            running=self._scheduler.running,
            max_running=self._scheduler.max_running,
            workers=len(self._workers),
        )

    def request_exit(self, how: Exit) -> None:
        if not self.exit.done():
            self.exit.set_result(how)

    async def request_restart(self, environ: Environ | None) -> None:
        await self.settings.reload()  # a successor that could not start would take the keys with it
        if environ is not None:
            self.settings.environ = dict(environ)
        self.request_exit("restart")

    def handover(self) -> Handover:
        return Handover(self.settings.environ, [HeldKey(*key) for key in self._keyring.held()])

    def _halt_builtin(self, event: EventRow) -> None:
        if event.type in (AgentStopped.type, AgentRemoved.type):
            self._builtin.halt(event.agent_id)
