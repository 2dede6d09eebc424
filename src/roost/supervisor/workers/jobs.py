"""Jobs that the supervisor itself creates, or cleans up after."""

import asyncio
import contextlib
import os

from roost.core.events import CommandFinished, CommandStarted, ModelReplied, ToolFinished, ToolStarted
from roost.core.jobs import Job, Result, output_file
from roost.core.tools import Exec
from roost.credentials.redactor import Redactor
from roost.home.layout import Home
from roost.store.queries import Queries
from roost.store.store import Store


def shell_job(job_id: str, owner: str, env: dict[str, str], command: str, directory: str, timeout: float) -> Job:
    return Job(job_id, owner, Exec.name, {"command": command}, directory, env, timeout)


async def masked_output(result: Result, redactor: Redactor, outputs: str) -> str:
    """Returns a job's output, redacted. If the output was stored in a file, that is redacted too."""
    if result.stored:
        with contextlib.suppress(OSError, ValueError):
            await asyncio.to_thread(redactor.mask_file, output_file(outputs, result.id))
    return redactor.mask(result.output)


async def discard_uncollected(home: Home, store: Store, message_id: str) -> None:
    """Deletes the long outputs that a message never collected, and so never redacted. Its jobs must be gone."""

    def uncollected(db: Queries) -> list[str]:
        if not (message := db.message(message_id)):
            return []
        match next(db.data_backwards(message, (CommandStarted, CommandFinished)), None):
            case CommandStarted(job=job):
                return [output_file(home.outputs(message.agent_id), job)]
        if message.kind_traits.runs_in_worker:
            return []
        started, finished = set(), set()
        for event in db.data_backwards(message, (ModelReplied, ToolStarted, ToolFinished)):
            match event:
                case ToolStarted(call):
                    started.add(call)
                case ToolFinished(call):
                    finished.add(call)
                case _:
                    break
        return [output_file(home.outputs(message.agent_id), call) for call in started - finished]

    for path in await store.read(uncollected):
        with contextlib.suppress(OSError):
            await asyncio.to_thread(os.unlink, path)
