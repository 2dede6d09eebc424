"""The signals about a terminal's current turn."""

import msgspec
from msgspec.structs import astuple

from roost.core.events import UsageReported
from roost.core.models import Usage
from roost.core.state import State
from roost.worker.hosting.failure import Failure


class TurnSignals(msgspec.Struct):
    """What hooks, the log, OSC 7501 and `roost report` have said about the current turn."""

    submitted: bool = False
    worked: bool = False
    finished: bool = False  # the proof that `ok` needs
    interrupted: bool = False
    went_idle: bool = False  # it says that it has stopped, but not that it has finished
    acted: bool = False  # it has used a tool, so a model call has been answered
    announced_failure: Failure | None = None  # by OSC 7501, which does not say what failed
    hooked_failure: Failure | None = None
    logged_failure: Failure | None = None  # it stands whatever a hook says
    reply: str | None = None
    reply_before: str = ""  # the pieces that the limit of output tokens cut off, and that `reply` continues
    background: list[str] = []  # tasks that the turn started, and that are still running
    usage: dict[str, Usage] = {}  # by model call, since logs repeat themselves
    unreported: list[UsageReported] = []
    model: str | None = None  # for a log that names it once in a turn
    log_began: bool = False
    log_ended: bool = False

    @property
    def failure(self) -> Failure | None:
        return self.logged_failure or self.hooked_failure or self.announced_failure

    def begin_logged_turn(self) -> State:
        """Record that the CLI's log shows the start of a turn, and return the resulting state."""
        self.log_began, self.log_ended, self.submitted = True, False, True
        self.logged_failure, self.reply_before = None, ""
        return "working"

    def end_logged_turn(self, *, interrupted: bool = False, failure: Failure | None = None) -> State:
        """Record that the CLI's log shows the end of a turn, and return the resulting state."""
        if self.log_began:  # otherwise this is the late end of an earlier turn
            self.log_ended = True
            self.interrupted |= interrupted
            self.logged_failure = failure or self.logged_failure
            self.finished |= not (interrupted or self.logged_failure)
        return "idle" if interrupted else "done"

    def count(self, call: str, model: object, usage: Usage) -> None:
        """Record a model call's usage so far, and queue for reporting whatever is new in it."""
        before = self.usage.get(call, Usage(0, 0))
        more = [max(0, new - old) for new, old in zip(astuple(usage), astuple(before), strict=True)]
        self.usage[call] = Usage(*map(max, astuple(usage), astuple(before)))
        if any(more):
            self.unreported.append(UsageReported(model if isinstance(model, str) else None, Usage(*more)))
