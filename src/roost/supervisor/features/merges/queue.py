"""The merge queue: merges several agents one after another, waits for their fixes, and goes on after a crash."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from roost.core import environ as variables
from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.trees import MergeOptions, MergeRequest
from roost.core.views import Merge
from roost.credentials.masking import masked_fields
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow, EventRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.store.work import QueueEntry, WorkRows
from roost.supervisor.features.merges import gates, selection
from roost.supervisor.features.merges.dry_runs import DryRuns
from roost.supervisor.features.merges.merges import Merges, target_name
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.waiting import Waiter
from roost.supervisor.log import lookup, races
from roost.supervisor.log.feed import STALLED, Feed
from roost.supervisor.specs.repo_configs import RepoConfigs
from roost.supervisor.work.states import WorkStates
from roost.system.background import Background

_PROGRESS = {
    *(e.MergeDue.type, e.MergeEnded.type, e.MergeDequeued.type),
    *(e.RequestOpened.type, e.MessageBlocked.type, e.StateChanged.type, STALLED),
}
_RETRY_S = 1.0

_Result = dict[str, Any]  # as in merge.ended


class _Progress(NamedTuple):
    """How far an entry has got. All of it is read from the log, so a restart changes nothing."""

    agent: AgentRow
    request: e.MergeQueued
    attempts: list[_Result]
    is_merging: bool
    was_stopped: bool

    @classmethod
    def read(cls, db: Queries, entry: QueueEntry) -> "_Progress | None":
        if not (agent := db.agent(entry.agent_id)):
            return None
        since = db.data_since(agent.id, entry.seq, (e.MergeEnded, e.AgentStopped, e.AgentRemoved))
        ended = [event for event in since if isinstance(event, e.MergeEnded)]
        attempts = [event.result for event in ended if db.data_at(event.due, e.MergeDue).queued == entry.seq]
        is_merging = any(due.kind == "merge" for due in WorkRows(db).due(agent.id))
        was_stopped = len(ended) < len(since) or agent.removed_at is not None
        return cls(agent, db.data_at(entry.seq, e.MergeQueued), attempts, is_merging, was_stopped)

    @property
    def fix(self) -> str | None:
        """The message with which the last attempt went back to the agent."""
        return self.attempts[-1].get("message") if self.attempts else None

    def row(self, status: str, **more: Any) -> Merge:
        return Merge(agent=self.agent.name, status=status, target=target_name(self.agent, self.request.options), **more)


class MergeQueue:
    """Runs each queue in a task of its own. A queue's id is the key of the request that made it."""

    def __init__(
        self,
        store: Store,
        feed: Feed,
        redactor: Redactor,
        repos: RepoConfigs,
        states: WorkStates,
        waiter: Waiter,
        agents: Agents,
        merges: Merges,
        dry_runs: DryRuns,
    ) -> None:
        self._store = store
        self._feed = feed
        self._redactor = redactor
        self._repos = repos
        self._states = states
        self._waiter = waiter
        self._agents = agents
        self._merges = merges
        self._dry_runs = dry_runs
        self._running: set[str] = set()
        self._background = Background()

    async def start(self) -> None:
        for entry in await self._store.read(lambda db: WorkRows(db).open_entries()):
            self._start(entry.queue)

    async def close(self) -> None:
        await self._background.cancel()

    def on_event(self, event: EventRow) -> None:
        if event.type == e.MergeQueued.type and isinstance(queued := event.payload, e.MergeQueued):
            self._start(queued.queue)
        elif event.type == e.WorkMerged.type or _is_a_merged_pull(event):
            self._background.start(self._release_losers(event))

    async def merge_once(self, name: str, request: MergeRequest, environ: Mapping[str, str]) -> Merge:
        """Make one attempt, outside any queue."""
        agent = await self._store.read(lambda db: lookup.agent(db, name))
        outcome = await self._merges.merge(name, (await self._options_for(agent, request, None))[0], environ)
        await self._states.follow_targets()
        return outcome

    async def merge_all(
        self,
        queue: str,
        names: Sequence[str],
        group: str | None,
        request: MergeRequest,
        environ: Mapping[str, str],
        *,
        remove: bool | None,
        dry_run: bool,
        timeout: float | None,
    ) -> list[Merge]:
        """Queue the merges, unless this queue exists. Wait until all have ended, one needs a person, or time is up."""
        is_single = len(names) == 1 and not group

        def enqueue(db: Transaction) -> None:
            if WorkRows(db).queue(queue):
                return
            for (agent, named, is_racing), (options, rm) in zip(chosen, settings, strict=True):
                if is_single and not WorkRows(db).open_entries(agent.id):
                    gates.check_at_rest(db, agent)
                entry = db.emit(agent, e.MergeQueued(queue, options, rm, named, variables.for_signing(environ)))
                if is_racing:  # it ends here, since by its turn it might be ready without being the best
                    outcome = selection.race_not_over(agent).outcome(agent.name, target_name(agent, options))
                    db.emit(agent, e.MergeDequeued(entry.seq, _as_result(outcome)))

        if not await self._store.read(lambda db: WorkRows(db).queue(queue)):
            if request.message and not is_single:
                raise RoostError("invalid_input", "one message cannot describe several merges; leave out -m")
            if group:  # races are ranked by the work that is saved
                await self._states.catch_up()
                await self._merges.finished(*await self._store.read(lambda db: selection.awaited_saves(db, group)))
            chosen = await self._store.read(lambda db: selection.choose(db, names, group, anyway=request.anyway))
            settings = [
                await self._options_for(agent, replace(request, anyway=request.anyway and named), remove)
                for agent, named, _ in chosen
            ]
            if dry_run:
                rows = await self._dry_runs.run(chosen, [options for options, _ in settings])
                return [masked_fields(row, self._redactor.mask) for row in rows]
            await self._store.write(enqueue)
        return await self._wait(queue, timeout, raises=is_single)

    async def _options_for(
        self, agent: AgentRow, asked: MergeRequest, remove: bool | None
    ) -> tuple[MergeOptions, bool]:
        """Fill in what the person has left open from the repository's settings."""
        gates.check_has_a_branch(agent)
        assert agent.resolved.tree
        usual = (await self._repos.last_trusted(agent.resolved.tree)).merge
        options = MergeOptions(
            into=asked.into,
            squash=usual.squash if asked.squash is None else asked.squash,
            message=asked.message and self._redactor.mask(asked.message),
            fix=usual.fix if asked.fix is None else asked.fix,
            anyway=asked.anyway,
        )
        return options, usual.rm if remove is None else remove

    async def _wait(self, queue: str, timeout: float | None, *, raises: bool) -> list[Merge]:
        def read(db: Queries) -> list[Merge]:
            return [row for entry in WorkRows(db).queue(queue) if (row := _row_of(db, entry, raises=raises))]

        changed, is_late = asyncio.Event(), timeout == 0
        deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        with self._feed.listening(lambda event: changed.set() if event.type in _PROGRESS else None):
            while True:
                changed.clear()
                rows = [await self._with_its_wait(row) for row in await self._store.read(read)]
                if is_late or any(row.needs_a_person for row in rows) or all(row.ended for row in rows):
                    return rows
                try:
                    async with asyncio.timeout_at(deadline):
                        await changed.wait()
                except TimeoutError:
                    is_late = True

    async def _with_its_wait(self, row: Merge) -> Merge:
        if row.status != "fixing" or not row.message:
            return row
        (receipt,) = await self._waiter.wait([row.message], first=False, finished=True, timeout=0)
        return replace(row, output=receipt.waiting_on, needs_a_person=receipt.needs_a_person)

    def _start(self, queue: str) -> None:
        if queue not in self._running:
            self._running.add(queue)
            self._background.start(self._run(queue)).add_done_callback(lambda _: self._running.discard(queue))

    async def _run(self, queue: str) -> None:
        while True:
            try:
                for entry in await self._store.read(lambda db: WorkRows(db).queue(queue)):
                    if not entry.ended_seq:
                        await self._see_through(entry)
                return
            except RoostError as error:  # the store cannot be written
                if error.code == "damaged_database":
                    raise
                await asyncio.sleep(_RETRY_S)

    async def _see_through(self, entry: QueueEntry) -> None:
        def finish(db: Transaction) -> None:
            if agent := db.agent(entry.agent_id):
                db.emit(agent, e.MergeDequeued(entry.seq, result))

        result = await self._result_of_an_equal(entry) or await self._attempt_until_settled(entry)
        progress = await self._store.read(lambda db: _Progress.read(db, entry))
        if progress and progress.request.remove and result.get("status") in ("merged", "up_to_date"):
            result = {**result, "removed": await self._remove_if_merged(entry.agent_id)}
        if (
            progress
            and "status" in result
            and (why := selection.why_taken(progress.agent, named=progress.request.named))
        ):
            result = {**result, "warnings": list(dict.fromkeys([*why, *result["warnings"]]))}
        await self._store.write(finish)

    async def _release_losers(self, merged: EventRow) -> None:
        """Stop the workers of the attempts that went to the trash as their rival was merged."""

        def read(db: Queries) -> list[AgentRow]:
            attempts = races.attempts_with(db, winner) if (winner := db.agent(merged.agent_id)) else []
            return [one for one in attempts if (one.removed_at or 0) >= merged.time]

        if losers := await self._store.read(read):
            await self._agents.release(losers, merged.seq or 0)

    async def _result_of_an_equal(self, entry: QueueEntry) -> _Result | None:
        """Wait while an older queue is merging the same agent. If it was asked for the same, share its result."""

        def read(db: Queries) -> tuple[bool, _Result | None]:
            if WorkRows(db).open_entries(entry.agent_id)[:1] not in ([entry], []):
                return True, None
            for event in db.data_since(entry.agent_id, entry.seq, [e.MergeDequeued]):
                assert isinstance(event, e.MergeDequeued)
                theirs, ours = (db.data_at(seq, e.MergeQueued) for seq in (event.queued, entry.seq))
                if (theirs.options, theirs.named) == (ours.options, ours.named):
                    return False, event.result
            return False, None

        changed = asyncio.Event()
        with self._feed.listening_to({entry.agent_id}, lambda _: changed.set()):
            while (found := await self._store.read(read))[0]:
                await changed.wait()
                changed.clear()
        return found[1]

    async def _attempt_until_settled(self, entry: QueueEntry) -> _Result:
        while progress := await self._store.read(lambda db: _Progress.read(db, entry)):
            agent, request = progress.agent, progress.request
            if progress.is_merging:  # from before a restart, or for someone else
                await self._merges.finished(agent.id)
                continue
            if progress.attempts and not progress.fix:
                return {**progress.attempts[-1], "fixes": len(progress.attempts) - 1}
            if progress.was_stopped:
                return _as_result(progress.row("stopped"))
            if progress.fix:
                (fix,) = await self._waiter.wait([progress.fix], first=False, finished=True, timeout=None)
                if fix.status != "ok":
                    return _as_result(
                        progress.row("failed", output=f"its fix {fix.id} ended {fix.status}: {fix.error}")
                    )
            target = target_name(agent, request.options)
            may_hand_back = request.options.fix and len(progress.attempts) < limits.MERGE_FIXES
            try:
                await self._store.read(partial(_check_ready, agent_id=agent.id, named=request.named))
                if agent.work and (pull := agent.pull) and pull.has_landed(agent.work.commit, target):
                    warning = f"{agent.name} was merged as {pull.url}; `git pull` brings that here"
                    return _as_result(progress.row("up_to_date", warnings=[warning]))
                options = replace(request.options, fix=may_hand_back)
                await self._merges.merge(agent.name, options, request.signing, entry.seq)
            except gates.MergeStopped as stop:
                return _as_result(stop.outcome(agent.name, target))
            except RoostError as error:
                return error.to_json()
        return {}

    async def _remove_if_merged(self, agent_id: str) -> bool:
        def select(db: Queries) -> list[AgentRow]:
            agent = db.agent(agent_id)
            is_merged = agent and not agent.removed_at and agent.work and agent.work.state == "merged"
            return [agent] if agent and is_merged and not db.heads(agent_id) else []

        with contextlib.suppress(RoostError):  # it is in the trash even if its worker would not stop
            await self._agents.remove(select)
        agent = await self._store.read(lambda db: db.agent(agent_id))
        return bool(agent and agent.removed_at)


