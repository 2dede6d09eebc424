"""What a runtime needs to know in order to start an agent's worker."""

import zlib
from typing import TYPE_CHECKING, Self

import msgspec

from roost.config.containers import DockerConfig, KubernetesConfig
from roost.core import runtimes

if TYPE_CHECKING:
    from roost.core.resolved_spec import ResolvedSpec

HOOK_SOCKET = "/tmp/.roost-hook.sock"  # in isolation, where /tmp is the worker's own
LAUNCHER_SUFFIX = ".sh"  # after the path of the hook socket: a script that the worker wrote for its program


class Mount(msgspec.Struct, frozen=True):
    """A path on the host that an isolated worker can see."""

    source: str  # with no symlink left in it
    target: str
    writable: bool = False


class Container(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings of a worker that runs in a Docker container."""

    image: str | None
    memory_limit: str
    cpus: float
    max_processes: int
    config: DockerConfig
    environ: dict[str, str]  # for the engine's client
    requirements: tuple[str, ...] = ()  # of its blueprint, which get a layer of the image


class ParentMount(msgspec.Struct, frozen=True):
    """A folder on the volume of an ancestor."""

    owner: str
    folder: str
    target: str


class Pod(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings of a worker that runs in a Kubernetes pod."""

    image: str | None
    memory_limit: str
    cpus: float
    config: KubernetesConfig
    environ: dict[str, str]  # to find the kubeconfig, and for its credential plug-in
    volume: str  # where its own volume is mounted
    scratch: tuple[str, ...] = ()  # empty directories that it may write to; parents first
    borrowed: ParentMount | None = None

    @classmethod
    def of(
        cls,
        resolved: "ResolvedSpec",
        config: KubernetesConfig,
        volume: str,
        scratch: tuple[str, ...] = (),
        borrowed: ParentMount | None = None,
    ) -> Self:
        return cls(
            image=resolved.spec.image or config.image,
            memory_limit=resolved.spec.memory_limit.lower(),
            cpus=resolved.spec.cpus,
            config=config,
            environ=resolved.engine_environ,
            volume=volume,
            scratch=scratch,
            borrowed=borrowed,
        )


class WorkerConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The settings with which a runtime starts one worker."""

    runtime: str
    idle_seconds: float
    outputs: str  # where the worker keeps long results
    # The rest is for isolation.
    home: str = ""
    mounts: tuple[Mount, ...] = ()  # all that it sees of the host but the system; a directory before what is in it
    hidden: tuple[str, ...] = ()  # even if they lie among the system's files
    network: bool = False  # that of the host, the engine or the cluster; the proxy needs none
    path: str = ""  # where the host may look for programs
    program: str | None = None  # the command that it hosts
    container: Container | None = None
    # UNSET is left out of the JSON. None would change the fingerprint of running workers, and have them replaced.
    pod: Pod | msgspec.UnsetType = msgspec.UNSET
    proxy: bool | msgspec.UnsetType = msgspec.UNSET  # whether its jobs will ask for one
    files: tuple[int, ...] = ()  # the inodes of the sources: a mount goes on showing what has been replaced

    @property
    def fingerprint(self) -> str:
        """A value that changes when the worker must be replaced. Without isolation, only the runtime counts."""
        if not self.home:
            return "" if self.runtime == runtimes.DEFAULT else self.runtime
        return f"{self.runtime}:{zlib.crc32(msgspec.json.encode(msgspec.structs.replace(self, idle_seconds=0))):08x}"
