"""Puts the parts together, starts them and shuts them down."""

import asyncio
import os
import time
from functools import partial
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from roost import __version__
from roost.builtin.extensions import Extensions
from roost.builtin.loop import BuiltinDriver
from roost.builtin.memory.scheduler import ConsolidationScheduler
from roost.builtin.models import Models
from roost.builtin.services import Services
from roost.builtin.web import Web
from roost.config.api import ApiConfig
from roost.config.retention import Rules
from roost.core.driver import Driver
from roost.core.events import AgentRemoved, AgentStopped
from roost.core.names import MAIN_CHAT, new_id
from roost.core.views import Status
from roost.credentials.keys import Keyring
from roost.home.files import load_config
from roost.home.launch import Handover, HeldKey
from roost.home.layout import Home
from roost.providers.client import ModelClient
from roost.runtimes.registry import Runtimes
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.features.browsers import Browsers
from roost.supervisor.features.callers.actions import CallerActions
from roost.supervisor.features.callers.consent import Consent
from roost.supervisor.features.merges.diffs import Diffs
from roost.supervisor.features.merges.fixes import Fixes
from roost.supervisor.features.merges.merges import Merges
from roost.supervisor.features.model_check import ModelCheck
from roost.supervisor.features.outbound import Outbound
from roost.supervisor.features.retention import Retention
from roost.supervisor.features.schedules import Schedules
from roost.supervisor.features.snapshots import Snapshots
from roost.supervisor.features.tokens import Tokens
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.inbox import Inbox
from roost.supervisor.fleet.requests import Requests
from roost.supervisor.fleet.status import Statuses
from roost.supervisor.hosted.driver import HostedDriver
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.hosted.restarts import Restarts
from roost.supervisor.hosted.store_calls import StoreCalls
from roost.supervisor.hosted.terminals import Terminals
from roost.supervisor.log.due import DueWork
from roost.supervisor.log.escalation import Escalation
from roost.supervisor.log.feed import Feed
from roost.supervisor.masking.logs import WorkerLogs
from roost.supervisor.masking.projects import ProjectSecrets
from roost.supervisor.specs.blueprints import Blueprints
from roost.supervisor.specs.secrets import Secrets
from roost.supervisor.specs.settings import Environ, Settings
from roost.supervisor.specs.templates import Templates
from roost.supervisor.turns.budgets import Budgets
from roost.supervisor.turns.cancellations import Cancellations
from roost.supervisor.turns.model_calls import ModelCalls
from roost.supervisor.turns.outages import Outages
from roost.supervisor.turns.runner import Runner
from roost.supervisor.turns.scheduler import Scheduler
from roost.supervisor.turns.setup_and_check import SetupAndCheck
from roost.supervisor.turns.slots import Slots
from roost.supervisor.turns.store_tools import StoreTools
from roost.supervisor.turns.turn import TurnServices
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.intake import Intake
from roost.supervisor.work.only_copies import OnlyCopies
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.states import WorkStates
from roost.supervisor.work.verdicts import Verdicts
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner

if TYPE_CHECKING:
    from roost.supervisor.features.outbound.manager import OutletManager
    from roost.supervisor.features.retention.sweep import Sweep

# `down` stops the workers too, `restart` starts a successor, and `leave` does neither.
Exit = Literal["down", "restart", "leave"]


