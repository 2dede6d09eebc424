"""Remembers what each model has refused, for as long as the supervisor runs."""

from msgspec.structs import replace

from roost.core.driver import NO_AGENT
from roost.core.models import Endpoint
from roost.core.spec import Spec
from roost.providers.adjustments import MIN_CEILING, STORED_REASONING, Adjustments, names_the_limit, notices
from roost.providers.failure import ModelError
from roost.providers.prompt import Prompt

_NONE = Adjustments()


class Refusals:
    """Remembers which adjustments each model needed, and which warnings about them were given."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Adjustments] = {}
        self._warned: set[tuple[str, str]] = set()  # (agent id, or empty for all agents; warning)
        self._lost_reasoning: set[str] = set()  # agents whose reasoning was refused, and not accepted since

    def known(self, endpoint: Endpoint, spec: Spec) -> Adjustments:
        return self._known.get(_key(endpoint, spec), _NONE)

    def accepted(self, agent_id: str, prompt: Prompt, spec: Spec) -> list[str]:
        """Remembers an accepted request's adjustments, since only success proves them. Returns the new warnings."""
        if prompt.has_reasoning:
            self._lost_reasoning.discard(agent_id)
        if prompt.adjustments == _NONE:
            return []
        endpoint = prompt.endpoint
        self._known[_key(endpoint, spec)] = prompt.adjustments
        warnings = []
        for notice in notices(endpoint.name, prompt.adjustments, spec.max_tokens):
            warned = (agent_id if notice.is_about_a_setting else "", notice.text)
            if agent_id == NO_AGENT:  # a person is asking, and no agent has heard yet
                warnings.append(notice.text)
            elif warned not in self._warned:
                self._warned.add(warned)
                warnings.append(notice.text)
        return warnings

    def after_reasoning(self, agent_id: str, prompt: Prompt) -> Adjustments | None:
        """A first refusal may be about old reasoning, which the chat then drops. A second in a row is about any."""
        if STORED_REASONING in prompt.adjustments.without or not prompt.has_reasoning:
            return None
        if agent_id not in self._lost_reasoning:
            self._lost_reasoning.add(agent_id)
            return None
        return replace(prompt.adjustments, without=prompt.adjustments.without | {STORED_REASONING})


def next_try(prompt: Prompt, refusal: str, *, is_capped: bool) -> Adjustments | None:
    """The first adjustment that the refusal calls for and that changes the request."""
    tried, limit, body = prompt.adjustments, prompt.max_tokens, prompt.body()
    needs_limit = is_capped or prompt.wire.default_max_tokens is not None
    for adjustments in tried.after(refusal, limit, needs_limit=needs_limit):
        prompt.adjust(adjustments, adjustments.limit(limit))
        if prompt.body() != body:
            return adjustments
    return None


def with_room_for_input(prompt: Prompt, failure: ModelError) -> Adjustments | None:
    """Lowers an output limit that Roost chose, since on some servers it may fill a small context by itself."""
    size = failure.context_size
    if size and names_the_limit(failure.refusal) and MIN_CEILING <= size // 4 < (prompt.max_tokens or 0) // 2:
        return replace(prompt.adjustments, ceiling=size // 4)
    return None


def _key(endpoint: Endpoint, spec: Spec) -> tuple[object, ...]:
    """A model may refuse one value of a setting, or one setting only beside another."""
    return endpoint.base_url, endpoint.api, endpoint.model, spec.temperature, spec.reasoning_effort, spec.max_tokens
