"""Builds the supervisor's parts, layer by layer from the bottom, and starts and stops them."""

import asyncio
import os
import time
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from roost import __version__
from roost.builtin.extensions import Extensions
from roost.builtin.llm.models import Models
from roost.builtin.loop import BuiltinDriver
from roost.builtin.memory.scheduler import ConsolidationScheduler
from roost.builtin.services import Services
from roost.builtin.web import Web
from roost.config.api import ApiConfig
from roost.config.retention import Rules
from roost.core.environ import Environ
from roost.core.kinds import KINDS
from roost.core.names import MAIN_CHAT, new_id
from roost.core.views import Status
from roost.credentials.keys import Keyring
from roost.credentials.redactor import Redactor
from roost.home.launch import Handover, HeldKey
from roost.home.layout import Home
from roost.providers.catalog import Catalog
from roost.providers.client import ModelClient
from roost.providers.prices import Prices
from roost.runtimes.registry import Runtimes
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.features.backlog.apply import Backlogs
from roost.supervisor.features.backlog.init import RepoInit
from roost.supervisor.features.backlog.plans import Planner
from roost.supervisor.features.backlog.trials import Trials
from roost.supervisor.features.browsers import Browsers
from roost.supervisor.features.callers.actions import CallerActions
from roost.supervisor.features.callers.consent import Consent
from roost.supervisor.features.checkpoints.forks import Forks
from roost.supervisor.features.checkpoints.rewind_plans import RewindPlanner
from roost.supervisor.features.checkpoints.rewinds import Rewinds
from roost.supervisor.features.checkpoints.turn_diffs import TurnDiffs
from roost.supervisor.features.merges.candidates import Candidates
from roost.supervisor.features.merges.diffs import Diffs
from roost.supervisor.features.merges.dry_runs import DryRuns
from roost.supervisor.features.merges.fixes import Fixes
from roost.supervisor.features.merges.merges import Merges
from roost.supervisor.features.merges.queue import MergeQueue
from roost.supervisor.features.model_check import ModelCheck
from roost.supervisor.features.outbound import Outbound
from roost.supervisor.features.pulls import Pulls
from roost.supervisor.features.rechecks import Rechecks
from roost.supervisor.features.retention import Retention
from roost.supervisor.features.review import Reviews
from roost.supervisor.features.schedules import Schedules
from roost.supervisor.features.search import Search
from roost.supervisor.features.snapshots import Snapshots
from roost.supervisor.features.tokens import Tokens
from roost.supervisor.features.tunnels import TunnelServices
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.inbox import Inbox
from roost.supervisor.fleet.requests import Requests
from roost.supervisor.fleet.slash_commands import SlashCommands
from roost.supervisor.fleet.status import Statuses
from roost.supervisor.fleet.trash import Trash
from roost.supervisor.fleet.waiting import Waiter
from roost.supervisor.hosted.driver import HostedDriver
from roost.supervisor.hosted.late_caps import LateCaps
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
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.key_routes import KeyRoutes
from roost.supervisor.specs.mcp_tokens import McpTokens
from roost.supervisor.specs.repo_configs import RepoConfigs
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.specs.secrets import Secrets
from roost.supervisor.specs.templates import Templates
from roost.supervisor.turns.budgets import Budgets
from roost.supervisor.turns.cancellations import Cancellations
from roost.supervisor.turns.drivers import Driver
from roost.supervisor.turns.fallback_keys import FallbackKeys
from roost.supervisor.turns.model_calls import ModelCalls
from roost.supervisor.turns.outages import Outages
from roost.supervisor.turns.runner import TurnRunner
from roost.supervisor.turns.scheduler import Scheduler
from roost.supervisor.turns.setup_and_check import SetupAndCheck
from roost.supervisor.turns.slots import Slots
from roost.supervisor.turns.steps import TurnStep, WorkspaceSteps, needs_a_transcript, save_first_checkpoint
from roost.supervisor.turns.store_tools import StoreTools
from roost.supervisor.turns.turn import TurnServices
from roost.supervisor.work.checkpoints import Checkpoints
from roost.supervisor.work.fresh_checks import FreshChecks
from roost.supervisor.work.handover import ParentDiffs
from roost.supervisor.work.intake import Intake
from roost.supervisor.work.only_copies import OnlyCopies
from roost.supervisor.work.preflight import Preflights
from roost.supervisor.work.saves import Saves
from roost.supervisor.work.states import WorkStates
from roost.supervisor.work.verdicts import Verdicts
from roost.supervisor.work.worktrees import Worktrees
from roost.supervisor.workers.pool import Workers
from roost.supervisor.workers.provisioner import Provisioner

