"""`race`: gives one task to several new agents, which start from one commit and share one budget."""

import contextlib
import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from roost.core import events as e
from roost.core import limits
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT, new_id
from roost.core.races import attempts_of
from roost.core.spec import Spec, change
from roost.store.queries import Queries
from roost.store.repos import BacklogRun, RepoRows
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.features.backlog.plans import Planner
from roost.supervisor.fleet import inbox
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.status import MessageRecords
from roost.supervisor.log import lookup, races
from roost.supervisor.specs.defaults import Origin
from roost.supervisor.specs.rules import Fields
from roost.supervisor.specs.templates import first_use
from roost.supervisor.work.worktrees import PendingWorktree, Worktrees
from roost.system.background import to_the_end


class _Request(NamedTuple):
    """A race that has been asked for."""

    name: str
    text: str  # masked
    attempts: Mapping[str, Fields]  # by name
    budget_usd: float | None

    def key_of(self, attempt: str) -> str:
        """Return the key of an attempt's task, by which a repeat of this very request is known."""
        return f"{attempt}:{hashlib.sha256(msgspec.json.encode(self, order='sorted')).hexdigest()}"


class Races:
    """Starts races."""

    def __init__(self, store: Store, planner: Planner, worktrees: Worktrees, agents: Agents) -> None:
        self._store = store
        self._planner = planner
        self._worktrees = worktrees
        self._agents = agents

    async def start(
        self, name: str, text: str, attempts: int | Sequence[Fields], fields: Fields, environ: Environ | None
    ) -> list[MessageRecords]:
        """Create all the attempts or none, and return their tasks. A repeat returns those of the first request."""
        limits.check_message(text)
        shared = {"group": name, **{field: value for field, value in fields.items() if value is not None}}
        budget_usd = change(Spec(), {"budget_usd": shared.pop("budget_usd", None)}).budget_usd
        each = attempts_of(name, shared, attempts)
        request = _Request(name, await self._planner.masked(text, shared, environ), each, budget_usd)
        if repeat := await self._store.read(lambda db: _accepted_before(db, request)):
            return repeat
        run = None if budget_usd is None else BacklogRun(new_id("run"), shared["group"], budget_usd, "")
        origin = Origin(run=run.id, is_capped=True) if run else Origin()
        async with drafted(self._worktrees, name, each, environ, origin) as drafts:
            tasks = await to_the_end(self._store.write(lambda db: _commit(db, request, run, drafts)))
        for pending in drafts.values():
            self._agents.retry_now(pending.resolved.endpoint, [])
        return tasks


@contextlib.asynccontextmanager
async def drafted(
    worktrees: Worktrees, race: str, attempts: Mapping[str, Fields], environ: Environ | None, origin: Origin
) -> AsyncIterator[dict[str, PendingWorktree]]:
    """Make the worktrees of a race's attempts, all at one commit. They are deleted unless the block commits them."""
    drafts: dict[str, PendingWorktree] = {}
    async with contextlib.AsyncExitStack() as stack:
        start: Fields = {}
        for name, fields in attempts.items():
            try:
                drafts[name] = await stack.enter_async_context(
                    worktrees.draft(name, {**fields, **start}, environ, origin)
                )
            except RoostError as error:
                raise RoostError(error.code, f"{name}: {error}") from None
            if not (tree := drafts[name].resolved.tree):
                raise RoostError("invalid_input", "a race needs a git repository; start it in one, or give `dir`")
            start = {"base": tree.base}  # the branch may move meanwhile
        yield {name: _as_an_attempt(one, race, list(drafts.values())) for name, one in drafts.items()}


def _as_an_attempt(pending: PendingWorktree, race: str, all_of_them: list[PendingWorktree]) -> PendingWorktree:
    """Name its rivals, and give it the base and the target of the first, as if it had not been pinned to a commit."""
    own, first = pending.resolved, all_of_them[0].resolved
    assert own.tree and first.tree
    sources = {field: source for field, source in own.sources.items() if field != "base"}
    resolved = replace(
        own,
        spec=replace(own.spec, base=first.spec.base),
        tree=replace(own.tree, target=first.tree.target),
        sources=sources | {field: source for field, source in first.sources.items() if field == "base"},
        race=race,
        attempts=tuple(one.id for one in all_of_them),
    )
    return pending._replace(resolved=resolved)


def _accepted_before(db: Queries, request: _Request) -> list[MessageRecords]:
    """Return the tasks that this very request has made, if any. Refuse another request for a name that is taken."""
    for name in request.attempts:
        if (task := db.message_keyed_in_fleet(request.key_of(name))) and (agent := db.agent(task.agent_id)):
            tasks = (db.first_message(one.id) for one in races.attempts_with(db, agent))
            return MessageRecords.read_all(db, [one.id for one in tasks if one])
    if races.named(db, request.name):
        fix = "choose another name, or remove its attempts"
        raise RoostError("conflict", f"a race named {request.name!r} already exists; {fix}")
    for name in (request.name, *request.attempts):
        lookup.check_free(db, name, "choose another name for the race")
    return []


def _commit(
    db: Transaction, request: _Request, run: BacklogRun | None, drafts: Mapping[str, PendingWorktree]
) -> list[MessageRecords]:
    if repeat := _accepted_before(db, request):
        return repeat
    if run:
        RepoRows(db).save_run(run)
    tasks = []
    for name, pending in drafts.items():
        db.emit(Subject(pending.id, name), e.AgentCreated(pending.resolved))
        queued = e.MessageQueued(request.text, fleet_key=request.key_of(name), spawned=True)
        warnings = [*pending.warnings, *first_use(db, pending.resolved)]
        tasks.append(inbox.queue(db, lookup.agent(db, name), MAIN_CHAT, queued, warnings))
    return MessageRecords.read_all(db, tasks)
