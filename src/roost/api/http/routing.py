"""A route is a typed function. Its signature drives both the checking of requests and the OpenAPI document."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from types import GenericAlias
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from roost.api.http.paging import EncodedPage
from roost.core import limits
from roost.core.names import NAME_PATTERN
from roost.core.parsing import check_keys, parse
from roost.core.quantities import seconds
from roost.core.spec import Seconds, Spec
from roost.core.views import FleetUpdate
from roost.store.rows import EventRow
from roost.supervisor.features.tokens import Scope

KEY_HEADER = "Idempotency-Key"

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

Cells = Annotated[int, Meta(ge=1, le=limits.TERMINAL_CELLS)]
Environ = Annotated[
    dict[str, str] | None,
    Meta(description="The caller's environment: the source of keys, base URLs and PATH. Default: the supervisor's."),
]
# The limits of these three are only documented here. They are checked further in, where the refusal can say more.
Name = Annotated[str, Meta(extra_json_schema={"pattern": f"^{NAME_PATTERN}$"}, examples=["reviewer"])]
MessageText = Annotated[str, Meta(extra_json_schema={"minLength": 1}, examples=["Fix the failing test."])]
Key = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": limits.LABEL_CHARS})]
Timeout = Annotated[Seconds, seconds, Meta(ge=0, le=limits.DURATION_S)]
Age = Annotated[str | float | None, Meta(examples=["30d"])]
SecretsPassword = Annotated[str | None, Meta(description="Of the encrypted file, where there is no OS keyring.")]
Natural = Annotated[int, Meta(ge=0, le=2**53)]
After = Annotated[tuple[str, ...], Meta(description="Agents or messages that have to end ok first.")]
EventPages = AsyncGenerator[list[EventRow], None]
FleetUpdates = AsyncGenerator[list[FleetUpdate], None]


class Text(NamedTuple):
    """A response that is not JSON."""

    text: str
    content_type: str


class ServerControl(Protocol):
    """What a route may ask of the server itself."""

    async def open_web(self, port: int | None) -> None: ...

    async def close_web(self) -> None: ...

    def openapi_document(self) -> dict[str, Any]: ...


class WithSpec(msgspec.Struct, kw_only=True):
    """A body that has spec fields beside its own."""

    spec: dict[str, Any] = {}


def _about(text: str) -> Meta:
    return Meta(description=text)


class StateReport(msgspec.Struct):
    """Its fields are checked by the rules of reports, which have an error code for each. Others are ignored."""

    target: Annotated[Any, _about("The name of the terminal agent.")] = None
    source: Annotated[Any, _about("TIER:NAME, such as custom:mine.")] = None
    agent: Annotated[Any, _about("The program in its terminal, such as claude.")] = None
    state: Annotated[Any, _about("unknown, idle, working, blocked, done or exited.")] = None
    blocked_reason: Annotated[Any, _about("Only with blocked: approval, question, authentication, ...")] = None
    ttl_ms: Annotated[Any, _about("How long the report holds, as an integer.")] = None
    detail: Annotated[Any, _about("A few words on the state.")] = None
    metadata: Annotated[Any, _about("An object with title, display_agent, state_label and tokens.")] = None
    agent_session_id: Annotated[Any, _about("The id of the program's own conversation.")] = None
    resume_argv: Annotated[Any, _about("The command that resumes it, as an array of words.")] = None
    activity: Annotated[Any, _about("A finished call: {command, ok} or {file, change}.")] = None


class Size(msgspec.Struct):
    """The size of a terminal."""

    columns: Cells = 120
    rows: Cells = 40


class Route(NamedTuple):
    """A registered handler, with what its signature says about its request and response."""

    method: str
    path: str
    status: int
    handler: Callable[..., Awaitable[Any]]
    waits: bool  # it may take any time, so it is cancelled when its client or the supervisor leaves
    scopes: tuple[Scope, ...]  # of the tokens that may call it
    public: bool  # it needs no token

    @property
    def returns(self) -> Any:
        """The type of the response, as a client sees it."""
        shape = self.handler.__annotations__["return"]
        origin: object = get_origin(shape)
        return GenericAlias(list, get_args(shape)) if origin is EncodedPage else shape

    @property
    def is_listing(self) -> bool:
        return self.method == "GET" and get_origin(self.returns) is list

    @property
    def is_stream(self) -> bool:
        return get_origin(self.returns) is AsyncGenerator

    @property
    def takes_key(self) -> bool:
        return self.method == "POST" and self.body is not None and "key" in self.body.__struct_fields__

    @property
    def repeated_parameters(self) -> list[str]:
        hints = self.query.__annotations__ if self.query else {}
        return [name for name, hint in hints.items() if get_origin(getattr(hint, "__origin__", None)) is list]

    def takes(self, argument: str) -> bool:
        return argument in self.handler.__annotations__

    @property
    def body(self) -> type[msgspec.Struct] | None:
        return self.handler.__annotations__.get("body")

    @property
    def query(self) -> type[msgspec.Struct] | None:
        return self.handler.__annotations__.get("query")


ROUTES: list[Route] = []


def route(
    method: str,
    path: str,
    status: int = 200,
    *,
    waits: bool = False,
    scopes: tuple[Scope, ...] | None = None,
    public: bool = False,
) -> Callable[[Handler], Handler]:
    """Register a handler as a route.

    The handler takes the supervisor, the path's variables, and any of `query`, `body`, `caller`, `page`, `cookie` and
    `server`. Tokens with one of `scopes` may call it, beside `full`. By default that is `read` for a GET, and none for
    anything else.
    """
    reading: tuple[Scope, ...] = ("read",) if method == "GET" else ()
    allowed: tuple[Scope, ...] = (*(reading if scopes is None else scopes), "full")

    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, status, handler, waits, allowed, public))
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
