"""The `docker` runtime: a container for each agent, driven through the engine's own command."""

from roost.runtimes.docker.runtime import DockerRuntime

__all__ = ["DockerRuntime"]
