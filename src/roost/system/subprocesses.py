"""Runs short-lived processes, each in a session of its own so that it can be killed with its children."""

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
    """Starts a process, which the caller must pass to `end`. Raises OSError."""
    return await asyncio.create_subprocess_exec(
        *argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=cwd, env=environ, start_new_session=True
    )


async def end(process: Process) -> None:
    """Kills the process and its children, unless it has exited."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(TimeoutError):
            await to_the_end(asyncio.wait_for(process.communicate(), _DRAIN_S))


async def run_module(
    name: str, arguments: Sequence[str], environ: Mapping[str, str], limit_s: float, stdin_data: bytes = b""
) -> bytes:
    """Runs a module of Roost's as a program, so that the supervisor need not load the libraries that it uses."""
    return await run_program([sys.executable, "-P", "-m", name, *arguments], environ, limit_s, stdin_data)


async def run_program(
    argv: Sequence[str], environ: Mapping[str, str], limit_s: float, stdin_data: bytes = b""
) -> bytes:
    """Runs a program and returns its output. If it fails, raises OSError with the last line of its stderr."""
    process = await start(argv, environ, stdin=PIPE if stdin_data else DEVNULL)
    try:
        async with asyncio.timeout(limit_s):
            output, errors = await process.communicate(stdin_data or None)
    except TimeoutError:
        raise TimeoutError(f"the lookup took more than {limit_s:.0f} s") from None
    finally:
        await end(process)
    if process.returncode:
        raise OSError(errors.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {process.returncode}")
    return output
