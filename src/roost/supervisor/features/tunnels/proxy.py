"""The HTTP proxy that is an isolated agent's only way to a network."""

import asyncio
import base64
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NoReturn
from weakref import WeakValueDictionary

from aiohappyeyeballs import AddrInfoType, start_connection
from yarl import URL

from roost.config.addresses import may_connect
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.hosts import HostList, HostRule, entry_for
from roost.credentials.redactor import Redactor
from roost.link.tunnel_frames import Connect
from roost.providers.transport import proxy_for
from roost.runtimes.handle import Handle
from roost.store.store import Store
from roost.supervisor.features.tunnels.proxy_request import ProxyRequest, parse
from roost.supervisor.features.tunnels.splice import Streams, join
from roost.supervisor.log import host_requests
from roost.supervisor.specs.config_source import ConfigSource
from roost.system.background import Background

_CONNECT_TIMEOUT_S = 30.0
_NEXT_ADDRESS_S = 0.25
_LOOKUPS_AT_ONCE, _LOOKUPS_OF_ONE = 32, 4


class _Refused(Exception):
    """The proxy answers with an error. Most programs show only the status line, so the reason stands there too."""

    def __init__(self, status: int, reason: str) -> None:
        text = f"Roost: {reason}".encode("ascii", "replace")
        head = b"HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
        self.response = head % (status, text, len(text) + 1) + text + b"\n"


class Proxy:
    """Judges each connection by the agent's spec as it is then, and joins it to the addresses that were checked."""

    def __init__(self, store: Store, source: ConfigSource, redactor: Redactor) -> None:
        self._store = store
        self._source = source
        self._redactor = redactor
        self._connections = Background()
        # A lookup cannot be cancelled, and slow ones must not fill the pool that the supervisor's file work uses.
        self._lookups = ThreadPoolExecutor(_LOOKUPS_AT_ONCE, "lookup")
        self._lookups_of: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def accept(self, agent_id: str, handle: Handle, connect: Connect) -> asyncio.Protocol:
        def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.start(self._serve(agent_id, connect, (reader, writer)))

        return asyncio.StreamReaderProtocol(asyncio.StreamReader(limits.PROXY_HEAD_BYTES), serve)

    async def close(self) -> None:
        await self._connections.cancel()
        self._lookups.shutdown(wait=False, cancel_futures=True)

    async def _serve(self, agent_id: str, connect: Connect, program: Streams) -> None:
        reader, writer = program
        speaks_http = connect.service == "proxy"
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            try:
                request = await _read_request(reader) if speaks_http else ProxyRequest("localhost", connect.port)
                server, next_proxy = await self._connect(agent_id, request)
            except (_Refused, RoostError) as error:
                refused = error if isinstance(error, _Refused) else _Refused(503, error.message)
                writer.write(refused.response if speaks_http else b"")
                return
            with contextlib.closing(server[1]):
                if request.line or next_proxy:
                    server[1].write(request.head(for_a_proxy=bool(next_proxy)) + _login_for(next_proxy) + b"\r\n")
                elif speaks_http:
                    writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
                await join(program, server, request, is_through_a_proxy=bool(next_proxy))

    async def _connect(self, agent_id: str, request: ProxyRequest) -> tuple[Streams, URL | None]:
        """Returns a connection to the host, or else to the supervisor's own proxy, and that proxy's URL."""
        host, port = request.host, request.port
        agent = await self._store.read(lambda db: db.agent(agent_id))
        if not (agent and (spec := agent.resolved.spec).uses_proxy):
            raise _Refused(403, "this agent has no network")
        profile = None if agent.parent_id else self._source.profile_for(spec)  # a parent gains no host by a child
        hosts = HostList(spec.allow_hosts and (*spec.allow_hosts, *(profile.hosts if profile else ())))
        if not hosts.lists(host, port):  # it is not even looked up, since a name can carry data out
            entry = entry_for(host, port)
            kind = ", and may be private" if HostRule.parse(entry).is_private and not _is_public_address(host) else ""
            await self._refuse(agent_id, entry, f"{entry} is not in allow_hosts{kind}")
        next_proxy = proxy_for(request.origin)
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                addresses = await self._addresses(agent_id, request, hosts, is_behind_a_proxy=bool(next_proxy))
                if not next_proxy:
                    connected = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_S)
                    return await asyncio.open_connection(sock=connected), None
                if request.body_size is None:
                    raise _Refused(411, "behind another proxy, a request over http:// needs a Content-Length")
                url = URL(next_proxy)
                return await asyncio.open_connection(url.host, url.port, ssl=url.scheme == "https" or None), url
        except (OSError, ValueError) as error:  # the text of a ValueError may hold the next proxy's password
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise _Refused(502, f"cannot reach {entry_for(host, port)}: {cause}") from None

    async def _addresses(
        self, agent_id: str, request: ProxyRequest, hosts: HostList, *, is_behind_a_proxy: bool
    ) -> list[AddrInfoType]:
        """Looks the host up, and returns those of its addresses that the agent may reach."""
        host, port = request.host, request.port
        look_up = partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        try:
            if _is_address(host):
                found = look_up(flags=socket.AI_NUMERICHOST)
            else:
                async with self._lookups_of.setdefault(agent_id, asyncio.Semaphore(_LOOKUPS_OF_ONE)):
                    found = await asyncio.get_running_loop().run_in_executor(self._lookups, look_up)
        except OSError:
            if is_behind_a_proxy and hosts.names(host, port):  # only that proxy may be able to look names up
                return []
            raise
        addresses = dict.fromkeys(str(info[4][0]) for info in found)
        closed = [each for each in addresses if not (may_connect(host, each) or hosts.opens(host, each, port))]
        if closed and (is_behind_a_proxy or len(closed) == len(addresses)):  # a proxy makes its own choice among them
            by_name = HostList([entry_for(host, port)]).opens(host, closed[0], port)
            subject = host if host == closed[0] else f"{host} leads to {closed[0]}, which"
            await self._refuse(
                agent_id, entry_for(host if by_name else closed[0], port), f"{subject} is not a public address"
            )
        return [info for info in found if info[4][0] not in closed]

    async def _refuse(self, agent_id: str, entry: str, why: str) -> NoReturn:
        """Raises _Refused, once a person has been asked to open the host."""
        is_fit_to_show = self._redactor.mask(why) == why
        if is_fit_to_show and await self._store.read(lambda db: host_requests.may_ask(db, agent_id, entry)):
            await self._store.write(lambda db: host_requests.ask(db, agent_id, entry, why))
        request = await self._store.read(lambda db: host_requests.find(db, agent_id, entry))
        if request and request.status == "open":
            raise _Refused(
                403, f"{why}; a person has been asked to open it ({request.id}), so go on without it for now"
            )
        if request and request.status == "denied":
            raise _Refused(403, f"{why}, and a person has declined to open it")
        raise _Refused(403, f"{why}; a person can put {entry} in the agent's allow_hosts")


async def _read_request(reader: asyncio.StreamReader) -> ProxyRequest:
    try:
        return parse((await reader.readuntil(b"\r\n\r\n"))[:-4])
    except asyncio.LimitOverrunError:
        raise _Refused(431, f"the request's head is over {limits.in_units(limits.PROXY_HEAD_BYTES)}") from None
    except ValueError as error:
        raise _Refused(400, str(error)) from None


def _is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()


def _is_public_address(host: str) -> bool:
    return _is_address(host) and may_connect(host, host)


def _login_for(proxy: URL | None) -> bytes:
    if not (proxy and proxy.user):
        return b""
    return b"Proxy-Authorization: Basic %s\r\n" % base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode())
