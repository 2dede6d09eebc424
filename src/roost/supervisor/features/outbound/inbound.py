"""Handles messages and button presses from chats. The sender is checked before anything else is done."""

import asyncio
import time

from roost.channels.protocol import ButtonPress, ChatMessage, DeliveryError, IncomingFile
from roost.config.outlets import ChannelConfig
from roost.core import events as e
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.slash_commands import command_in
from roost.core.text import one_line
from roost.core.views import Upload
from roost.credentials.redactor import Redactor
from roost.store.outbox import Address, Outbox, PostRow
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Transaction
from roost.supervisor.features.outbound import formatting, origins, quotes
from roost.supervisor.features.outbound.sender import OutboxSender
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.inbox import Inbox, IncomingMessage
from roost.supervisor.fleet.requests import Requests
from roost.supervisor.log import endings, posting
from roost.supervisor.specs.config_source import ConfigSource

_FETCH_WAITS_S = (0.5, 2.0)


class InboundHandler:
    """Turns what allowed people send in a chat into messages, answers and decisions."""

    def __init__(
        self,
        store: Store,
        source: ConfigSource,
        redactor: Redactor,
        agents: Agents,
        inbox: Inbox,
        requests: Requests,
        sender: OutboxSender,
    ) -> None:
        self.strangers: dict[str, tuple[str, str, float]] = {}  # the last of each channel: who, where and when
        self._store = store
        self._source = source
        self._redactor = redactor
        self._agents = agents
        self._inbox = inbox
        self._requests = requests
        self._sender = sender

    async def message(self, channel: str, incoming: ChatMessage) -> None:
        """Deliver a chat message, or reply why not. Raises RoostError if not even that could be committed."""
        if not (config := await self._admit(channel, incoming.sender, incoming.chat)):
            return
        origin, key = origins.address(channel, incoming.chat, incoming.thread), origins.key_for(channel, incoming)
        name = origins.agent_name_for(channel, incoming.chat) if config.blueprint else config.agent

        def read(db: Queries) -> tuple[AgentRow | None, bool, bool, bool]:
            agent, outbox = db.agent_named(name) if name else None, Outbox(db)
            is_repeat = outbox.has(origin.outlet, key) or bool(agent and db.message_keyed(agent.id, key))
            is_known = incoming.sender in outbox.senders_in(origin.lane)
            return agent, is_repeat, bool(outbox.open_questions(origin.lane)), is_known

        agent, is_repeat, has_questions, is_known = await self._store.read(read)
        if incoming.addressed and not is_known:  # or not even a refusal could be posted there
            await self._store.write(lambda db: Outbox(db).keep_sender(origin.lane, incoming.sender))
        try:
            if is_repeat:
                return
            was_answer = has_questions and await self._answer(origin, key, incoming)
            if was_answer or not incoming.addressed:
                return
            if not (incoming.text or incoming.files or incoming.described or incoming.quoted):
                raise RoostError("invalid_input", "only text, pictures, files, voice notes and locations can be read")
            if name and config.blueprint and not agent:
                await self._agents.create(name, {"blueprint": config.blueprint, "params": config.params}, None)
                agent = await self._store.read(lambda db: db.agent_named(name))
            if problem := binding_problem(config, agent):
                raise RoostError("invalid_input", problem)
            if not name:
                raise RoostError("invalid_input", "this channel only brings notifications")
            assert agent
            uploads = [await _fetch(file) for file in incoming.files[: limits.ATTACHMENTS + 1]]
            chat = MAIN_CHAT if agent.kind_traits.runs_in_worker else origin.lane
            by_roost = not incoming.text and agent.kind_traits.has_screen
            text = incoming.text or incoming.described or "[No text]"
            message = IncomingMessage(text, key, uploads, chat, by_roost=by_roost)
            quoted = await self._quoted(agent, origin, incoming)
            receipt = await self._inbox.send(agent.name, quotes.with_quote(message, quoted, agent), None, None)
            if receipt.status == "queued" and receipt.needs_a_person:
                await self._reply(origin, key, f"[Queued: {agent.name} is waiting on {receipt.waiting_on}]")
        except RoostError as error:
            await self._reply(origin, key, f"[Not delivered: {error}]")

    async def press(self, channel: str, press: ButtonPress) -> str | None:
        """Decide a request by its button. Returns what to tell the person who pressed it."""
        if not await self._admit(channel, press.sender, press.chat):
            return None
        rows = await self._store.read(lambda db: Outbox(db).of_request(press.request))
        posts = (formatting.decoded(row.body) for row in rows if row.lane.startswith(f"{channel}:"))
        if not any(press.button in post.buttons for post in posts):
            return "That button no longer counts; `roost requests` lists what is open."
        try:
            request = await self._requests.decide(press.request, "approved" if press.button == "approve" else "denied")
        except RoostError as error:
            if not error.is_bad_input:
                raise
            return error.message
        return f"{request.status.title()}."

    async def _admit(self, channel: str, sender: str, chat: str) -> ChannelConfig | None:
        """Return the channel's config if the sender is allowed. Otherwise remember them as a stranger."""
        await self._source.refresh()  # someone may just have been removed from `allow`
        if (config := self._source.config.channels.get(channel)) and sender in config.allow:
            return config
        self.strangers[channel] = one_line(sender, 40), one_line(chat, 40), time.time()
        return None

    async def _quoted(self, agent: AgentRow, origin: Address, incoming: ChatMessage) -> str:
        """Return what a message quotes. It is masked here, since cutting it to size could split a key."""
        if quoted := await self._store.read(lambda db: quotes.quoted_in(db, agent, origin, incoming)):
            await self._redactor.learn_project(agent.resolved)
        return self._redactor.mask(quoted)

    async def _answer(self, origin: Address, key: str, incoming: ChatMessage) -> bool:
        """Use a message as the answer to an open question, if it is one. The confirmation marks it handled."""

        def answer(db: Transaction) -> bool:
            asked = _questions_for(Outbox(db).open_questions(origin.lane), origin, incoming)
            if len(asked) > 1:
                raise RoostError("conflict", "several questions are open here; reply to the one that you mean")
            request = db.request(asked.pop()) if asked else None
            if request:
                limits.check_message(said)
                posting.warn_of_masked_answer(db, request.message, text)
                endings.close_request(db, request, e.RequestClosed(request.id, "answered", text))
                _reply(db, origin, key, f"[Passed on to {request.agent}]")
            return request is not None

        said = incoming.text or incoming.described
        if incoming.files or not said or command_in(said, hosted=False):
            return False
        text = self._redactor.mask(said)
        await self._sender.wait_until_recorded(origin.lane)
        return await self._store.write(answer)

    async def _reply(self, origin: Address, key: str, text: str) -> None:
        await self._store.write(lambda db: _reply(db, origin, key, self._redactor.mask(text)))
        self._sender.wake()


