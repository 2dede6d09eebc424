"""Prepares a `message` call that has files. Each is judged as a read, and comes through the agent's worker.

Nothing is logged until the copies are on disk, so after a crash the call simply starts again.
"""

import asyncio
import contextlib
import os
from typing import NamedTuple

from roost.builtin.journal import Journal
from roost.builtin.judging import resolved_path, verdict_on
from roost.core import approval, limits
from roost.core.driver import Turn, WorkerGone
from roost.core.environ import KEY_MASK
from roost.core.errors import RoostError
from roost.core.events import Call, EventData, MessageTold, MessageWarned, RequestOpened
from roost.core.jobs import LOAD_JOB, Job
from roost.core.names import new_id
from roost.core.text import printable
from roost.core.tools import Message, ReadFile
from roost.credentials.masking import mask_warnings
from roost.home.agent.attachments import store_masked

_ATTEMPTS = 3


class Sending(NamedTuple):
    """The result of the call, and the events to commit with it."""

    ok: bool
    output: str
    events: tuple[EventData, ...] = ()


async def prepare_files(call: Call, tool: Message, journal: Journal) -> Sending | RequestOpened:
    """Sends all of the files or none."""
    try:
        if all(offered.name != ReadFile.name for offered in journal.epoch.tools):
            raise ValueError("you may not read files, since you do not have read_file.")
        limits.check_message_size(len(tool.text.encode(errors="replace")))
        paths = await asyncio.to_thread(lambda: list(dict.fromkeys(resolved_path(p, journal) for p in tool.files)))
        return await _request_for(call, paths, journal) or await _store(tool.text, paths, journal)
    except (ValueError, RoostError) as error:
        if isinstance(error, RoostError) and not error.is_bad_input:
            raise
        return Sending(False, f"Nothing was sent: {error}")


async def _request_for(call: Call, paths: list[str], journal: Journal) -> RequestOpened | None:
    """One request names every file that needs approval, and covers those only: a symlink may have changed since."""
    reads = [read for read in map(ReadFile, paths) if await verdict_on(read, journal) != "allow"]
    lines = [f"Send you the file {path if path.isprintable() else repr(path)}" for path in (r.path for r in reads)]
    asked = journal.progress.asked.get(call.id)
    decision = journal.progress.decided.get(asked.request) if asked else None
    approved = asked.text.split("\n") if asked and decision and decision.outcome == "approved" else []
    if set(lines) <= set(approved):
        return None
    pattern = approval.exact_pattern(reads[0]) if len(reads) == 1 else None
    return RequestOpened(new_id("r"), "approval", "\n".join(lines), call.id, call.name, pattern)


async def _store(text: str, paths: list[str], journal: Journal) -> Sending:
    redactor = journal.services.redactor
    await journal.turn.environment()  # a locked secret could not be masked
    contents = await _load(paths, journal.turn)
    await redactor.learn_project(journal.turn.resolved)
    attachments, warnings = [], []
    for path, data in zip(paths, contents, strict=True):
        name = redactor.mask(os.path.basename(path))
        stored, is_changed = await asyncio.to_thread(store_masked, journal.files.outputs, name, data, redactor.mask)
        attachments.append(stored)
        if is_changed:
            warnings += mask_warnings(f"the copy of {printable(name)} that was sent", KEY_MASK)
    told = MessageTold(redactor.mask(text), tuple(attachments))
    events = (told, MessageWarned(tuple(warnings))) if warnings else (told,)
    return Sending(True, "\n".join(["Sent. Do not repeat it.", *warnings]), events)


async def _load(paths: list[str], turn: Turn) -> tuple[bytes, ...]:
    for _ in range(_ATTEMPTS):
        worker = await turn.worker()
        job = Job(new_id("g"), turn.message_id, LOAD_JOB, {"paths": paths}, "/", {}, limits.FILE_TOOL_S, kept=False)
        with contextlib.suppress(WorkerGone):
            result = await worker.run(job)
            worker.acknowledge(job.id)
            if not result.ok:
                raise ValueError(result.output)
            limits.check_attachments([len(data) for data in result.files])  # an isolated worker is not trusted
            return result.files
    raise ValueError("the worker kept ending while it read the files.")
