"""Types that several routes share."""

from collections.abc import AsyncGenerator
from typing import Annotated

from msgspec import Meta

from roost.core import limits
from roost.store.rows import EventRow

Environ = Annotated[
    dict[str, str] | None,
    Meta(description="The caller's environment: the source of keys, base URLs and PATH. Default: the supervisor's."),
]
Timeout = Annotated[float, Meta(ge=0, le=limits.DURATION_S)]
Natural = Annotated[int, Meta(ge=0, le=2**53)]
After = Annotated[tuple[str, ...], Meta(description="Agents or messages that have to end ok first.")]
EventPages = AsyncGenerator[list[EventRow], None]
