"""An agent's turns as the log has them, and the checkpoint that stands for each."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple, Self

from roost.core import events as e
from roost.core import turns
from roost.core.errors import RoostError
from roost.core.text import one_line
from roost.core.tools import effect_of
from roost.core.turns import NumberedTurn, Spans
from roost.core.views import TurnInfo
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.turns import TurnRows
from roost.supervisor.log import lookup


class NoCheckpoint(RoostError):
    """A turn may have changed files, and they were not saved."""


class Files(NamedTuple):
    """The workspace at the end of a turn, or with no turn before the first."""

    saved: e.CheckpointSaved
    turn: NumberedTurn | None


class History(NamedTuple):
    """An agent, its turns and its rewinds, as of the event `now`."""

    agent: AgentRow
    turns: list[NumberedTurn]
    rewinds: list[e.Rewound]
    now: int

    @classmethod
    def read(cls, db: Queries, name: str, *, or_in_trash: bool = False) -> Self:
        trashed = db.in_trash(name) if or_in_trash and not db.agent_named(name) else None
        agent, rows = trashed or lookup.agent(db, name), TurnRows(db)
        return cls(agent, rows.of_agent(agent.id), rows.rewinds(agent.id), db.last_seq())

    @property
    def undone(self) -> e.Rewound:
        return self.rewinds[-1] if self.rewinds else turns.NEVER_REWOUND

    @property
    def current(self) -> NumberedTurn | None:
        """The last turn whose changes are not undone."""
        return next((turn for turn in reversed(self.turns) if not turn.is_in(self.undone.files)), None)

    def turn(self, number: int) -> NumberedTurn:
        """Returns a turn that has ended."""
        name = self.agent.name
        if not 1 <= number <= len(self.turns):
            has = f"`roost rewind {name} --list` shows its {len(self.turns)}" if self.turns else "it has had none"
            raise RoostError("not_found", f"{name} has no turn {number}; {has}")
        if not (turn := self.turns[number - 1]).ended:
            raise RoostError("conflict", f"turn {number} of {name} has not ended; `roost wait {name}`, or stop it")
        return turn

    def at_end_of(self, target: NumberedTurn | None) -> e.Rewound:
        """Returns what has to be undone to be at the end of a turn. None stands for the time before the first."""
        then, later = turns.as_of(self.rewinds, target), turns.since(self.turns, self.rewinds, target, self.now)
        return e.Rewound(self.now, (*then.files, *later), (*then.conversation, *later))

    def changes_of(self, db: Queries, turn: NumberedTurn) -> tuple[e.CheckpointSaved, e.CheckpointSaved] | None:
        """Returns the checkpoints before and after a turn, or None if it has only read. Raises NoCheckpoint."""
        before = self._saved(db, turn, turn.before)
        after = before and self._saved(db, turn, turn.after)
        return (before, after) if before and after else None

    def files_with(self, db: Queries, undone: Spans) -> Files | None:
        """Returns the workspace as the turns that are not undone left it, or None if no turn has ever written."""
        for turn in sorted(self.turns, key=lambda turn: turn.ended or 0, reverse=True):  # chats may overlap
            if not turn.is_in(undone) and (after := self._saved(db, turn, turn.after)):
                heads = (turn.work_commit,) if turn.work_commit else after.heads
                saved = e.CheckpointSaved("after", after.commit, after.root, heads, after.earlier)
                return Files(saved, turn)
        if not (first := next((turn for turn in self.turns if self._saved(db, turn, turn.before)), None)):
            return None
        # Not `first.before`, which has taken in what later turns changed while this one waited.
        *_, original = db.data_backwards(lookup.message(db, first.message_id), [e.CheckpointSaved])
        assert isinstance(original, e.CheckpointSaved)
        return Files(original, None)

    def gaps(self, db: Queries, since: Files, undone: Sequence[NumberedTurn], now: str) -> list[tuple[str, str]]:
        """Returns the checkpoints around each change that was made between these turns, or after the last."""
        ends, starts = [since.saved.commit], []
        for turn in undone:
            with contextlib.suppress(NoCheckpoint):  # then its changes are part of a gap
                if saved := self.changes_of(db, turn):
                    starts.append(saved[0].commit)
                    ends.append(saved[1].commit)
        return [(old, new) for old, new in zip(ends, [*starts, now], strict=True) if old != new]

    def listing(self, db: Queries) -> list[TurnInfo]:
        return [self._info(db, turn) for turn in self.turns]

    def _saved(self, db: Queries, turn: NumberedTurn, seq: int | None) -> e.CheckpointSaved | None:
        found = TurnRows(db).checkpoint_at(seq)
        if isinstance(found, e.CheckpointSaved):
            return found
        if found:
            why = found.error
        elif turn.before:
            why = "it has yet to be saved"
        elif not _may_have_written(db, turn):
            return None
        elif lookup.message(db, turn.message_id).parent_id:
            why = f"it is part of a turn of its parent, {self.agent.parent}"
        else:
            why = "it ran before this home had checkpoints, or came from a snapshot"
        raise NoCheckpoint("conflict", f"turn {turn.number} of {self.agent.name} has no checkpoint: {why}")

    def _info(self, db: Queries, turn: NumberedTurn) -> TurnInfo:
        message = lookup.message(db, turn.message_id)
        size: tuple[int | None, ...] = (None, None, None)
        with contextlib.suppress(NoCheckpoint):
            if turn.ended:
                saved = self.changes_of(db, turn)
                size = (saved[1].files, saved[1].added, saved[1].removed) if saved else (0, 0, 0)
        halves = {"files": self.undone.files, "conversation": self.undone.conversation}
        return TurnInfo(
            turn=turn.number,
            message=message.id,
            chat=turn.chat,
            text=first_line(db, turn),
            status=message.status,
            check=message.check,
            files=size[0],
            added=size[1],
            removed=size[2],
            cost_usd=message.cost_usd,
            known_usd=message.known_usd,
            estimated_usd=message.estimated_usd,
            notional_usd=message.notional_usd,
            undone=[half for half, spans in halves.items() if turn.is_in(spans)],
        )


def first_line(db: Queries, turn: NumberedTurn) -> str:
    return one_line(db.data_at(turn.queued, e.MessageQueued).text.strip().partition("\n")[0], 200)


def went_unnoticed(db: Queries, turn: NumberedTurn) -> bool:
    """Whether it is a quiet run that has said nothing and written nothing."""
    is_silent = turn.ended and not turn.before and db.data_at(turn.ended, e.MessageEnded).silent
    return bool(is_silent and not any(db.data_backwards(lookup.message(db, turn.message_id), [e.MessageTold])))


def _may_have_written(db: Queries, turn: NumberedTurn) -> bool:
    message = lookup.message(db, turn.message_id)
    if message.kind_traits.runs_in_worker:  # one from a snapshot shows only what its program has reported
        return any(db.data_backwards(message, (e.MessageHanded, e.ToolFinished, e.ModelReplied)))
    calls = db.data_backwards(message, [e.ToolStarted])
    return any(isinstance(call, e.ToolStarted) and effect_of(call.name) in ("write", "run") for call in calls)
