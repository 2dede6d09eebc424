"""A pseudo-terminal and the processes in it."""

import asyncio
import contextlib
import os
import re
import termios
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from roost.core import limits
from roost.worker.children import Children
from roost.worker.tree import UNREADABLE

_CHUNK = 64 * 1024
_UNWRITTEN_BYTES = 4 * limits.MESSAGE_BYTES  # for a program that never reads, more than this is dropped
_INTERPRETER = re.compile(r"node|bun|deno|python[\d.]*|perl|ruby|(ba|da|z|k|fi)?sh")
_SCRIPT_SUFFIX = re.compile(r"\.([cm]?js|ts|py|sh|rb|pl|exe)$")


class Process(NamedTuple):
    """A process in the terminal's foreground."""

    pid: int
    names: tuple[str, ...]  # for a script, its own name and then its interpreter's


class Pty:
    """A pseudo-terminal that is read and written without blocking."""

    def __init__(self, columns: int, rows: int, on_output: Callable[[bytes], None]) -> None:
        self.pid = 0
        self._on_output = on_output
        self._master, self._slave = os.openpty()
        self._unwritten = bytearray()
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._master, False)
        self.resize(columns, rows)
        # Our copy of the other end stays open, so that reading never fails and the settings can be asked for.
        self._loop.add_reader(self._master, self._read)

    def start(self, argv: list[str], cwd: str, env: dict[str, str], children: Children) -> asyncio.Future[int]:
        self.pid, exited = children.spawn(argv, cwd, env, (self._slave,) * 3, terminal=True)
        return exited

    def write(self, data: bytes) -> None:
        if len(self._unwritten) < _UNWRITTEN_BYTES and self._master >= 0:
            self._unwritten += data
            self._write()

    @property
    def written(self) -> bool:
        return not self._unwritten

    def resize(self, columns: int, rows: int) -> None:
        with contextlib.suppress(OSError, ValueError, termios.error):
            termios.tcsetwinsize(self._master, (rows, columns))

    def close(self) -> None:
        """Read what the program wrote last, and close the terminal."""
        for _ in range(256):
            if not self._read():
                break
        self._loop.remove_reader(self._master)
        self._loop.remove_writer(self._master)
        os.close(self._master)
        os.close(self._slave)
        self._master = self._slave = -1
        self._unwritten.clear()

    @property
    def reads_lines(self) -> bool:
        """Whether the kernel collects input a line at a time, as opposed to the program taking each key."""
        try:
            return bool(termios.tcgetattr(self._master)[3] & termios.ICANON)
        except (ValueError, termios.error):
            return False

    @property
    def group(self) -> int:
        """The process group in the foreground."""
        try:
            return os.tcgetpgrp(self._master) or self.pid
        except OSError:
            return self.pid

    def foreground(self) -> list[Process]:
        """Return the foreground group's leader, then its children in that group, then the launched program."""
        group, found = self.group, []
        with contextlib.suppress(*UNREADABLE):
            leader = psutil.Process(group)
            found.append(_describe(leader))
            if len(found[0].names) == 1 and _INTERPRETER.fullmatch(found[0].names[0]):  # as in sh -c 'cd x && claude'
                found += [_describe(child) for child in leader.children() if os.getpgid(child.pid) == group]
        with contextlib.suppress(*UNREADABLE):
            if group != self.pid:
                found.append(_describe(psutil.Process(self.pid)))
        return found

    def _read(self) -> bool:
        try:
            data = os.read(self._master, _CHUNK)
        except OSError:
            return False
        if data:
            self._on_output(data)
        else:
            self._loop.remove_reader(self._master)
        return bool(data)

    def _write(self) -> None:
        try:
            del self._unwritten[: os.write(self._master, self._unwritten[:_CHUNK])]
        except BlockingIOError:
            pass
        except OSError:
            self._unwritten.clear()
        if self._unwritten:
            self._loop.add_writer(self._master, self._write)
        else:
            self._loop.remove_writer(self._master)


def waits_for_a_line(pid: int) -> bool:
    """Whether the process is asleep in a read of its terminal. Only Linux tells."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        if Path(f"/proc/{pid}/wchan").read_text() not in ("wait_woken", "n_tty_read"):
            return False
        # A read of a socket sleeps in the same place. The call's first argument is its descriptor.
        descriptor = int(Path(f"/proc/{pid}/syscall").read_text().split()[1], 16)
        return os.readlink(f"/proc/{pid}/fd/{descriptor}").startswith(("/dev/pts/", "/dev/tty"))
    return False


def _describe(process: psutil.Process) -> Process:
    words = []
    with contextlib.suppress(*UNREADABLE):
        words = [word for word in process.cmdline() if word]
    words = words or [process.name()]
    names = [os.path.basename(words[0].split(" ")[0] if "/" not in words[0] else words[0]).lstrip("-")]
    if _INTERPRETER.fullmatch(names[0]) and not {"-c", "-e"} & set(words[1:3]):
        scripts = [word for word in words[1:] if not word.startswith("-")]
        names = [*map(os.path.basename, scripts[:1]), *names]
    return Process(process.pid, tuple(_SCRIPT_SUFFIX.sub("", name) or name for name in names))
