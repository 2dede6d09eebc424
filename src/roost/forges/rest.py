"""Calls a forge's REST API, with conditional requests, paging, and respect for its rate limit."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode, urljoin

import msgspec

from roost.channels.http import Http, HttpResponse
from roost.channels.protocol import DeliveryError
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.pulls import ForgeRepo
from roost.core.text import one_line

T = TypeVar("T")
P = TypeVar("P")

_PAGE = 50  # the most that Gitea gives by default
_CACHE_BYTES = 16 * limits.MIB
_AT_ONCE = 4
_LOG_S = 120.0


class Token(NamedTuple):
    """A forge's token, and the name under which a person would know it."""

    secret: str
    source: str


class BadToken(RoostError):
    """Raised when a forge's token is missing or refused. `unauthorized` would be about a token of Roost's."""

    def __init__(self, message: str) -> None:
        super().__init__("invalid_input", message)


class ForgeSession:
    """What all calls share: connections, the answers that may still be current, and the pauses that were asked for."""

    def __init__(self) -> None:
        self.http = Http()
        self.slots = asyncio.Semaphore(_AT_ONCE)
        self.not_before: dict[tuple[str, str], float] = {}  # by API and token
        self._answers: dict[str, HttpResponse] = {}  # by URL, oldest first
        self._size = 0

    def last_answer(self, url: str) -> HttpResponse | None:
        return self._answers.get(url)

    def remember(self, url: str, response: HttpResponse) -> None:
        if old := self._answers.pop(url, None):
            self._size -= len(old.body)
        self._answers[url] = response
        self._size += len(response.body)
        while self._size > _CACHE_BYTES:
            self._size -= len(self._answers.pop(next(iter(self._answers))).body)


class _Refusal(msgspec.Struct):
    message: str = ""
    errors: Any = None


class Rest:
    """The API of one repository. Paths are relative to that."""

    def __init__(self, session: ForgeSession, repo: ForgeRepo, token: Token, headers: Mapping[str, str]) -> None:
        self.repo = repo
        self._session = session
        self._token = token
        self._headers = {**headers, "Authorization": f"token {token.secret}"}

    async def get(self, path: str, shape: type[T]) -> T:
        return self._decoded(await self._call("GET", path), shape)

    async def send(self, method: str, path: str, body: object, shape: type[T]) -> T:
        return self._decoded(await self._call(method, path, msgspec.json.encode(body)), shape)

    async def listing(self, path: str, shape: type[P], items: Callable[[P], list[T] | None], **query: str) -> list[T]:
        """Fetch every page. One that is full is followed up, since its cached Link header may be out of date."""
        found: list[T] = []
        for page in range(1, limits.FORGE_PAGES + 1):
            size = "per_page" if self.repo.forge == "github" else "limit"
            response = await self._call("GET", f"{path}?{urlencode({**query, size: _PAGE, 'page': page})}")
            found += (more := items(self._decoded(response, shape)) or [])
            total = response.headers.get("X-Total-Count", "")
            goes_on = 'rel="next"' in response.headers.get("Link", "") or (
                total.isdecimal() and int(total) > len(found)
            )
            if not more or not (goes_on or len(more) == _PAGE):
                return found
        raise RoostError("too_large", f"{self.repo.path} has over {len(found):,} entries in {path}")

    async def end_of_log(self, path: str) -> str:
        """Return the end of a log, or nothing if there is none. A redirect is followed without the token."""
        url, headers = self._url(path), self._headers
        with contextlib.suppress(DeliveryError):
            for _ in range(limits.REDIRECTS):
                response = await self._session.http.tail(url, headers, limits.FORGE_LOG_BYTES, _LOG_S)
                if not (300 <= response.status < 400 and (location := response.headers.get("Location"))):
                    return response.body.decode(errors="replace") if response.status == 200 else ""
                url, headers = urljoin(url, location), {}
        return ""

    def _url(self, path: str) -> str:
        return f"{self.repo.api}/repos/{self.repo.path}{path}"

    async def _call(self, method: str, path: str, body: bytes | None = None) -> HttpResponse:
        url = self._url(path)
        response = await self._request(method, url, body)
        moved_to = urljoin(url, response.headers.get("Location", ""))
        if response.status in (301, 307, 308) and moved_to.startswith(f"{self.repo.api}/"):  # it has been renamed
            response = await self._request(method, moved_to, body)
        if response.status >= 300:
            self._check_not_paused((self.repo.api, self._token.secret))
            raise self._refusal(response)
        return response

    async def _request(self, method: str, url: str, body: bytes | None) -> HttpResponse:
        session, account = self._session, (self.repo.api, self._token.secret)
        headers = {**self._headers, **({"Content-Type": "application/json"} if body else {})}
        if known := session.last_answer(url) if method == "GET" else None:
            headers["If-None-Match"] = known.headers["ETag"]
        async with session.slots:
            self._check_not_paused(account)
            with _as_unavailable():
                response = await session.http.request(method, url, body, headers, limits.POST_S, _CACHE_BYTES)
        if until := _pause_until(response):
            session.not_before[account] = until
        if known and response.status == 304:
            return known
        if method == "GET" and response.status == 200 and "ETag" in response.headers:
            session.remember(url, response)
        return response

    def _check_not_paused(self, account: tuple[str, str]) -> None:
        if (until := self._session.not_before.get(account, 0)) > time.time():
            when = time.strftime("%H:%M:%S", time.localtime(until))
            raise RoostError("unavailable", f"the rate limit of {self.repo.web} is used up; try again after {when}")

    def _decoded(self, response: HttpResponse, shape: type[T]) -> T:
        with _as_unavailable():
            return response.read(shape)

    def _refusal(self, response: HttpResponse) -> RoostError:
        repo, source, said = self.repo, self._token.source, ""
        with contextlib.suppress(DeliveryError):
            refusal = response.read(_Refusal)
            details = (one.get("message", "") if isinstance(one, dict) else one for one in refusal.errors or ())
            said = one_line("; ".join(filter(None, map(str, (refusal.message, *details)))), 300)
        said = f"HTTP {response.status}" + (f": {said.replace(self._token.secret, '…')}" if said else "")
        match response.status:
            case 401:
                fix = "it may have expired, so make a new one, export it, and run `roost pr` again"
                return BadToken(f"{repo.web} refuses the token from {source} ({said}); {fix}")
            case 403:
                fix = f"give it access to the contents and pull requests of {repo.path}"
                return RoostError("forbidden", f"the token from {source} may not do this ({said}); {fix}")
            case 404 | 410:
                return RoostError(
                    "not_found", f"{repo.web} has no such thing in {repo.path}, or hides it from {source}"
                )
            case status if status < 400:
                return RoostError("invalid_input", f"{repo.path} has moved away from {repo.api} ({said})")
        return RoostError("conflict" if response.status < 500 else "unavailable", f"{repo.web} answered {said}")


def _pause_until(response: HttpResponse) -> float | None:
    """Return when the server wants the next call, if it has asked for a pause."""
    reset = response.headers.get("X-RateLimit-Reset", "")
    if response.status in (403, 429, 503) and "Retry-After" in response.headers:
        return time.time() + response.retry_after
    if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return min(int(reset), time.time() + 3600)
    is_limited = response.status == 429 or (response.status == 403 and b"rate limit" in response.body)
    return time.time() + 60 if is_limited else None


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except DeliveryError as error:
        raise RoostError("unavailable", str(error)) from None
