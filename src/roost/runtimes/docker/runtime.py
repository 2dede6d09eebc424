"""Starts, reaches and removes containers. Only those with this home's label are ever touched."""

import asyncio
import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from roost.core.errors import BlockedError
from roost.core.names import container_name, new_id
from roost.core.runtimes import RuntimeType
from roost.home.layout import Home, file_error
from roost.link.stream import StreamLink
from roost.link.worker_config import Container, WorkerConfig
from roost.runtimes.docker.engine import Engine, Traits, brief
from roost.runtimes.docker.images import Images
from roost.runtimes.docker.recipe import LINK_SOCKET, PYTHON, RELAY
from roost.runtimes.docker.user import ContainerUser, mount_id_mapped, unmount_id_mapped, user_on
from roost.runtimes.runtime import Progress, Runtime, RuntimeSignals
from roost.system.disk import write_whole
from roost.worker.tags import PLAN_TAG, WORKER_TAG

_RELAY_S = 30.0
_RELAY_ATTEMPTS = 3  # a relay that ends as it starts says nothing about the worker
_SETTLING_S = 2.0  # the engine learns of a container's end, and of its cause, a little after the link does
_REMOVAL_S = 20.0
_POLL_S = 0.05
_SIGKILLED = 137
_REMOVED = "its container was removed by hand"

# Left unset in the container. The client would otherwise fill them in from its own configuration, passwords and all.
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all") for case in (str.lower, str.upper)]


class _ContainerRecord(msgspec.Struct):
    """A container that may exist. Its field names are stored in `run/`."""

    engine: Engine
    home: str  # a copy of a home must not take over the original's containers
    incarnation: str
    memory_limit: str
    container: str | None = None


