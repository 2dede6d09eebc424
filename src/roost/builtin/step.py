"""Makes the model call of one step, and records the reply as an event."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import msgspec

from roost.builtin.compaction import Compactor
from roost.builtin.fast_reads import try_fast_reads
from roost.builtin.journal import Journal
from roost.builtin.llm.models import CallObserver, ModelCall, ModelResponse
from roost.core.driver import Payer, TurnOutcome
from roost.core.events import Call, MessageBlocked, MessageEnded, MessageWarned, ModelReplied, ModelRetried
from roost.core.models import Endpoint
from roost.core.tools import effect_of
from roost.credentials.masking import mask_warnings
from roost.providers.failure import ModelError, Truncated
from roost.providers.wire import wire_id_for


class _TurnObserver(CallObserver):
    def __init__(self, journal: Journal, is_probe: bool) -> None:
        self._turn = journal.turn
        self._endpoint = journal.endpoint
        self._is_probe = is_probe

    def admit(self) -> bool:
        self._turn.activity = "waiting for the model"
        if self._turn.admit() or self._is_probe:
            return True
        # Once any agent has found it down, a fallback is better than more retries.
        return bool(self._turn.resolved.fallbacks and self._turn.health.down(self._endpoint))

    def waiting(self, what: str) -> AbstractContextManager[None]:
        return self._turn.waiting(what)

    def text(self, offset: int, text: str) -> None:
        self._turn.activity = "writing"
        self._turn.stream(offset, text)

    async def retrying(self, error: str, delay: float) -> None:
        await self._turn.record(ModelRetried(error, round(delay, 3)))


async def take_step(
    journal: Journal, compactor: Compactor, *, is_probe: bool = False, warnings: Sequence[str] = ()
) -> ModelError | None:
    """Gets a reply, and records it with `warnings`. Returns the failure if no smaller request gets one either.

    A probe is not retried. Raises OverBudget or ServiceDown.
    """
    health = journal.turn.health
    was_down = is_probe or health.down(journal.endpoint)  # the answer to an earlier call would prove nothing
    while True:
        await compactor.before_step()
        try:
            await _call_model(journal, _TurnObserver(journal, is_probe), warnings)
        except ModelError as failure:
            if not await _shrink_request(failure, compactor):
                return failure
        else:
            if was_down:
                health.note_recovery(journal.endpoint)
            return None


def after_failure(failure: ModelError, endpoint: Endpoint, journal: Journal) -> TurnOutcome:
    partial, model = journal.progress.last_text, endpoint.name
    if failure.kind == "login":
        return MessageBlocked("authentication", failure.message)
    if outage := failure.as_outage():
        journal.turn.health.note_failure(endpoint, outage, failure.message)
        return MessageEnded("failed", partial, failure.message, outage=outage)
    if failure.kind == "overflow":
        advice = "it cannot be made smaller, so shorten the system prompt, give it fewer tools, or take a larger model"
        return MessageEnded("limit", partial, f"{model}: {failure.message}; {advice}")
    return MessageEnded("failed", partial, f"{model}: {failure.message}")


async def _shrink_request(failure: ModelError, compactor: Compactor) -> bool:
    if failure.kind == "image":
        return await compactor.drop_images(f"the model refused an image ({failure.message})")
    if failure.kind == "reasoning":
        return await compactor.drop_reasoning(f"the server refused it ({failure.message})")
    if isinstance(failure, Truncated):
        return await compactor.after_truncation(failure)
    return failure.kind == "overflow" and await compactor.after_overflow(failure)


async def _call_model(journal: Journal, observer: CallObserver, warnings: Sequence[str]) -> None:
    turn, prompt = journal.turn, await journal.prompt()
    payer = Payer(turn.agent_id, turn.chat.name, turn.message_id)
    chat = journal.conversation
    model_call = ModelCall(payer, journal.resolved, prompt, chat.max_input_tokens, chat.last_count)
    async with journal.services.models.call(model_call, observer) as response:
        replied = _reply_event(journal, response)
        await journal.record(replied, *await try_fast_reads(journal, replied), *_warnings(replied, response, warnings))
    if response.cut_by_cap:
        raise response.cut_by_cap


def _warnings(replied: ModelReplied, response: ModelResponse, others: Sequence[str]) -> list[MessageWarned]:
    """Warns of a call that may write the mask in place of a key, since nothing can tell whether that is meant."""
    acting = (call for call in replied.calls if effect_of(call.name) in ("write", "run"))
    warnings = [warning for call in acting for warning in mask_warnings(f"a call of {call.name[:64]}", call.arguments)]
    warnings += (*response.warnings, *others)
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
        text,
        tuple(calls.values()),
        reply.stop,
        opaque=opaque,
        told=told,
        cut_reason=cut_reason,
        model=journal.endpoint.name,
        **response.spent,
    )
