"""What the supervisor and `roost mcp` say to each other."""

from typing import Literal

import msgspec

from roost.core.views import Receipt

Action = Literal["stop", "start", "cancel", "retry"]


class Dispatch(msgspec.Struct, frozen=True):
    """A caller's message has been accepted."""

    receipt: Receipt
    runtime: str
    network: bool
    notices: list[str]
