"""Searches the web with SearXNG if the config names a server, and otherwise with Brave."""

import asyncio
import html
import re
import time
from typing import TypeVar

import msgspec

from roost.builtin.web.client import Client, WebError, WebResponse
from roost.config.web import BRAVE_KEY, WebConfig
from roost.core.resolved_spec import Grant
from roost.core.text import one_line
from roost.core.tools import WebSearch
from roost.credentials.keys import Keyring

T = TypeVar("T")

_BRAVE_INTERVAL_S = 1.1  # its free plan takes one request a second
_BRAVE_TRIES = 4
_JSON = {"Accept": "application/json"}
_NEW_KEY = f"export {BRAVE_KEY} and run `roost up`"
_BRAVE_ADVICE = {
    **dict.fromkeys((401, 403), f"It refused the key; the user can {_NEW_KEY}."),
    422: f"It refused the query or the key. Try fewer words; for another key, the user can {_NEW_KEY}.",
    429: "The key's rate limit or quota is used up; try again later.",
}
_SEARXNG_ADVICE = {
    403: "Its JSON output is probably off; the user can add json to search.formats in its settings.yml.",
    429: "Its limiter turned the request away; try again later.",
}


class _Hit(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    description: str | None = None  # Brave's snippet, which is HTML
    content: str | None = None  # SearXNG's, which is text


class _Hits(msgspec.Struct):
    results: list[_Hit]
    unresponsive_engines: list[list[str | None]] = []  # SearXNG's, each a name and a reason


class _BraveReply(msgspec.Struct):
    web: _Hits | None = None


class Throttle:
    """Spaces out the requests on each key that has met a rate limit. Paid plans rarely do, and are not held up."""

    def __init__(self) -> None:
        self._next_at: dict[str, float] = {}

    def slow_down(self, key: str) -> None:
        self._next_at[key] = max(self._next_at.get(key, 0), time.monotonic() + _BRAVE_INTERVAL_S)

    async def wait(self, key: str) -> None:
        if key in self._next_at:
            at = max(self._next_at[key], time.monotonic())
            self._next_at[key] = at + _BRAVE_INTERVAL_S
            await asyncio.sleep(at - time.monotonic())


async def search(tool: WebSearch, config: WebConfig, keyring: Keyring, client: Client, throttle: Throttle) -> str:
    if config.searxng_url:
        hits = await _searxng(tool, config.searxng_url, config.timeout, client)
    elif key := keyring.secret_for(Grant(BRAVE_KEY, config.brave_url.rstrip("/"), "")):
        hits = await _brave(tool, config, key, client, throttle)
    else:
        raise WebError(
            f"No search service is set up. The user can {_NEW_KEY}, "
            "or set searxng_url under [web] in Roost's config.toml."
        )
    shown = [hit for hit in hits if hit.url][: tool.count]
    return "\n\n".join(_entry(number, hit) for number, hit in enumerate(shown, 1)) or "No results."


async def _searxng(tool: WebSearch, server: str, timeout: float, client: Client) -> list[_Hit]:
    url = server.rstrip("/").removesuffix("/search") + "/search"
    response = await client.query_service(url, {"q": tool.query, "format": "json"}, _JSON, timeout)
    reply = _decode(response, _Hits, f"SearXNG at {server}", _SEARXNG_ADVICE)
    if reply.unresponsive_engines and not reply.results:
        failures = "; ".join(": ".join(filter(None, engine)) for engine in reply.unresponsive_engines[:20])
        raise WebError(f"No results, but some of SearXNG's engines failed ({failures}).")
    return reply.results


async def _brave(tool: WebSearch, config: WebConfig, key: str, client: Client, throttle: Throttle) -> list[_Hit]:
    if not (key.isascii() and key.isprintable()):
        raise WebError(f"{BRAVE_KEY} holds characters that no key has; the user can {_NEW_KEY} again.")
    url = config.brave_url.rstrip("/") + "/res/v1/web/search"
    query = {"q": tool.query, "count": str(tool.count)}
    for _ in range(_BRAVE_TRIES):
        await throttle.wait(key)
        response = await client.query_service(url, query, _JSON | {"X-Subscription-Token": key}, config.timeout)
        if response.status != 429 or b"QUOTA_LIMITED" in response.body:  # that lasts for the month
            break
        throttle.slow_down(key)
    reply = _decode(response, _BraveReply, f"Brave Search at {config.brave_url}", _BRAVE_ADVICE)
    hits = reply.web.results[: tool.count] if reply.web else []
    return [_Hit(hit.url, _plain(hit.title), content=_plain(hit.description)) for hit in hits]


def _decode(response: WebResponse, shape: type[T], service: str, advice: dict[int, str]) -> T:
    """The body of a refusal is not repeated, since it may echo the key."""
    if response.location is not None:
        raise WebError(f"{service} answered with a redirect, which is not followed; the user should check its URL.")
    if response.status != 200:
        raise WebError(f"{service} answered HTTP {response.status}. {advice.get(response.status, '')}")
    try:
        return msgspec.json.decode(response.body, type=shape)
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise WebError(f"{service} did not answer with search results; the user should check its URL.") from None


def _plain(markup: str | None) -> str:
    return html.unescape(re.sub(r"</?(strong|b|em|i)>", "", (markup or "")[:8000]))


def _entry(number: int, hit: _Hit) -> str:
    title = one_line(hit.title or "", 200) or "(no title)"
    return f"{number}. {title}\n{one_line(hit.url or '', 2000)}\n{one_line(hit.content or '', 1000)}".rstrip()
