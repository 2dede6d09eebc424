"""Runs git with limits on time and output, without prompts or hooks, and only in the given environment."""

import asyncio
import contextlib
import errno
import os
import shutil
import signal
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO, NamedTuple

from roost.core import limits, text
from roost.core.errors import RoostError
from roost.system import subprocesses
from roost.system.background import to_the_end

OUTPUT_BYTES = 256 * limits.MIB
ANY_STATUS = range(-128, 256)

_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "core.ignoreStat=false",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
    "log.showSignature=false",
    "diff.autoRefreshIndex=true",
    "i18n.commitEncoding=UTF-8",
)
_DISK_FULL = "the disk is full, so free some space"
_NON_INTERACTIVE = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_EDITOR": ":"}
# Git's other variables could point it at another repository or index.
_ALLOWED_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class GitResult(NamedTuple):
    """The exit status and output of one git command."""

    status: int
    output: bytes
    stderr: str
    truncated: bool


class Streams(NamedTuple):
    """Files to use in place of pipes, for data that is too large to hold in memory."""

    input: BinaryIO | None = None
    output: BinaryIO | None = None


@dataclass(frozen=True)
class Git:
    """Runs git commands in one directory, with fixed settings and environment variables."""

    directory: str
    environ: Mapping[str, str]
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = _SETTINGS

    def using(self, *settings: str, **variables: str) -> "Git":
        """Returns a copy with additional config settings and environment variables."""
        return replace(self, settings=(*self.settings, *settings), variables={**self.variables, **variables})

    async def line(self, *arguments: str, feed: bytes = b"", ok: Container[int] = (0,)) -> str:
        """Runs a command and returns its output as text, without the final newline."""
        return os.fsdecode((await self.run(*arguments, feed=feed, ok=ok)).output).removesuffix("\n")

    async def fields(self, *arguments: str, feed: bytes = b"") -> list[str]:
        """Runs a command that was given -z and returns its NUL-separated fields."""
        return os.fsdecode((await self.run(*arguments, feed=feed)).output).split("\0")[:-1]

    async def commit_of(self, revision: str) -> str | None:
        found = await self.line("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}", ok=(0, 1))
        return found if found.isalnum() else None

    async def run(
        self,
        *arguments: str,
        feed: bytes = b"",
        ok: Container[int] = (0,),
        max_bytes: int | None = None,
        streams: Streams | None = None,
    ) -> GitResult:
        """Runs a command, and raises unless its status is in `ok`. Output past `max_bytes` is cut off."""
        process = await self._start(arguments, streams or Streams())
        try:
            async with asyncio.timeout(limits.GIT_S):
                result = await _communicate(process, feed, max_bytes or OUTPUT_BYTES)
        except TimeoutError:
            raise RoostError(
                "timed_out", f"git {arguments[0]} took over {limits.GIT_S} s in {self.directory}; try it there by hand"
            ) from None
        finally:
            if process.returncode is None:
                await to_the_end(_terminate(process))
        if result.truncated and max_bytes is None:
            raise RoostError("too_large", f"git lists too many files in {self.directory}; add some to .gitignore")
        if result.status not in ok and not result.truncated:
            raise self.failure(arguments[0], result)
        return result

    def failure(self, command: str, result: GitResult) -> RoostError:
        problem = f"git {command} failed in {shown(self.directory)}: {result.stderr or f'status {result.status}'}"
        if "No space left on device" in result.stderr or "Out of diskspace" in result.stderr:
            return RoostError("disk_full", f"{problem}; {_DISK_FULL}")
        is_unexplained = "unable to write file" in result.stderr  # git gives no cause when it checks a file out
        return RoostError("conflict", problem + "; is the disk full?" * is_unexplained)

    async def _start(self, arguments: Sequence[str], streams: Streams) -> Process:
        environ = {
            k: v for k, v in self.environ.items() if not k.startswith("GIT_") or k.startswith(_ALLOWED_VARIABLES)
        }
        environ |= {**_NON_INTERACTIVE, **self.variables, "GIT_CONFIG_COUNT": str(len(self.settings))}
        for number, setting in enumerate(self.settings):
            key, _, value = setting.rpartition("=")
            environ |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        argv = ["git", "-C", self.directory, *arguments]
        stdout = streams.output.fileno() if streams.output else PIPE
        try:
            return await subprocesses.start(argv, environ, stdin=streams.input or PIPE, stdout=stdout)
        except FileNotFoundError:
            raise GitMissing("invalid_input", "git is not on the PATH; install git 2.38 or newer") from None
        except (OSError, ValueError) as error:
            raise RoostError("invalid_input", f"cannot run git {arguments[0]}: {error}") from None


class GitMissing(RoostError):
    """Raised when git is not on the PATH."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns an OSError into a RoostError that names the file and says what to do."""
    try:
        yield
    except OSError as error:
        cause = f"cannot use {shown(str(error.filename or 'a file'))}: {error.strerror}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RoostError("disk_full", f"{cause}; {_DISK_FULL}") from None
        raise RoostError("conflict", f"{cause}; put that right and try again") from None


@contextlib.asynccontextmanager
async def temporary_index(git: Git) -> AsyncIterator[Git]:
    """Yields a Git that uses a new, temporary index file."""
    folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-index-")
    try:
        yield git.using("core.splitIndex=false", GIT_INDEX_FILE=os.path.join(folder, "index"))
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def nul_joined(records: Sequence[str]) -> bytes:
    """Encodes records as the input of a command that was given -z."""
    return os.fsencode("".join(f"{record}\0" for record in records))


def shown(path: str) -> str:
    """Escapes the bytes of a path that are not UTF-8, so that JSON can carry it."""
    return os.fsencode(path).decode(errors="backslashreplace")


def summarize_paths(paths: Sequence[str], max_names: int = 5) -> str:
    """Lists the first few paths for a message, and counts the rest."""
    names = ", ".join(text.one_line(shown(path), 200) for path in paths[:max_names])
    return f"{names} and {len(paths) - max_names:,} more" if len(paths) > max_names else names


async def _communicate(process: Process, feed: bytes, max_bytes: int) -> GitResult:
    assert process.stderr
    if process.stdin:
        process.stdin.write(feed)
        process.stdin.close()
    stderr = asyncio.create_task(_read_tail(process.stderr))
    try:
        output = bytearray()
        while process.stdout and (chunk := await process.stdout.read(limits.MIB)):
            output += chunk
            if len(output) > max_bytes:
                return GitResult(0, bytes(output[:max_bytes]), "", True)
        message = text.printable((await stderr).decode(errors="backslashreplace").strip())
        return GitResult(await process.wait(), bytes(output), message.removeprefix("fatal: "), False)
    finally:
        stderr.cancel()


async def _read_tail(stream: asyncio.StreamReader) -> bytes:
    tail = b""
    while chunk := await stream.read(limits.MIB):
        tail = (tail + chunk)[-2 * limits.KIB :]
    return tail


async def _terminate(process: Process) -> None:
    """Ends git's process group, with SIGTERM first so that git removes its lock files."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal_number)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                if process.stdout:
                    await _read_tail(process.stdout)
                await process.wait()
                return
