"""The stretches in which a message could not work: suspensions, and its own waits for the model."""

import math
from collections import defaultdict

_GOING_ON = ("message.resumed", "turn.followed_up", "message.ended")


class Standstills:
    def __init__(self, suspensions):
        self._suspensions = [tuple(map(float, times.split())) for times in suspensions]
        self._waits = defaultdict(list)  # by message

    def follow(self, event):
        waits = self._waits[event.message]
        if event.type in _GOING_ON and waits:
            waits[-1] = waits[-1][0], min(waits[-1][1], event.time)
        elif event.type == "model.retried":
            waits.append((event.time, event.time + event.data["delay"]))
        elif event.type == "message.blocked" and event.data.get("cause"):
            waits.append((event.time, math.inf))

    def left_of(self, since, until, message=None):
        """The seconds between two times, less the suspensions and the waits of this message."""
        left = 0.0
        for start, end in sorted([*self._suspensions, *self._waits[message], (until, math.inf)]):
            left += max(0.0, min(start, until) - since)
            since = max(since, end)
        return left
