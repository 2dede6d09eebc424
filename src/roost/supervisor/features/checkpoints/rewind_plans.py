"""Works out what a rewind would change, and refuses one that cannot be done. It changes no file of the agent's."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from roost.core import events as e
from roost.core import turns
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.text import one_line
from roost.core.turns import NumberedTurn
from roost.core.views import Rewind
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.features.checkpoints import notes
from roost.supervisor.features.checkpoints.history import History, NoCheckpoint
from roost.supervisor.features.checkpoints.sessions import NEW_CONVERSATION, SessionAt, Sessions
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.work.checkpoints import Checkpoints
from roost.supervisor.work.worktrees import Worktrees

_MAX_FILES = 1000  # that a result lists
_Changes = dict[NumberedTurn, tuple[e.CheckpointSaved, e.CheckpointSaved]]


class RewindRequest(NamedTuple):
    """Which turn to go to, and with which halves. With no turn, the last one is undone: of `chat`, if that is given."""

    to: int | None
    files: bool
    conversation: bool
    chat: str | None
    key: str


class _Move(NamedTuple):
    """What is undone after a rewind, and the turns for which that differs from now."""

    rewound: e.Rewound
    chat: str
    conversation_ends: int  # the seq of its last event
    files: tuple[list[NumberedTurn], list[NumberedTurn]]  # undone, and redone
    conversation: tuple[list[NumberedTurn], list[NumberedTurn]]


class RewindPlanner:
    """Plans rewinds."""

    def __init__(
        self,
        home: Home,
        store: Store,
        redactor: Redactor,
        worktrees: Worktrees,
        checkpoints: Checkpoints,
        programs: Programs,
    ) -> None:
        self._home = home
        self._store = store
        self._redactor = redactor
        self._worktrees = worktrees
        self._checkpoints = checkpoints
        self._programs = programs
        self._sessions = Sessions(home, worktrees, redactor.mask)

    async def plan(self, history: History, request: RewindRequest) -> e.RewindDue:
        agent, move = history.agent, _move_for(history, request)
        warnings: list[str] = []
        restore, paths = None, []
        if request.files:
            try:
                restore = await self._plan_files(history, move, request, warnings)
            except NoCheckpoint as error:
                raise RoostError(error.code, f"{error.message}; --conversation rewinds only that") from None
        if restore:
            paths = await self._paths(history, restore.old, restore.new.commit)
        session, told = await self._plan_session(history, move, warnings)
        if told or move.files != move.conversation:
            told.append(notes.on_files(paths) if paths else notes.on_unseen_changes())
        if told or not any(move.conversation):  # notes add up until the agent has had them, or is rewound past them
            told.insert(0, agent.note_for(move.chat) or "")
        undone, redone = (
            sorted({turn.number for turn in (*a, *b)}) for a, b in zip(move.files, move.conversation, strict=True)
        )
        back = next((turn for turn in reversed(history.turns) if _is_live(turn, history.undone, request)), None)
        result = Rewind(
            agent=agent.name,
            undone=undone,
            redone=redone,
            back=back.number if back else 0,
            files=paths[:_MAX_FILES],
            warnings=warnings,
        )
        note = e.NoteLeft(move.chat, "\n".join(dict.fromkeys(filter(None, told))))
        return e.RewindDue(request.key, move.rewound, msgspec.to_builtins(result), restore, session, note)

    async def _plan_session(
        self, history: History, move: _Move, warnings: list[str]
    ) -> tuple[e.SessionIdentified | None, list[str]]:
        """Returns the conversation that a program is to go on with, if that changes, and what it has to be told."""
        agent = history.agent
        if not (agent.kind_traits.runs_in_worker and any(move.conversation)):
            return None, []
        at = await self._store.read(lambda db: SessionAt.read(db, agent.id, move.conversation_ends))
        if session := await self._sessions.copy(agent, at, agent.id):
            return session, []
        if agent.session and all(turn.is_in(move.rewound.conversation) for turn in history.turns):
            return NEW_CONVERSATION, []
        if self._programs.reads_prose(agent.id, agent.resolved.spec):
            warnings.append("its program's conversation cannot be cut, so its next message will say what was undone")
        else:
            warnings.append("its program is not told of this, and keeps any state of its own")
        told = await self._store.read(lambda db: notes.on_messages(db, *move.conversation))
        is_another = at.session.id not in (None, agent.session and agent.session.id)
        return at.session if is_another else None, [told]

    async def _plan_files(
        self, history: History, move: _Move, request: RewindRequest, warnings: list[str]
    ) -> e.FileRestore | None:
        """A worktree goes to a turn exactly. Otherwise only the turns' own changes are undone and redone."""
        agent, (undone, redone) = history.agent, move.files
        tree = agent.resolved.tree
        await self._check_not_published(history, undone)
        if tree and request.to is not None:
            new = await self._store.read(lambda db: history.files_with(db, move.rewound.files))
            if not new:
                return None
            old = await self._save_now(history, new)
            await self._set_edits_aside(history, old, warnings)
            return e.FileRestore(old, new)
        changes = await self._store.read(lambda db: _changes_of(db, history, [*undone, *redone]))
        if not changes:
            return None
        first = next(iter(changes.values()))[0]
        old = await self._save_now(history, first)
        new = replace(old, commit=await self._combine(history, old, changes, undone), heads=())
        if tree:  # one turn is being undone. Its commits leave the branch, unless others have followed them.
            ((turn, (before, after)),) = changes.items()
            if old.heads == ((turn.work_commit,) if turn.work_commit else after.heads):
                new = replace(new, heads=before.heads, earlier=before.earlier)
        elif any(before.heads != after.heads for before, after in changes.values()):
            warnings.append("HEAD moved during those turns, and stays where it is; `git status` shows the difference")
        return e.FileRestore(old, new)

    async def _save_now(self, history: History, known: e.CheckpointSaved) -> e.CheckpointSaved:
        """Saves the files as they are, and keeps the commits that the branch may be about to lose."""
        agent = history.agent
        site = await self._worktrees.site(agent.id, agent.resolved, known.root)
        saved = await self._checkpoints.save(site, agent.id, "before", known)
        if tree := agent.resolved.tree:
            git, environ = self._worktrees.git, agent.resolved.host_environ
            for commit in {await self._worktrees.committed_head(agent), await git.tip_of(tree, environ)}:
                await git.keep(tree, environ, commit or tree.base, unless_in=tree.base)
        return saved

    async def _combine(
        self, history: History, now: e.CheckpointSaved, changes: _Changes, undone: list[NumberedTurn]
    ) -> str:
        from roost.workspaces.checkpoints.store import Conflict
        from roost.workspaces.git import summarize_paths

        agent = history.agent
        if other := next((before.root for before, _ in changes.values() if before.root != now.root), None):
            raise RoostError("conflict", f"those turns worked in both {other} and {now.root}; rewind fewer of them")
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

    async def _set_edits_aside(self, history: History, now: e.CheckpointSaved, warnings: list[str]) -> None:
        """Writes a patch of what has changed since the last turn, which is about to be replaced."""
        agent = history.agent
        try:
            last = await self._store.read(lambda db: history.files_with(db, history.undone.files))
        except NoCheckpoint:
            last = None
        since = last.commit if last else agent.resolved.tree and agent.resolved.tree.base
        if since and (paths := await self._paths(history, now, since)):
            patch = f"{self._home.agent_dir(agent.id)}/set-aside/{now.commit[:12]}.patch"
            async with self._worktrees.checkpoints.of(now.root, agent.resolved.host_environ) as store:
                await store.write_patch(since, now.commit, patch)
            edits = f"the edits to {one_line(', '.join(paths), 300)} that belong to no turn are set aside"
            warnings.append(f"{edits}; `git apply {patch}` in {now.root} brings them back")

    async def _paths(self, history: History, old: e.CheckpointSaved, new: str) -> list[str]:
        resolved = history.agent.resolved
        diff = await self._worktrees.checkpoints.diff(old.root, resolved.host_environ, old.commit, new, patch=False)
        await self._redactor.learn_project(resolved)
        names = [name for file in diff.files for name in (file.old_path, file.path) if name]
        return [self._redactor.mask(name) for name in names[: _MAX_FILES + 1]]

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


