"""A chat on a terminal: what is typed goes out in order, while events and requests come in."""

import asyncio
import contextlib
import logging
import os
import shlex
from collections.abc import Awaitable, Callable
from functools import partial

from roost.cli.chat.local_commands import KEYS, attachable, commands, local_command
from roost.cli.chat.page import ChatPage
from roost.cli.chat.prompt import ChatPrompt, PrivateHistory
from roost.cli.chat.transcript import Transcript
from roost.cli.render import output
from roost.cli.render.narration import SETTLED_ELSEWHERE
from roost.cli.render.request_prompt import TYPED_AHEAD_S, decision
from roost.cli.render.rewinds import describe
from roost.client.environment import is_down
from roost.client.fleet import AsyncFleet
from roost.client.watching import watching
from roost.core import kinds
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.slash_commands import command_in
from roost.core.views import AgentInfo, Event, Receipt, Request
from roost.home.layout import Home

_REFRESH_S = 1.0  # while there is work, since an agent's activity changes without an event
_MIN_REFRESH_GAP_S = 0.05
_EXIT_TIMEOUT_S = 10.0


class ChatSession:
    """One interactive chat. It sends input, follows the agent's events and keeps the status line current."""

    def __init__(self, agent: AgentInfo, chat: str) -> None:
        self._agent = agent
        self._chat = chat
        self._hosted = kinds.traits_of(agent.kind).runs_in_worker
        self._fleet = AsyncFleet()
        history = PrivateHistory(f"{Home.of(os.environ).path}/chat_history", os.environ)
        self._prompt = ChatPrompt(history, commands(hosted=self._hosted), self._on_line, self._on_interrupt)
        self._page = self._prompt.page
        self._transcript = Transcript(self._fleet, agent.name, chat, self._page)
        self._outbox: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        self._changed = asyncio.Event()
        self._attached: list[str] = []
        self._sent_through = 0
        self._unsent = 0
        self._asked: Request | None = None
        self._settled: set[str] = set()

    async def run(self) -> int:
        agent = self._agent
        logging.getLogger("roost").addHandler(_PageLogHandler(self._page))
        title = agent.name if self._chat == MAIN_CHAT else f"{agent.name}, chat {self._chat}"
        self._page.note(f"{title} ({agent.spec['program'] or agent.model}). /help lists commands and keys.")
        await self._transcript.show_recent()
        jobs = (self._transcript.follow(self._on_event), self._send_in_order(), self._keep_refreshing())
        tasks = [asyncio.create_task(job) for job in jobs]
        for task in tasks:
            task.add_done_callback(lambda _: self._prompt.leave())
        try:
            with contextlib.suppress(EOFError):  # the terminal was closed
                await self._prompt.app.run_async()
            for task in filter(asyncio.Task.done, tasks):
                task.result()
            await self._leave()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._prompt.flush()
        return output.OK

    async def _leave(self) -> None:
        try:
            async with asyncio.timeout(_EXIT_TIMEOUT_S):
                await self._outbox.join()
                await self._transcript.catch_up(self._sent_through)
                await self._mark_read()
        except TimeoutError:
            raise RoostError("timed_out", "the supervisor is not answering; your last line may not be sent") from None
        self._page.finish()
        name = self._agent.name
        back = f"`roost chat {name}{'' if self._chat == MAIN_CHAT else ' --chat ' + shlex.quote(self._chat)}`"
        state = "keeps working" if self._transcript.open else "keeps this conversation"
        if self._asked or (self._transcript.open and is_down()):
            state = "still waits for your answer" if self._asked else "goes on after `roost up`"
        self._page.note(f"{name} {state}; come back with {back}.")

    def _on_line(self, text: str, request: Request | None) -> None:
        match local_command(text):
            case ("/exit", _):
                self._prompt.leave()
            case ("/help", _):
                self._page.explain(commands(hosted=self._hosted))
                self._page.explain(KEYS)
            case ("/undo", _):
                self._outbox.put_nowait(self._undo)
            case ("/attach", path):
                self._outbox.put_nowait(partial(self._attach, path))
            case _ if request and self._is_meant_for(request, text):
                self._answer(request, text.strip())
            case _:
                self._unsent += 1
                self._outbox.put_nowait(partial(self._send, text))

    def _is_meant_for(self, request: Request, text: str) -> bool:
        """Whether a line is an attempt to answer. If the chat can go on, one that decides nothing is a message."""
        goes_on = self._agent.spec.get("keep_order") is False
        return not command_in(text, hosted=self._hosted) and (not goes_on or bool(decision(request, text.strip())))

    def _on_interrupt(self) -> None:
        if self._transcript.open and is_down():  # cancelling would start it, and with it the whole fleet
            self._page.warn("The supervisor is down, so nothing runs. /stop starts it and cancels; Ctrl-D leaves.")
        elif self._transcript.open or self._unsent:
            self._on_line("/stop", None)
        elif self._prompt.buffer.text:
            self._prompt.clear()
        else:
            self._page.note("No message to cancel. Ctrl-D leaves.")

    def _on_event(self, event: Event) -> None:
        if event.type == "request.closed":
            self._settled.add(event.data["request"])  # a listing that is being fetched may still have it
            outcome = event.data["outcome"]
            if self._asked and self._asked.id == event.data["request"]:
                self._withdraw("(expired)" if outcome == "expired" else f"({outcome} elsewhere)")
        if event.type != "text.delta" or event.data["offset"] == 0:
            self._changed.set()

    def _answer(self, request: Request, typed: str) -> None:
        if not (decide := decision(request, typed)):
            self._page.warn("Answer y, a or n; after n you may say why. /stop cancels the turn.")
            return

        async def send() -> None:
            try:
                await decide(self._fleet)
            except RoostError:
                self._settled.discard(request.id)  # so it is asked again, if it is still open
                raise

        self._settled.add(request.id)
        self._withdraw(f"you: {typed}")
        self._outbox.put_nowait(send)

    def _withdraw(self, why: str) -> None:
        self._asked = None
        self._prompt.offer(None)
        self._page.aside(why)

    async def _send_in_order(self) -> None:
        while True:
            action = await self._outbox.get()
            try:
                await action()
            except RoostError as error:
                self._page.warn(error.message)
            self._outbox.task_done()
            self._changed.set()

    async def _attach(self, path: str) -> None:
        self._attached.append(await asyncio.to_thread(attachable, path, self._attached))
        self._page.note(f"{self._attached[-1]} goes with your next message.")

    async def _undo(self) -> None:
        rewind = await self._fleet.rewind(self._agent.name, chat=self._chat)
        for line in describe(rewind):
            self._page.note(line)
        for warning in rewind.warnings:
            self._page.warn(warning)

    async def _send(self, text: str) -> None:
        attach: list[str] = []
        if not command_in(text, hosted=self._hosted):
            attach, self._attached = self._attached, []
        try:
            if not is_down():
                await self._transcript.catch_up(self._sent_through)
            steer = not self._hosted and self._transcript.can_be_steered
            receipt = await self._fleet.send(self._agent.name, text, chat=self._chat, attach=attach, steer=steer)
        except RoostError as error:
            again = "Up recalls the text" + ("; attach the files again" if attach else "")
            raise RoostError(error.code, f"Not sent: {error.message}. {again}.") from None
        finally:
            self._unsent -= 1
        self._sent_through = receipt.seq

    async def _keep_refreshing(self) -> None:
        while True:
            self._changed.clear()
            try:
                with watching():
                    await self._refresh()
            except RoostError as error:
                self._prompt.show_status(error.message)
            await asyncio.sleep(_MIN_REFRESH_GAP_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_S if self._transcript.open or is_down() else None):
                    await self._changed.wait()

    async def _refresh(self) -> None:
        """Refresh the status line, and prompt for any request that this chat is waiting on."""
        transcript = self._transcript
        self._agent = await self._fleet.agent(self._agent.name)
        await self._mark_read()
        messages = [message for message in transcript.open if message not in transcript.queued]
        receipts = [await self._fleet.result(message) for message in messages or list(transcript.open)[:1]]
        receipts = [receipt for receipt in receipts if not receipt.ended]
        for receipt in receipts:
            if (receipt.needs_a_person or receipt.cause) and not receipt.request and receipt.id in transcript.open:
                transcript.open[receipt.id].show_wait(receipt.waiting_on)
        self._prompt.show_status(self._status(receipts))
        if self._asked or self._hosted or any(receipt.request for receipt in receipts):
            await self._ask({receipt.request for receipt in receipts})

    async def _ask(self, awaited: set[str | None]) -> None:
        """Prompt for the first open request that is `awaited`, or that a hosted agent has opened itself."""
        answerable = (request for request in await self._fleet.requests() if request.kind != "action")
        requests = [request for request in answerable if request.id not in self._settled]
        name = self._agent.name
        if self._asked and self._asked.agent != name and self._asked not in requests:
            self._withdraw(SETTLED_ELSEWHERE)  # the agent's own are withdrawn by their events
        for request in requests:
            if not self._asked and (
                request.id in awaited or (self._hosted and request.agent == name and not request.is_for_a_host)
            ):
                self._asked = request
                self._page.ask(request)
                await asyncio.sleep(TYPED_AHEAD_S)
                self._prompt.offer(self._asked)

    async def _mark_read(self) -> None:
        if self._transcript.has_unread and not is_down():
            self._transcript.has_unread = False
            await self._fleet.messages(self._agent.name, chat=self._chat, last=len(self._transcript.queued) + 1)

    def _status(self, receipts: list[Receipt]) -> str:
        agent = self._agent
        if any(receipt.request for receipt in receipts):
            doing = "waiting for you"
        elif receipts:
            moving = any(not receipt.waiting_on for receipt in receipts)
            doing = (agent.activity or "working") if moving else f"waiting on {receipts[0].waiting_on}"
        else:
            doing = agent.state if self._hosted or agent.state == "exited" else "ready"
        queued, attached = len(self._transcript.queued), len(self._attached)
        parts = (doing, queued and f"{queued} queued", attached and f"{attached} attached", agent.name)
        return " · ".join(part for part in parts if part)


class _PageLogHandler(logging.Handler):
    """Logs onto the page, since the client's warnings would otherwise be written across the prompt."""

    def __init__(self, page: ChatPage) -> None:
        super().__init__(logging.WARNING)
        self._page = page

    def emit(self, record: logging.LogRecord) -> None:
        self._page.warn(record.getMessage())
