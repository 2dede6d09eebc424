"""Turns a marked function into a tool: builds its schema, checks its arguments and converts its result to text."""

import base64
import contextlib
import inspect
import re
import typing
from collections.abc import Callable
from functools import cache
from pathlib import PurePath
from types import ModuleType
from typing import TYPE_CHECKING, Any

import msgspec

from roost.core import limits
from roost.core.extensions import CALL_MAX_S, CALL_S, NAME_CHARS, Offer
from roost.core.images import media_type_of
from roost.core.limits import KIB
from roost.core.tool_decorator import MARK, Mark

if TYPE_CHECKING:
    import asyncio

_ARGS = re.compile(r"^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*\n?|\n)*)", re.MULTILINE)
_ARG = re.compile(r"^([ \t]+)(\w+)[ \t]*(?:\(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


class InvalidTool(Exception):
    """A function cannot be a tool, or a call does not fit it."""


def functions_of(module: ModuleType) -> dict[str, "FunctionTool"]:
    functions = {}
    for value in list(vars(module).values()):
        if isinstance(mark := inspect.getattr_static(value, MARK, None), Mark):
            line = getattr(getattr(inspect.unwrap(value), "__code__", None), "co_firstlineno", 1)
            try:
                functions[mark.name] = FunctionTool(value, mark, line)
            except (TypeError, ValueError, NameError, AttributeError) as error:
                raise InvalidTool(f"line {line}: {mark.name} cannot be a tool: {error}") from None
    return functions


class FunctionTool:
    """A user's function, wrapped as a tool."""

    def __init__(self, function: Callable[..., Any], mark: Mark, line: int) -> None:
        if not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{NAME_CHARS}}}", mark.name):
            raise ValueError(f"give it a name of up to {NAME_CHARS} ASCII letters, digits, '_' or '-'")
        timeout = CALL_S if mark.timeout is None else mark.timeout
        if not (isinstance(timeout, int | float) and 0 < timeout <= CALL_MAX_S):
            raise ValueError(f"its timeout must be a number of seconds, up to {CALL_MAX_S}")
        self._function = function
        self._name = mark.name
        every = inspect.signature(function).parameters.values()
        if any(each.kind is each.POSITIONAL_ONLY for each in every):
            raise ValueError("its arguments are passed by name, so take the / out")
        parameters = [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        hints = typing.get_type_hints(function, include_extras=True)
        # The function fills in its own defaults. The factory only makes a field optional.
        optional = msgspec.field(default_factory=lambda: None)
        fields: list[Any] = [
            (each.name, hints.get(each.name, Any), *([] if each.default is each.empty else [optional]))
            for each in parameters
        ]
        self._shape = msgspec.defstruct("_Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        description, notes = _read_docstring(inspect.getdoc(function) or "")
        self.offer = Offer(mark.name, description, self._schema(parameters, notes), timeout, line)

    def call(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            checked = msgspec.json.decode(msgspec.json.encode(arguments), type=self._shape, dec_hook=_decode_path)
        except msgspec.ValidationError as error:
            raise InvalidTool(f"Invalid arguments for {self._name}: {error}") from None
        result = self._function(**{name: getattr(checked, name) for name in arguments})
        if inspect.iscoroutine(result):
            result = _event_loop().run(result)
        if isinstance(result, bytes | bytearray) and (media_type := media_type_of(bytes(result))):
            return {"ok": True, "text": f"[{media_type}]", "images": [base64.b64encode(result).decode()]}
        text = result if isinstance(result, str) else msgspec.json.encode(result, enc_hook=_plain).decode()
        return {"ok": True, "text": text}

    def _schema(self, parameters: list[inspect.Parameter], notes: dict[str, str]) -> dict[str, Any]:
        _, definitions = msgspec.json.schema_components([self._shape], schema_hook=_path_schema)
        schema: dict[str, Any] = definitions.pop("_Arguments")
        del schema["title"]
        for parameter in parameters:
            field = schema["properties"][parameter.name]
            if parameter.name in notes:
                field["description"] = notes[parameter.name]
            if parameter.default is not parameter.empty:
                with contextlib.suppress(TypeError):
                    field["default"] = msgspec.json.decode(msgspec.json.encode(parameter.default))
        if definitions:
            schema["$defs"] = definitions
        if len(msgspec.json.encode(schema)) > limits.SCHEMA_BYTES:
            raise ValueError(f"its schema is over the limit of {limits.SCHEMA_BYTES // KIB} KiB")
        return schema


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the docstring without its Args section, and what that section says of each parameter."""
    if not (section := _ARGS.search(docstring)):
        return docstring, {}
    notes = {name: " ".join(note.split()) for _, name, note in _ARG.findall(section[1])}
    return docstring.replace(section[0], "").strip(), notes


@cache
def _event_loop() -> "asyncio.Runner":
    """Return the one loop that all calls share, so that a client which a module keeps goes on working."""
    import asyncio

    return asyncio.Runner()


def _path_schema(shape: type) -> dict[str, Any]:
    if isinstance(shape, type) and issubclass(shape, PurePath):
        return {"type": "string"}
    raise TypeError(f"JSON cannot hold a {getattr(shape, '__name__', shape)}; use plain types or a dataclass")


def _decode_path(shape: type, value: Any) -> Any:
    return shape(value)


def _plain(value: object) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return list(value) if inspect.isgenerator(value) else str(value)
