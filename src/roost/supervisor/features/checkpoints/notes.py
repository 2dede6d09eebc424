"""What an agent is told after a rewind or a fork, where its conversation does not show what has happened."""

from collections.abc import Sequence

from roost.core import events as e
from roost.core.text import clipped, one_line
from roost.core.turns import NumberedTurn
from roost.store.queries import Queries
from roost.supervisor.features.checkpoints.history import first_line

_MAX_LISTED = 30
_RECAP_CHARS = 24_000


def on_files(paths: Sequence[str]) -> str:
    names = one_line(", ".join(paths[:_MAX_LISTED]), 3000) + (" and more" if paths[_MAX_LISTED:] else "")
    return f"[From Roost: the user has rewound the workspace, which changed {names}. Read them again.]"


def on_messages(db: Queries, undone: Sequence[NumberedTurn], redone: Sequence[NumberedTurn]) -> str:
    def quoted(turns: Sequence[NumberedTurn]) -> str:
        return "".join(f"\n- {first_line(db, turn)}" for turn in turns[-_MAX_LISTED:])

    parts = [f"The user has taken back these messages. Disregard them and your work on them:{quoted(undone)}"] * bool(
        undone
    )
    parts += [f"These messages had been taken back, and now count again:{quoted(redone)}"] * bool(redone)
    return "[From Roost: {}]".format("\n".join(parts))


def on_unseen_changes() -> str:
    return (
        "[From Roost: the workspace may differ from what this conversation shows. Read files before you rely on them.]"
    )


def on_forking(directory: str) -> str:
    return (
        f"[From Roost: you are a fork of another agent, and now work in {directory}. Change no files in the other's.]"
    )


def recap(db: Queries, turns: Sequence[NumberedTurn]) -> str:
    """Returns the messages and replies of a conversation that its new agent cannot be given whole."""
    said = []
    for turn in turns[-_MAX_LISTED:]:
        ended = db.data_at(turn.ended or 0, e.MessageEnded)
        said.append(f"User: {clipped(db.data_at(turn.queued, e.MessageQueued).text, 4000)}")
        said.append(f"Agent: {clipped(ended.reply or f'(It ended {ended.status}.)', 2000)}")
    return "[From Roost: this is the conversation so far.\n\n{}]".format(clipped("\n\n".join(said), _RECAP_CHARS))
