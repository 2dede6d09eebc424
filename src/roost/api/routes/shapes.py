"""Types that several routes share."""

from collections.abc import AsyncGenerator
from typing import Annotated

from msgspec import Meta

from roost.core import limits
from roost.core.names import NAME_PATTERN
from roost.core.quantities import seconds
from roost.core.spec import Seconds
from roost.core.views import FleetUpdate
from roost.store.rows import EventRow

Environ = Annotated[
    dict[str, str] | None,
    Meta(description="The caller's environment: the source of keys, base URLs and PATH. Default: the supervisor's."),
]
# These are checked further in, where the refusal can say more.
Name = Annotated[str, Meta(extra_json_schema={"pattern": f"^{NAME_PATTERN}$"}, examples=["reviewer"])]
MessageText = Annotated[str, Meta(extra_json_schema={"minLength": 1}, examples=["Fix the failing test."])]
Key = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": limits.LABEL_CHARS})]
Timeout = Annotated[Seconds, seconds, Meta(ge=0, le=limits.DURATION_S)]
Age = Annotated[str | float | None, Meta(examples=["30d"])]
Natural = Annotated[int, Meta(ge=0, le=2**53)]
After = Annotated[tuple[str, ...], Meta(description="Agents or messages that have to end ok first.")]
EventPages = AsyncGenerator[list[EventRow], None]
FleetUpdates = AsyncGenerator[list[FleetUpdate], None]