class DockerRuntime(Runtime):
    """Runs each worker in a container, through the command of Docker or Podman."""

    def __init__(self, home: Home, traits: RuntimeType, signals: RuntimeSignals) -> None:
        super().__init__(home, traits, signals)
        self._images = Images()
        self._engine_traits: dict[bytes, Traits] = {}
        self._awaiting_image: dict[str, asyncio.Task[str]] = {}
        self._relays: dict[str, subprocess.Popen[bytes]] = {}
        self._silent: set[str] = set()  # agents whose worker did not answer the last time
        self._stopping: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def start(self, agent_id: str, worker_config: WorkerConfig, progress: Progress) -> None:
        assert worker_config.container
        await self.stop(agent_id)
        try:
            engine = await asyncio.to_thread(
                Engine.find, worker_config.container.config, worker_config.container.environ
            )
            traits = self._engine_traits[engine.key] = self._engine_traits.get(engine.key) or await engine.traits()
            user = user_on(traits)
            image = await self._image(agent_id, engine, worker_config.container, user, progress)
            record = _ContainerRecord(engine, self._home.path, new_id("w"), worker_config.container.memory_limit)
            await asyncio.to_thread(self._write_record, agent_id, record)
            try:
                record.container = await self._run(agent_id, worker_config, record, image, user, traits)
            except BlockedError:
                self._engine_traits.pop(engine.key, None)
                await self.stop(agent_id)
                raise
            await asyncio.to_thread(self._write_record, agent_id, record)
        except OSError as error:
            raise file_error(error, "start a container", "run `roost doctor`") from None

    def abandon(self, agent_id: str) -> None:
        """Makes a start that is still waiting for its image raise BlockedError now."""
        if waiting := self._awaiting_image.get(agent_id):
            waiting.cancel()

    async def connect(self, agent_id: str) -> StreamLink | None:
        record = await asyncio.to_thread(self._read_record, agent_id)
        if not (record and record.container and record.home == self._home.path):
            return None
        for _ in range(_RELAY_ATTEMPTS):
            await self._end_relay(agent_id)
            ours, theirs = socket.socketpair()
            with theirs, contextlib.suppress(OSError):
                self._relays[agent_id] = await asyncio.to_thread(_relay, record.engine, record.container, theirs)
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            began = time.monotonic()
            with contextlib.suppress(OSError):
                if await asyncio.wait_for(reader.read(1), _RELAY_S) == b"\n":
                    self._silent.discard(agent_id)
                    return StreamLink(reader, writer)
            writer.transport.abort()
            if time.monotonic() - began > _RELAY_S / 2:
                break  # the relay did start, and timed out waiting for the worker
        self._silent.add(agent_id)
        return None

    async def stop(self, agent_id: str) -> str | None:
        async with self._stopping.setdefault(agent_id, asyncio.Lock()):
            cause = None
            await self._end_relay(agent_id)
            if record := await asyncio.to_thread(self._read_record, agent_id):
                found = await self._containers(agent_id, record.engine)
                if agent_id in self._silent and record.container:
                    cause = await _cause_of_end(record, record.container) if record.container in found else _REMOVED
                await self._remove(agent_id, record.engine, found)
                await asyncio.to_thread(unmount_id_mapped, record.incarnation)
            await asyncio.to_thread(self._record_path(agent_id).unlink, missing_ok=True)
            self._silent.discard(agent_id)
            return cause

    def container_of(self, agent_id: str, incarnation: str) -> str | None:
        return container_name(agent_id, incarnation)

    async def _image(
        self, agent_id: str, engine: Engine, container: Container, user: ContainerUser, progress: Progress
    ) -> str:
        waiting = asyncio.create_task(self._images.get(engine, container, user, progress))
        self._awaiting_image[agent_id] = waiting
        try:
            await asyncio.wait([waiting])
        finally:
            waiting.cancel()
            del self._awaiting_image[agent_id]
        if waiting.cancelled():
            raise BlockedError("the build of its image was given up; `roost start` takes it up again")
        return waiting.result()

    async def _run(
        self,
        agent_id: str,
        worker_config: WorkerConfig,
        record: _ContainerRecord,
        image: str,
        user: ContainerUser,
        traits: Traits,
    ) -> str:
        sources = [mount.source for mount in worker_config.mounts]
        if user.stands_in_for_root:
            sources = await asyncio.to_thread(mount_id_mapped, record.incarnation, sources)
        labels = (*self._labels(agent_id), f"roost.incarnation={record.incarnation}")
        started = await record.engine.ask(
            *("run", f"--name={container_name(agent_id, record.incarnation)}"),
            *(f"--label={label}" for label in labels),
            *_run_arguments(worker_config, sources, image, record.incarnation, user, traits),
        )
        await asyncio.to_thread(unmount_id_mapped, record.incarnation)
        if not started.ok:
            fix = "check the agent's mounts and limits, and [docker] in config.toml"
            raise BlockedError(f"the engine would not start its container; {fix}: {brief(started.error_text)}")
        return started.output

    async def _remove(self, agent_id: str, engine: Engine, found: list[str]) -> None:
        deadline = time.monotonic() + _REMOVAL_S
        while found:
            answer = await engine.ask("rm", "--force", "--volumes", *found)
            if found := await self._containers(agent_id, engine):
                if time.monotonic() > deadline:
                    fix = f"run `{engine.name} rm --force {found[0][:12]}`"
                    raise BlockedError(f"a container would not go; {fix}: {brief(answer.error_text)}")
                await asyncio.sleep(_POLL_S)

    async def _containers(self, agent_id: str, engine: Engine) -> list[str]:
        filters = (f"--filter=label={label}" for label in self._labels(agent_id))
        return (await engine.check_output("ps", "--all", "--quiet", "--no-trunc", *filters)).split()

    async def _end_relay(self, agent_id: str) -> None:
        if relay := self._relays.pop(agent_id, None):
            relay.kill()
            await asyncio.to_thread(relay.wait)

    def _labels(self, agent_id: str) -> tuple[str, str]:
        return f"roost.home={self._home.path}", f"roost.agent={agent_id}"

    def _read_record(self, agent_id: str) -> _ContainerRecord | None:
        try:
            return msgspec.json.decode(self._record_path(agent_id).read_bytes(), type=_ContainerRecord)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def _write_record(self, agent_id: str, record: _ContainerRecord) -> None:
        """Writes the record and syncs it, since a container outlives a power cut, if only as a stopped one."""
        self._home.prepare()
        write_whole(self._record_path(agent_id), msgspec.json.encode(record), synced=True)


