"""A route is a typed function. Its signature drives both the checking of requests and the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec

from roost.core.parsing import check_keys, parse
from roost.core.spec import Spec

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


class WithSpec(msgspec.Struct, kw_only=True):
    """A body that has spec fields beside its own."""

    spec: dict[str, Any] = {}


class Route(NamedTuple):
    method: str
    path: str
    status: int
    handler: Callable[..., Awaitable[Any]]

    @property
    def body(self) -> type[msgspec.Struct] | None:
        return self.handler.__annotations__.get("body")

    @property
    def query(self) -> type[msgspec.Struct] | None:
        return self.handler.__annotations__.get("query")


ROUTES: list[Route] = []


def route(method: str, path: str, status: int = 200) -> Callable[[Handler], Handler]:
    """The handler takes the supervisor, the path's variables, and optionally `query` and `body`."""

    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, status, handler))
        return handler

    return register


def parse_body(fields: Mapping[str, Any], shape: type[msgspec.Struct]) -> msgspec.Struct:
    if not issubclass(shape, WithSpec):
        return parse(fields, shape)
    own = tuple(name for name in shape.__struct_fields__ if name != "spec")
    check_keys(fields, (*own, *Spec.__struct_fields__))
    spec = {name: value for name, value in fields.items() if name not in own}
    return parse({name: fields[name] for name in own if name in fields} | {"spec": spec}, shape)
