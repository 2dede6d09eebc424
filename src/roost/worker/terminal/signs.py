"""What has been heard about the current turn, from whichever source."""

import msgspec
from msgspec.structs import astuple

from roost.core.events import UsageReported
from roost.core.models import Usage


class Signs(msgspec.Struct):
    submitted: bool = False
    worked: bool = False
    finished: bool = False  # the proof that `ok` needs
    interrupted: bool = False
    went_idle: bool = False  # it says that it has stopped, but not that it has finished
    failure: str | None = None
    reply: str | None = None
    background: list[str] = []  # tasks that the turn started, and that are still running
    usage: dict[str, Usage] = {}  # by model call, since logs repeat themselves
    unreported: list[UsageReported] = []
    model: str | None = None  # for a log that names it once in a turn
    log_began: bool = False
    log_ended: bool = False

    def count(self, call: str, model: object, usage: Usage) -> None:
        before = self.usage.get(call, Usage(0, 0))
        more = [max(0, new - old) for new, old in zip(astuple(usage), astuple(before), strict=True)]
        self.usage[call] = Usage(*map(max, astuple(usage), astuple(before)))
        if any(more):
            self.unreported.append(UsageReported(model if isinstance(model, str) else None, Usage(*more)))
