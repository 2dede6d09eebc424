"""The session of an ACP agent: starts its program, sends prompts and reports its state."""

import asyncio
import contextlib
import math
import time
import traceback
from typing import Any, cast

import acp
from acp import RequestError, schema
from acp.core import ClientSideConnection
from msgspec.structs import replace

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.events import MessageEnded, ProgramExited, ProgramStarted, SessionIdentified
from roost.core.state import AT_REST, UNTIL_WITHDRAWN, Reason, Report, State
from roost.core.text import headline, one_line
from roost.link.hosting import Decide, Deliver, FromViewer, Open, ProgramStatus, Query
from roost.worker.acp import quirks
from roost.worker.acp.calls import AcpCalls
from roost.worker.acp.conversation import AcpConversation, UnusableAgent, initialize, open_conversation
from roost.worker.acp.errors import describe, failure_of, is_authentication, quieten_sdk
from roost.worker.acp.permissions import CANCELLED, Permissions
from roost.worker.acp.turn import AcpTurn, CountingProgram
from roost.worker.children import Children
from roost.worker.hosting.failure import Failure, undelivered
from roost.worker.hosting.listener import HookListener
from roost.worker.hosting.outbox import Outbox
from roost.worker.hosting.saved_login import lack_of_login, login_advice
from roost.worker.program import describe_failure_to_start
from roost.worker.team.tools import handlers_for

_SOURCE = "integration:acp"
_START_VARIABLE = "ROOST_ACP_START_TIMEOUT"
_START_S = 60.0
_CANCEL_S = 5.0
_KILL_S = 4.0
_SAVED_S = 5.0  # by then an agent has saved a prompt, even if its model has yet to answer
_LOGIN_RETRY_S = 0.5, 30.0  # the first pause and the longest


