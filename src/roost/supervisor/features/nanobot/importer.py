"""Brings a nanobot over to an agent.

Everything is read before anything is written. Each later step adds only what is missing, so after a kill the same
command finishes the job.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from roost.core import events as e
from roost.core import limits
from roost.core.assistant import ASSISTANT_BLUEPRINT
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import check_name, new_id
from roost.core.paths import holds
from roost.core.spec import Spec
from roost.core.text import encodable
from roost.core.timing import Timing, described, shown, zone
from roost.core.views import Imported, ImportItem
from roost.credentials.masking import mask_warnings
from roost.credentials.redactor import Redactor
from roost.home.layout import VOLUME_MARK, AgentFiles, Home, file_error
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.features.nanobot import documents
from roost.supervisor.features.nanobot.jobs import Job, read_jobs
from roost.supervisor.features.nanobot.placing import KEPT, Placer
from roost.supervisor.features.nanobot.servers import Server, read_servers
from roost.supervisor.features.nanobot.settings import Settings, keys_in, list_the_rest, read_settings
from roost.supervisor.features.nanobot.skills import File, Skill, read_skills
from roost.supervisor.features.nanobot.source import Report, Source
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.log import lookup, schedule_runs
from roost.supervisor.specs.defaults import GIVEN
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.secrets import Secrets
from roost.system import extras
from roost.system.background import to_the_end
from roost.system.time_zone import zone_name


class Contents(NamedTuple):
    """All that can be brought of a nanobot."""

    source: Source
    keys: Redactor  # of its config
    documents: dict[str, str]  # by path in its workspace
    history: list[str]
    skills: dict[str, Skill]
    servers: dict[str, Server]
    jobs: list[Job]
    settings: Settings


def read_contents(directory: str, agent: str, environ: Environ, known: Redactor, report: Report) -> Contents:
    """Texts come with the keys of nanobot's config masked, and those that are `known`. It blocks."""
    source, keys = Source(directory, environ.get("HOME", "~"), report), Redactor()
    servers = read_servers(source, agent, report)
    hidden = {variable: value for server in servers.values() for variable, value in server.secrets.items()}
    keys.add(*keys_in([source.config, hidden]))

    def mask(text: str) -> str:
        return known.mask(keys.mask(text))

    settings, local = read_settings(source, agent, report), zone_name(environ)
    names = (*documents.IN_THE_WORKSPACE, documents.MEMORY)
    contents = Contents(
        source,
        keys,
        {name: mask(text) for name in names if (text := documents.read_document(source.workspace, name, report))},
        list(map(mask, documents.read_history(source.workspace, report))),
        read_skills(source, keys, report),
        servers,
        read_jobs(source, local, settings.zone or local, mask, report),
        settings,
    )
    list_the_rest(source, agent, report)
    return contents


