"""The [docker] table of config.toml."""

import msgspec


class DockerConfig(msgspec.Struct, frozen=True):
    base_image: str = "python:3.12-slim"
