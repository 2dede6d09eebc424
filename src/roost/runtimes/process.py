"""The `process` runtime: a detached Python process on this machine."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import msgspec

from roost.core import environ
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.runtimes import SHARED, RuntimeType
from roost.home.layout import Home, file_error
from roost.link.stream import StreamLink
from roost.link.worker_config import LAUNCHER_SUFFIX, WorkerConfig
from roost.runtimes import cgroup
from roost.runtimes.runtime import Progress, Runtime, RuntimeSignals
from roost.system.disk import write_whole
from roost.worker.tags import PLAN_TAG, SESSIONS_VARIABLE, WORKER_TAG


class _WorkerRecord(msgspec.Struct):
    """A worker process that may exist. Its field names are stored in `run/`."""

    incarnation: str
    cgroup: str | None
    pid: int | None = None
    wrapper_processes: int = 0  # how many generations the worker is below `pid`
    sandboxed: bool = False  # set only by earlier releases, for which it meant bubblewrap's two


class ProcessRuntime(Runtime):
    """Runs each worker as a process of its own.

    To run it under another program, a subclass overrides `_wrapper`, and sets `_wrapper_processes` if that program
    forks. A subclass that overrides more needs a `record_suffix` of its own: after a restart, workers are adopted by
    the first runtime that has their suffix.
    """

    _wrapper_processes = 0  # how many processes `_wrapper` leaves above the worker: none if it execs

    def __init__(self, home: Home, traits: RuntimeType, signals: RuntimeSignals) -> None:
        super().__init__(home, traits, signals)
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    async def start(self, agent_id: str, worker_config: WorkerConfig, progress: Progress) -> None:
        await self.stop(agent_id)
        try:
            await asyncio.to_thread(self._start, agent_id, worker_config)
        except OSError as error:
            raise file_error(error, "start a worker", "run `roost doctor`") from None

    async def connect(self, agent_id: str) -> StreamLink | None:
        try:
            return StreamLink(*await asyncio.open_unix_connection(self._socket(agent_id)))
        except (FileNotFoundError, ConnectionError):
            return None

    async def stop(self, agent_id: str) -> str | None:
        await asyncio.to_thread(self._stop, agent_id)
        return None

    async def pid_of(self, agent_id: str) -> int | None:
        return await asyncio.to_thread(self._pid_of, agent_id)

    def _wrapper(self, worker_config: WorkerConfig) -> list[str]:
        """Returns the command that the worker's own is appended to. It may block, and raise BlockedError."""
        return []

    def _pid_of(self, agent_id: str) -> int | None:
        with contextlib.suppress(OSError, ValueError, IndexError, msgspec.DecodeError):
            record = msgspec.json.decode(self._record_path(agent_id).read_bytes(), type=_WorkerRecord)
            pid = record.pid
            for _ in range(2 if record.sandboxed else record.wrapper_processes):
                pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
            return pid
        return None

    def _start(self, agent_id: str, worker_config: WorkerConfig) -> None:
        self._home.prepare()
        os.makedirs(self._home.outputs(agent_id), exist_ok=True)
        # In the shared worker, this is where a relative path of a Python agent leads.
        directory = self._home.files(SHARED, None).workspace if worker_config.runtime == SHARED else "/"
        os.makedirs(directory, exist_ok=True)
        wrapper, env = self._wrapper(worker_config), environ.for_worker(os.environ)
        if self._traits.isolated:
            env |= {"HOME": worker_config.home, PLAN_TAG: worker_config.fingerprint}
        elif sys.platform != "linux":
            env[SESSIONS_VARIABLE] = str(self._sessions(agent_id))
        idle = SHARED if worker_config.runtime == SHARED else str(worker_config.idle_seconds)
        incarnation = new_id("w")
        record = _WorkerRecord(
            incarnation, cgroup.place_for(f"roost-{incarnation}"), wrapper_processes=self._wrapper_processes
        )
        self._write_record(agent_id, record)
        # Bound here, so that connecting works at once and needs no polling while the worker loads.
        with (
            socket.socket(socket.AF_UNIX) as listener,
            open(f"{self._home.agent_dir(agent_id)}/worker.log", "wb") as log,
        ):
            Path(self._socket(agent_id)).unlink(missing_ok=True)
            listener.bind(self._socket(agent_id))
            listener.listen()
            child = self._children[agent_id] = subprocess.Popen(
                [
                    *wrapper,
                    sys.executable,
                    "-P",
                    "-m",
                    "roost.worker",
                    str(listener.fileno()),
                    worker_config.outputs,
                    idle,
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=directory,
                env={**env, WORKER_TAG: incarnation},
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        record.pid = child.pid
        self._write_record(agent_id, record)
        if record.cgroup:
            cgroup.enclose(record.cgroup, child.pid)

    def _stop(self, agent_id: str) -> None:
        try:
            record = msgspec.json.decode(self._record_path(agent_id).read_bytes(), type=_WorkerRecord)
        except FileNotFoundError:
            return
        except msgspec.DecodeError:
            record = None  # only a power cut can damage it, and no process outlives that
        if record:
            from roost.worker.sessions import recorded
            from roost.worker.tree import end_tree

            gone = end_tree(
                WORKER_TAG, record.incarnation, sessions=recorded(self._sessions(agent_id)), last=record.pid
            )
            if not (cgroup.destroy(record.cgroup) if record.cgroup and os.path.isdir(record.cgroup) else gone):
                raise RoostError(
                    "unavailable",
                    f"some processes of a worker would not die; end those with {WORKER_TAG}={record.incarnation} "
                    "in their environment",
                )
        if child := self._children.pop(agent_id, None):
            child.kill()
            child.wait()
        hook = self._home.hook_socket(agent_id)
        for leftover in (
            self._socket(agent_id),
            hook,
            hook + LAUNCHER_SUFFIX,
            self._sessions(agent_id),
            self._record_path(agent_id),
        ):
            Path(leftover).unlink(missing_ok=True)

    def _write_record(self, agent_id: str, record: _WorkerRecord) -> None:
        write_whole(self._record_path(agent_id), msgspec.json.encode(record), synced=False)

    def _sessions(self, agent_id: str) -> Path:
        return Path(self._home.run, f"{agent_id}.sessions")

    def _socket(self, agent_id: str) -> str:
        return f"{self._home.sockets}/{agent_id}.sock"
