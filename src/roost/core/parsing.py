"""Checks untyped data against a type, with errors that a person can act on."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec

from roost.core import limits
from roost.core.errors import Code, RoostError, suggest
from roost.core.quantities import dollars, seconds

T = TypeVar("T", bound=msgspec.Struct)


def json_object(data: bytes | str) -> dict[str, Any]:
    """Raises ValueError, saying exactly why, unless `data` is a JSON object within the nesting limit."""
    too_deep = f"JSON is nested more than {limits.NESTING} deep"
    try:
        value = msgspec.json.decode(data, type=dict[str, Any])
    except RecursionError:
        raise ValueError(too_deep) from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if limits.nests_too_deep(value):
        raise ValueError(too_deep)
    return value


def check_keys(fields: Mapping[str, object], known: tuple[str, ...], code: Code = "invalid_input") -> None:
    for key in fields:
        if key not in known:
            advice = suggest(key, known, f"the known ones are {', '.join(known) or 'none'}")
            raise RoostError(code, f"unknown key {key[:80]!r}; {advice}")


def with_quantities(fields: Mapping[str, object], shape: type[msgspec.Struct]) -> dict[str, object]:
    """Convert text to a number in each field whose type is annotated with `seconds` or `dollars`."""
    converted = dict(fields)
    for name, value in fields.items():
        if isinstance(value, str) and (read := _readers(shape).get(name)):
            converted[name] = read(value, name)
    return converted


@cache
def _readers(shape: type[msgspec.Struct]) -> dict[str, Callable[[object, str], float] | None]:
    def reader(annotation: Any) -> Any:
        if annotation is seconds or annotation is dollars:
            return annotation
        return next(filter(None, map(reader, get_args(annotation))), None)

    return {name: reader(each) for base in shape.__mro__ for name, each in getattr(base, "__annotations__", {}).items()}


def parse(fields: Mapping[str, object], shape: type[T], *, strict: bool = True) -> T:
    """Build `shape`. Without `strict`, text may stand for a number or a boolean, as in a query string."""
    check_keys(fields, shape.__struct_fields__)
    try:
        return msgspec.convert(with_quantities(fields, shape), shape, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        problem = problem[0].lower() + problem[1:200]
        raise RoostError("invalid_input", f"{where.rstrip('`')}: {problem}" if where else problem) from None
