"""Applies the approval rules to a call, with what a turn knows of its agent."""

import os

from roost.builtin.journal import Journal
from roost.core import approval
from roost.core.environ import with_home
from roost.core.names import MAIN_CHAT
from roost.core.tools import FileTool, Tool
from roost.home.agent.instructions import NAMES as INSTRUCTIONS
from roost.home.agent.workspace_files import HEARTBEAT, SOUL, USER


def resolved_path(path: str, journal: Journal) -> str:
    """Returns the path that is judged, and then used. Blocks, and raises ValueError."""
    resolved = journal.turn.resolved
    if resolved.spec.isolated:  # its symlinks mean something else on the host, so they must not be followed
        return os.path.join(resolved.spec.dir or "", with_home(path, journal.files.home))
    path = with_home(path, resolved.environ.get("HOME", "~"))
    real = os.path.realpath(os.path.join(resolved.spec.dir or "", path))
    real.encode()  # raises ValueError for a name that the log could not hold
    return real


async def verdict_on(tool: Tool, journal: Journal) -> approval.Verdict:
    """The path of a file tool must already be resolved."""
    resolved = journal.turn.resolved
    home = resolved.environ.get("HOME", "~")
    allow = (approval.expand_home(each, home) for each in (*resolved.spec.allow, *journal.progress.always_allowed))
    places, outputs = await journal.places(), journal.files.outputs
    is_a_guest = resolved.spec.memory_of(journal.turn.chat.name) != MAIN_CHAT
    if is_a_guest and isinstance(tool, FileTool) and tool.path == outputs:
        # That folder has the attachments and long results of all chats. Each knows the names of only its own.
        places = places._replace(readable=[place for place in places.readable if place != outputs])
    if is_a_guest:  # what is in these reaches the owner's chats too
        shared = (SOUL, USER, HEARTBEAT, "skills", *INSTRUCTIONS)
        places = places._replace(guarded=[*places.guarded, *(f"{places.workspace}/{name}" for name in shared)])
    return approval.judge(tool, mode=resolved.spec.approval, allow=allow, places=places)
