"""Takes each step of an agent that has fallbacks with the first of its models that is not down."""

import time

from roost.builtin.compaction import Compactor
from roost.builtin.journal import Journal
from roost.builtin.step import after_failure, take_step
from roost.core.driver import TurnOutcome
from roost.core.errors import UnpricedError
from roost.core.events import MessageEnded, ModelRetried
from roost.core.failures import WAITS, ModelDown, Outage
from roost.core.models import Endpoint
from roost.core.state import NEEDS_A_PERSON
from roost.credentials.keys import Key
from roost.providers.failure import ModelError


class ModelChoice:
    """Chooses among an agent's models for one run of a turn."""

    def __init__(self, journal: Journal, compactor: Compactor) -> None:
        resolved = journal.turn.resolved
        assert resolved.endpoint
        self._journal = journal
        self._compactor = compactor
        self._health = journal.turn.health
        self._main = resolved.endpoint
        by_service = {self._main.service: self._main}
        for endpoint in resolved.fallbacks:
            by_service.setdefault(endpoint.service, endpoint)
        self._models = list(by_service.values())
        self._called: set[Endpoint] = set()
        self._keyring = journal.services.keyring
        self._skipped: dict[Endpoint, ModelError] = {}  # the fallbacks that cannot be used, and why
        self._keys: dict[Endpoint, list[Key]] = {}  # those that each model had when it was last tried

    async def take_step(self) -> TurnOutcome | None:
        """Returns an outcome if no model has replied. Raises OverBudget or ServiceDown."""
        turn = self._journal.turn
        turn.admit()
        failed: dict[Endpoint, ModelDown] = {}
        failure = None
        while endpoint := self._next(failed):
            if failure:  # this also withdraws what the last model has written
                await turn.record(ModelRetried(failure.message, 0))
            if not (failure := await self._try(endpoint, failed)):
                return None
            if outage := failure.as_outage():
                self._health.note_failure(endpoint, outage, failure.message)
                failed[endpoint] = ModelDown(outage, failure.message, 0.0, has_a_probe=False)
            elif endpoint is not self._main:  # this says nothing against the task, which the main model may yet do
                self._skipped[endpoint] = failure
            else:
                return after_failure(failure, endpoint, self._journal)
        return self._wait(failed)

    def _next(self, failed: dict[Endpoint, ModelDown]) -> Endpoint | None:
        """The first model that is up or due for a probe. Rather than wait, it probes one that is not due yet."""
        now, early = time.time(), None
        for endpoint in self._models:
            if endpoint in self._skipped and self._keys[endpoint] != self._keyring.keys_for(endpoint):
                del self._skipped[endpoint]
            if endpoint in failed or endpoint in self._skipped:
                continue
            if not (down := self._health.down(endpoint)) or (down.next_try <= now and not down.has_a_probe):
                return endpoint
            if not down.has_a_probe and (down.outage.until or 0.0) <= now:
                early = early or endpoint
        return early

    async def _try(self, endpoint: Endpoint, failed: dict[Endpoint, ModelDown]) -> ModelError | None:
        journal, place = self._journal, self._models.index(endpoint)
        # After a restart, only the turn's epoch shows that the models before its own were down.
        goes_back = bool(journal.progress.reply) and journal.endpoint in self._models[place + 1 :]
        warnings = []
        if place and endpoint.name not in journal.progress.models:
            why = self._reasons(self._down(self._models[:place], failed))
            warnings.append(f"it fell back to {endpoint.name}, rather than wait on {why}")
        if place and endpoint not in self._called:  # a person may have mended the account since
            self._called.add(endpoint)
            self._keyring.clear_refusals(endpoint)
        self._keys[endpoint] = self._keyring.keys_for(endpoint)
        with self._health.probing(endpoint):
            async with journal.trying(endpoint):
                try:
                    return await take_step(journal, self._compactor, is_probe=goes_back, warnings=warnings)
                except UnpricedError as error:
                    if not place:
                        raise
                    return ModelError("fatal", error.message)

    def _wait(self, failed: dict[Endpoint, ModelDown]) -> MessageEnded:
        """Waits for whichever model is back first. That needs a person only if each of them does."""
        down = self._down(self._models, failed)
        outages = [one.outage for one in down.values()]
        cause = min((outage.cause for outage in outages), key=lambda cause: WAITS[cause].reason in NEEDS_A_PERSON)
        if any(one.outage.cause == "broken_reply" for one in failed.values()):  # each is billed, so they are counted
            cause = "broken_reply"
        until = min(outage.until or 0.0 for outage in outages) or None
        if any(failure.kind not in ("login", "unknown_model") for failure in self._skipped.values()):
            until = None  # that time would hold up all agents with these models, whose requests the fallback may take
        partial = self._journal.progress.last_text
        return MessageEnded("failed", partial, self._reasons(down), outage=Outage(cause, until))

    def _down(self, endpoints: list[Endpoint], failed: dict[Endpoint, ModelDown]) -> dict[Endpoint, ModelDown]:
        usable = (one for one in endpoints if one not in self._skipped)
        return {one: down for one in usable if (down := failed.get(one) or self._health.down(one))}

    def _reasons(self, down: dict[Endpoint, ModelDown]) -> str:
        """Completes "waiting on"."""
        awaited = (
            f"{WAITS[known.outage.cause].words} for {one.name} at {one.base_url} ({known.error})"
            for one, known in down.items()
        )
        skipped = (f"the fallback {one.name} is skipped ({why.message})" for one, why in self._skipped.items())
        return "; ".join([", or on ".join(awaited), *skipped])
