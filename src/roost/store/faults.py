"""Named fault points, for tests of recovery.

With ROOST_PAUSE_AT=after:tool.started:2, the supervisor stops itself with SIGSTOP just after it commits its second
`tool.started`. The test can then kill it, or a worker, at exactly that point. The other side of a commit is `before`.
"""

import os
import signal
import threading
from collections.abc import Iterable

from roost.store.rows import EventRow


class FaultPoints:
    """Named fault points, for tests of recovery.

    With ROOST_PAUSE_AT=after:tool.started:2, the supervisor stops itself with SIGSTOP just after it commits its second
    `tool.started`. The test can then kill it, or a worker, at exactly that point. The other side is `before`.
    """

    def __init__(self) -> None:
        self._point, _, count = os.environ.get("ROOST_PAUSE_AT", "").rpartition(":")
        self._remaining = int(count) if count.isdigit() else 0

    def reach(self, side: str, events: Iterable[EventRow]) -> None:
        if not self._remaining:
            return
        for event in events:
            if f"{side}:{event.type}" == self._point:
                self._remaining -= 1
                if self._remaining == 0:
                    # Sent to this thread, so that it runs no further before the process stops.
                    signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)
