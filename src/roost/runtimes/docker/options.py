"""A plan as the arguments of `docker run`."""

from collections.abc import Iterator

from roost.link.worker_config import WorkerConfig
from roost.runtimes.docker.engine import Traits
from roost.runtimes.docker.recipe import LINK_SOCKET, PYTHON
from roost.runtimes.docker.user import ContainerUser
from roost.worker.tags import PLAN_TAG, WORKER_TAG

# Left unset in the container. The client would otherwise fill them in from its own configuration, passwords and all.
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all") for case in (str.lower, str.upper)]


def for_run(
    plan: WorkerConfig, sources: list[str], image: str, incarnation: str, user: ContainerUser, engine: Traits
) -> Iterator[str]:
    """Yields the arguments of `docker run` for a worker's config."""
    container = plan.container
    assert container
    yield from ("--detach", "--pull=never", "--init", "--no-healthcheck", "--workdir=/")
    yield from (f"--user={user.uid}:{user.gid}", *user.options, "--cap-drop=ALL", "--security-opt=no-new-privileges")
    if engine.selinux:  # or it could read no mount; `:z` would instead change the labels of the user's files for good
        yield "--security-opt=label=disable"
    if container.config.limits:
        yield from (f"--memory={container.memory_limit}", f"--memory-swap={container.memory_limit}")
        yield f"--cpus={min(container.cpus, engine.cpus or container.cpus):.2f}"  # it refuses more than it has
        yield f"--pids-limit={container.max_processes}"
    if network := container.config.network if plan.network else "none":
        yield f"--network={network}"
    for mount, source in zip(plan.mounts, sources, strict=True):
        fields = ["type=bind", f"source={source}", f"target={mount.target}"]
        if not mount.writable:
            fields.append("readonly")
        yield "--mount=" + ",".join('"' + field.replace('"', '""') + '"' for field in fields)  # a line of CSV
    variables = (f"HOME={plan.home}", f"{PLAN_TAG}={plan.fingerprint}", *_PROXIES)
    yield from (f"--env={variable}" for variable in variables)
    # Only the worker gets the tag. On exit it kills every process that has it, which must not include the init.
    yield from ("--entrypoint=env", image, f"{WORKER_TAG}={incarnation}", PYTHON)
    yield from ("-I", "-m", "roost.worker", LINK_SOCKET, plan.outputs, str(plan.idle_seconds))
