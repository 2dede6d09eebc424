"""Makes one model call of a turn, and records the reply as an event."""

from contextlib import AbstractContextManager

import msgspec

from roost.builtin.fast_reads import try_fast_reads
from roost.builtin.journal import Journal
from roost.builtin.llm.models import CallObserver, ModelCall, ModelResponse
from roost.core.driver import Payer, Turn
from roost.core.events import Call, MessageWarned, ModelReplied, ModelRetried
from roost.core.tools import effect_of
from roost.credentials.masking import mask_warnings
from roost.providers.wire import wire_id_for


class _TurnObserver(CallObserver):
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def admit(self) -> bool:
        self._turn.activity = "waiting for the model"
        return self._turn.admit()

    def waiting(self, what: str) -> AbstractContextManager[None]:
        return self._turn.waiting(what)

    def text(self, offset: int, text: str) -> None:
        self._turn.activity = "writing"
        self._turn.stream(offset, text)

    async def retrying(self, error: str, delay: float) -> None:
        await self._turn.record(ModelRetried(error, round(delay, 3)))


async def take_step(journal: Journal) -> None:
    """Raises ModelError, OverBudget or ServiceDown."""
    turn, prompt = journal.turn, await journal.prompt()
    payer = Payer(turn.agent_id, turn.chat.name, turn.message_id)
    chat = journal.conversation
    model_call = ModelCall(payer, turn.resolved, prompt, chat.max_input_tokens, chat.last_count)
    async with journal.services.models.call(model_call, _TurnObserver(turn)) as response:
        replied = _reply_event(journal, response)
        await journal.record(replied, *await try_fast_reads(journal, replied), *_warnings(replied, response))
    if response.cut_by_cap:
        raise response.cut_by_cap


def _warnings(replied: ModelReplied, response: ModelResponse) -> list[MessageWarned]:
    """Warns of a call that may write the mask in place of a key, since nothing can tell whether that is meant."""
    acting = (call for call in replied.calls if effect_of(call.name) in ("write", "run"))
    warnings = [warning for call in acting for warning in mask_warnings(f"a call of {call.name[:64]}", call.arguments)]
    warnings += response.warnings
    return [MessageWarned(tuple(warnings))] if warnings else []


def _reply_event(journal: Journal, response: ModelResponse) -> ModelReplied:
    mask, reply = journal.services.redactor.mask, response.reply
    text = mask(response.text)
    calls: dict[str, Call] = {}
    for index, raw in enumerate(reply.calls):
        call_id = f"{journal.turn.message_id}_{journal.progress.steps + 1}_{index}"
        wire_id = raw.wire_id if raw.wire_id and raw.wire_id not in calls else wire_id_for(call_id)
        arguments = mask(raw.arguments)
        masked = arguments != raw.arguments
        origin = journal.services.redactor.origin_of(raw.arguments) if masked else None
        calls[wire_id] = Call(call_id, wire_id, raw.name or "unnamed", arguments, masked, origin)
    told = text.strip() in journal.progress.told
    encoded = msgspec.json.encode(reply.opaque).decode() if reply.opaque else ""
    opaque = reply.opaque if mask(encoded) == encoded else None  # masked, it would no longer match its signature
    cut_reason = reply.cut_reason and mask(reply.cut_reason)
    return ModelReplied(
        text, tuple(calls.values()), reply.stop, opaque=opaque, told=told, cut_reason=cut_reason, **response.spent
    )