class NanobotImporter:
    """Creates an assistant if need be, and adds a nanobot's files, memory, MCP servers and schedules to it."""

    def __init__(
        self,
        home: Home,
        store: Store,
        environments: ClientEnvironments,
        redactor: Redactor,
        secrets: Secrets,
        agents: Agents,
    ) -> None:
        self._home = home
        self._store = store
        self._environments = environments
        self._redactor = redactor
        self._secrets = secrets
        self._agents = agents
        self._lock = asyncio.Lock()

    async def run(
        self, directory: str, name: str, password: str | None, environ: Environ | None, *, dry_run: bool
    ) -> Imported:
        check_name(name)
        environ = self._environments.or_default(environ)
        async with self._lock:
            return await to_the_end(self._run(directory, name, password, environ, dry_run))

    async def _run(self, directory: str, name: str, password: str | None, environ: Environ, dry_run: bool) -> Imported:
        report = Report()
        contents = await asyncio.to_thread(read_contents, directory, name, environ, self._redactor, report)
        agent = existing = await self._store.read(lambda db: db.agent_named(name))
        await asyncio.to_thread(self._check_target, existing, contents.source)
        if not (agent or dry_run):
            await self._agents.create(name, {"blueprint": ASSISTANT_BLUEPRINT, "worktree": False}, environ)
            agent = await self._store.read(lambda db: lookup.agent(db, name))
        placer = Placer(self._files_of(agent), dry_run=dry_run)
        try:
            secrets = await asyncio.to_thread(_place_files, contents, placer, report)
        except OSError as error:
            raise file_error(error, f"write the files of {name}", "mend that, and import again") from None
        if not dry_run:
            await self._store_secrets(secrets, password, environ, report)
        if contents.servers and not extras.has("mcp"):
            report.warnings.append(f"{name} needs an extra for its MCP servers; {extras.advice('mcp')}")
        if (changes := _spec_changes(agent, contents.settings, list(secrets), report)) and not dry_run:
            await self._agents.change(name, changes, environ)
        if dry_run:
            await self._store.read(lambda db: _new_jobs(db, agent, contents.jobs, report))
        else:  # last, so that no schedule runs before the agent has what it needs
            await self._store.write(lambda db: _add_jobs(db, name, contents.jobs, report))
        if any(not job.is_paused for job in contents.jobs):
            report.warnings.append("stop nanobot, or both will run the schedules")

        def clean(text: str) -> str:
            return encodable(self._redactor.mask(contents.keys.mask(text)))

        return Imported(
            agent=agent.name if agent else name,
            created=not existing,
            source=encodable(contents.source.workspace.path),
            brought=[ImportItem(clean(item.what), clean(item.detail)) for item in report.brought],
            left=[ImportItem(clean(item.what), clean(item.detail)) for item in report.left],
            warnings=list(map(clean, report.warnings)),
        )

    def _files_of(self, agent: AgentRow | None) -> AgentFiles:
        return self._home.files(agent.id, agent.resolved.spec.data_dir) if agent else self._home.files("new", None)

    def _check_target(self, agent: AgentRow | None, source: Source) -> None:
        files = self._files_of(agent)
        for folder in filter(None, (source.home, source.workspace)):
            if holds(folder.path, files.data_dir):
                raise RoostError("invalid_input", f"{files.data_dir} is in nanobot's folder; keep the two apart")
        if not agent:
            return
        if agent.kind_traits.runs_in_worker:
            problem = "runs a program of its own"
        elif agent.resolved.spec.dir != files.workspace:
            problem = f"works in {agent.resolved.spec.dir}, and not in a workspace of its own"
        elif os.path.exists(f"{self._home.agent_dir(agent.id)}/{VOLUME_MARK}"):
            problem = "has its files on a volume"
        else:
            return
        raise RoostError("conflict", f"{agent.name} {problem}; import into another agent, with --name")

    async def _store_secrets(
        self, secrets: dict[str, str], password: str | None, environ: Environ, report: Report
    ) -> None:
        if any(map(self._secrets.why_locked, secrets)):  # to see them, so that none is replaced
            await self._secrets.unlock(password)
        for variable, value in secrets.items():
            if not self._secrets.stored(variable):
                extras.require("secrets", "keeping the credentials of MCP servers")
                report.warnings += (await self._secrets.set(variable, value, password, environ)).warnings


@contextlib.contextmanager
def _or_left(what: str, report: Report) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        report.leave(what, str(error))


