"""One model call of a turn, as an event."""

from roost.builtin.journal import Journal
from roost.core.driver import Turn
from roost.core.events import Call, ModelReplied, ModelRetried


class _Watcher:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def text(self, offset: int, text: str) -> None:
        self._turn.activity = "writing"
        self._turn.stream(offset, text)

    async def retrying(self, error: str, delay: float) -> None:
        self._turn.activity = f"retrying the model: {error}"
        await self._turn.record(ModelRetried(error, round(delay, 3)))


async def ask_model(journal: Journal) -> ModelReplied:
    turn = journal.turn
    turn.activity = "waiting for the model"
    text, reply, cost = await journal.services.models.call(await journal.prompt(), _Watcher(turn))
    calls: dict[str, Call] = {}
    for index, raw in enumerate(reply.calls):
        call_id = f"{turn.message_id}_{journal.progress.steps + 1}_{index}"
        wire_id = raw.wire_id if raw.wire_id and raw.wire_id not in calls else call_id
        calls[wire_id] = Call(call_id, wire_id, raw.name or "unnamed", raw.arguments)
    told = text.strip() in journal.progress.told
    return ModelReplied(text, tuple(calls.values()), reply.stop, reply.usage, cost, reply.opaque, told)