def _relay(engine: Engine, container: str, stream: socket.socket) -> subprocess.Popen[bytes]:
    """Starts the relay between a socket and the worker. It exits when the other end closes, even by a crash."""
    return subprocess.Popen(
        [engine.command, "exec", "--interactive", container, PYTHON, "-I", "-S", RELAY, LINK_SOCKET],
        stdin=stream.fileno(),
        stdout=stream.fileno(),
        stderr=subprocess.DEVNULL,
        env=engine.environ,
        cwd="/",
        start_new_session=True,
    )


async def _cause_of_end(record: _ContainerRecord, container: str) -> str | None:
    """Asks the engine why a container ended. Returns None if it is still running, or exited normally."""
    deadline = time.monotonic() + _SETTLING_S
    while True:
        answer = await record.engine.ask("container", "inspect", "--format", "{{json .State}}", container)
        state: dict[str, Any] = msgspec.json.decode(answer.output) if answer.ok else {"Status": "removing"}
        if state["Status"] == "removing":
            return _REMOVED
        if not state["Running"] and state["OOMKilled"]:
            return f"its container ran out of memory; raise memory_limit, which is {record.memory_limit}"
        if not (state["Running"] or state["ExitCode"] == _SIGKILLED) or time.monotonic() > deadline:
            break
        await asyncio.sleep(_POLL_S)
    if state["Running"] or not state["ExitCode"]:  # 0 is a worker that exited because no supervisor connected
        return None
    last_line = brief((await record.engine.ask("logs", "--tail=1", container)).error_text)
    return f"its container ended with code {state['ExitCode']}" + (f": {last_line}" if last_line else "")


def _run_arguments(
    worker_config: WorkerConfig, sources: list[str], image: str, incarnation: str, user: ContainerUser, engine: Traits
) -> Iterator[str]:
    """Yields the arguments of `docker run` for a worker's config."""
    container = worker_config.container
    assert container
    yield from ("--detach", "--pull=never", "--init", "--no-healthcheck", "--workdir=/")
    yield from (f"--user={user.uid}:{user.gid}", *user.options, "--cap-drop=ALL", "--security-opt=no-new-privileges")
    if engine.selinux:  # or it could read no mount; `:z` would instead change the labels of the user's files for good
        yield "--security-opt=label=disable"
    if container.config.limits:
        yield from (f"--memory={container.memory_limit}", f"--memory-swap={container.memory_limit}")
        yield f"--cpus={min(container.cpus, engine.cpus or container.cpus):.2f}"  # it refuses more than it has
        yield f"--pids-limit={container.max_processes}"
    if network := container.config.network if worker_config.network else "none":
        yield f"--network={network}"
    for mount, source in zip(worker_config.mounts, sources, strict=True):
        fields = ["type=bind", f"source={source}", f"target={mount.target}"]
        if not mount.writable:
            fields.append("readonly")
        yield "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)  # a line of CSV
    variables = (f"HOME={worker_config.home}", f"{PLAN_TAG}={worker_config.fingerprint}", *_PROXIES)
    yield from (f"--env={variable}" for variable in variables)
    # Only the worker gets the tag. On exit it kills every process that has it, which must not include the init.
    yield from ("--entrypoint=env", image, f"{WORKER_TAG}={incarnation}", PYTHON)
    yield from ("-I", "-m", "roost.worker", LINK_SOCKET, worker_config.outputs, str(worker_config.idle_seconds))
