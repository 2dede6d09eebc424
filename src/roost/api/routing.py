"""A route is a typed function. Its signature drives both the checking of requests and the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from roost.core import limits
from roost.core.parsing import check_keys, parse
from roost.core.spec import Spec

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class WithSpec(msgspec.Struct, kw_only=True):
    """A body that has spec fields beside its own."""

    spec: dict[str, Any] = {}


class StateReport(msgspec.Struct):
    """Its fields are checked by the rules of reports, which have an error code for each. Others are ignored."""

    target: Any = None
    source: Any = None
    agent: Any = None
    state: Any = None
    blocked_reason: Any = None
    ttl_ms: Any = None
    detail: Any = None
    metadata: Any = None
    agent_session_id: Any = None
    resume_argv: Any = None
    activity: Any = None


Cells = Annotated[int, msgspec.Meta(ge=1, le=limits.TERMINAL_CELLS)]


class Size(msgspec.Struct):
    columns: Cells = 120
    rows: Cells = 40


class Route(NamedTuple):
    method: str
    path: str
    status: int
    handler: Callable[..., Awaitable[Any]]
    waits: bool  # for as long as it takes, so it is abandoned when its client or the supervisor leaves

    @property
    def body(self) -> type[msgspec.Struct] | None:
        return self.handler.__annotations__.get("body")

    @property
    def query(self) -> type[msgspec.Struct] | None:
        return self.handler.__annotations__.get("query")


ROUTES: list[Route] = []


def route(method: str, path: str, status: int = 200, *, waits: bool = False) -> Callable[[Handler], Handler]:
    """The handler takes the supervisor, the path's variables, and optionally `query` and `body`."""

    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, status, handler, waits))
        return handler

    return register


def parse_body(fields: Mapping[str, Any], shape: type[msgspec.Struct]) -> msgspec.Struct:
    if shape is StateReport:
        return msgspec.convert(fields, shape)
    if not issubclass(shape, WithSpec):
        return parse(fields, shape)
    own = tuple(name for name in shape.__struct_fields__ if name != "spec")
    check_keys(fields, (*own, *Spec.__struct_fields__))
    spec = {name: value for name, value in fields.items() if name not in own}
    return parse({name: fields[name] for name in own if name in fields} | {"spec": spec}, shape)
