"""What `snapshot` and `restore` answer with."""

import msgspec

from roost.core.views import AgentInfo


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    file: str


class Restored(msgspec.Struct, frozen=True, kw_only=True):
    agent: AgentInfo
