"""Works out the files that a rewind is to leave, and refuses where that would lose or falsify something."""

import contextlib
from collections.abc import Iterable

from msgspec.structs import replace

from roost.core import events as e
from roost.core import turns
from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.core.turns import NumberedTurn, Spans
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.features.checkpoints.history import Files, History, NoCheckpoint
from roost.supervisor.work.checkpoints import Checkpoints
from roost.supervisor.work.worktrees import Worktrees

MAX_PATHS = 1000  # that are named

_Changes = dict[NumberedTurn, tuple[e.CheckpointSaved, e.CheckpointSaved]]


class FilePlanner:
    """Plans the change of files in a rewind. It saves checkpoints, and changes no file of the agent's."""

    def __init__(
        self, home: Home, store: Store, redactor: Redactor, worktrees: Worktrees, checkpoints: Checkpoints
    ) -> None:
        self._home = home
        self._store = store
        self._redactor = redactor
        self._worktrees = worktrees
        self._checkpoints = checkpoints

    async def exactly(self, history: History, spans: Spans, warnings: list[str]) -> e.FileRestore | None:
        """Plans for a worktree to be as the turns outside the spans left it."""
        undone, _ = turns.moved(history.turns, history.undone.files, spans)
        await self._check_not_published(history, undone)
        if not (new := await self._store.read(lambda db: history.files_with(db, spans))):
            return None
        now = await self._save_now(history, [new.saved])
        await self._set_edits_aside(history, now, new, spans, undone, warnings)
        return e.FileRestore(now, new.saved)

    async def only_their_changes(self, history: History, spans: Spans, warnings: list[str]) -> e.FileRestore | None:
        """Plans to undo and redo what the turns themselves changed, and to keep all else."""
        undone, redone = turns.moved(history.turns, history.undone.files, spans)
        await self._check_not_published(history, undone)
        by_their_ends = sorted((*undone, *redone), key=lambda turn: turn.ended or 0)
        changes = await self._store.read(
            lambda db: {turn: saved for turn in by_their_ends if (saved := history.changes_of(db, turn))}
        )
        if not changes:
            return None
        now = await self._save_now(history, [saved for pair in changes.values() for saved in pair])
        new = replace(now, commit=await self._combine(history, now, changes, undone), heads=())
        if history.agent.resolved.tree:  # it only undoes there: the last turn, with any that overlap it
            (turn, (_, after)), (before, _) = list(changes.items())[-1], changes[min(changes)]
            new = await self._without_its_commits(history, now, new, turn, before, after)
            warnings += await self._store.read(lambda db: _on_what_was_merged_in(db, history, spans, before))
        elif any(before.heads != after.heads for before, after in changes.values()):
            warnings.append("HEAD moved during those turns, and stays where it is; `git status` shows the difference")
        warnings += await self._store.read(lambda db: _on_restarts(db, undone))
        return e.FileRestore(now, new)

    async def paths(self, history: History, root: str, steps: Iterable[tuple[str, str]]) -> list[str]:
        """Returns the files that differ in any pair of checkpoints."""
        resolved, names = history.agent.resolved, dict[str, None]()
        for old, new in steps:
            diff = await self._worktrees.checkpoints.diff(root, resolved.host_environ, old, new, patch=False)
            names |= dict.fromkeys(name for file in diff.files for name in (file.old_path, file.path) if name)
        await self._redactor.learn_project(resolved)
        return [self._redactor.mask(name) for name in list(names)[:MAX_PATHS]]

    async def _save_now(self, history: History, involved: list[e.CheckpointSaved]) -> e.CheckpointSaved:
        """Saves the files as they are, and keeps the commits that the branch may be about to lose."""
        agent, (root, *others) = history.agent, sorted({saved.root for saved in involved})
        if others:
            raise RoostError("conflict", f"those turns worked in both {root} and {others[0]}; rewind fewer of them")
        site = await self._worktrees.site(agent.id, agent.resolved, root)
        now = await self._checkpoints.save(site, agent.id, "before", involved[0])
        async with site.store() as store:
            lacking = await store.lacking(now.commit, (saved.commit for saved in involved))
        if lacking:  # some may be there, and only ignored by now
            now = await self._checkpoints.save(site, agent.id, "after", now, lacking)
        if tree := agent.resolved.tree:
            git, environ = self._worktrees.git, agent.resolved.host_environ
            for commit in {await self._worktrees.committed_head(agent), await git.tip_of(tree, environ)}:
                await git.keep(tree, environ, commit or tree.base, unless_in=tree.base)
        return now

    async def _combine(
        self, history: History, now: e.CheckpointSaved, changes: _Changes, undone: list[NumberedTurn]
    ) -> str:
        from roost.workspaces.checkpoints.store import Conflict
        from roost.workspaces.git import summarize_paths

        agent = history.agent
        back = [(after.commit, before.commit) for turn, (before, after) in reversed(changes.items()) if turn in undone]
        forward = [(before.commit, after.commit) for turn, (before, after) in changes.items() if turn not in undone]
        try:
            site = await self._worktrees.site(agent.id, agent.resolved, now.root)
            return await site.apply(now.commit, [*back, *forward])
        except Conflict as conflict:
            files, number = self._redactor.mask(summarize_paths(conflict.files)), next(iter(changes)).number
            fix = f"see `roost diff {agent.name}@{number}`, and change them by hand"
            if agent.resolved.tree:
                fix = f"`roost rewind {agent.name} --to N` sets such edits aside"
            problem = f"the same lines of {files} have been edited since, so nothing was rewound"
            raise RoostError("conflict", f"{problem}; {fix}") from None

    async def _without_its_commits(
        self,
        history: History,
        now: e.CheckpointSaved,
        new: e.CheckpointSaved,
        turn: NumberedTurn,
        before: e.CheckpointSaved,
        after: e.CheckpointSaved,
    ) -> e.CheckpointSaved:
        """Takes a turn's commits off the branch. What later commits changed stays in the files, and is saved again.

        A commit that only reverted them would leave them to be merged, and would revert any merge among them too.
        """
        agent, heads = history.agent, (turn.work_commit,) if turn.work_commit else after.heads
        tree, environ = agent.resolved.tree, agent.resolved.host_environ
        assert tree
        if heads == before.heads or not (before.heads and now.heads and heads):
            return new
        start = None
        if now.heads == heads:
            start = before.heads[0]
        elif now.earlier == after.earlier and len(now.heads) == 1:
            start = await self._worktrees.git.without(tree, environ, now.heads[0], before.heads[0], heads[0])
        if not start:
            problem = f"other work has been merged into {tree.branch} since turn {turn.number}"
            raise RoostError("conflict", f"{problem}; `roost rewind {agent.name} --to N` goes back past that too")
        return replace(new, heads=before.heads if start == before.heads[0] else (start,), earlier=before.earlier)

    async def _set_edits_aside(
        self,
        history: History,
        now: e.CheckpointSaved,
        new: Files,
        spans: Spans,
        undone: list[NumberedTurn],
        warnings: list[str],
    ) -> None:
        """Writes out what is about to be replaced, and was not made by a turn."""

        def read(db: Queries) -> list[tuple[str, str]]:
            shared = None
            with contextlib.suppress(NoCheckpoint):
                shared = history.files_with(db, (*history.undone.files, *spans))
            return history.gaps(db, shared or new, undone, now.commit)

        agent, gaps = history.agent, await self._store.read(read)
        if paths := await self.paths(history, now.root, gaps):
            folder = f"{self._home.agent_dir(agent.id)}/set-aside/{history.now}"
            async with self._worktrees.checkpoints.of(now.root, agent.resolved.host_environ) as store:
                await store.write_out(gaps, folder)
            edits = f"the changes to {one_line(', '.join(paths), 300)} that no turn made are set aside"
            warnings.append(f"{edits}, as whole files and as a patch for `git apply`, in {folder}")

    async def _check_not_published(self, history: History, undone: list[NumberedTurn]) -> None:
        """Refuses to undo work that has left the agent's branch, since that would not take it back there."""
        agent, git = history.agent, self._worktrees.git
        if not (tree := agent.resolved.tree):
            return
        environ, pull = agent.resolved.host_environ, agent.pull
        merges = await self._store.read(lambda db: db.data_since(agent.id, 0, [e.WorkMerged]))
        targets = {tree.target, *(merge.target for merge in merges if isinstance(merge, e.WorkMerged))}
        for turn, commit in await self._store.read(lambda db: _with_commits(db, history, undone)):
            where = await git.branch_with(tree, environ, commit, sorted(filter(None, targets)))
            if not where and pull and pull.pushed and await git.descends(tree, environ, pull.pushed, commit):
                where = f"{pull.remote}/{pull.head}"
            if where:
                fix = f"ask the agent to revert it, or start again from before it with `roost fork {agent.name} --at N`"
                raise RoostError("conflict", f"turn {turn.number} of {agent.name} is on {where} already; {fix}")


