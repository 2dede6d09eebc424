"""The [docker] table of config.toml."""

from typing import Annotated

import msgspec

_Word = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]


class DockerConfig(msgspec.Struct, frozen=True):
    base_image: _Word = "python:3.12-slim"  # pulled if it is missing, unless it starts with `localhost/`
    command: _Word | None = None  # the engine's client; by default docker, or else podman
    network: _Word | None = None  # for agents whose network is on; by default the engine's own choice
    limits: bool = True  # false leaves out memory_limit, cpus and max_processes, for an engine that cannot enforce them
