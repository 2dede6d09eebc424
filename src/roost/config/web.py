"""The [web] table of config.toml."""

from collections.abc import Mapping
from typing import Any

import msgspec

from roost.core.errors import RoostError
from roost.core.models import Provider, check_url
from roost.core.parsing import parse
from roost.core.spec import with_time_limit

BRAVE_KEY = "BRAVE_API_KEY"


class WebConfig(msgspec.Struct, frozen=True):
    """The settings of the web_fetch and web_search tools."""

    allow_private: bool | tuple[str, ...] = False  # host names, addresses and ranges to fetch too, or `true`
    timeout: float = 30.0  # the duration of a download with its redirects, and again of its conversion
    searxng_url: str | None = None  # a SearXNG server, which may be private; its `search.formats` needs `json`
    brave_url: str = "https://api.search.brave.com"  # the only server that `BRAVE_API_KEY` is sent to

    @property
    def keyed(self) -> dict[str, Provider]:
        """The search services that take a key, as providers, so that the keyring binds each key to its server."""
        return {"web:brave": Provider(base_url=self.brave_url, api_key_env=BRAVE_KEY)}


def parse_web(table: Mapping[str, Any]) -> WebConfig:
    if not isinstance(table, Mapping):
        raise RoostError("invalid_input", "web must be a table; put its keys under the heading [web]")
    config = parse(with_time_limit(table, "timeout"), WebConfig)
    for name in table.keys() & {"searxng_url", "brave_url"}:
        check_url(getattr(config, name), name)
    if isinstance(config.allow_private, tuple):
        _check_entries(config.allow_private)
    return config


def _check_entries(entries: tuple[str, ...]) -> None:
    from roost.config.addresses import parse_entry

    for entry in entries:
        try:
            parse_entry(entry)
        except ValueError:
            raise RoostError(
                "invalid_input",
                f"allow_private: {entry[:80]!r} is not a host, an address or a range; "
                'write "wiki.lan", "10.0.0.7" or "10.0.0.0/8", with no scheme, port or wildcard',
            ) from None
