"""`pr`: opens pull requests, and looks after each one until it is merged or closed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from weakref import WeakValueDictionary

from msgspec.structs import replace

from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.pulls import Pull
from roost.core.text import one_line
from roost.core.views import Push
from roost.credentials.masking import masked_fields
from roost.credentials.redactor import Redactor
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.work import WorkRows
from roost.supervisor.features.merges import gates, selection
from roost.supervisor.features.merges.gates import MergeStopped
from roost.supervisor.features.pulls.access import ForgeAccess, Link
from roost.supervisor.features.pulls.branches import RemoteBranches, has_unmerged_work
from roost.supervisor.features.pulls.feedback import Rounds
from roost.supervisor.features.pulls.publishing import Publisher, PullOptions, open_parents, stacked
from roost.supervisor.log import races
from roost.supervisor.log.due import DueWork
from roost.supervisor.work.parents import ancestors_of
from roost.supervisor.work.states import WorkStates
from roost.system.background import Background
from roost.workspaces import places

_FIRST_WAIT_S, _LONGEST_WAIT_S = 2.0, 300.0  # between looks; it doubles while nothing happens


class PullRequests:
    """Does one thing at a time for each agent's pull request, whether a person has asked or it is polling."""

    def __init__(
        self,
        store: Store,
        redactor: Redactor,
        due: DueWork,
        states: WorkStates,
        access: ForgeAccess,
        branches: RemoteBranches,
        publisher: Publisher,
        rounds: Rounds,
    ) -> None:
        self.access = access
        self._store = store
        self._redactor = redactor
        self._due = due
        self._states = states
        self._branches = branches
        self._publisher = publisher
        self._rounds = rounds
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by agent
        self._watched: dict[str, asyncio.Event] = {}  # by agent; set to have it looked at now
        self._heads: dict[str, str] = {}  # by agent: the commit that the forge last said its pull request is at
        self._background = Background()

    async def close(self) -> None:
        await self._background.cancel()
        await self.access.close()

    async def open(
        self, names: Sequence[str], group: str | None, options: PullOptions, environ: Environ | None
    ) -> list[Push]:
        """Open or update the pull requests, parents first, and pass on their news. It goes on if the caller leaves."""

        async def open_all() -> list[Push] | RoostError:
            results: dict[str, Push] = {}
            try:
                links = await self._links([one.agent for one in chosen], environ)
                for one in chosen:
                    its_options = options._replace(anyway=options.anyway and one.named)
                    results[one.agent.id] = await self._open_one(
                        one, links[one.agent.id], its_options, results, is_alone=len(chosen) == 1
                    )
            except RoostError as error:
                return RoostError(error.code, self._redactor.mask(error.message))
            return [masked_fields(result, self._redactor.mask) for result in results.values()]

        await self._states.catch_up()
        await self._due.finished(await self._store.read(lambda db: selection.awaited_saves(db, group)))
        chosen = await self._store.read(
            lambda db: _with_parents(db, selection.choose(db, names, group, anyway=options.anyway))
        )
        if isinstance(results := await asyncio.shield(self._background.start(open_all())), RoostError):
            raise results
        return results

    def watch(self, agent_id: str) -> None:
        if agent_id not in self._watched:
            self._watched[agent_id] = asyncio.Event()
            self._background.start(self._poll(agent_id))

    def look_soon(self, agent_id: str) -> None:
        if wanted := self._watched.get(agent_id):
            wanted.set()

    async def _links(self, agents: list[AgentRow], environ: Environ | None) -> dict[str, Link]:
        """Reach each agent's forge first, so that a wrong remote or token leaves nothing behind."""
        links: dict[object, Link] = {}
        of_agents = {}
        for agent in agents:
            tree, pull = agent.resolved.tree, agent.pull
            if not (tree and tree.target):
                raise RoostError("invalid_input", f"{agent.name} was not started from a branch, so it has no base")
            key = tree.repo, tree.target, agent.resolved.host_path, pull.repo if pull and pull.is_live else None
            if key not in links:
                links[key] = await self._link(agent, environ)
                await links[key].forge.check_access()
            of_agents[agent.id] = links[key]
        return of_agents

    async def _link(self, agent: AgentRow, environ: Environ | None) -> Link:
        tree, pull = agent.resolved.tree, agent.pull
        assert tree
        git = places.at_repo(tree.repo, agent.resolved.host_environ)
        if pull and pull.is_live:
            return await self.access.link(git, pull.remote, pull.repo, environ)
        return await self.access.find(git, tree.target, environ)

    async def _open_one(
        self, chosen: selection.Chosen, link: Link, options: PullOptions, earlier: dict[str, Push], *, is_alone: bool
    ) -> Push:
        agent_id, named = chosen.agent.id, chosen.named
        async with self._locks.setdefault(agent_id, asyncio.Lock()):
            agent = await self._current(agent_id)
            result = Push(agent=agent.name, status="up_to_date")
            try:
                if (pull := agent.pull) and pull.state in ("open", "closed") and pull.repo == link.forge.repo:
                    pull = pull if options.rounds is None else replace(pull, max_rounds=options.rounds)
                    agent = await self._follow_the_forge(agent, pull, link)
                if chosen.is_racing:
                    raise selection.race_not_over(agent)
                if not (status := _why_not(agent, named=named)):
                    await self._store.read(
                        partial(_check_ready, agent=agent, named=named, options=options, earlier=earlier)
                    )
                    status, warnings = await self._publisher.publish(agent, link, options)
                    result = replace(result, warnings=[*selection.why_taken(agent, named=named), *warnings])
                result = replace(result, status=status)
                if status in ("updated", "up_to_date"):
                    result = replace(result, message=await self._noting_problems(agent_id, link, self._look_for_news))
            except MergeStopped as stop:
                result = await self._stopped(await self._current(agent_id), link, stop, fix=options.fix)
            except RoostError as error:
                if is_alone:
                    raise
                result = replace(result, status="error", output=error.message)
            finally:
                self.watch(agent_id)
                self.look_soon(agent_id)
            return replace(result, pull=pull.shown if (pull := (await self._current(agent_id)).pull) else None)

    async def _stopped(self, agent: AgentRow, link: Link, stop: MergeStopped, *, fix: bool) -> Push:
        stopped_by = None if stop.agent == agent.name else stop.agent
        result = Push(agent=agent.name, status=stop.status, files=stop.files, output=stop.output, stopped_by=stopped_by)
        if not fix:
            return result
        try:
            pull = agent.pull if agent.pull and agent.pull.state == "open" else None
            return replace(result, message=await self._rounds.hand_back(agent, pull, link, stop))
        except RoostError as error:
            return replace(result, warnings=[error.message])

    async def _poll(self, agent_id: str) -> None:
        wanted, wait_s = self._watched[agent_id], _FIRST_WAIT_S
        try:
            while True:
                async with self._locks.setdefault(agent_id, asyncio.Lock()):
                    before = await self._store.read(lambda db: db.agent(agent_id))
                    if not before or before.removed_at or not (before.pull and before.pull.is_live):
                        return
                    wanted.clear()
                    await self._noting_problems(agent_id, None, self._look_after)
                    after = (await self._current(agent_id)).pull
                has_changed = after and replace(after, problem=None) != replace(before.pull, problem=None)
                wait_s = _FIRST_WAIT_S if has_changed else min(2 * wait_s, _LONGEST_WAIT_S)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(wait_s):
                        await wanted.wait()
                        wait_s = _FIRST_WAIT_S / 2
        finally:
            del self._watched[agent_id]

    async def _noting_problems(
        self, agent_id: str, link: Link | None, work: Callable[[AgentRow, Link], Awaitable[str | None]]
    ) -> str | None:
        """Do some work on a pull request, and keep what goes wrong where a person will see it."""
        try:
            agent = await self._current(agent_id)
            return await work(agent, link or await self._link(agent, None))
        except (RoostError, MergeStopped) as error:
            problem = error.message if isinstance(error, RoostError) else _as_problem(error)
            with contextlib.suppress(RoostError):  # the store cannot be written; the next look tries again
                if pull := (agent := await self._current(agent_id)).pull:
                    await self._branches.record(
                        agent, replace(pull, problem=one_line(self._redactor.mask(problem), 1000))
                    )
        return None

    async def _look_after(self, agent: AgentRow, link: Link) -> str | None:
        pull = agent.pull
        assert pull
        if pull.state == "open":
            agent = await self._follow_the_forge(agent, pull, link)
        pull = agent.pull
        if not (pull and pull.is_live) or await self._store.read(lambda db: bool(db.heads(agent.id))):
            return None
        if not (pull.is_fixing or pull.has_new_base or pull.state == "opening"):
            return await self._look_for_news(agent, link)
        if not pull.is_fixing and await self._branches.has_newer_work(agent, pull):  # which nobody has asked to push
            if pull.state == "opening":
                raise RoostError("conflict", f"it is not open, and the work has changed; run `roost pr {agent.name}`")
            await self._branches.record(agent, replace(pull, has_new_base=False))
            return None
        await self._store.read(lambda db: selection.check_ready(db, agent, named=pull.state == "opening"))
        try:
            await self._publisher.publish(agent, link, PullOptions())
        except MergeStopped as stop:
            agent = await self._current(agent.id)
            if pull.state == "open" and (message := await self._rounds.hand_back(agent, agent.pull, link, stop)):
                return message
            raise
        return None

    async def _follow_the_forge(self, agent: AgentRow, pull: Pull, link: Link) -> AgentRow:
        """Note that the pull request was merged or closed, or else keep it on the right base."""
        found, tree, was_on = await link.forge.pull(pull.number), agent.resolved.tree, pull.base
        assert tree and tree.target
        self._heads[agent.id] = found.head.sha
        pull = replace(pull, state="merged" if found.merged else "open" if found.state == "open" else "closed")
        if pull.state != "open":
            merged_work = await self._branches.merged_work(agent, pull, link.remote) if found.merged else None
            pull = replace(pull, base=found.base.ref, merged_work=merged_work, is_fixing=False, problem=None)
        elif pull.stacked_on and found.base.ref == pull.base:
            parents, below = await self._store.read(
                lambda db: (open_parents(db, agent.id), db.agent(pull.stacked_on or ""))
            )
            if below and below.pull and below.pull.state == "merged":
                pull = stacked(pull, parents, tree.target)
                await link.forge.edit_pull(pull.number, {"base": pull.base})
        elif found.base.ref != pull.base:  # by a person, or by the forge itself
            pull = replace(pull, base=found.base.ref, stacked_on=None)
        if pull.state == "open" and pull.base != was_on:
            pull = replace(pull, has_new_base=True)
        await self._branches.record(agent, pull)
        if pull.state == "merged":
            await self._states.after_save(agent.id)
            for other in await self._store.read(lambda db: WorkRows(db).builders_on(agent.id)):
                self.look_soon(other)
        return await self._current(agent.id)

    async def _look_for_news(self, agent: AgentRow, link: Link) -> str | None:
        pull = agent.pull
        assert pull
        if agent.stopped or agent.has_failure:
            fix = "start" if agent.stopped else "retry"
            raise RoostError("conflict", f"feedback waits until you run `roost {fix} {agent.name}`")
        if self._heads.get(agent.id) != pull.pushed:
            try:
                pull = await self._branches.take_in_theirs(agent, pull, link.remote)
                await self._branches.record(agent, pull)
            except MergeStopped as stop:
                if message := await self._rounds.hand_back(agent, pull, link, stop):
                    return message
                raise
        return await self._rounds.pass_on_news(agent, pull, link.forge) if pull.pushed else None

    async def _current(self, agent_id: str) -> AgentRow:
        await self._due.finished([agent_id])
        if agent := await self._store.read(lambda db: db.agent(agent_id)):
            return agent
        raise RoostError("not_found", "the agent has been erased")


