"""Tracks how far the current turn has come, from its events."""

from roost.core import events as e
from roost.core.quiet import says_nothing
from roost.core.tools import Delegate, GiveUp, Message, MessageChild, Spawn

_Outcome = tuple[str, str, str]  # a tool, its arguments and its output


class Progress:
    """The state of one turn: its last reply, its calls and approvals, and how often it has repeated itself."""

    def __init__(self, *, steps: int = 0, command: str | None = None, quiet: bool = False) -> None:
        self.steps = steps  # of the whole message, including its earlier turns
        self.command = command
        self.quiet = quiet
        self.stands_alone = True  # no other turn of its message comes before it, or is likely to follow
        self.empty_replies = 0
        self.gave_up = False
        self.reply: e.ModelReplied | None = None
        self.last_text: str | None = None
        self.models: set[str | None] = set()  # that have replied
        self.told: list[str] = []  # what it sent with the message tool
        self.told_last: str | None = None  # sent just before an empty reply, so it counts as the reply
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

    def is_repeat(self, call: e.Call, output: str) -> bool:
        """Whether the call has already had this result, with nothing new since."""
        return _outcome(call, output) in self._steps_with

    @property
    def max_repeats(self) -> int:
        return max(map(len, self._steps_with.values()), default=0)

    @property
    def needs_a_nudge(self) -> bool:
        is_first_empty = self.reply and _is_empty(self.reply) and self.empty_replies == 1
        return bool(is_first_empty and self.told_last is None and not self.quiet)

    @property
    def is_silent(self) -> bool:
        """Whether it is the whole of a quiet run that has ended with nothing said to the user."""
        reply = self.reply
        has_ended = self.stands_alone and reply and reply.stop == "end" and not reply.calls
        return bool(self.quiet and reply and has_ended and not self.told and says_nothing(reply.text))

    def is_waiting(self, call: e.Call) -> bool:
        """Whether a person has yet to decide on the call."""
        return call.id in self.asked and self.asked[call.id].request not in self.decided

    def apply(self, event: e.EventData) -> None:
        match event:
            case e.ModelReplied():
                only_told = self.finished and all(r.name == Message.name and r.ok for r in self.finished.values())
                self.told_last = self.told[-1] if only_told and _is_empty(event) else None
                self.steps += 1
                if _is_empty(event):
                    self.empty_replies += 1
                self.reply = event
                self.models.add(event.model)
                self.last_text = event.text or self.last_text
                self.pending = {call.id: call for call in event.calls}
                self.started, self.finished = {}, {}
            case e.MessageTold(text):
                self.told.append(text.strip())
            case e.FollowUpStarted(decided=decided):
                self.stands_alone = False
                if decided:
                    self.pending = {decided.call.id: decided.call}
                    self.apply(decided.opened)
                    self.apply(decided.closed)
            case e.MessageJoined():
                self.finished = {}
                self._steps_with.clear()
            case e.ToolStarted():
                self.started[event.call] = event
            case e.ToolFinished():
                self.finished[event.call] = event
                self.gave_up |= event.ok and event.name == GiveUp.name
                self.stands_alone &= event.name not in (Spawn.name, Delegate.name, MessageChild.name)
                outcome = _outcome(self.pending.pop(event.call), event.output)
                if outcome not in self._seen:
                    self._seen.add(outcome)
                    self._steps_with.clear()
                self._steps_with.setdefault(outcome, set()).add(self.steps)
            case e.RequestOpened():
                self.asked[event.call] = event
            case e.RequestClosed():
                self.decided[event.request] = event
                if event.always:
                    asked = (opened for opened in self.asked.values() if opened.request == event.request)
                    self.always_allowed += [opened.pattern for opened in asked if opened.pattern]


def _is_empty(reply: e.ModelReplied) -> bool:
    return reply.stop == "end" and not (reply.text or reply.calls)


def _outcome(call: e.Call, output: str) -> _Outcome:
    return call.name, call.arguments, output.replace(call.id, "")  # a long result names its own file
