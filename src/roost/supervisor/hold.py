from typing import NamedTuple

from roost.core.state import Reason


class Hold(NamedTuple):
    """What keeps a message from moving. With no reason, it is nothing that would make its agent `blocked`."""

    reason: Reason | None
    waiting_on: str
