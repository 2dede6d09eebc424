"""Runs git: bounded, without prompts or hooks, and in no environment but the one that it is given."""

import asyncio
import contextlib
import errno
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO, NamedTuple, TypeVar

from roost.core import limits, text
from roost.core.errors import RoostError
from roost.system.background import to_the_end

T = TypeVar("T")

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
_QUIET = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_EDITOR": ":"}
# Git's other variables could point it at another repository or index.
_HARMLESS = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class GitResult(NamedTuple):
    status: int
    output: bytes
    complaint: str
    truncated: bool


class Streams(NamedTuple):
    """Files in place of pipes, for what is too large to hold."""

    input: BinaryIO | None = None
    output: BinaryIO | None = None


@dataclass(frozen=True)
class Git:
    directory: str
    environ: Mapping[str, str]
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = _SETTINGS

    def using(self, *settings: str, **variables: str) -> "Git":
        return replace(self, settings=(*self.settings, *settings), variables={**self.variables, **variables})

    async def line(self, *arguments: str, feed: bytes = b"", ok: Container[int] = (0,)) -> str:
        return os.fsdecode((await self.run(*arguments, feed=feed, ok=ok)).output).removesuffix("\n")

    async def fields(self, *arguments: str, feed: bytes = b"") -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode((await self.run(*arguments, feed=feed)).output).split("\0")[:-1]

    async def commit_of(self, revision: str) -> str | None:
        found = await self.line("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}", ok=(0, 1))
        return found if found.isalnum() else None

    async def run(
        self,
        *arguments: str,
        feed: bytes = b"",
        ok: Container[int] = (0,),
        cut_at: int | None = None,
        streams: Streams | None = None,
    ) -> GitResult:
        process = await self._start(arguments, streams or Streams())
        try:
            async with asyncio.timeout(limits.GIT_S):
                result = await _converse(process, feed, cut_at or OUTPUT_BYTES)
        except TimeoutError:
            raise RoostError(
                "timed_out", f"git {arguments[0]} took over {limits.GIT_S} s in {self.directory}; try it there by hand"
            ) from None
        finally:
            if process.returncode is None:
                await to_the_end(_stop(process))
        if result.truncated and cut_at is None:
            raise RoostError("too_large", f"git lists too many files in {self.directory}; add some to .gitignore")
        if result.status not in ok and not result.truncated:
            raise self.failure(arguments[0], result)
        return result

    def failure(self, command: str, result: GitResult) -> RoostError:
        return RoostError(
            "disk_full" if "No space left on device" in result.complaint else "conflict",
            f"git {command} failed in {shown(self.directory)}: {result.complaint or f'status {result.status}'}",
        )

    async def _start(self, arguments: Sequence[str], streams: Streams) -> asyncio.subprocess.Process:
        environ = {k: v for k, v in self.environ.items() if not k.startswith("GIT_") or k.startswith(_HARMLESS)}
        environ |= {**_QUIET, **self.variables, "GIT_CONFIG_COUNT": str(len(self.settings))}
        for number, setting in enumerate(self.settings):
            key, _, value = setting.rpartition("=")
            environ |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        pipe = asyncio.subprocess.PIPE
        try:
            return await asyncio.create_subprocess_exec(
                *("git", "-C", self.directory, *arguments),
                stdin=streams.input or pipe,
                stdout=streams.output or pipe,
                stderr=pipe,
                env=environ,
                cwd="/",
                start_new_session=True,
            )
        except FileNotFoundError:
            raise GitMissing("invalid_input", "git is not on the PATH; install git 2.38 or newer") from None
        except (OSError, ValueError) as error:
            raise RoostError("invalid_input", f"cannot run git {arguments[0]}: {error}") from None


class GitMissing(RoostError):
    pass


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot use {shown(str(error.filename or 'a file'))}: {error.strerror}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise RoostError("disk_full", f"{cause}; free some space") from None
        raise RoostError("conflict", f"{cause}; put that right and try again") from None


@contextlib.asynccontextmanager
async def own_index(git: Git) -> AsyncIterator[Git]:
    """A git whose index does not exist yet, and is deleted afterwards."""
    folder = await asyncio.to_thread(tempfile.mkdtemp, prefix="roost-index-")
    try:
        yield git.using("core.splitIndex=false", GIT_INDEX_FILE=os.path.join(folder, "index"))
    finally:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def joined(records: Sequence[str]) -> bytes:
    """The input of a command that was given -z."""
    return os.fsencode("".join(f"{record}\0" for record in records))


def shown(path: str) -> str:
    """Text that JSON can carry, whatever the bytes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def some(paths: Sequence[str], most: int = 5) -> str:
    names = ", ".join(text.one_line(shown(path), 200) for path in paths[:most])
    return f"{names} and {len(paths) - most:,} more" if len(paths) > most else names


async def _converse(process: asyncio.subprocess.Process, feed: bytes, most: int) -> GitResult:
    assert process.stderr
    if process.stdin:
        process.stdin.write(feed)
        process.stdin.close()
    complaint = asyncio.create_task(_tail(process.stderr))
    try:
        output = bytearray()
        while process.stdout and (chunk := await process.stdout.read(limits.MIB)):
            output += chunk
            if len(output) > most:
                return GitResult(0, bytes(output[:most]), "", True)
        said = text.printable((await complaint).decode(errors="backslashreplace").strip())
        return GitResult(await process.wait(), bytes(output), said.removeprefix("fatal: "), False)
    finally:
        complaint.cancel()


async def _tail(stream: asyncio.StreamReader) -> bytes:
    kept = b""
    while chunk := await stream.read(limits.MIB):
        kept = (kept + chunk)[-2 * limits.KIB :]
    return kept


async def _stop(process: asyncio.subprocess.Process) -> None:
    """Gently first, so that git removes its lock files."""
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal_number)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                if process.stdout:
                    await _tail(process.stdout)
                await process.wait()
                return
