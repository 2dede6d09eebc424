"""Claude on Amazon Bedrock: the Messages API through InvokeModelWithResponseStream."""

from urllib.parse import quote

from roost.core.events import EpochStarted
from roost.core.models import Endpoint
from roost.core.spec import Spec
from roost.providers.adjustments import Adjustments
from roost.providers.anthropic import Anthropic
from roost.providers.eventstream import EventStream
from roost.providers.wire import Json, bearer, marked_for_cache

_VERSION = "bedrock-2023-05-31"  # older models may refuse the later one
_REFUSED_FIELDS = ("model", "stream", "cache_control")


class Bedrock(Anthropic):
    """The Messages API with Bedrock's path, headers and framing."""

    def __init__(self, endpoint: Endpoint, spec: Spec, adjustments: Adjustments) -> None:
        super().__init__(endpoint, spec, adjustments)
        self.path = f"/model/{quote(endpoint.model, safe=':')}/invoke-with-response-stream"

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def envelope(self, epoch: EpochStarted, cache_key: str) -> Json:
        fields = super().envelope(epoch, cache_key).items()
        return {"anthropic_version": _VERSION, **{name: value for name, value in fields if name not in _REFUSED_FIELDS}}

    def as_last(self, item: Json) -> Json | None:
        """Mark the cache breakpoint at the end of the conversation, which Bedrock does not place itself."""
        return None if "cache_control" in self._adjustments.without else marked_for_cache(item)

    def framing(self) -> EventStream:
        return EventStream()
