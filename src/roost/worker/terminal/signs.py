"""What has been heard about the current turn, from whichever source."""

import msgspec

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
    log_began: bool = False
    log_ended: bool = False

    def total_usage(self) -> Usage | None:
        return (
            Usage(*map(sum, zip(*map(msgspec.structs.astuple, self.usage.values()), strict=True)))
            if self.usage
            else None
        )