def _with_commits(db: Queries, history: History, some: list[NumberedTurn]) -> list[tuple[NumberedTurn, str]]:
    """Returns commits that hold the work of the first and the last of these turns that added any to the branch."""

    def added_work(turn: NumberedTurn) -> bool:
        try:
            saved = history.changes_of(db, turn)
        except NoCheckpoint:
            return True
        return bool(saved and saved[1].files and turn.work_commit not in saved[0].heads)

    found = [(turn, turn.work_commit) for turn in some if turn.work_commit and added_work(turn)]
    if not found:
        return []
    first, _ = found[0]
    commits = found[:1] + found[1:][-1:]
    # Undoing an earlier turn commits the work of those after it again.
    for rewound in history.rewinds:
        if (first.ended or 0) < rewound.as_of and not first.is_in(rewound.files):
            judged = db.data_since(history.agent.id, rewound.as_of, [e.WorkJudged])[:1]
            commits += [(first, one.commit) for one in judged if isinstance(one, e.WorkJudged) and one.files]
    return commits


def _on_what_was_merged_in(db: Queries, history: History, spans: Spans, before: e.CheckpointSaved) -> list[str]:
    """Warns of what Roost had merged in ahead of a turn, which undoing only the turn leaves there."""
    with contextlib.suppress(NoCheckpoint):
        earlier = history.files_with(db, spans)
        if earlier and earlier.turn:
            taken = [work.agent for work in before.earlier if work not in earlier.saved.earlier]
            kept = [f"the work of {', '.join(taken)}"] * bool(taken) + ["conflicts to resolve"] * bool(before.heads[1:])
            fix = f"`roost rewind {history.agent.name} --to {earlier.turn.number}` goes back before that"
            return [f"it still has what was merged in for that turn: {' and '.join(kept)}; {fix}"] * bool(kept)
    return []


def _on_restarts(db: Queries, undone: list[NumberedTurn]) -> list[str]:
    def went_on_after_one(turn: NumberedTurn) -> bool:
        events = db.events_after(turn.before or turn.ended or 0, None, db.message(turn.message_id))
        restarts = (event.payload for event in events if event.type in (e.MessagePaused.type, e.MessageResumed.type))
        return any(not isinstance(one, e.MessageResumed) or one.after_crash for one in restarts)

    also = "so whatever you changed meanwhile was undone with it"
    return [f"the supervisor was down during turn {turn.number}, {also}" for turn in undone if went_on_after_one(turn)]
