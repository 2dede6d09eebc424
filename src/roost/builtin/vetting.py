"""What is to be done about a call that has not started: run it, ask a person, or answer it on the spot."""

import asyncio
import os
from typing import NamedTuple

import msgspec

from roost.builtin.journal import Journal
from roost.core import approval
from roost.core.environ import KEY_MASK, with_home
from roost.core.errors import suggest
from roost.core.events import Call, EpochStarted, RequestOpened
from roost.core.names import new_id
from roost.core.text import one_line
from roost.core.tools import (
    AskUser,
    EditFile,
    Exec,
    FileTool,
    Glob,
    Grep,
    Tool,
    WebFetch,
    WebSearch,
    WriteFile,
    arguments_of,
    hint,
    name_of,
    parse_call,
)

_CUT = "Not run: your reply hit the output limit, so this call may be incomplete. Send less at once."
_MASKED = (
    f"Not run: this call held a key or secret, and with {KEY_MASK} in its place it would do something else. "
    "Use the variable that holds it, or leave it out."
)


class Cleared(NamedTuple):
    call: Call
    tool: Tool  # with its path resolved
    hint: str


class Settled(NamedTuple):
    call: Call
    hint: str
    ok: bool
    output: str


async def vet(call: Call, journal: Journal) -> Cleared | Settled | RequestOpened:
    progress, spec = journal.progress, journal.turn.setup.spec
    assert progress.reply and spec.dir
    try:
        if progress.reply.stop == "length":
            raise ValueError(_CUT)
        tool = parse(call, journal.epoch)
        if call.masked and tool.effect in ("write", "run"):
            raise ValueError(_MASKED)
        shown = hint(tool)
        if isinstance(tool, FileTool):
            tool = msgspec.structs.replace(tool, path=await asyncio.to_thread(_resolve, tool.path, journal))
    except ValueError as error:
        return Settled(call, f"{one_line(call.name, 64)}(…)", False, str(error))

    asked = progress.asked.get(call.id)
    decision = progress.decided.get(asked.request) if asked else None
    if decision and decision.outcome == "denied":
        remark = f" They said: {decision.answer}" if decision.answer else ""
        return Settled(call, shown, False, f"The user denied this call.{remark}")
    if isinstance(tool, AskUser):
        if decision:
            return Settled(call, shown, True, decision.answer or "")
        return RequestOpened(new_id("r"), "question", tool.question, call.id, tool.name)

    home = journal.turn.setup.environ.get("HOME", "~")
    allow = (approval.at_home(pattern, home) for pattern in (*spec.allow, *progress.always_allowed))
    verdict = approval.judge(tool, mode=spec.approval, allow=allow, places=await journal.places())
    if verdict == "refuse":
        return Settled(call, shown, False, "This agent is read-only.")
    # An approval is for the place that the person was shown. A symlink may have been changed since.
    if verdict == "allow" or (decision and asked and asked.pattern == approval.exact_pattern(tool)):
        return Cleared(call, tool, shown)
    return RequestOpened(new_id("r"), "approval", _describe(tool), call.id, call.name, approval.exact_pattern(tool))


def parse(call: Call, epoch: EpochStarted) -> Tool:
    """Raises ValueError, with what to tell the model."""
    if call.name not in (offered := [tool.name for tool in epoch.tools]):
        advice = suggest(call.name, offered, f"you have {', '.join(offered) or 'none'}.")
        raise ValueError(f"There is no tool {call.name[:64]!r}; {advice}")
    try:
        return parse_call(call.name, call.arguments)
    except ValueError as error:
        raise ValueError(f"Invalid arguments for {call.name}: {str(error)[:1000]}") from None


def _resolve(path: str, journal: Journal) -> str:
    setup = journal.turn.setup
    if setup.spec.isolated:  # its symlinks mean something else out here, and are not ours to follow
        return os.path.join(setup.spec.dir or "", with_home(path, journal.files.home))
    path = with_home(path, setup.environ.get("HOME", "~"))
    resolved = os.path.realpath(os.path.join(setup.spec.dir or "", path))
    resolved.encode()  # raises ValueError for a name that the log could not hold
    return resolved


def _describe(tool: Tool) -> str:
    """All that a person needs in order to decide: the exact command, or the real path and the change."""
    match tool:
        case Exec(command):
            return command
        case WriteFile(path, content):
            return f"write_file {path}\n{_marked('+', content)}"
        case EditFile(path, old, new, everywhere):
            return f"edit_file {path}{' (every match)' * everywhere}\n{_marked('-', old)}\n{_marked('+', new)}"
        case Grep(pattern, path) | Glob(pattern, path):
            return f"{tool.name} {pattern!r} in {path}"
        case WebFetch(subject) | WebSearch(subject):
            return f"{tool.name} {subject}"
    if isinstance(tool, FileTool):
        return f"{tool.name} {tool.path}"
    return f"{name_of(tool)} {msgspec.json.format(msgspec.json.encode(arguments_of(tool))).decode()}"


def _marked(mark: str, text: str) -> str:
    return "\n".join(mark + line for line in text.removesuffix("\n").split("\n"))
