"""What `snapshot` and `restore` answer with."""

import msgspec

from roost.core.views import AgentInfo


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    file: str
    size: int  # in bytes
    notes: list[str]  # what was left out or masked


class Restored(msgspec.Struct, frozen=True, kw_only=True):
    agent: AgentInfo
    would_run: dict[str, list[str]]  # by kind, such as "check" or "queued"
    granted: dict[str, list[str]]
    notes: list[str]  # what did not come along
