"""The [web] table of config.toml."""

from collections.abc import Mapping
from typing import Any

import msgspec

from roost.core.models import Provider
from roost.core.parsing import parse


class WebConfig(msgspec.Struct, frozen=True):
    @property
    def keyed(self) -> dict[str, Provider]:
        """The search services that take a key, in the shape by which the keyring binds one to its server."""
        return {}


def parse_web(table: Mapping[str, Any]) -> WebConfig:
    return parse(table, WebConfig)
