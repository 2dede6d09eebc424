"""A chat, rebuilt from its events. The loop keeps no other state, which is why recovery needs no code of its own."""

from collections.abc import Sequence

import msgspec

from roost.core import events as e
from roost.providers.wire import Answer, Answered, Entry, Replied, Said

KINDS = (
    e.EpochStarted,
    e.MessageStarted,
    e.ModelReplied,
    e.ToolStarted,
    e.ToolFinished,
    e.RequestOpened,
    e.RequestClosed,
)
INTERRUPTED = "This call was interrupted and may have taken effect, in whole or in part. Check before you repeat it."
_NEVER_RAN = "This call did not run, because the turn ended first."
_SAID_NOTHING = "[My reply was empty.]"
_NUDGE = "[Your reply was empty. Go on with the task, or say what you did and what is left.]"

_Outcome = tuple[str, str, str]  # a tool, its arguments and what came of them


class Progress:
    """How far the current turn has come."""

    def __init__(self) -> None:
        self.steps = 0
        self.empty_replies = 0
        self.reply: e.ModelReplied | None = None
        self.last_text: str | None = None
        self.pending: dict[str, e.Call] = {}  # the last reply's calls that have no result yet
        self.started: dict[str, e.ToolStarted] = {}
        self.finished: dict[str, e.ToolFinished] = {}
        self.asked: dict[str, e.RequestOpened] = {}  # by call
        self.decided: dict[str, e.RequestClosed] = {}  # by request
        self.always_allowed: list[str] = []
        self._seen: set[_Outcome] = set()
        self._steps_with: dict[_Outcome, set[int]] = {}  # since the last outcome that was new

    def repeats(self, call: e.Call, output: str) -> int:
        """In how many steps, this one included, the call has had this result with nothing new in between."""
        return len(self._steps_with.get(_outcome(call, output), set()) | {self.steps})

    @property
    def most_repeats(self) -> int:
        return max(map(len, self._steps_with.values()), default=0)

    def apply(self, fact: e.Fact) -> None:
        match fact:
            case e.ModelReplied():
                self.steps += 1
                self.empty_replies += _is_empty(fact)
                self.reply = fact
                self.last_text = fact.text or self.last_text
                self.pending = {call.id: call for call in fact.calls}
                self.started, self.finished = {}, {}
            case e.ToolStarted():
                self.started[fact.call] = fact
            case e.ToolFinished():
                self.finished[fact.call] = fact
                outcome = _outcome(self.pending.pop(fact.call), fact.output)
                if outcome not in self._seen:
                    self._seen.add(outcome)
                    self._steps_with.clear()
                self._steps_with.setdefault(outcome, set()).add(self.steps)
            case e.RequestOpened():
                self.asked[fact.call] = fact
            case e.RequestClosed():
                self.decided[fact.request] = fact
                if fact.always:
                    asked = (opened for opened in self.asked.values() if opened.request == fact.request)
                    self.always_allowed += [opened.pattern for opened in asked if opened.pattern]

    def answers(self) -> Answered:
        """One for every call of the last reply, finished or not: servers refuse a call with no result."""
        assert self.reply
        return Answered([self._answer(call) for call in self.reply.calls])

    def _answer(self, call: e.Call) -> Answer:
        if result := self.finished.get(call.id):
            text = result.output if result.output.strip() else "[No output]"
            return Answer(call.wire_id, f"{text}\n\n{result.note}" if result.note else text, result.ok)
        return Answer(call.wire_id, INTERRUPTED if call.id in self.started else _NEVER_RAN, False)


def _is_empty(reply: e.ModelReplied) -> bool:
    return reply.stop == "end" and not (reply.text or reply.calls)


def _outcome(call: e.Call, output: str) -> _Outcome:
    return call.name, call.arguments, output.replace(call.id, "")  # a long result names its own file


class Conversation:
    def __init__(self) -> None:
        self.entries: list[Entry] = []  # what the model sees; within an epoch it only grows
        self.epoch: e.EpochStarted | None = None
        self.turn = Progress()
        self._epoch_begins = 0

    def apply(self, fact: e.Fact) -> None:
        self.turn.apply(fact)
        match fact:
            case e.MessageStarted(text):
                self._close_turn()
                self.turn = Progress()
                self.entries.append(Said(text))
            case e.ModelReplied() if fact.text or fact.calls:
                self.entries.append(Replied(fact.text, fact.calls, fact.opaque))
            case e.ModelReplied() if _is_empty(fact) and self.turn.empty_replies == 1:
                self._end_on_a_reply(_SAID_NOTHING)
                self.entries.append(Said(_NUDGE))
            case e.ToolFinished() if not self.turn.pending:
                self.entries.append(self.turn.answers())
            case e.EpochStarted():
                self._leave_epoch()
                self.epoch = fact

    def _close_turn(self) -> None:
        if self.turn.pending:
            self.entries.append(self.turn.answers())
        self._end_on_a_reply("[This turn was cancelled or cut short before I replied.]")

    def _end_on_a_reply(self, stand_in: str) -> None:
        """Tells the model what happened, and keeps the roles alternating, which some chat templates demand."""
        if self.entries and not isinstance(self.entries[-1], Replied):
            self.entries.append(Replied(stand_in))

    def _leave_epoch(self) -> None:
        """Signed reasoning is bound to the old prefix, and the provider's ids may not suit the next provider."""
        ids: list[str] = []
        for index in range(self._epoch_begins, len(self.entries)):
            match self.entries[index]:
                case Replied(text, calls):
                    ids = [call.id for call in calls]
                    self.entries[index] = Replied(text, _with_own_ids(calls))
                case Answered(answers):
                    paired = zip(ids, answers, strict=True)
                    self.entries[index] = Answered([Answer(new_id, old.text, old.ok) for new_id, old in paired])
        self._epoch_begins = len(self.entries)
        if self.turn.pending and (reply := self.turn.reply):  # its answers are still to come, and must match
            self.turn.reply = msgspec.structs.replace(reply, calls=_with_own_ids(reply.calls))
            self._epoch_begins -= 1


def _with_own_ids(calls: Sequence[e.Call]) -> tuple[e.Call, ...]:
    return tuple(msgspec.structs.replace(call, wire_id=call.id) for call in calls)
