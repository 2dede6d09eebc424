"""Keeps the outlets in step with the config, delivers posts to them, and reports their health."""

import asyncio
import contextlib
import sys
import time
from functools import partial
from pkgutil import resolve_name

import msgspec

from roost.channels.http import Http
from roost.channels.kinds import ChannelKind
from roost.channels.notifiers import Notification
from roost.channels.protocol import ChannelAccess, DeliveryError, Notice, Post
from roost.config.outlets import CHANNEL_TYPES, TARGET_TYPES, ChannelConfig, Target
from roost.core import limits
from roost.core.environ import for_commands, for_keyring
from roost.core.errors import RoostError, suggest
from roost.core.names import new_id
from roost.core.text import one_line
from roost.core.views import Outgoing, Outlet
from roost.credentials.keys import Keyring
from roost.home.layout import Home
from roost.store.outbox import Address, Outbox, OutletHealth, PostRow
from roost.store.queries import Queries
from roost.store.rows import EventRow
from roost.store.store import Store
from roost.supervisor.features.outbound import formatting, origins, writer
from roost.supervisor.features.outbound.connection import ChannelConnection, means_of, try_listening
from roost.supervisor.features.outbound.inbound import InboundHandler, binding_problem
from roost.supervisor.features.outbound.pairings import Pairings
from roost.supervisor.features.outbound.plugins import ChannelKinds
from roost.supervisor.features.outbound.progress import ProgressReporter
from roost.supervisor.features.outbound.sender import OutboxSender
from roost.supervisor.features.outbound.setup import OutletSetup
from roost.supervisor.features.outbound.tokens import OutletTokens
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.inbox import Inbox
from roost.supervisor.fleet.requests import Requests
from roost.supervisor.log.feed import STALLED, Feed
from roost.supervisor.specs.config_source import ConfigSource
from roost.supervisor.specs.environments import ClientEnvironments
from roost.supervisor.specs.secrets import Secrets
from roost.system import extras, macos
from roost.system.background import Background

_CONNECT_TIMEOUT_S = 3.0


