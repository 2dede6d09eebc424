"""A small client of the Kubernetes API: requests, a watch and `exec`, all in one namespace."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from roost.core.errors import BlockedError
from roost.core.text import one_line
from roost.runtimes.kubernetes.credentials import Access, access_to
from roost.runtimes.kubernetes.kubeconfig import ClusterTarget
from roost.system.background import to_the_end

T = TypeVar("T")
Json = dict[str, Any]

CLAIMS = "persistentvolumeclaims"
IN_CONFIG = "under [kubernetes] in config.toml"
RIGHTS = (
    ("", "pods", ("create", "get", "list", "watch", "delete")),
    ("", "pods/exec", ("create", "get")),
    ("", CLAIMS, ("create", "get", "delete")),
    ("", "events", ("list",)),
    ("networking.k8s.io", "networkpolicies", ("create", "get")),
)
_REVIEWS = "/apis/authorization.k8s.io/v1"
_ANSWER_TIMEOUT_S = 20.0
_WATCH_S = 300
_HEARTBEAT_S = 5.0
_RELOAD_S = 30.0  # while a server does not answer, the kubeconfig may come to name another
# Version 5 ends at the API server. Version 4 goes through to the node, so a ping tests the whole path.
_EXEC_PROTOCOL = "v4.channel.k8s.io"


class ClusterUnreachable(BlockedError):
    """The API server did not answer, so the request may or may not have taken effect."""


class ClusterRefused(BlockedError):
    """The API server refused a request. `server_message` is its own explanation."""

    def __init__(self, status: int, server_message: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.server_message = server_message


class Api:
    """A connection to one namespace. It loads credentials on first use, and renews them when they expire."""

    def __init__(self, target: ClusterTarget) -> None:
        self.target = target
        self.has_answered = False
        self._access: Access | None = None
        self._loaded_at = 0.0
        self._loading = asyncio.Lock()
        self._session: aiohttp.ClientSession | None = None

    def path(self, resource: str, name: str = "") -> str:
        group = next(group for group, each, _ in RIGHTS if each == resource)
        root = f"/apis/{group}/v1" if group else "/api/v1"
        return f"{root}/namespaces/{self.target.namespace}/{resource}/{name}".rstrip("/")

    async def request(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        async def attempt(session: aiohttp.ClientSession, access: Access) -> Json:
            url = URL(access.server + path).with_query(query)
            async with session.request(method, url, json=body, allow_redirects=False, **access.options) as response:
                await self._check(response, access)
                return msgspec.json.decode(await response.read(), type=Json)

        return await self._authorized(attempt)

    async def get(self, resource: str, name: str) -> Json | None:
        try:
            return await self.request("GET", self.path(resource, name))
        except ClusterRefused as refusal:
            if refusal.status != 404:
                raise
        return None

    async def create(self, resource: str, manifest: Json) -> Json:
        """Creates an object and returns it, or returns the one that already has its name."""
        while True:
            try:
                # If this were interrupted, the cleanup might look for the object before it exists.
                return await to_the_end(self.request("POST", self.path(resource), manifest, fieldValidation="Strict"))
            except ClusterRefused as refusal:
                if refusal.status != 409:
                    raise
            if found := await self.get(resource, manifest["metadata"]["name"]):
                return found

    async def delete(self, resource: str, name: str, uid: str) -> None:
        """Deletes the object with this uid, but never by force: a pod stays listed until its node has ended it."""
        options = {"preconditions": {"uid": uid}, "gracePeriodSeconds": 2}
        try:
            await self.request("DELETE", self.path(resource, name), options)
        except ClusterRefused as refusal:
            if refusal.status not in (404, 409):
                raise

    async def watch(self, resource: str, **query: str) -> AsyncGenerator[bytes]:
        """Yields events, one line of JSON each, until the server ends the watch."""

        async def attempt(session: aiohttp.ClientSession, access: Access) -> aiohttp.ClientResponse:
            url = URL(access.server + self.path(resource)).with_query(watch=1, timeoutSeconds=_WATCH_S, **query)
            timeout = aiohttp.ClientTimeout(total=_WATCH_S + _ANSWER_TIMEOUT_S)
            response = await session.get(url, timeout=timeout, allow_redirects=False, **access.options)
            await self._check(response, access)
            return response

        rest = b""
        async with await self._authorized(attempt) as response:
            with self._translating(str(response.url.origin())):
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield line

    async def execute(self, pod: str, container: str, argv: Sequence[str]) -> aiohttp.ClientWebSocketResponse:
        async def attempt(session: aiohttp.ClientSession, access: Access) -> aiohttp.ClientWebSocketResponse:
            query: Mapping[str, Any] = {"container": container, "command": argv, "stdin": "true", "stdout": "true"}
            url = URL(f"{access.server}{self.path('pods', pod)}/exec").with_query(query)
            try:
                socket: aiohttp.ClientWebSocketResponse = await session.ws_connect(
                    url, protocols=[_EXEC_PROTOCOL], heartbeat=_HEARTBEAT_S, **access.options
                )
            except aiohttp.WSServerHandshakeError as error:
                if error.status >= 500:
                    raise ClusterUnreachable(f"the API server cannot reach the container in the pod {pod}") from None
                raise self._error(error.status, f"exec in {pod} was answered with {error.status}", access) from None
            return socket

        return await self._authorized(attempt)

    async def missing_rights(self) -> list[tuple[str, str]]:
        """Returns the verb and resource of each right that Roost needs and lacks."""
        namespace = self.target.namespace
        review = await self.request("POST", f"{_REVIEWS}/selfsubjectrulesreviews", {"spec": {"namespace": namespace}})
        if not isinstance(status := review.get("status"), dict):
            raise BlockedError(
                f"the server of the context {self.target.context!r} is no API server; mend the kubeconfig"
            )
        rules = [rule for rule in status.get("resourceRules") or () if not rule.get("resourceNames")]

        async def allowed(group: str, resource: str, verb: str) -> bool:
            wanted = {"apiGroups": group, "resources": resource, "verbs": verb}
            if any(all({value, "*"} & set(rule.get(key, ())) for key, value in wanted.items()) for rule in rules):
                return True
            # Only RBAC lists its rules, and a cloud's own authorizer may allow more.
            resource, _, part = resource.partition("/")
            asked = {"namespace": namespace, "group": group, "resource": resource, "subresource": part, "verb": verb}
            body = {"spec": {"resourceAttributes": asked}}
            return bool((await self.request("POST", f"{_REVIEWS}/selfsubjectaccessreviews", body))["status"]["allowed"])

        each = [(group, resource, verb) for group, resource, verbs in RIGHTS for verb in verbs]
        return [(verb, resource) for group, resource, verb in each if not await allowed(group, resource, verb)]

    async def close(self) -> None:
        """Closes the connections. A later request opens new ones."""
        if session := self._session:
            self._session = None
            await session.close()

    async def _authorized(self, attempt: Callable[[aiohttp.ClientSession, Access], Awaitable[T]]) -> T:
        try:
            return await self._once(attempt)
        except ClusterRefused as refusal:
            if refusal.status != 401:
                raise
        return await self._once(attempt)  # with fresh credentials

    async def _once(self, attempt: Callable[[aiohttp.ClientSession, Access], Awaitable[T]]) -> T:
        async with self._loading:
            if not self._access or self._access.expires_at <= time.time():
                self._access, self._loaded_at = await access_to(self.target), time.monotonic()
            access = self._access
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            json_serialize=lambda body: msgspec.json.encode(body).decode(),
        )
        with self._translating(access.server):
            async with asyncio.timeout(_ANSWER_TIMEOUT_S):
                return await attempt(self._session, access)

    @contextlib.contextmanager
    def _translating(self, server: str) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            self._access = None
            problem = one_line(str(error.certificate_error), 200)
            raise BlockedError(f"the API server at {server} is not trusted; renew the kubeconfig: {problem}") from None
        except (aiohttp.ClientError, OSError, ValueError, msgspec.DecodeError) as error:
            if not self.has_answered or time.monotonic() > self._loaded_at + _RELOAD_S:
                self._access = None
            problem = one_line(str(getattr(error, "os_error", error)), 200) or "it timed out"
            raise ClusterUnreachable(
                f"no API server answers at {server}; check the cluster and the network: {problem}"
            ) from None

    async def _check(self, response: aiohttp.ClientResponse, access: Access) -> None:
        if response.status < 300:
            self.has_answered = True
            return
        try:
            server_message = str(msgspec.json.decode(await response.read(), type=Json)["message"])
        except (msgspec.DecodeError, KeyError):
            server_message = f"HTTP {response.status}"
        raise self._error(response.status, one_line(server_message, 600), access)

    def _error(self, status: int, server_message: str, access: Access) -> BlockedError:
        if status >= 500 or status == 429:
            return ClusterUnreachable(f"the API server at {access.server} cannot serve just now: {server_message}")
        if status == 401:
            if self._access is access:
                self._access = None
            problem = "the cluster does not accept your credentials; log in again, or renew the kubeconfig"
        elif status == 404 and server_message.startswith("namespaces "):
            fix = f"create it, or set namespace {IN_CONFIG}"
            problem = f"the cluster has no namespace {self.target.namespace}; {fix}"
        else:
            problem = f"the cluster refused; check your rights, and [kubernetes] in config.toml: {server_message}"
        return ClusterRefused(status, server_message, problem)
