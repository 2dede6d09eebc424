"""Works out what a rewind would change, and refuses one that cannot be done. It changes no file of the agent's."""

from typing import Literal, NamedTuple

import msgspec

from roost.core import events as e
from roost.core import turns
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.turns import NumberedTurn
from roost.core.views import Rewind
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store
from roost.supervisor.features.checkpoints import notes
from roost.supervisor.features.checkpoints.file_plans import FilePlanner
from roost.supervisor.features.checkpoints.history import History, NoCheckpoint, went_unnoticed
from roost.supervisor.features.checkpoints.sessions import NEW_CONVERSATION, SessionAt, Sessions
from roost.supervisor.hosted.programs import Programs
from roost.supervisor.work.checkpoints import Checkpoints
from roost.supervisor.work.worktrees import Worktrees


class RewindRequest(NamedTuple):
    """Which turn to go to, and with which halves. With no turn, the last one is undone: of `chat`, if that is given."""

    to: int | None
    only: Literal["files", "conversation"] | None
    chat: str | None
    key: str

    @property
    def files(self) -> bool:
        return self.only != "conversation"

    @property
    def conversation(self) -> bool:
        return self.only != "files"


class _Move(NamedTuple):
    """What is undone after a rewind, and the turns for which that differs from now."""

    rewound: e.Rewound
    chat: str
    conversation_ends: int  # the seq of its last event
    files: tuple[list[NumberedTurn], list[NumberedTurn]]  # undone, and redone
    conversation: tuple[list[NumberedTurn], list[NumberedTurn]]


class RewindPlanner:
    """Puts together a rewind's files, its program's conversation, and what the agent and the user are told."""

    def __init__(
        self,
        home: Home,
        store: Store,
        redactor: Redactor,
        worktrees: Worktrees,
        checkpoints: Checkpoints,
        programs: Programs,
    ) -> None:
        self._store = store
        self._files = FilePlanner(home, store, redactor, worktrees, checkpoints)
        self._sessions = Sessions(home, worktrees, redactor.mask)
        self._programs = programs

    async def plan(self, history: History, request: RewindRequest) -> e.RewindDue:
        agent, move = history.agent, await self._store.read(lambda db: _move_for(db, history, request))
        warnings: list[str] = []
        restore, paths = None, []
        if request.files:
            is_exact = agent.resolved.tree and request.to is not None
            plan_files = self._files.exactly if is_exact else self._files.only_their_changes
            try:
                restore = await plan_files(history, move.rewound.files, warnings)
            except NoCheckpoint as error:
                fix = "--conversation rewinds only that, and `roost fork --at` can start from another turn"
                raise RoostError(error.code, f"{error.message}; {fix}") from None
        if restore:
            paths = await self._files.paths(history, restore.old.root, [(restore.old.commit, restore.new.commit)])
        session, told = await self._plan_session(history, move, warnings)
        if told or move.files != move.conversation:
            told.append(notes.on_files(paths) if paths else notes.on_unseen_changes())
        if told or not any(move.conversation):  # notes add up until the agent has had them, or is rewound past them
            told.insert(0, agent.note_for(move.chat) or "")
        undone, redone = (
            sorted({turn.number for turn in (*a, *b)}) for a, b in zip(move.files, move.conversation, strict=True)
        )
        back = _last_to_end([turn for turn in history.turns if _is_live(turn, history.undone, request)])
        result = Rewind(
            agent=agent.name,
            summary=turns.summary(undone, redone, request.only),
            undone=undone,
            redone=redone,
            back=back.number if back else 0,
            files=paths,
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


def _last_to_end(some: list[NumberedTurn]) -> NumberedTurn | None:
    """Returns the turn whose end is the state that all of these have left."""
    return max((turn for turn in some if turn.chat == some[-1].chat), key=lambda turn: turn.ended or 0, default=None)


def _is_live(turn: NumberedTurn, undone: e.Rewound, request: RewindRequest) -> bool:
    """Whether any of the halves that the request is about is not undone."""
    return (request.files and not turn.is_in(undone.files)) or (
        request.conversation and not turn.is_in(undone.conversation)
    )


def _move_for(db: Queries, history: History, request: RewindRequest) -> _Move:
    old, name = history.undone, history.agent.name
    if request.to is not None and request.chat:
        raise RoostError("invalid_input", "a turn is in one chat already; give `to` or `chat`, not both")
    if request.to is None:
        live = (
            turn for turn in reversed(history.turns) if _is_live(turn, old, request) and not went_unnoticed(db, turn)
        )
        if not (turn := next((turn for turn in live if request.chat in (None, turn.chat)), None)):
            raise RoostError("conflict", f"{name} has no turn to undo; `roost rewind {name} --list` shows its turns")
        turn = turns.overlapped_by(history.turns, turn)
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