def binding_problem(config: ChannelConfig, agent: AgentRow | None) -> str | None:
    """Say what is wrong with the agent that a channel is bound to by name, if anything."""
    if config.agent and not agent:
        return f"there is no agent {config.agent}; make it with `roost create {config.agent}`"
    if config.agent and agent and agent.kind_traits.runs_in_worker:
        fix = "bind the channel to a blueprint, which gives each chat an agent of its own"
        return f"{agent.name} has one conversation, its program's, which chats must not share; {fix}"
    return None


def _questions_for(rows: list[PostRow], origin: Address, incoming: ChatMessage) -> set[str]:
    """Find the questions that a message may answer: the one it replies to, else those of its thread."""
    shown = [row for row in rows if row.state == "sent" and row.request_id]
    meant = [row for row in shown if row.reference == incoming.replies_to]
    if not meant and (incoming.addressed or (origin.thread and origin.thread == incoming.replies_to)):
        meant = [row for row in shown if row.address == origin]
    return {row.request_id for row in meant if row.request_id}


def _reply(db: Transaction, origin: Address, key: str, text: str) -> None:
    Outbox(db).add(origin, key, formatting.encoded(formatting.plain(text)))


async def _fetch(file: IncomingFile) -> Upload:
    """Download an attachment, retrying only briefly, since every later message waits for this one."""
    waits = list(_FETCH_WAITS_S)
    while True:
        try:
            return Upload(file.name, await file.fetch())
        except DeliveryError as error:
            if error.final or not waits or error.retry_after > limits.POST_S:
                problem = f"{one_line(file.name, 80)} could not be fetched ({error}); send it again"
                raise RoostError("unavailable", problem) from None
            await asyncio.sleep(max(waits.pop(0), error.retry_after))
