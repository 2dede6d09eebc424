"""Runs a process that speaks JSON-RPC over its pipes, for ACP agents, MCP servers and Python tools."""

import asyncio
import contextlib
import json
import os
import re
from typing import Any

from roost.core import limits
from roost.core.names import new_id
from roost.core.text import printable
from roost.worker.children import Children
from roost.worker.tags import JOB_TAG
from roost.worker.tree import end_tree

_MAX_STRAY_LINES = 10_000  # in a row; a few are only a banner or a log
_TAIL_BYTES = 2 * limits.KIB
_TAIL_LINES = 12
_LAST_OUTPUT_S = 1.0
_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Program:
    """A child process and its message transport. Unlike the SDKs' own transports, it limits the length of a line."""

    def __init__(self, argv: list[str], cwd: str, env: dict[str, str], children: Children, protocol: str) -> None:
        """Start the process. Raises OSError or ValueError if it cannot be started."""
        self.name = os.path.basename(argv[0])
        self._protocol = protocol
        self._tag = new_id("p")
        self._tail = _Tail()
        self._reader = asyncio.StreamReader(limit=limits.PROGRAM_LINE_BYTES)
        self._output_closed = asyncio.get_running_loop().create_future()
        self._abort_reason: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._pipes: list[asyncio.BaseTransport] = []
        its_input, self._input = os.pipe()
        self._output, its_output = os.pipe()
        self._errors, its_errors = os.pipe()
        theirs = its_input, its_output, its_errors
        try:
            self.pid, self._exited = children.spawn(argv, cwd, env | {JOB_TAG: self._tag}, theirs)
        except (OSError, ValueError):
            _close(self._input, self._output, self._errors)
            raise
        finally:
            _close(*theirs)

    async def connect(self) -> None:
        loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(self._reader)
        self._writer, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(self._input, "wb", 0))
        output, _ = await loop.connect_read_pipe(lambda: protocol, os.fdopen(self._output, "rb", 0))
        errors, _ = await loop.connect_read_pipe(lambda: self._tail, os.fdopen(self._errors, "rb", 0))
        self._pipes = [output, errors]

    def abort(self, why: str) -> None:
        """Make `ended` kill the process. `why` completes a sentence that begins with its name."""
        if not self._abort_reason.done():
            self._abort_reason.set_result(f"{self.name} {why}")

    async def ended(self) -> str:
        """Wait until the process and all that it started are gone, and return why, with its last output."""
        await asyncio.wait([self._exited, self._output_closed, self._abort_reason], return_when=asyncio.FIRST_COMPLETED)
        if not self._abort_reason.done():
            await asyncio.wait([self._exited, self._output_closed, self._tail.closed], timeout=_LAST_OUTPUT_S)
        if self._abort_reason.done():
            why = self._abort_reason.result()
        elif self._exited.done():
            why = describe_exit(self.name, self._exited.result())
        else:
            why = f"{self.name} closed its output"
        # An adapter's engine would otherwise go on working with nobody to watch it.
        await asyncio.to_thread(end_tree, JOB_TAG, self._tag, leader=self.pid)
        if not self._writer.is_closing():
            self._writer.abort()
        for pipe in self._pipes:
            pipe.close()
        return f"{why}; its last output:\n{tail}" if (tail := self._tail.text()) else why

    async def send(self, message: dict[str, Any]) -> None:
        if self._writer.get_write_buffer_size() > limits.PROGRAM_LINE_BYTES:
            self.abort("does not read its input")
        elif not self._writer.is_closing():  # if it is, the end of the output says more than an error here would
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        await asyncio.sleep(0)  # the last message is handled first, so that a flood cannot pile up as tasks
        try:
            for _ in range(_MAX_STRAY_LINES):
                if self._abort_reason.done() or not (line := await self._reader.readline()):
                    break
                if message := _parse(line):
                    return message
                self._tail.data_received(line)
            else:
                self.abort(f"floods its output with lines that are not {self._protocol}; check that it speaks that")
        except ValueError:
            self.abort(f"wrote a line of over {limits.PROGRAM_LINE_BYTES // limits.MIB} MiB")
        await self.close()
        return None

    async def close(self) -> None:
        if not self._output_closed.done():
            self._output_closed.set_result(None)


class _Tail(asyncio.Protocol):
    """Keeps the end of a program's standard error, and of whatever else it wrote that was not JSON-RPC."""

    def __init__(self) -> None:
        self.closed = asyncio.get_running_loop().create_future()
        self._data = b""

    def data_received(self, data: bytes) -> None:
        self._data = (self._data + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def text(self) -> str:
        lines = [line for line in _STYLE.sub("", self._data.decode(errors="replace")).splitlines() if line.strip()]
        if len(self._data) == _TAIL_BYTES and len(lines) > 1:
            del lines[0]  # half of a key would not be recognised and masked
        return printable("\n".join(lines[-_TAIL_LINES:]))


def describe_exit(program: str, code: int) -> str:
    return f"{program} was killed by signal {-code}" if code < 0 else f"{program} exited with code {code}"


def describe_failure_to_start(program: str, directory: str, error: OSError | ValueError) -> str:
    if isinstance(error, FileNotFoundError) and error.filename != directory:
        return f"cannot start {program}: it was not found on the agent's PATH; install it, or give its full path"
    return f"cannot start {program} in {directory}: {getattr(error, 'strerror', error)}"


def _parse(line: bytes) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, RecursionError):
        message = json.loads(text := line.decode(errors="replace"))
        if _SURROGATE.search(text):  # JavaScript cuts strings between the halves of a pair, which UTF-8 cannot hold
            halves = json.dumps(message, ensure_ascii=False).encode("utf-16", "surrogatepass")
            message = json.loads(halves.decode("utf-16", "replace"))
        if isinstance(message, dict) and "jsonrpc" in message:
            return message
    return None


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