if TYPE_CHECKING:
    from roost.supervisor.features.default_model import DefaultModel
    from roost.supervisor.features.mcp_logins import McpLogins
    from roost.supervisor.features.nanobot.importer import NanobotImporter
    from roost.supervisor.features.outbound.manager import OutletManager
    from roost.supervisor.features.pulls.requests import PullRequests
    from roost.supervisor.features.retention.sweep import Sweep
    from roost.supervisor.features.tunnels.gateway import Gateway
    from roost.supervisor.features.tunnels.proxy import Proxy
    from roost.supervisor.turns.transcription import Transcriber

# `down` stops the workers too, `restart` starts a successor, and `leave` does neither.
Exit = Literal["down", "restart", "leave"]


class Supervisor:
    """The running supervisor of one home. The API's routes call its public parts."""

    def __init__(self, home: Home, handover: Handover) -> None:
        """Builds the parts without starting them. The caller must hold the home's lock."""
        self.home = home
        self.instance = new_id("s")
        self.exit: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self.api_flags = dict(handover.api)
        self.url: str | None = None
        self.web_url: str | None = None
        self.warnings: list[str] = []
        self._started_at = time.time()

        # The log, and what keeps secrets out of it
        self.config_source = source = ConfigSource(home)
        self.feed = feed = Feed()
        self.store = store = Store(home.database, feed.publish)
        self._due = due = DueWork(store)
        self._escalation = Escalation(store, feed)
        self.redactor = redactor = Redactor(ProjectSecrets(home, store).scan)
        self._keyring = keyring = Keyring(redactor)
        for key in handover.keys:
            keyring.add(key.variable, key.base_url, key.secret)

        # Specs
        self.environments = environments = ClientEnvironments(source, keyring, handover.environ)
        self._prices = prices = Prices(Catalog(home.catalog), lambda: source.config)
        self.blueprints = blueprints = Blueprints(home, store, lambda: source.config.defaults)
        self.templates = templates = Templates(home, store, blueprints, lambda: source.config)
        self.secrets = Secrets(home, store, source, environments, keyring)
        self._mcp_tokens = McpTokens(store, self.secrets)
        self._routes = routes = KeyRoutes(source, keyring, self.secrets)
        self.repos = repos = RepoConfigs(home, store, redactor)
        resolver = SpecResolver(home, source, repos, environments, keyring, templates, prices, routes)

        # Workers, and the work that they leave in git
        runtimes = Runtimes(home)
        self._workers = workers = Workers(runtimes, store, redactor.mask)
        self._provisioner = provisioner = Provisioner(
            home, store, source, environments, templates, self.secrets, routes, workers
        )
        self.worktrees = worktrees = Worktrees(home, store, environments, resolver, workers, provisioner)
        self._work_states = work_states = WorkStates(store, redactor, worktrees)
        self._saves = saves = Saves(store, workers, worktrees, work_states)
        self._checkpoints = checkpoints = Checkpoints(home, store, redactor, worktrees, saves)
        self._only_copies = only_copies = OnlyCopies(home, store, provisioner, worktrees, saves)
        fresh_checks = FreshChecks(home, redactor, worktrees, provisioner)

        # Drivers
        self._model_calls = ModelCalls(store)
        self._budgets = budgets = Budgets(store, source, prices, self._model_calls)
        self.search = Search(home, store, feed, redactor)
        store_tools = StoreTools(resolver, redactor, self.search.recall)
        self._model_client = ModelClient(keyring)
        models = Models(self._model_client, prices, budgets, self._model_calls)
        memory = ConsolidationScheduler(models, redactor)
        self._builtin = self._builtin_driver(models, memory)
        store_calls = StoreCalls(home, store, store_tools)
        self._programs = programs = Programs(
            home, store, feed, source, prices, keyring, workers, provisioner, store_calls, routes, budgets
        )
        hosted = HostedDriver(home, store, programs, budgets)
        drivers: dict[str, Driver] = {
            name: hosted if kind.runs_in_worker else self._builtin for name, kind in KINDS.items()
        }
        self._restarts = Restarts(store, programs)
        self._late_caps = LateCaps(store, source, programs)
        self._worker_logs = WorkerLogs(home, store, redactor, programs.python_agents)
        self.terminals = Terminals(store, programs, redactor)

        # Turns
        outages = Outages()
        parent_diffs = ParentDiffs(home, store, redactor, worktrees, due)
        intake = Intake(store, worktrees, saves, due, parent_diffs, programs.reads_prose)
        verdicts, preflights = Verdicts(store, worktrees, saves, fresh_checks), Preflights(store, fresh_checks)
        commands = SetupAndCheck(home, redactor, verdicts)
        steps = [
            Consent(home, source, redactor).step(),
            *WorkspaceSteps(home, store, provisioner, worktrees, due, intake, commands, preflights).in_order(),
            TurnStep(needs_a_transcript, lambda turn: self._transcriber.run(turn)),
        ]
        before_writing = partial(save_first_checkpoint, checkpoints)
        services = TurnServices(home, store, feed, workers, store_tools, provisioner, outages, redactor, before_writing)
        runner = TurnRunner(services, steps, drivers, intake, commands, checkpoints)
        self._scheduler = scheduler = Scheduler(home, store, workers, drivers, runner, Slots(source), outages)
        self._cancellations = cancellations = Cancellations(home, store, scheduler, workers)

        # Operations on the fleet
        self.statuses = statuses = Statuses(home, store, scheduler, workers, programs, work_states)
        self.waiter = Waiter(store, feed, programs, work_states, statuses)
        self.agents = Agents(
            home,
            store,
            resolver,
            keyring,
            scheduler,
            workers,
            statuses,
            programs,
            cancellations,
            worktrees,
            provisioner,
            due,
        )
        self.trash = Trash(
            home,
            store,
            templates,
            workers,
            statuses,
            self.agents,
            worktrees,
            provisioner,
            due,
            only_copies,
            self.search,
        )
        slash_commands = SlashCommands(store, keyring, statuses, self.agents)
        self.inbox = Inbox(
            home, store, source, resolver, redactor, statuses, self.agents, cancellations, worktrees, slash_commands
        )
        self.requests = Requests(store, redactor, statuses)

        # Features
        self.tokens = Tokens(store)
        self.browsers = Browsers(self.tokens)
        self.schedules = Schedules(store, redactor)
        self.callers = CallerActions(home, store, source, templates, self.agents, self.inbox)
        self.model_check = ModelCheck(source, environments, resolver, prices, keyring, models, self._model_calls)
        self.turn_diffs = TurnDiffs(store, redactor, due, worktrees)
        self.diffs = Diffs(store, redactor, worktrees, self.turn_diffs)
        planner = RewindPlanner(home, store, redactor, worktrees, checkpoints, programs)
        self.rewinds = Rewinds(home, store, redactor, due, workers, worktrees, saves, statuses, memory, planner)
        self.forks = Forks(home, store, redactor, due, resolver, worktrees, checkpoints, saves, self.agents)
        self.rechecks = Rechecks(store, due, fresh_checks, verdicts, saves, statuses)
        self.reviews = Reviews(store, due, worktrees, work_states, statuses)
        self._trials = trials = Trials(store, self.agents, self.trash, preflights)
        self.repo_init = RepoInit(redactor, repos, resolver, self.model_check, trials)
        self.backlogs = Backlogs(store, source, Planner(store, redactor, resolver), trials, worktrees, self.agents)
        self._fixes = Fixes(store, worktrees, intake, self.inbox, programs)
        self._candidates = candidates = Candidates(store, redactor, worktrees, saves, fresh_checks)
        self._merges = merges = Merges(store, redactor, due, worktrees, work_states, candidates, self._fixes)
        dry_runs = DryRuns(store, due, worktrees, candidates)
        self.merge_queue = MergeQueue(
            store, feed, redactor, repos, work_states, self.waiter, self.agents, merges, dry_runs
        )
        self.pulls = Pulls(store, worktrees, self._new_pull_requests)
        self.snapshots = Snapshots(home, store, environments, resolver, redactor, worktrees, statuses, blueprints)
        self._fallback_keys = FallbackKeys(store, keyring, outages)
        self.outbound = Outbound(home, source, self._new_manager)
        self.retention = Retention(source, self._new_sweep)
        self._tunnels = TunnelServices(workers, self._new_gateway, self._new_proxy)

        # Subscriptions. Committed events reach these parts in this order.
        for part in (
            due,
            merges,
            self.merge_queue,
            self.pulls,
            outages,
            scheduler,
            programs,
            budgets,
            cancellations,
            self._escalation,
            self._restarts,
            self._late_caps,
            self.schedules,
            self._worker_logs,
        ):
            feed.listen(part.on_event)
        keyring.changed.connect(scheduler.wake_held)
        programs.changed.connect(lambda agent_id: scheduler.wake((agent_id, MAIN_CHAT)))
        runtimes.signals.in_doubt.connect(self._escalation.on_worker_unknown)
        self.secrets.offered.connect(self.outbound.configure)
        self.exit.add_done_callback(lambda _: templates.cancel_installs())

    async def start(self) -> None:
        """Picks up the workers and the work that the last supervisor left, and starts running messages."""
        self.feed.last_seq = await self.store.read(Queries.last_seq)
        await self.tokens.start()
        await self.secrets.start()
        self.outbound.configure()
        await self._model_calls.start()
        await self._workers.adopt()
        await self._programs.start()
        save = partial(self._checkpoints.carry_out, cancelled=self._cancellations.finished)
        await self._due.start({"save": save, "merge": self._merges.carry_out, "rewind": self.rewinds.carry_out})
        self._worker_logs.start()
        await self._scheduler.start()
        self._fallback_keys.start()
        await self._restarts.start()
        self._late_caps.look()
        await self.worktrees.sweep()
        await self.trash.resume()
        await self.blueprints.start()
        await self._trials.start()
        await self.merge_queue.start()
        await self.pulls.start()
        self.schedules.start()
        self.outbound.start()
        self.retention.configure()
        await self.search.start()

    async def close(self, *, stop_workers: bool) -> None:
        await self.search.close()
        await self.pulls.close()
        await self.merge_queue.close()
        await self._trials.close()
        await self.retention.close()
        await self.outbound.close()
        await self.schedules.close()
        await self._late_caps.close()
        await self._restarts.close()
        await self._fallback_keys.close()
        await self._scheduler.close()
        await self._cancellations.close()
        await self._due.close()
        await self._work_states.close()
        await self.agents.close()
        await self.trash.close()
        await self._workers.close(stop=stop_workers)
        await self._tunnels.close()
        await self._programs.close()
        await self._worker_logs.close()
        await self._builtin.close()
        await self._model_calls.close()
        await self.secrets.close()
        await self._prices.catalog.close()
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
            max_running=self.config_source.config.max_running,
            workers=len(self._workers),
            url=self.url,
            web_url=self.web_url,
            last_seq=self.feed.last_seq,
            warnings=self.warnings,
        )

    def api_config(self) -> ApiConfig:
        return replace(self.config_source.config.api, **self.api_flags)

    def request_exit(self, how: Exit) -> None:
        if not self.exit.done():
            self.exit.set_result(how)

    async def request_restart(self, environ: Environ | None) -> None:
        await self.config_source.reload()  # a successor that fails on a broken config would lose the keys
        if environ is not None:
            self.environments.default = dict(environ)
        self.request_exit("restart")

    def handover(self) -> Handover:
        """Returns the in-memory state that a successor needs: the environment, the keys and the API's flags."""
        return Handover(self.environments.default, [HeldKey(*key) for key in self._keyring.held()], self.api_flags)

    # Most supervisors never need these parts, so they are not loaded at start-up.

    @cached_property
    def mcp_logins(self) -> "McpLogins":
        from roost.supervisor.features.mcp_logins import McpLogins

        return McpLogins(
            self.home, self.store, self.redactor, self.environments, self.secrets, self._mcp_tokens, self._provisioner
        )

    @cached_property
    def default_model(self) -> "DefaultModel":
        from roost.supervisor.features.default_model import DefaultModel

        return DefaultModel(
            self.home, self.config_source, self.environments, self._keyring, self.secrets, self.model_check
        )

    @cached_property
    def _transcriber(self) -> "Transcriber":
        from roost.supervisor.turns.transcription import Transcriber

        return Transcriber(
            self.home,
            self.config_source,
            self.environments,
            self._keyring,
            self._model_client.transport,
            self._prices,
            self._budgets,
            self._model_calls,
        )

    @cached_property
    def nanobot(self) -> "NanobotImporter":
        from roost.supervisor.features.nanobot.importer import NanobotImporter

        return NanobotImporter(self.home, self.store, self.environments, self.redactor, self.secrets, self.agents)

    def _new_manager(self) -> "OutletManager":
        from roost.supervisor.features.outbound.manager import OutletManager

        return OutletManager(
            self.home,
            self.store,
            self.feed,
            self.config_source,
            self.environments,
            self._keyring,
            self.secrets,
            self.agents,
            self.inbox,
            self.requests,
        )

    def _new_pull_requests(self) -> "PullRequests":
        from roost.supervisor.features.pulls.access import ForgeAccess
        from roost.supervisor.features.pulls.branches import RemoteBranches
        from roost.supervisor.features.pulls.feedback import Rounds
        from roost.supervisor.features.pulls.publishing import Publisher
        from roost.supervisor.features.pulls.requests import PullRequests

        store, redactor = self.store, self.redactor
        access = ForgeAccess(self.environments, self._keyring)
        branches = RemoteBranches(store, redactor, self.worktrees, self._candidates, self.rechecks)
        publisher = Publisher(store, redactor, self.repos, self.agents, branches)
        rounds = Rounds(store, redactor, self._fixes, branches)
        return PullRequests(store, redactor, self._due, self._work_states, access, branches, publisher, rounds)

    def _new_gateway(self) -> "Gateway":
        from roost.supervisor.features.tunnels.caller import CallServices
        from roost.supervisor.features.tunnels.gateway import Gateway

        return Gateway(
            CallServices(
                self.store,
                self.config_source,
                self._keyring,
                self._routes,
                self._model_client,
                self._prices,
                self._budgets,
                self._model_calls,
                self._programs,
                self._workers,
            )
        )

    def _new_proxy(self) -> "Proxy":
        from roost.supervisor.features.tunnels.proxy import Proxy

        return Proxy(self.store, self.config_source, self.redactor)

    def _new_sweep(self, rules: Rules, dry_run: bool) -> "Sweep":
        from roost.supervisor.features.retention.sweep import Sweep

        config = self.config_source.config
        return Sweep(
            self.home,
            self.store,
            config,
            self.agents,
            self.trash,
            self._workers,
            self.worktrees,
            self._only_copies,
            rules,
            dry_run,
        )

    def _builtin_driver(self, models: Models, memory: ConsolidationScheduler) -> BuiltinDriver:
        extensions = Extensions(self.home, self.secrets.mcp_variable, self._mcp_tokens.bearer)
        web = Web(lambda: self.config_source.config.web, self._keyring)
        return BuiltinDriver(Services(self.home, self._keyring, self.redactor, models, memory, extensions, web))
