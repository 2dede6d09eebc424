"""Drives Docker or Podman through its command line."""

import asyncio
import contextlib
import os
import re
import shutil
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Any, NamedTuple, Self

import msgspec

from roost.config.containers import DockerConfig
from roost.core.environ import for_downloads
from roost.core.errors import BlockedError
from roost.system import subprocesses

_ANSWER_TIMEOUT_S = 60.0
_LAST_LINES = 15
_UNREACHABLE = ("cannot connect to", "error during connect", "failed to connect", "unable to connect")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PASSWORD = re.compile(r"(://[^/\s:]{0,200}:)[^/\s]{1,500}@")  # in a proxy's URL; the output is stored and shown
_NOISE = ("--->", "Removing intermediate", "DEPRECATED", "Install the buildx", "https://docs.docker.com/go/")
_CAPS = {"MemoryLimit": "memory", "CpuCfsQuota": "cpu", "PidsLimit": "pids"}


class EngineResult(NamedTuple):
    """The outcome of one command of the engine."""

    ok: bool
    output: str
    error_text: str


class Traits(NamedTuple):
    """What an engine is and can do, according to its `info` command."""

    version: str
    cpus: int
    selinux: bool
    unenforced_limits: str | None  # the limits that it would not enforce, and what to do about that
    rootless_podman: bool = False
    root_is_the_user: bool = False  # only a container's uid 0 owns the user's files