def _check_ready(db: Queries, agent_id: str, *, named: bool) -> None:
    if agent := db.agent(agent_id):
        selection.check_chosen(db, selection.Chosen(agent, named))


def _is_a_merged_pull(event: EventRow) -> bool:
    changed = event.payload if event.type == e.PullChanged.type else None
    return isinstance(changed, e.PullChanged) and changed.pull is not None and changed.pull.state == "merged"


def _as_result(outcome: Merge) -> _Result:
    result: _Result = msgspec.to_builtins(outcome)
    return result


def _row_of(db: Queries, entry: QueueEntry, *, raises: bool) -> Merge | None:
    """Describe an entry. One that waits for an older entry of its agent is described by that one."""
    if not entry.ended_seq:
        progress = _Progress.read(db, WorkRows(db).open_entries(entry.agent_id)[0])
        if not progress or progress.is_merging:
            return progress and progress.row("merging")
        return progress.row("fixing" if progress.fix else "queued", message=progress.fix, fixes=len(progress.attempts))
    result = db.data_at(entry.ended_seq, e.MergeDequeued).result
    if "error" not in result:
        return msgspec.convert(result, Merge)
    if raises:
        raise RoostError(**result["error"])
    return progress.row("error", output=result["error"]["message"]) if (progress := _Progress.read(db, entry)) else None
