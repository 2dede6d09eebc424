"""Trims tracebacks to the frames that matter to the author of a Python agent."""

import os
import sysconfig
import traceback
from collections.abc import Iterable

import roost
from roost.core import limits
from roost.core.events import AgentRaised
from roost.core.text import clipped, encodable

_OURS = (os.path.dirname(roost.__file__) + "/worker/", "<frozen ")
_TEXT_CHARS = 2000


def own_frames(stack: Iterable[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Return the frames that are neither Roost's nor the standard library's."""
    library = sysconfig.get_path("stdlib")
    return [
        frame
        for frame in stack
        if not frame.filename.startswith(_OURS)
        and (not frame.filename.startswith(library) or "-packages/" in frame.filename)
    ]


def raised(method: str, error: BaseException) -> AgentRaised:
    """Build the event for an exception that one of the agent's methods raised."""
    described = traceback.TracebackException.from_exception(error)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(_OURS)]
    kind = type(error)
    module = kind.__module__.partition(".")[2] if kind.__module__.startswith("_roost_") else kind.__module__
    name = f"{module}.{kind.__qualname__}".removeprefix("builtins.")
    whole = clipped("".join(described.format()), 2 * limits.RESULT_EDGE_BYTES)
    return AgentRaised(method, name, encodable(clipped(str(described), _TEXT_CHARS)), encodable(whole))
