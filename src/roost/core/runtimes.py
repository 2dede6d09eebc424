"""The runtimes that a worker can run in, and what each offers. Other code asks for a trait, never for a name."""

from typing import Literal, NamedTuple

SHARED = "shared"  # what the shared worker goes by, in place of an agent's id
TENANT_RECORD = ".tenant"  # which the shared worker writes itself
_LOCAL_STORAGE = "roost.supervisor.workers.storage:LocalStorage"


class RuntimeType(NamedTuple):
    """The traits of one runtime."""

    # Its subclass of `Runtime`, as "module:Class". It is imported on first use.
    factory: str
    # The ending of the file in `run/` that stands for each of its workers, from before the start until it is gone.
    record_suffix: str
    # Its agents see only their workspace and a private home.
    isolated: bool = False
    # What its workers are started through, if that is not this machine's own system.
    engine: Literal["container_engine", "cluster"] | None = None
    # Its subclass of `AgentStorage`, as "module:Class".
    storage: str = _LOCAL_STORAGE
    # The spec fields for containers that it enforces.
    limits: tuple[str, ...] = ()
    # Where a blueprint's requirements come from: Roost's own Python, a folder in the home, or a layer of the image.
    packages: Literal["roost", "home", "image"] = "home"
    # What its agents have in common: one worker process, or that and one event loop for their code.
    shares: Literal["process", "loop"] | None = None

    @property
    def own_system(self) -> bool:
        """Whether its workers have the programs of an image, and not those of this machine."""
        return self.engine is not None

    @property
    def shares_disk(self) -> bool:
        """Whether its workers use the very files that the supervisor sees."""
        return self.storage == _LOCAL_STORAGE


DEFAULT = "process"
RUNTIMES = {
    "task": RuntimeType("roost.runtimes.shared:SharedRuntime", TENANT_RECORD, packages="roost", shares="loop"),
    "thread": RuntimeType("roost.runtimes.shared:SharedRuntime", TENANT_RECORD, packages="roost", shares="process"),
    "process": RuntimeType("roost.runtimes.process:ProcessRuntime", ".worker"),
    "sandbox": RuntimeType("roost.runtimes.sandbox:SandboxRuntime", ".worker", isolated=True),
    "docker": RuntimeType(
        "roost.runtimes.docker.runtime:DockerRuntime",
        ".container",
        isolated=True,
        engine="container_engine",
        limits=("image", "memory_limit", "cpus", "max_processes"),
        packages="image",
    ),
    "kubernetes": RuntimeType(
        "roost.runtimes.kubernetes.runtime:KubernetesRuntime",
        ".pod",
        isolated=True,
        engine="cluster",
        storage="roost.supervisor.workers.volumes.storage:VolumeStorage",
        limits=("image", "memory_limit", "cpus"),
    ),
}


def traits_of(runtime: str | None) -> RuntimeType:
    """Those of the default for none, and for a name that is yet to be checked or that only a newer supervisor knows."""
    return RUNTIMES.get(runtime or DEFAULT, RUNTIMES[DEFAULT])
