"""An ACP agent's answer to one prompt: its text, its token counts and its stop reason."""

import io
from collections.abc import Mapping
from typing import Annotated, Any

import acp
import msgspec
from acp import schema

from roost.core import limits
from roost.core.events import MessageEnded, ModelReplied, Stop
from roost.core.models import Usage
from roost.core.text import one_line, printable
from roost.worker.hosting.failure import Failure
from roost.worker.hosting.outbox import Outbox
from roost.worker.program import Program

_NOTE_CHARS = 100  # what a note costs beyond its text, so that a flood of tiny ones ends too
_STOPS: dict[str, Stop] = {"max_tokens": "length", "refusal": "refusal"}
_Count = Annotated[int, msgspec.Meta(ge=0)]


class TokenCounts(msgspec.Struct, rename="camel"):
    """The token counts in an agent's answer to a prompt."""

    total_tokens: _Count
    input_tokens: _Count
    output_tokens: _Count
    thought_tokens: _Count | None = None
    cached_read_tokens: _Count | None = None
    cached_write_tokens: _Count | None = None


class CountingProgram(Program):
    """A program that keeps the token counts of its latest answer, which the SDK has dropped since 1.2.

    The SDK's own observers would copy every message, and end the connection at one that nests too deep.
    """

    tokens: TokenCounts | None = None  # in the answer to the latest prompt
    _prompt_id: object = None

    async def send(self, message: dict[str, Any]) -> None:
        if message.get("method") == acp.AGENT_METHODS["session_prompt"]:
            self._prompt_id, self.tokens = message["id"], None
        await super().send(message)

    async def receive(self) -> dict[str, Any] | None:
        message = await super().receive()
        if message and message.get("id") == self._prompt_id and isinstance(result := message.get("result"), dict):
            try:
                self.tokens = msgspec.convert(result.get("usage"), TokenCounts, strict=False)
            except msgspec.ValidationError:
                self.tokens = None
        return message


class AcpTurn:
    """Collects and streams the reply to one prompt, and decides how its message ends."""

    def __init__(self, outbox: Outbox, program: str, env: Mapping[str, str], *, hides_failures: bool) -> None:
        self._hides_failures = hides_failures
        self.interrupted = False
        self.denied = False  # its latest request was denied
        self.acted = False
        self.thought = False
        self._outbox = outbox
        self._program = program
        self._env = env
        self._text = io.StringIO()
        self._part: str | None = None
        self._previous_text: str | None = None
        self._failed: bool | None = None  # None: it has yet to say
        self._left_out = False
        self._size = 0

    @property
    def reply(self) -> str | None:
        text = self._text.getvalue()
        return text if text.strip() else self._previous_text

    @property
    def too_long(self) -> bool:
        return self._size > limits.ACP_TURN_CHARS

    def add_text(self, text: str, part: str | None) -> None:
        """Add text to the reply. `part` is the agent's id for the piece of the reply that the text belongs to."""
        if part and part != self._part:
            self.pause()
            self._part = part
        self._size += len(text)
        if text and not self.too_long:
            self._outbox.stream(self._text.tell(), text)
            self._text.write(text)

    def skip_non_text(self) -> None:
        """Warn, once, about content that a receipt cannot hold, such as an image."""
        if not self._left_out:
            self._outbox.warn("a part of its reply is not text, and is left out")
        self.acted = self._left_out = True

    def pause(self) -> None:
        """Log the text so far as a step of its own. Usage comes only with the last step."""
        if self._text.tell():
            self._note("end", Usage(0, 0), 0.0)

    def set_failed(self, *, failed: bool) -> None:
        """Record whether the text that follows is an error."""
        if failed != self._failed:
            self.pause()
            if self._failed is None and not failed:
                self._previous_text = None  # the model had yet to be asked, so these were the agent's own remarks
            self._failed = failed

    def note_unfinished(self, tokens: TokenCounts | None = None, cost_usd: float | None = None) -> None:
        """Log an unfinished turn, unless it never got going. With neither figure, its cost is unknown."""
        if self.reply or self.acted or tokens or cost_usd:
            self._note("end", _usage(tokens), cost_usd)

    def fail(self, failure: Failure, tokens: TokenCounts | None, cost_usd: float | None) -> MessageEnded:
        final_text = one_line(self._text.getvalue(), 500).removesuffix("…")
        repeats = final_text in " ".join(failure.said.split())
        if repeats or failure.kind == Failure.of_call(final_text).kind == "login":
            self._text = io.StringIO()  # agents send their error as if the model had written it
        if failure.free and not (self.reply or self.acted or self.thought or tokens or cost_usd):
            self._outbox.note_nothing_spent()
        else:
            self._note("length" if failure.kind == "output_limit" else "end", _usage(tokens), cost_usd)
        error = f"{self._program} reported an error: {one_line(failure.said, 1000)}"
        return failure.ending(self.reply, self._env, error)

    def conclude(
        self, response: schema.PromptResponse, tokens: TokenCounts | None, cost_usd: float | None
    ) -> MessageEnded:
        """Log the last step, and return the ending that the stop reason calls for."""
        final_text = self._text.getvalue().strip()
        if self._failed and response.stop_reason == "end_turn":
            return self.fail(Failure.of_call(printable(final_text)), tokens, cost_usd)
        self._note(_STOPS.get(response.stop_reason, "end"), _usage(tokens), cost_usd)
        program, reply = self._program, self.reply
        match response.stop_reason:
            case "end_turn" if final_text or self.denied or ((reply or self.acted) and not self._hides_failures):
                return MessageEnded("ok", reply or "")
            case "end_turn" if reply or self.acted:  # which is all that pi shows of a model call that failed
                error = f"{program} ended its turn with no last word and no usage, so it may have broken off"
                return MessageEnded("unconfirmed", reply, error)
            case "end_turn":
                error = f"{program} ended its turn with no output at all; check its login and its model"
                return MessageEnded("failed", error=error)
            case "max_tokens":
                return MessageEnded("limit", reply, f"{program} reached its limit of tokens; send 'go on'")
            case "max_turn_requests":
                return MessageEnded("limit", reply, f"{program} reached its limit of model calls; send 'go on'")
            case "refusal":
                return MessageEnded("failed", reply, f"{program} refused to go on")
            case "cancelled":
                cause = " when its request was denied" if self.denied else ""
                return MessageEnded("cancelled", reply, f"{program} cancelled its turn{cause}")

    def _note(self, stop: Stop, usage: Usage | None, cost_usd: float | None) -> None:
        self._outbox.note(ModelReplied(self._text.getvalue(), (), stop, usage, cost_usd))
        self._previous_text, self._text = self.reply, io.StringIO()
        self._size += _NOTE_CHARS


def _usage(given: TokenCounts | None) -> Usage | None:
    """Convert token counts. Only the total shows whether input includes cached tokens, and output thoughts."""
    if not given:
        return None
    read, written, thought = given.cached_read_tokens or 0, given.cached_write_tokens or 0, given.thought_tokens or 0
    inputs, outputs = given.input_tokens, given.output_tokens
    if given.total_tokens not in (inputs + outputs, inputs + outputs + thought) or read + written > inputs:
        inputs += read + written
    if given.total_tokens == inputs + outputs + thought:
        outputs += thought
    return Usage(inputs, outputs, read, written) if max(inputs, outputs) < 2**40 else None  # the store has 64 bits
