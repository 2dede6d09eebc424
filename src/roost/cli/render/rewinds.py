"""Prints an agent's turns, and the result of a rewind."""

from collections.abc import Iterator

from roost.cli.render import output
from roost.cli.render.output import counted, short_dollars
from roost.core.text import one_line
from roost.core.views import Rewind, TurnInfo

_HEADER = ("TURN", "OUTCOME", "SIZE", "CHECK", "COST", "UNDONE", "MESSAGE")


def print_turns(turns: list[TurnInfo]) -> None:
    has_chats = len({turn.chat for turn in turns}) > 1
    rows = [(*_cells(turn), f"[{turn.chat}] {turn.text}" if has_chats else turn.text) for turn in turns]
    output.table(_HEADER, rows, fit=True)
    output.explain_notional(turn.notional_usd for turn in turns)


def describe(rewind: Rewind) -> Iterator[str]:
    """Yield the lines that say what a rewind did, and how to take it back."""
    yield f"{rewind.agent}: {rewind.summary}"
    yield f"changed {one_line(', '.join(rewind.files), 300)}" if rewind.files else "changed no file"
    if rewind.undone or rewind.redone:
        yield f"to take this back: roost rewind {rewind.agent} --to {rewind.back}"


def _cells(turn: TurnInfo) -> tuple[object, ...]:
    size = "unknown" if turn.files is None else "-"
    if turn.files:
        size = f"{counted(turn.files, 'file')} +{turn.added} -{turn.removed}"
    cost = short_dollars(turn.cost_usd, turn.estimated_usd, turn.notional_usd)
    undone = "yes" if len(turn.undone) > 1 else "".join(turn.undone) or "-"
    return turn.turn, turn.status, size, turn.check or "-", cost, undone