class OutletManager:
    """Runs the notification targets and chat channels of the config. It is the outbox's `PostTransport`."""

    def __init__(
        self,
        home: Home,
        store: Store,
        feed: Feed,
        source: ConfigSource,
        environments: ClientEnvironments,
        keyring: Keyring,
        secrets: Secrets,
        agents: Agents,
        inbox: Inbox,
        requests: Requests,
    ) -> None:
        self._store = store
        self._source = source
        self._environments = environments
        self._keyring = keyring
        self._tokens = OutletTokens(environments, secrets, keyring)
        self._http = Http()
        self._connections: dict[str, ChannelConnection] = {}
        self._listeners: dict[str, asyncio.Task[None]] = {}
        self._sender = OutboxSender(store, self)
        self._inbound = InboundHandler(store, source, keyring.redactor, agents, inbox, requests, self._sender)
        self._progress = ProgressReporter(store, source, self._connections, self._sender)
        self._background = Background()
        self._applied: object = None  # the settings in force; None until it serves
        self.kinds = ChannelKinds(self._reconfigure)
        self.pairings = Pairings(home, store, source, agents, self._reconfigure)
        self.setup = OutletSetup(self, home, store, source, self._tokens, secrets, agents)
        feed.listen(self._on_event)

    def configure(self, *, serve: bool) -> None:
        """Have commits queue their posts. With `serve`, also reconnect the channels that have changed."""
        config = self._source.config
        self._store.derive = (
            partial(writer.queue_posts, config, self._keyring.redactor.mask)
            if config.notify or config.channels
            else None
        )
        channels = self.pairings.new_channels() | config.channels
        means = {name: means_of(each, self.kinds.now(each.kind), self._tokens) for name, each in channels.items()}
        wanted = means, config.notify, [self._token_or_error(target) for target in config.notify.values()]
        if not serve or wanted == self._applied:
            return
        if not self._applied:
            self.pairings.start()
        self._applied = wanted
        for name in [name for name, old in self._connections.items() if name not in means or old.means != means[name]]:
            del self._connections[name]
            self._listeners.pop(name).cancel()
        for name in means.keys() - self._connections.keys():
            self._connections[name] = ChannelConnection(
                name, means[name], self._tokens, self._http, self._inbound, self.pairings
            )
            self._listeners[name] = self._background.start(self._connections[name].listen())
        self._sender.retry_now()

    async def close(self) -> None:
        self._applied = None
        await self._background.cancel()
        await self.pairings.close()
        await self.kinds.close()
        await self._progress.close()
        await self._sender.close()
        await self._http.close()

    async def outlets(self) -> list[Outlet]:
        """List the outlets, after giving new connections a moment to succeed or fail."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                await self._load_plugins()
                await asyncio.gather(*(connection.has_tried.wait() for connection in self._connections.values()))
        return await self.outlets_now()

    async def outlets_now(self) -> list[Outlet]:
        config, connections = self._source.config, dict(self._connections)
        token_errors = {name: self._token_or_error(target)[1] for name, target in config.notify.items()}

        def read(db: Queries) -> list[Outlet]:
            outlets = [_target_health(db, name, target, token_errors[name]) for name, target in config.notify.items()]
            for name, channel in config.channels.items():
                if name in connections:
                    outlets.append(self._channel_health(db, channel, connections[name]))
            return outlets

        return await self._store.read(read)

    async def outbox(self, last: int) -> list[Outgoing]:
        return await self._store.read(lambda db: [_outgoing(row) for row in Outbox(db).newest(last)])

    async def test(self, which: str | None) -> list[Outlet]:
        """Send one test post to each target, ahead of the queue. A channel has no chat, so only its token is tried."""
        config = self._source.config
        names = [*(f"notify.{name}" for name in config.notify), *(f"channels.{name}" for name in config.channels)]
        chosen = [name for name in names if which in (None, name, name.partition(".")[2])]
        if not chosen:
            advice = suggest(which or "", names, "`roost notify add` adds one")
            missing = repr(which[:80]) if which else "yet"
            raise RoostError("not_found", f"there is no target or channel {missing}; {advice}")
        await self._load_plugins()
        errors = dict(zip(chosen, await asyncio.gather(*map(self._test_one, chosen)), strict=True))
        self._sender.retry_now()
        return [_after_test(outlet, errors[outlet.name]) for outlet in await self.outlets() if outlet.name in errors]

    async def try_target(self, name: str, target: Target, token: str) -> None:
        """Send a test to a target that is not in the config yet. Raises DeliveryError."""
        await self._notify(target, _test_notice(f"notify.{name}"), token)

    async def try_channel(self, name: str, kind: ChannelKind, access: ChannelAccess) -> str:
        """Check tokens that a channel is to have, and return the bot's name. Raises DeliveryError."""
        # A second listener would take the first one's messages.
        users = [other for other, connection in self._connections.items() if connection.means == (kind, access)]
        if users and name not in users:
            raise DeliveryError(f"channels.{users[0]} has that bot already; give --name {users[0]} to pair with it")
        try:
            channel = kind.factory(self._http, access)
            bot = await asyncio.wait_for(channel.identify(), limits.POST_S + 1)
            if not users:
                await try_listening(channel)
        except DeliveryError:
            raise
        except TimeoutError:
            raise DeliveryError("the service did not answer in time") from None
        except Exception as error:
            raise DeliveryError(self._tokens.describe_crash(f"channels.{name}", kind.blame, error)) from None
        return one_line(bot or "", 100)

    async def serves(self, address: Address) -> bool:
        """Whether an address may still be posted to. Its user may have been removed while a post waited."""
        config, (channel, _, chat) = self._source.config, address.lane.partition(":")
        is_listed = not chat or await self._store.read(lambda db: origins.is_served(db, config, channel, chat))
        return is_listed and self._is_configured(address)

    def is_reachable(self, address: Address) -> bool:
        connection = self._connections.get(address.lane.partition(":")[0])
        return bool(connection and connection.is_up)

    def delay_for(self, address: Address) -> float:
        channel, _, chat = address.lane.partition(":")
        return self._connections[channel].delay_for(chat) if chat else 0.0

    async def deliver(self, address: Address, body: str, replacing: str | None) -> str | None:
        channel, _, chat = address.lane.partition(":")
        try:
            if not self._is_configured(address):
                raise DeliveryError("it left the config")
            if not chat:
                target = self._source.config.notify[address.outlet.partition(".")[2]]
                await self._notify(target, msgspec.json.decode(body, type=Notice), self._tokens.get(target.variable))
                return None
            connection, post = self._connections[channel], formatting.decoded(body)
            if replacing:
                await connection.paced(chat, lambda service: service.edit(chat, replacing, post))
                return None
            return await connection.paced(chat, lambda service: service.send(chat, address.thread, post))
        except DeliveryError as failure:
            raise DeliveryError(
                self._tokens.describe(failure), final=failure.final, retry_after=failure.retry_after
            ) from None
        except Exception as error:  # or this post would block its queue for ever, and show no error
            config = self._source.config.channels.get(channel)
            in_a_plugin = bool(config and config.kind not in CHANNEL_TYPES)  # its posts wait for a version that works
            blame = self._connections[channel].blame if in_a_plugin else "Roost"
            problem = self._tokens.describe_crash(f"a post to {address.outlet}", blame, error)
            raise DeliveryError(problem, final=not in_a_plugin) from None

    async def _notify(self, target: Target, notice: Notice, token: str) -> None:
        environ = for_commands(self._environments.default) | for_keyring(self._environments.offered)
        notifier = resolve_name(TARGET_TYPES[target.kind].notifier or "")
        await notifier(Notification(target, notice, token, self._http, environ))

    async def _load_plugins(self) -> None:
        """Look again for the plug-ins that are missing or broken. Their channels show any error."""
        kinds = {channel.kind for channel in self._source.config.channels.values()}
        await asyncio.gather(*map(self.kinds.load, kinds), return_exceptions=True)

    def _reconfigure(self) -> None:
        if self._applied:
            self.configure(serve=True)
            self._sender.wake()

    def _is_configured(self, address: Address) -> bool:
        config, (table, _, name) = self._source.config, address.outlet.partition(".")
        if table == "channels":
            return name in config.channels
        return name in config.notify and address == writer.address_of(name, config)

    def _on_event(self, event: EventRow) -> None:
        if not self._store.derive:
            return
        if event.type == STALLED and msgspec.json.decode(event.data).get("reason"):
            self._background.start(self._queue_stall_posts(event))
        elif self._applied:
            self._progress.on_event(event)
            if event.type in writer.POSTING_EVENTS:
                self._sender.wake()

    async def _queue_stall_posts(self, event: EventRow) -> None:
        await self._store.write(
            partial(writer.queue_stall_posts, self._source.config, self._keyring.redactor.mask, event)
        )
        if self._applied:
            self._sender.wake()

    def _token_or_error(self, target: Target) -> tuple[str, str | None]:
        try:
            if extra := TARGET_TYPES[target.kind].extra:
                extras.require(extra, f"a target of the kind {target.kind}")
            return self._tokens.get(target.variable), None
        except (DeliveryError, RoostError) as failure:
            return "", str(failure)

    async def _test_one(self, outlet: str) -> str | None:
        """Test one outlet, and return its error, if any."""
        table, _, name = outlet.partition(".")
        if table == "channels":
            try:
                await self._connections[name].channel.identify()
            except DeliveryError as failure:
                return self._tokens.describe(failure)
            except Exception as crash:
                return self._tokens.describe_crash(outlet, self._connections[name].blame, crash)
            return None
        to, notice = writer.address_of(name, self._source.config), _test_notice(outlet)
        body = msgspec.json.encode(notice if to.lane == outlet else Post(f"{notice.title}\n{notice.text}")).decode()
        error = None
        try:
            await asyncio.wait_for(self.deliver(to, body, None), limits.POST_S + 1)
        except (DeliveryError, TimeoutError) as failure:
            error = str(failure) or "the service has asked for a longer pause; try again later"
        await self._store.write(lambda db: Outbox(db).add_tried(to, notice.id, body, error))
        return error

    def _channel_health(self, db: Queries, config: ChannelConfig, connection: ChannelConnection) -> Outlet:
        health = Outbox(db).health(outlet := f"channels.{connection.name}")
        which = config.kind if config.kind == connection.name else f"{config.kind} --name {connection.name}"
        notes = [] if config.allow else [f"allow is empty, so no one is served; run `roost notify add {which}`"]
        if (stranger := self._inbound.strangers.get(connection.name)) and stranger[0] not in config.allow:
            sender, chat, when = stranger
            notes.append(f"ignored user {sender} in the chat {connection.name}:{chat} {time.time() - when:.0f} s ago")
        error = connection.error or binding_problem(config, db.agent_named(config.agent or "")) or health.error
        state = "ok" if connection.has_tried.is_set() else "connecting"
        return _outlet(outlet, config.kind, state, error, notes, health)