class AcpSession:
    """One run of an ACP agent. It implements both `HostedSession` and the SDK's client interface."""

    def __init__(self, open_frame: Open, outbox: Outbox, children: Children) -> None:
        self._open_frame = open_frame
        self._outbox = outbox
        self._calls = AcpCalls(outbox)
        self._permissions = Permissions(outbox, open_frame.dir, self._publish_status, has_team=open_frame.team)
        self._conversation: AcpConversation | None = None
        self._turn: AcpTurn | None = None
        self._had_turn = False
        self._spent_usd: float | None = None  # over the whole conversation, by its own account
        self._login: str | None = None  # advice for a person, while the agent needs a login
        self._refused = False  # it turned a prompt down for want of a login, and is being ended for that
        self._restart: quirks.RestartNeeded | None = None  # set if the program has to be started a second time
        self._exit: str | None = None
        self._started = asyncio.Event()  # or failed to
        self._gone = asyncio.Event()
        self._report = Report(_SOURCE, "unknown", time.monotonic())
        quieten_sdk()
        env = (open_frame.profiles[open_frame.profile].acp_env if open_frame.profile else {}) | open_frame.env
        self._listener: HookListener | None = None
        try:
            self._listener = (
                HookListener(open_frame.socket, handlers_for(open_frame, outbox)) if open_frame.team else None
            )
            self._program = CountingProgram(open_frame.argv, open_frame.dir, env, children, "ACP")
        except (OSError, ValueError) as error:
            self._end(describe_failure_to_start(open_frame.argv[0], open_frame.dir, error))
            return
        self._note_start()
        self._publish_status()
        self._lifetime_task = asyncio.create_task(self._run_to_end(env, children))

    async def run_turn(self, delivery: Deliver) -> MessageEnded:
        await self._started.wait()
        if self._exit or not (conversation := self._conversation):
            if self._login:
                self._outbox.note_nothing_spent()
                return Failure(self._login, "login").ending(None, self._open_frame.env)
            resuming = bool(delivery.turn and self._open_frame.resume and not self._had_turn)
            return undelivered(self._outbox, self._exit or "it has not started", resume_failed=resuming)
        if lost := conversation.lost:
            conversation.lost = None
            self._outbox.note(SessionIdentified(None))
            if delivery.turn or conversation.resumable:
                fate = "could not go on" if delivery.turn else "was not delivered"
                why = f"{self._program.name} {lost}; this message {fate}, and the next begins a new conversation"
                return undelivered(self._outbox, why, resume_failed=bool(delivery.turn))
        hides_failures = quirks.hides_failures(self._open_frame)
        self._turn = AcpTurn(self._outbox, self._program.name, self._open_frame.env, hides_failures=hides_failures)
        self._publish_status()
        try:
            return await self._prompt(conversation, self._turn, delivery.text)
        finally:
            self._permissions.withdraw()
            self._calls.abandon()
            self._turn, self._had_turn = None, True
            self._publish_status()

    def decide(self, decision: Decide) -> None:
        if self._permissions.decide(decision) and self._turn:
            self._turn.denied = decision.outcome != "approved"

    async def answer(self, query: Query) -> dict[str, object]:
        raise RoostError("invalid_input", "an ACP agent has no terminal; `roost messages` shows its work")

    def view(self, frame: FromViewer) -> None:
        """Do nothing, as there is no terminal."""

    def close(self) -> None:
        """Do nothing, as everything was released when the program ended."""

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        """Handle an update from the SDK. Those before the conversation is ready only replay its history."""
        if not (conversation := self._conversation) or session_id != conversation.id or self._exit:
            return
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if self._turn:
                if text == conversation.greeting:
                    return
                if quirks.is_notice(update, text):
                    self._turn.pause()
                    return
                self._turn.add_text(text, update.message_id)
                if self._turn.too_long:
                    self._program.abort(f"wrote over {limits.ACP_TURN_CHARS // limits.MIB} MiB of text in one turn")
            case schema.AgentMessageChunk() if self._turn:
                self._turn.skip_non_text()
            case schema.ToolCallStart() | schema.ToolCallProgress() if self._turn:
                if isinstance(update, schema.ToolCallStart):
                    self._begin_call()
                self._calls.update(update)
                self._publish_status()
            case schema.UsageUpdate(cost=schema.Cost(currency="USD", amount=amount)) if math.isfinite(amount):
                self._spent_usd = amount
                return
            case schema.SessionInfoUpdate() if self._turn and (failed := quirks.has_failed(update)) is not None:
                self._turn.set_failed(failed=failed)
                return
            case schema.AgentThoughtChunk() if self._turn:
                self._turn.thought = True
            case _:
                return
        self._identify()

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Handle a permission request from the SDK."""
        if not self._conversation or self._exit or (self._turn and self._turn.interrupted):
            return CANCELLED
        self._identify()
        self._begin_call()
        return await self._permissions.ask(self._calls.start_for_permission(tool_call), options)

    async def _run_to_end(self, env: dict[str, str], children: Children) -> None:
        why, open_frame = await self._run(), self._open_frame
        if self._restart:
            await self._agent.close()
            try:
                env = await asyncio.to_thread(self._restart.adjust_env, open_frame, env)
                self._program = CountingProgram(open_frame.argv, open_frame.dir, env, children, "ACP")
            except (OSError, ValueError) as error:
                self._end(describe_failure_to_start(open_frame.argv[0], open_frame.dir, error))
                return
            self._note_start()
            why = await self._run()
        self._end(why)
        await self._agent.close()

    def _note_start(self) -> None:
        resume = self._open_frame.resume
        self._outbox.note(ProgramStarted(self._program.pid, resume.id if resume else None))

    async def _run(self) -> str:
        """Connect to the program, wait until it has ended, and return why."""
        await self._program.connect()
        self._agent: ClientSideConnection = acp.connect_to_agent(cast(acp.Client, self), self._program)
        starting = asyncio.create_task(self._start())
        why = await self._program.ended()
        starting.cancel()
        return why

    async def _start(self) -> None:
        timeout = _seconds(self._open_frame.env.get(_START_VARIABLE)) or _START_S
        pause, longest = _LOGIN_RETRY_S
        try:
            init_response = await asyncio.wait_for(initialize(self._agent), timeout)
            while not self._conversation:
                try:
                    beginning = open_conversation(
                        self._agent, init_response, self._open_frame, restarted=self._restart is not None
                    )
                    self._conversation = await asyncio.wait_for(beginning, timeout)
                    self._spent_usd = None if self._conversation.begun else 0.0
                    self._login = None
                except RequestError as error:
                    if not is_authentication(error):
                        raise
                    then = ", and if that goes unnoticed, `roost stop` and `roost start` the agent"
                    self._require_login(describe(error), then)
                self._started.set()
                self._publish_status()
                if self._login:
                    await asyncio.sleep(pause)  # nothing tells a client that someone has logged in elsewhere
                    pause = min(2 * pause, longest)
        except quirks.RestartNeeded as restart:
            self._restart = restart
            self._program.abort("is started again")
        except TimeoutError:
            advice = f"check that it is an ACP agent, or raise {_START_VARIABLE} in its env"
            self._program.abort(f"did not answer within {timeout:g} s; {advice}")
        except RequestError as error:
            self._program.abort(f"could not start a conversation: {describe(error)}")
        except UnusableAgent as error:
            self._program.abort(str(error))
        except ConnectionError:
            await self._program.close()
        except ValueError:
            self._program.abort("gave an answer that is not valid ACP")
        except Exception as error:
            traceback.print_exc()
            self._program.abort(f"was ended by a bug in Roost ({type(error).__name__}); see worker.log")

    async def _prompt(self, conversation: AcpConversation, turn: AcpTurn, text: str) -> MessageEnded:
        before = self._spent_usd
        block = schema.TextContentBlock(type="text", text=text)
        prompting = asyncio.create_task(self._agent.prompt(session_id=conversation.id, prompt=[block]))
        prompting.add_done_callback(lambda _: prompting.cancelled() or prompting.exception())
        try:
            done, _ = await asyncio.wait([prompting], timeout=_SAVED_S)
            if not done:
                self._identify()
                await asyncio.wait([prompting])
        except asyncio.CancelledError:
            await self._interrupt(conversation, turn, prompting, before)
            raise
        try:
            response = prompting.result()
        except RequestError as error:
            return await self._check_login(
                turn.fail(failure_of(error), None, self._spent_since(before)), describe(error)
            )
        except ConnectionError:
            turn.note_unfinished(None, self._spent_since(before))
            await self._program.close()
            await self._gone.wait()
            return MessageEnded("failed", None if turn.too_long else turn.reply, self._exit)
        except ValueError:
            turn.note_unfinished(self._program.tokens, self._spent_since(before))
            return MessageEnded("failed", turn.reply, f"{self._program.name} ended its turn with no valid stop reason")
        self._identify()
        ended = turn.conclude(response, self._program.tokens, self._spent_since(before))
        return await self._check_login(ended, ended.error or "")

    def _spent_since(self, before: float | None) -> float | None:
        after = self._spent_usd
        return after - before if after and before is not None and after > before else None

    async def _interrupt(
        self, conversation: AcpConversation, turn: AcpTurn, prompting: asyncio.Task[Any], spent_before: float | None
    ) -> None:
        turn.interrupted = True
        with contextlib.suppress(ConnectionError):
            await self._agent.cancel(session_id=conversation.id)
        self._permissions.withdraw()
        self._publish_status()
        await asyncio.wait([prompting], timeout=_CANCEL_S)
        turn.note_unfinished(self._program.tokens, self._spent_since(spent_before))
        if not prompting.done():
            self._program.abort(f"was ended, since it did not stop within {_CANCEL_S:g} s of being cancelled")
        if not prompting.done() or isinstance(prompting.exception(), ConnectionError):
            await asyncio.wait([self._lifetime_task], timeout=_KILL_S)

    async def _check_login(self, ended: MessageEnded, said: str) -> MessageEnded:
        """End the program if the turn failed for want of a login, since agents read credentials only at start."""
        if not (ended.outage and ended.outage.cause == "login"):
            return ended
        self._require_login(said)
        self._refused = True
        self._program.abort("wants a login")
        await self._gone.wait()
        return replace(ended, error=self._login)

    def _require_login(self, said: str, then: str = "") -> None:
        advice = login_advice(self._open_frame) or f"log in with its own CLI or fix its key{then}"
        self._login = f"{self._program.name} is not logged in ({one_line(said, 200)}); {advice}"

    def _begin_call(self) -> None:
        if self._turn:
            self._turn.acted = True
            self._turn.pause()

    def _identify(self) -> None:
        """Log the conversation's id. Called only once it has content, as agents do not save an empty one."""
        if self._conversation and not self._conversation.begun and self._turn:
            self._conversation.begun = True
            if self._conversation.resumable:  # an id in the log promises that there is a way back
                self._outbox.note(SessionIdentified(self._conversation.id))

    def _end(self, why: str) -> None:
        self._exit = why
        if self._listener:
            self._listener.close()
        self._permissions.withdraw()
        self._calls.abandon()
        if not self._refused:  # if it was, it shows as blocked and is stopped as if to sleep
            self._login = None if self._conversation else lack_of_login(self._open_frame, why)
            self._outbox.note(ProgramExited(why))
        self._publish_status()
        self._started.set()
        self._gone.set()

    def _state(self) -> tuple[State, Reason | None, str | None]:
        if self._login:
            return "blocked", "authentication", self._login
        if self._exit:
            return "exited", None, self._exit
        if not self._conversation:
            return "working", None, "starting"
        if request := self._permissions.open:
            return "blocked", "approval", headline(request.text, 200)
        if activity := self._calls.activity or (self._turn and "thinking"):
            return "working", None, activity
        return "done" if self._had_turn or self._open_frame.resume else "idle", None, None

    def _publish_status(self) -> None:
        state, reason, detail = self._state()
        if (state, reason, detail) != (self._report.state, self._report.reason, self._report.detail):
            self._report = Report(_SOURCE, state, time.monotonic(), UNTIL_WITHDRAWN, reason, detail)
        conversation, request = self._conversation, self._permissions.open
        not_ready = self._login
        if not not_ready and not conversation:
            not_ready = "its start"
        elif not not_ready and self._turn:
            not_ready = "the end of its turn"
        can_return = conversation and (conversation.resumable or not conversation.begun)
        status = ProgramStatus(
            reports=[self._report],
            running=not self._exit,
            not_ready_reason=None if self._exit else not_ready,
            request=request.request if request else None,
            may_sleep=bool(self._exit or self._login or (state in AT_REST and can_return)),
        )
        self._outbox.set_status(status)


def _seconds(text: str | None) -> float | None:
    try:
        seconds = float(text or "")
    except ValueError:
        return None
    return seconds if 0 < seconds <= limits.DURATION_S else None