class Engine(msgspec.Struct, frozen=True):
    """The command of a container engine, and its environment. It is stored in the record of each container."""

    command: str
    environ: dict[str, str]
    needs_limits: bool = True

    @classmethod
    def find(cls, config: DockerConfig, environ: Mapping[str, str]) -> Self:
        names = [config.command] if config.command else ["docker", "podman"]
        for name in names:
            if found := shutil.which(name, path=environ.get("PATH", os.defpath)):
                return cls(found, dict(environ), config.limits)
        raise BlockedError(
            f"there is no {' or '.join(names)} command; install Docker or Podman, "
            "or give its path as `command` under [docker] in config.toml"
        )

    @property
    def name(self) -> str:
        return os.path.basename(self.command)

    @property
    def key(self) -> bytes:
        return msgspec.json.encode(self)

    async def ask(self, *arguments: str) -> EngineResult:
        """Runs a command, which may fail. Raises BlockedError if the engine itself does not answer."""
        try:
            async with (
                asyncio.timeout(_ANSWER_TIMEOUT_S),
                self._running(arguments, self.environ, DEVNULL, PIPE) as client,
            ):
                output, error_text = (data.decode(errors="replace").strip() for data in await client.communicate())
        except TimeoutError:
            raise BlockedError(
                f"`{self.name} {arguments[0]}` took over {_ANSWER_TIMEOUT_S:g} s; restart the engine"
            ) from None
        if client.returncode:
            self._check_reached(error_text)
        return EngineResult(not client.returncode, output, error_text)

    async def check_output(self, *arguments: str) -> str:
        """Runs a command and returns its output. Raises BlockedError if it fails."""
        if not (answer := await self.ask(*arguments)).ok:
            raise BlockedError(f"`{self.name} {arguments[0]}` failed; check the engine: {brief(answer.error_text)}")
        return answer.output

    async def follow(
        self, *arguments: str, on_line: Callable[[str], None], stdin: IO[bytes] | int = DEVNULL
    ) -> EngineResult:
        """Runs a pull, a build or a push, and reports each line of its output. The last lines are the error text.

        Podman does this work itself, so it gets this process's proxies. `run` must not: it would pass them inside. Nor
        must Docker's client, which would reach an engine on TCP through them.
        """
        proxies = for_downloads(os.environ)
        environ = proxies | self.environ if proxies and await self.is_podman() else self.environ
        last: deque[str] = deque(maxlen=_LAST_LINES)
        async with self._running(arguments, environ, stdin, STDOUT) as client:
            assert client.stdout
            while not client.stdout.at_eof():
                with contextlib.suppress(ValueError):  # a line that is too long is dropped
                    line = brief(_PASSWORD.sub(r"\1***@", (await client.stdout.readline()).decode(errors="replace")))
                    if line and not line.startswith(_NOISE):
                        last.append(line)
                        on_line(line)
            return EngineResult(not await client.wait(), "", "\n".join(last))

    async def is_podman(self) -> bool:
        """Whether the engine is Podman, which may be installed under the name docker."""
        return (await self.ask("--version")).output.lower().startswith("podman")

    async def traits(self) -> Traits:
        try:
            info: dict[str, Any] = msgspec.json.decode(
                await self.check_output("info", "--format", "{{json .}}"), type=dict
            )
        except msgspec.DecodeError:
            raise BlockedError(
                f"{self.command} does not answer as Docker or Podman; check `command` in [docker]"
            ) from None
        if errors := " ".join(info.get("ServerErrors") or ()):
            self._check_reached(errors)
            raise BlockedError(f"the container engine does not work; check it with `{self.name} info`: {brief(errors)}")
        traits = _podman_traits(info) if info.get("host") else _docker_traits(info)
        if traits.unenforced_limits and self.needs_limits:
            raise BlockedError(
                f"{traits.unenforced_limits}; or, to run with no limits, set `limits = false` under [docker]"
            )
        return traits

    @contextlib.asynccontextmanager
    async def _running(
        self, arguments: tuple[str, ...], environ: dict[str, str], stdin: IO[bytes] | int, stderr: int
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        try:
            client = await subprocesses.start((self.command, *arguments), environ, stdin=stdin, stderr=stderr)
        except OSError as error:
            raise BlockedError(f"cannot run {self.command}: {error.strerror}; install it again") from None
        try:
            yield client
        finally:
            await subprocesses.end(client)

    def _check_reached(self, error_text: str) -> None:
        lowered = error_text.lower()
        if "permission denied" in lowered and "connect" in lowered:
            raise BlockedError(
                "you have no permission on the container engine; join the docker group, log in again and run "
                f"`roost restart`, or use a rootless engine: {brief(error_text)}"
            )
        if any(words in lowered for words in _UNREACHABLE):
            where = self.environ.get("DOCKER_HOST") or "its usual place"
            raise BlockedError(f"no container engine answers at {where}; start it: {brief(error_text)}")


def _podman_traits(info: dict[str, Any]) -> Traits:
    host = info["host"]
    rootless, selinux = (bool(host.get("security", {}).get(field)) for field in ("rootless", "selinuxEnabled"))
    unenforced_limits = None
    if host.get("cgroupVersion") == "v1":  # there it drops a limit with a warning; on version 2 it refuses to start
        controllers = host.get("cgroupControllers") or _CAPS.values()
        unenforced_limits = _unenforced_limits(
            [cap for cap in _CAPS.values() if cap not in controllers], rootless_on_v1=rootless
        )
    version = info.get("version", {}).get("Version", "")
    return Traits(version, host.get("cpus", 0), selinux, unenforced_limits, rootless_podman=rootless)


def _docker_traits(info: dict[str, Any]) -> Traits:
    security = info.get("SecurityOptions") or ()
    rootless = "name=rootless" in security
    missing = [cap for field, cap in _CAPS.items() if info.get(field) is False]
    unenforced_limits = _unenforced_limits(missing, rootless_on_v1=rootless and info.get("CgroupVersion") == "1")
    in_own_vm = info.get("OperatingSystem") == "Docker Desktop" and "WSL" not in info.get("KernelVersion", "")
    root_is_the_user = rootless or (in_own_vm and sys.platform == "linux")
    selinux = "name=selinux" in security
    return Traits(
        info.get("ServerVersion", ""),
        info.get("NCPU", 0),
        selinux,
        unenforced_limits,
        root_is_the_user=root_is_the_user,
    )


def _unenforced_limits(missing: list[str], *, rootless_on_v1: bool) -> str | None:
    if rootless_on_v1:
        return (
            "a rootless engine on cgroup v1 ignores memory_limit, cpus and max_processes; boot with "
            "systemd.unified_cgroup_hierarchy=1, or use an engine that runs as root, or --runtime sandbox"
        )
    if caps := " and ".join(missing):
        return f"the container engine cannot limit {caps}; enable or delegate those cgroup controllers"
    return None


def brief(text: str) -> str:
    """Reduces text to one short line with no control characters, since an image or an agent may have written it."""
    plain = "".join(each if each.isprintable() else " " for each in _COLOUR.sub("", text[:2000]))
    return " ".join(plain.split())[:400]