def _test_notice(outlet: str) -> Notice:
    text = f"If you can read this, {outlet} works."
    return Notice(id=new_id("n"), cause="test", time=time.time(), title="Roost: a test", text=text)


def _target_health(db: Queries, name: str, target: Target, token_error: str | None) -> Outlet:
    health = Outbox(db).health(outlet := f"notify.{name}")
    notes = [macos.NOTIFICATIONS] if TARGET_TYPES[target.kind].uses_desktop and sys.platform == "darwin" else []
    return _outlet(
        outlet, target.kind, "ok" if health.last_sent else "untried", token_error or health.error, notes, health
    )


def _outlet(name: str, kind: str, state: str, error: str | None, notes: list[str], health: OutletHealth) -> Outlet:
    return Outlet(
        name=name,
        kind=kind,
        state="failing" if error else state,
        error=error,
        notes=notes,
        waiting=health.waiting,
        failed=health.failed,
        last_sent=health.last_sent,
    )


def _after_test(outlet: Outlet, error: str | None) -> Outlet:
    if not error and outlet.name.startswith("channels."):
        return outlet  # a good token says nothing of its connection
    return msgspec.structs.replace(outlet, state="failing" if error else "ok", error=error)


def _outgoing(row: PostRow) -> Outgoing:
    body = msgspec.json.decode(row.body)
    if "file" in body:  # its text is only for a chat that cannot show it
        body["text"] = formatting.as_text(formatting.decoded(row.body))
    return Outgoing(
        id=row.id,
        outlet=row.outlet,
        chat=None if row.lane == row.outlet else row.lane,
        state=row.state,
        attempts=row.attempts,
        error=row.error,
        created_at=row.created_at,
        text=one_line(" ".join(body.get(part, "") for part in ("title", "text", "exact", "footer")), 200),
    )