def _with_parents(db: Queries, chosen: list[selection.Chosen]) -> list[selection.Chosen]:
    """Put ahead of each agent those whose unmerged work it has. That goes nowhere except in their own pull requests."""
    by_id = {one.agent.id: one for one in chosen}
    found = {}
    for one in chosen:
        for parent, _ in ancestors_of(db, one.agent.id):
            agent = parent.agent
            if not agent or (races.race_of(agent) and not (one.named or agent.id in by_id)):
                continue  # a group takes one attempt of a race, and has chosen that already
            if not agent.removed_at and has_unmerged_work(agent) and not (agent.pull and agent.pull.is_live):
                found[agent.id] = by_id.get(agent.id) or selection.Chosen(agent, False)
        found[one.agent.id] = one
    return list(found.values())


def _why_not(agent: AgentRow, *, named: bool) -> str | None:
    """Return the status of an agent that needs no push. A pull request that was closed is replaced only by name."""
    pull = agent.pull
    if pull and pull.is_live:
        return None
    if pull and pull.state == "closed" and not named:
        return "closed"
    if pull and agent.work and pull.merged_work == agent.work.commit and has_unmerged_work(agent) and not named:
        return "closed"  # by a merge into some other branch, such as its parent's
    if has_unmerged_work(agent) or agent.outcome != "ok":
        return None
    return "merged" if agent.work and agent.work.state == "merged" else "no_changes"


def _check_ready(db: Queries, agent: AgentRow, named: bool, options: PullOptions, earlier: dict[str, Push]) -> None:
    selection.check_chosen(db, selection.Chosen(agent, named))
    gates.check_no_rival(db, agent, [agent.id], anyway=options.anyway)
    for parent, _ in ancestors_of(db, agent.id):
        theirs = parent.agent
        if not theirs or not has_unmerged_work(theirs) or (theirs.pull and theirs.pull.state == "open"):
            continue
        if theirs.removed_at:
            raise MergeStopped(theirs.name, "removed", output=f"`roost trash restore {theirs.name}` brings it back")
        if (result := earlier.get(theirs.id)) and not result.ok:
            raise MergeStopped(theirs.name, result.status, result.files, result.output)


def _as_problem(stop: MergeStopped) -> str:
    return f"its work is not pushed ({stop.status}): {stop.output or ', '.join(stop.files)}".removesuffix(": ")