def _place_files(contents: Contents, placer: Placer, report: Report) -> dict[str, str]:
    """Returns the secrets that the MCP servers need."""
    for name, text in contents.documents.items():
        advice = [documents.mention_in(text), *mask_warnings("it", text)]
        if len(text) > limits.PROMPT_DOCUMENT_CHARS:
            advice.append(f"the model sees only {limits.PROMPT_DOCUMENT_CHARS:,} of its characters, so shorten it")
        with _or_left(name, report):
            if name == documents.MEMORY:
                placer.memory(text)
            else:
                placer.in_workspace(name, File(text.encode()))
            report.bring(name, "in its memory" if name == documents.MEMORY else "in its workspace", *advice)
    if contents.history:
        with _or_left("history", report):
            placer.history(contents.history)
            report.bring("history", "in its HISTORY.md")
    for path, skill in contents.skills.items():
        with _or_left(path, report):
            placer.in_workspace(path, skill.files)
            report.bring(path, "in its workspace", skill.advice)
    secrets: dict[str, str] = {}
    for name, server in contents.servers.items():
        with _or_left(f"MCP server {name}", report):
            placer.server(name, server.entry)
            secrets |= server.secrets
            kept = (f"a credential is kept as the secret {variable}" for variable in server.secrets)
            report.bring(f"MCP server {name}", "in mcp.json", *kept, *server.advice)
    placer.clean_up()
    return secrets


def _spec_changes(agent: AgentRow | None, settings: Settings, secrets: list[str], report: Report) -> dict[str, Any]:
    """Returns the fields to change. What a person has set stays."""
    spec = agent.resolved.spec if agent else Spec()
    wanted: dict[str, Any] = {}
    if spec.isolated:  # its servers get only what it is granted
        wanted["secrets"] = tuple(dict.fromkeys((*spec.secrets, *secrets)))
    if (interval := settings.heartbeat) is not None:
        if agent and agent.resolved.sources.get("heartbeat") == GIVEN and spec.heartbeat != interval:
            report.leave("heartbeat", KEPT)
        else:
            wanted["heartbeat"] = interval
            hours = f"but only in the `heartbeat_hours` {spec.heartbeat_hours}"
            report.bring("heartbeat", f"{described(None, interval)}, {hours}" if interval else "off")
    if settings.zone and spec.env.get("TZ", settings.zone) != settings.zone:
        report.leave("time zone", KEPT)
    elif settings.zone:
        wanted["env"] = spec.env | {"TZ": settings.zone}
        report.bring("time zone", settings.zone)
    if settings.owner_chat:
        wanted["owner_chats"] = tuple(dict.fromkeys((*spec.owner_chats, settings.owner_chat)))
        why = "it is the only person that nanobot allowed, so it shares your memory and USER.md"
        report.bring(f"chat {settings.owner_chat}", why)
    return {name: value for name, value in wanted.items() if value != getattr(spec, name)}


def _new_jobs(db: Queries, agent: AgentRow | None, jobs: list[Job], report: Report) -> list[Job]:
    """Returns the jobs that the agent lacks and has room for."""

    def key(chat: str, text: str, timing: Timing) -> object:
        return chat, text, timing.cron, timing.every, timing.once and timing.at

    schedules = db.added_schedules(agent.id) if agent else []
    known = {key(one.chat, one.text, one.timing) for one in schedules}
    new: list[Job] = []
    for job in jobs:
        if key(job.chat, job.text, timing := job.timing) not in known:
            if len(schedules) + len(new) >= limits.SCHEDULES:
                report.leave(job.title, f"an agent may have {limits.SCHEDULES} schedules")
                continue
            known.add(key(job.chat, job.text, timing))
            new.append(job)
        when = described(timing.cron, timing.every) + (f" ({timing.tz})" if timing.cron else "")
        when = shown(timing.at, zone(timing.tz)) if timing.once and timing.at else when
        summary = f"{when}, in the chat {job.chat}{', paused' * job.is_paused}"
        report.bring(job.title, summary, job.advice, documents.mention_in(job.text), *mask_warnings("it", job.text))
    return new


def _add_jobs(db: Transaction, name: str, jobs: list[Job], report: Report) -> None:
    agent, now = lookup.agent(db, name), time.time()
    for job in _new_jobs(db, agent, jobs, report):
        subject = Subject(agent.id, agent.name, None, job.chat)
        db.emit(subject, added := e.ScheduleAdded(new_id("c"), job.text, job.timing, job.timing.next_after(now) or now))
        if job.is_paused:
            db.emit(subject, e.ScheduleMoved(added.schedule, None, schedule_runs.BY_A_PERSON))
