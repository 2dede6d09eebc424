"""Short-lived processes of the supervisor's, each in a session of its own so that it can be ended with its children."""

import asyncio
import contextlib
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping, Sequence
from typing import IO

from roost.system.background import to_the_end

_DRAIN_S = 2.0  # a child that left the session may hold the pipes open for ever


async def start(
    argv: Sequence[str],
    environ: Mapping[str, str],
    *,
    cwd: str = "/",
    stdin: IO[bytes] | int = DEVNULL,
    stdout: int = PIPE,
    stderr: int = PIPE,
) -> Process:
    """Raises OSError. The caller must `end` it."""
    return await asyncio.create_subprocess_exec(
        *argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=environ, start_new_session=True
    )


async def end(process: Process) -> None:
    """Kills it and its children, unless it has exited."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await to_the_end(asyncio.wait_for(process.communicate(), _DRAIN_S))


async def run_module(
    name: str, arguments: Sequence[str], environ: Mapping[str, str], limit_s: float, given: bytes = b""
) -> bytes:
    """For a module of Roost's whose library the supervisor can do without."""
    return await run_program([sys.executable, "-P", "-m", name, *arguments], environ, limit_s, given)


async def run_program(argv: Sequence[str], environ: Mapping[str, str], limit_s: float, given: bytes = b"") -> bytes:
    """Its output, with `given` as its input. Raises OSError, with the last thing that it said."""
    process = await start(argv, environ, stdin=PIPE if given else DEVNULL)
    try:
        async with asyncio.timeout(limit_s):
            output, errors = await process.communicate(given or None)
    except TimeoutError:
        raise TimeoutError(f"the lookup took more than {limit_s:.0f} s") from None
    finally:
        await end(process)
    if process.returncode:
        raise OSError(errors.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {process.returncode}")
    return output
