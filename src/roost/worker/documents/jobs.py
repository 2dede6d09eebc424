"""Runs read_file on a document or a picture."""

import asyncio
import contextlib
import io
import os
import signal
import sys
from subprocess import DEVNULL
from tempfile import TemporaryFile
from typing import BinaryIO

from roost.core import environ, limits
from roost.core.jobs import Job, Result, Seen
from roost.core.text import encodable
from roost.core.tools import ReadFile
from roost.system.clock import awake_timeout
from roost.worker import reading
from roost.worker.children import Children
from roost.worker.documents import Converted, decode, too_much
from roost.worker.textfile import ToolError, open_regular, version_of

_REMEMBERED = 3

# In the shared worker, these are for all of its agents together.
_conversions = asyncio.Semaphore(limits.CONVERSIONS_AT_ONCE)
_texts: dict[tuple[str, str], bytes] = {}  # of the documents that were read last, by path and version


async def read_converted(call: ReadFile, job: Job, outputs: str, children: Children) -> Result:
    if not job.kept:
        raise ToolError("This is no quick read.")  # the supervisor then makes it in the ordinary way
    version = await asyncio.to_thread(version_of, call.path)
    seen, key = Seen(encodable(call.path), version, whole=False), (call.path, version)
    if (text := _texts.pop(key, None)) is None:
        try:
            async with awake_timeout(job.timeout), _conversions:
                with await asyncio.to_thread(open_regular, call.path) as file:
                    converted = await _convert(file, job, outputs, children)
        except TimeoutError:
            converted = Converted(problem=too_much(f"it was not converted within {job.timeout:g} s"))
        if converted.problem:
            raise ToolError(f"{call.path} {converted.problem}")
        if converted.picture:
            return Result(job.id, True, converted.text, images=(converted.picture,), seen=seen)
        text = converted.text.encode()
    _texts[key] = text
    if len(_texts) > _REMEMBERED:
        del _texts[next(iter(_texts))]
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8")
    page, _ = await asyncio.to_thread(reading.page_of, lines, call, job.timeout, f"{len(text):,} bytes of text")
    return Result(job.id, True, encodable(page), seen=seen)


async def _convert(file: BinaryIO, job: Job, outputs: str, children: Children) -> Converted:
    if os.fstat(file.fileno()).st_size > limits.DOCUMENT_BYTES:
        return Converted(problem=too_much(f"it is over {limits.in_units(limits.DOCUMENT_BYTES)}"))
    argv = [sys.executable, "-P", "-m", "roost.worker.documents", str(job.timeout)]
    with TemporaryFile(dir=outputs) as answer:  # it has no name, since the text may hold a key
        streams = file.fileno(), answer.fileno(), DEVNULL
        pid, exited = children.spawn(argv, "/", environ.for_helper(job.env, os.environ), streams)
        try:
            await asyncio.wait([exited])
        finally:
            if not exited.done():
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
                await asyncio.wait([exited])
        answer.seek(0)
        return await asyncio.to_thread(lambda: decode(answer.read()))