class Supervisor:
    def __init__(self, home: Home, handover: Handover) -> None:
        """The caller holds the home's lock."""
        self.home = home
        self.instance = new_id("s")
        self.exit: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self.api_flags = dict(handover.api)
        self.url: str | None = None
        self.web_url: str | None = None
        self.warnings: list[str] = []
        self._started_at = time.time()
        self._keyring = keyring = Keyring()
        for key in handover.keys:
            keyring.add(key.variable, key.base_url, key.secret)
        self.settings = settings = Settings(home, load_config(home), handover.environ, keyring)
        self.feed = feed = Feed()
        self.store = store = Store(home.database, feed.publish)
        keyring.learn_project = ProjectSecrets(home, store, keyring).learn
        self.blueprints = blueprints = Blueprints(home, store, lambda: settings.config.defaults)
        self.templates = settings.templates = Templates(home, store, blueprints, lambda: settings.config)
        self.exit.add_done_callback(lambda _: self.templates.abandon())
        self._escalation = Escalation(store, feed)
        self._workers = workers = Workers(Runtimes(home, self._escalation.on_doubt), store, keyring.mask)
        self.tokens = Tokens(store)
        self.browsers = Browsers(self.tokens)
        self.secrets = Secrets(home, store, settings, keyring)
        provisioner = Provisioner(home, store, settings, self.secrets, workers)
        store_tools = StoreTools(settings, keyring)
        self._programs = workers.observer = programs = Programs(
            home, store, feed, settings, keyring, workers, provisioner, StoreCalls(home, store, store_tools)
        )
        self._worker_logs = WorkerLogs(home, store, keyring, programs.python_agents)
        self.worktrees = worktrees = Worktrees(home, store, settings, workers, provisioner)
        self._due = due = DueWork(store)
        self._work_states = states = WorkStates(store, worktrees)
        self._saves = saves = Saves(store, workers, worktrees, states)
        self._only_copies = OnlyCopies(home, store, workers, worktrees, saves)
        intake, checks = (
            Intake(store, worktrees, saves, due, programs),
            FreshChecks(home, keyring, worktrees, provisioner),
        )
        budgets, slots = Budgets(store, settings), Slots(lambda: settings.config)
        self._model_calls, outages = ModelCalls(store), Outages()
        models = Models(ModelClient(keyring), settings.prices, budgets, self._model_calls)
        self._builtin = _builtin_driver(home, settings, keyring, models)
        self.model_check = ModelCheck(settings, models, self._model_calls)
        hosted = HostedDriver(home, store, programs, budgets)
        drivers: dict[str, Driver] = {"builtin": self._builtin, "terminal": hosted, "acp": hosted, "python": hosted}
        services = TurnServices(home, store, feed, workers, store_tools, provisioner, outages, keyring)
        commands = SetupAndCheck(home, keyring, Verdicts(store, worktrees, saves, checks))
        runner = Runner(services, drivers, worktrees, due, intake, commands, Consent(home, settings, keyring))
        self._scheduler = scheduler = Scheduler(home, store, workers, programs, keyring, runner, slots, outages)
        self._cancellations = cancellations = Cancellations(home, store, scheduler, workers)
        self._restarts = Restarts(store, programs)
        self.schedules = Schedules(store, keyring)
        self.statuses = statuses = Statuses(home, store, feed, scheduler, workers, programs, states)
        self.terminals = Terminals(store, programs, keyring)
        self.agents = Agents(
            home,
            store,
            settings,
            keyring,
            scheduler,
            workers,
            statuses,
            programs,
            cancellations,
            worktrees,
            provisioner,
            due,
            self._only_copies,
        )
        self.inbox = Inbox(home, store, settings, keyring, statuses, self.agents, cancellations, worktrees)
        self.callers = CallerActions(home, store, settings, self.agents, self.inbox)
        self.requests = Requests(store, keyring, statuses)
        self.diffs, fixes = Diffs(store, keyring, worktrees), Fixes(store, worktrees, intake, self.inbox, programs)
        self.merges = Merges(store, keyring, due, worktrees, saves, states, checks, fixes)
        self.snapshots = Snapshots(home, store, settings, keyring, worktrees, statuses, blueprints)
        self.outbound = Outbound(settings, self._new_manager)
        self.retention = Retention(settings, self._new_sweep)

        for part in (
            due,
            self.merges,
            outages,
            scheduler,
            programs,
            budgets,
            cancellations,
            self._escalation,
            self._restarts,
            self.schedules,
            self._worker_logs,
        ):
            feed.listen(part.on_event)
        feed.listen(self._halt_builtin)
        keyring.listeners += [scheduler.on_key, programs.on_key]
        programs.on_change = lambda agent_id: scheduler.wake((agent_id, MAIN_CHAT))
        outages.on_release = scheduler.wake
        settings.on_config += [slots.hand_out, self.outbound.configure, self.retention.configure]
        self.secrets.on_offer = self.outbound.configure

    async def start(self) -> None:
        self.feed.last_seq = await self.store.read(Queries.last_seq)
        await self.tokens.start()
        await self.secrets.start()
        self.outbound.configure()
        await self._model_calls.start()
        await self._workers.adopt()
        await self._programs.start()
        save = partial(self._saves.carry_out, cancelled=self._cancellations.carried_out)
        await self._due.start({"save": save, "merge": self.merges.carry_out})
        self._worker_logs.start()
        await self._scheduler.start()
        await self._restarts.start()
        await self.worktrees.sweep()
        await self.agents.resume()
        await self.blueprints.start()
        self.schedules.start()
        self.outbound.start()
        self.retention.configure()

    async def close(self, *, stop_workers: bool) -> None:
        await self.retention.close()
        await self.outbound.close()
        await self.schedules.close()
        await self._restarts.close()
        await self._scheduler.close()
        await self._cancellations.close()
        await self._due.close()
        await self._work_states.close()
        await self.agents.close()
        await self._workers.close(stop=stop_workers)
        await self._programs.close()
        await self._worker_logs.close()
        await self._builtin.close()
        await self._model_calls.close()
        await self.secrets.close()
        await self.settings.prices.catalog.close()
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
            max_running=self.settings.config.max_running,
            workers=len(self._workers),
            url=self.url,
            web_url=self.web_url,
            last_seq=self.feed.last_seq,
            warnings=self.warnings,
        )

    def api_config(self) -> ApiConfig:
        return replace(self.settings.config.api, **self.api_flags)

    def request_exit(self, how: Exit) -> None:
        if not self.exit.done():
            self.exit.set_result(how)

    async def request_restart(self, environ: Environ | None) -> None:
        await self.settings.reload()  # a successor that could not start would take the keys with it
        if environ is not None:
            self.settings.environ = dict(environ)
        self.request_exit("restart")

    def handover(self) -> Handover:
        return Handover(self.settings.environ, [HeldKey(*key) for key in self._keyring.held()], self.api_flags)

    def _new_manager(self) -> "OutletManager":
        from roost.supervisor.features.outbound.manager import OutletManager

        return OutletManager(
            self.store, self.feed, self.settings, self._keyring, self.secrets, self.agents, self.inbox, self.requests
        )

    def _new_sweep(self, rules: Rules, dry_run: bool) -> "Sweep":
        from roost.supervisor.features.retention.sweep import Sweep

        config = self.settings.config
        return Sweep(
            self.home, self.store, config, self.agents, self._workers, self.worktrees, self._only_copies, rules, dry_run
        )

    def _halt_builtin(self, event: EventRow) -> None:
        if event.type in (AgentStopped.type, AgentRemoved.type):
            self._builtin.halt(event.agent_id)


def _builtin_driver(home: Home, settings: Settings, keyring: Keyring, models: Models) -> BuiltinDriver:
    extensions, web = Extensions(home, settings.variable), Web(lambda: settings.config.web, keyring)
    return BuiltinDriver(Services(home, keyring, models, ConsolidationScheduler(models, keyring), extensions, web))
