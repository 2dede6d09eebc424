"""Claude on Amazon Bedrock: the Messages API through InvokeModelWithResponseStream."""

from urllib.parse import quote

from roost.core.events import EpochStarted
from roost.core.models import Endpoint
from roost.core.spec import Spec
from roost.providers.anthropic import CACHE, Anthropic
from roost.providers.eventstream import EventStream
from roost.providers.wire import Json, bearer

_VERSION = "bedrock-2023-05-31"  # older models may refuse the later one
_REFUSED_FIELDS = ("model", "stream", "cache_control")


class Bedrock(Anthropic):
    def __init__(self, endpoint: Endpoint, spec: Spec) -> None:
        super().__init__(endpoint, spec)
        self.path = f"/model/{quote(endpoint.model, safe=':')}/invoke-with-response-stream"

    def headers(self, key: str) -> dict[str, str]:
        return bearer(key)

    def envelope(self, epoch: EpochStarted, cache_key: str) -> Json:
        fields = super().envelope(epoch, cache_key).items()
        return {"anthropic_version": _VERSION, **{name: value for name, value in fields if name not in _REFUSED_FIELDS}}

    def as_last(self, item: Json) -> Json:
        """The cache breakpoint that follows the end of the conversation has to be placed by hand."""
        content = item["content"]
        *blocks, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return item | {"content": [*blocks, last | {"cache_control": CACHE}]}

    def framing(self) -> EventStream:
        return EventStream()
