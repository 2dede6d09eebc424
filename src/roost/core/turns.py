"""An agent's numbered turns, and the rules for which of them a rewind undoes."""

from collections.abc import Sequence
from typing import NamedTuple

from roost.core.events import ChatSpan, Rewound
from roost.core.text import one_line

Spans = tuple[ChatSpan, ...]
NEVER_REWOUND = Rewound(0, (), ())


class NumberedTurn(NamedTuple):
    """One message that has started, with its follow-ups. The numbers after `chat` are the seqs of its events."""

    number: int
    message_id: str
    chat: str
    queued: int
    started: int
    ended: int | None
    before: int | None  # of its checkpoints
    after: int | None
    work_commit: str | None

    def is_in(self, spans: Spans) -> bool:
        return covers(spans, self.chat, self.ended)


def covers(spans: Spans, chat: str | None, seq: int | None) -> bool:
    return any(span.chat == chat and span.first <= (seq or 0) <= span.last for span in spans)


def overlapped_by(turns: Sequence[NumberedTurn], turn: NumberedTurn) -> NumberedTurn:
    """Returns the first turn that has to be undone with this one: a chat goes on while a turn waits for a child."""
    for other in reversed(turns[: turn.number]):
        if other.chat == turn.chat and (other.ended or 0) > turn.started:
            turn = other
    return turn


def without_turn(spans: Spans, turn: NumberedTurn, now: int) -> Spans:
    """Returns the spans that also undo this turn, and all that has followed it in its chat."""
    kept = (span for span in spans if span.chat != turn.chat or span.first < turn.started)
    return (*kept, ChatSpan(turn.chat, turn.started, now))


def as_of(rewinds: Sequence[Rewound], turn: NumberedTurn | None) -> Rewound:
    """Returns the rewind that was in force during a turn. None stands for the time before the first."""
    return next((one for one in reversed(rewinds) if turn and one.as_of < turn.queued), NEVER_REWOUND)


def since(turns: Sequence[NumberedTurn], rewinds: Sequence[Rewound], target: NumberedTurn | None, now: int) -> Spans:
    """Returns the spans of all that came after a turn. A turn in another chat is either whole in them, or not.

    If a rewind came next, going back to the turn takes that back exactly, so what lay between stays, such as a /new.
    """
    firsts = {turn.chat: turn.started for turn in reversed(turns) if not target or turn.number > target.number}
    if target and target.ended:
        next_turn = min(firsts.values(), default=now)
        left_at = next((one.as_of for one in rewinds if target.ended <= one.as_of < next_turn), target.ended)
        firsts[target.chat] = left_at + 1
    return tuple(ChatSpan(chat, first, now) for chat, first in sorted(firsts.items()))


def moved(turns: Sequence[NumberedTurn], old: Spans, new: Spans) -> tuple[list[NumberedTurn], list[NumberedTurn]]:
    """Returns the turns that going from the old spans to the new undoes, and those that it brings back."""
    changed = [turn for turn in turns if turn.is_in(old) != turn.is_in(new)]
    return [turn for turn in changed if turn.is_in(new)], [turn for turn in changed if turn.is_in(old)]


def summary(undone: Sequence[int], redone: Sequence[int], half: str | None) -> str:
    """Says what a rewind did, such as `undid the files of turn 3`."""
    of = f"the {half} of " if half else ""
    done = [f"{verb} {of}{_listed(numbers)}" for verb, numbers in (("undid", undone), ("redid", redone)) if numbers]
    return " and ".join(done) or "it was at that turn already"


def _listed(numbers: Sequence[int]) -> str:
    """Returns `turn 2`, `turns 2, 3` or `turns 2 to 9`."""
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"turns {numbers[0]} to {numbers[-1]}"
    return f"turn{'s' * (len(numbers) > 1)} {one_line(', '.join(map(str, numbers)), 100)}"
