"""Short-lived processes: a credential plug-in, or a module of Roost's whose library the supervisor can do without."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Mapping, Sequence


async def run_module(
    name: str, arguments: Sequence[str], environ: Mapping[str, str], limit_s: float, given: bytes = b""
) -> bytes:
    return await run_program([sys.executable, "-P", "-m", name, *arguments], environ, limit_s, given)


async def run_program(argv: Sequence[str], environ: Mapping[str, str], limit_s: float, given: bytes = b"") -> bytes:
    """Its output, with `given` as its input. Raises OSError, with the last thing that it said."""
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=asyncio.subprocess.PIPE if given else asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd="/",
        env=environ,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(limit_s):
            output, errors = await process.communicate(given or None)
    except TimeoutError:
        raise TimeoutError(f"the lookup took more than {limit_s:.0f} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()
    if process.returncode:
        raise OSError(errors.decode(errors="replace").strip().rpartition("\n")[2] or f"exit {process.returncode}")
    return output
