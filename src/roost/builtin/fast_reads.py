"""Runs a reply's simple reads at once, so that they share one commit with the reply. This is the commonest step.

Reads change nothing, so a crash before that commit only repeats the model call. Anything that is not simple, is slow
or fails is left to `calls`, which starts over as if nothing had been tried.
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

_TIMEOUT_S = 0.25  # for all of them; the reply, which has been paid for, is not on disk meanwhile
_MAX_CALLS = 16
_READS = {ReadFile.name, ListDir.name}


async def try_fast_reads(journal: Journal, reply: ModelReplied) -> list[EventData]:
    """Returns the start and result events of all the reply's calls, or nothing."""
    turn, spec = journal.turn, journal.turn.resolved.spec
    if not (0 < len(reply.calls) <= _MAX_CALLS and all(call.name in _READS for call in reply.calls)):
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
        Job(new_id("g"), turn.message_id, event.name, event.arguments, spec.dir or "", {}, _TIMEOUT_S, kept=False)
        for event in started
    ]
    if not (results := await worker.try_briefly(jobs, _TIMEOUT_S)):
        return []
    await journal.services.redactor.learn_project(turn.resolved)
    finished = []
    for call, start, result in zip(reply.calls, started, results, strict=True):
        output = journal.services.redactor.mask(result.output)
        if not result.ok or journal.progress.is_repeat(call, output):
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
