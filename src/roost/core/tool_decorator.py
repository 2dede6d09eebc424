"""The `@roost.tool` decorator. Users' own files import this, so it imports almost nothing itself."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__roost_tool__"


class Mark(NamedTuple):
    """The options that `@roost.tool` attaches to a function."""

    name: str
    timeout: float | None


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, timeout: float | None = None) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, name: str | None = None, timeout: float | None = None) -> Any:
    """Offer a function to the agents that have its file among their tools. `timeout` is in seconds."""

    def mark(marked: F) -> F:
        if not callable(marked):
            raise TypeError("write @roost.tool, or @roost.tool(name=..., timeout=...), above a function")
        setattr(marked, MARK, Mark(name or marked.__name__, timeout))
        return marked

    return mark if function is None else mark(function)