def _is_live(turn: NumberedTurn, undone: e.Rewound, request: RewindRequest) -> bool:
    """Whether any of the halves that the request is about is not undone."""
    return (request.files and not turn.is_in(undone.files)) or (
        request.conversation and not turn.is_in(undone.conversation)
    )


def _move_for(history: History, request: RewindRequest) -> _Move:
    old, name = history.undone, history.agent.name
    if request.to is not None and request.chat:
        raise RoostError("invalid_input", "a turn is in one chat already; give `to` or `chat`, not both")
    if request.to is None:
        live = (turn for turn in reversed(history.turns) if _is_live(turn, old, request))
        if not (turn := next((turn for turn in live if request.chat in (None, turn.chat)), None)):
            raise RoostError("conflict", f"{name} has no turn to undo; `roost rewind {name} --list` shows its turns")
        halves = (turns.without_turn(spans, turn, history.now) for spans in (old.files, old.conversation))
        new, chat, ends = e.Rewound(history.now, *halves), turn.chat, turn.started
    else:
        target = history.turn(request.to) if request.to else None
        new, chat = history.at_end_of(target), target.chat if target else MAIN_CHAT
        ends = (target.ended or 0) if target else history.turn(1).started
    files = new.files if request.files else old.files
    conversation = new.conversation if request.conversation else old.conversation
    return _Move(
        e.Rewound(history.now, files, conversation),
        chat,
        ends,
        turns.moved(history.turns, old.files, files),
        turns.moved(history.turns, old.conversation, conversation),
    )


def _with_commits(db: Queries, history: History, some: list[NumberedTurn]) -> list[tuple[NumberedTurn, str]]:
    """Returns the first and the last of these turns that added work to the branch, each with its commit."""

    def added_work(turn: NumberedTurn) -> bool:
        try:
            saved = history.changes_of(db, turn)
        except NoCheckpoint:
            return True
        return bool(saved and saved[1].files and turn.work_commit not in saved[0].heads)

    found = [(turn, turn.work_commit) for turn in some if turn.work_commit and added_work(turn)]
    return found[:1] + found[1:][-1:]


def _changes_of(db: Queries, history: History, some: list[NumberedTurn]) -> _Changes:
    return {turn: saved for turn in some if (saved := history.changes_of(db, turn))}
