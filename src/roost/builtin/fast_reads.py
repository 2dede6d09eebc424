"""A short cut for the commonest step: plain reads are made at once, and share one commit with the reply that asks.

They change nothing, so a crash before that commit only repeats the model call. Whatever is less than plain, or is slow,
or fails, is left to `calls`, which begins again as if nothing had been tried.
"""

import os

import msgspec

from roost.builtin.call_policy import parse
from roost.builtin.journal import Journal
from roost.core import approval
from roost.core.events import Call, EventData, ModelReplied, ToolFinished, ToolStarted
from roost.core.jobs import Job
from roost.core.names import new_id
from roost.core.tools import ListDir, ReadFile, arguments_of, hint

_PATIENCE_S = 0.25  # for all of them; the reply, which has been paid for, is not on disk meanwhile
_MOST_CALLS = 16
_READS = {ReadFile.name, ListDir.name}


async def glance(journal: Journal, reply: ModelReplied) -> list[EventData]:
    """The start and the result of each of the reply's calls, or nothing."""
    turn, spec = journal.turn, journal.turn.resolved.spec
    if not (0 < len(reply.calls) <= _MOST_CALLS and all(call.name in _READS for call in reply.calls)):
        return []
    if reply.stop in ("length", "refusal"):  # the calls of such a reply are never made
        return []
    # A secret may be locked, and could then not be masked.
    if spec.secrets or not (worker := turn.worker_at_hand()):
        return []
    try:
        started = [_start(journal, call, worker.incarnation) for call in reply.calls]
    except ValueError:
        return []
    # Not the calls' own ids, which would stand for other calls if the model had to be asked again.
    jobs = [
        Job(new_id("g"), turn.message_id, one.name, one.arguments, spec.dir or "", {}, _PATIENCE_S, kept=False)
        for one in started
    ]
    if not (results := await worker.try_briefly(jobs, _PATIENCE_S)):
        return []
    await journal.services.redactor.learn_project(turn.resolved)
    finished = []
    for call, start, result in zip(reply.calls, started, results, strict=True):
        output = journal.services.redactor.mask(result.output)
        if not result.ok or journal.progress.has_had(call, output):
            return []
        finished.append(ToolFinished(call.id, call.name, start.hint, True, output, seen=result.seen))
    return [*started, *finished]


def _start(journal: Journal, call: Call, incarnation: str) -> ToolStarted:
    """Raises ValueError. The path is taken to have no symlink in it; the worker refuses one that has."""
    spec, tool = journal.turn.resolved.spec, parse(call, journal.epoch)
    assert spec.dir and isinstance(tool, ReadFile | ListDir)
    if ".." in tool.path or tool.path.startswith("~") or not tool.path.isprintable():
        raise ValueError("its meaning depends on what is on disk")
    located = msgspec.structs.replace(tool, path=os.path.normpath(os.path.join(spec.dir, tool.path)))
    places = approval.Places(spec.dir, journal.services.home.path, isolated=spec.isolated)
    if approval.judge(located, mode=spec.approval, allow=(), places=places) != "allow":
        raise ValueError("it may need an approval")
    return ToolStarted(call.id, call.name, arguments_of(located), hint(tool), incarnation)
