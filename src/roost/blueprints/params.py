"""Typed params: how a blueprint declares one, and which values it takes."""

import contextlib
import math
import re
from typing import Any

import msgspec

from roost.core import limits
from roost.core.blueprints import AS_TEXT
from roost.core.errors import RoostError, suggest
from roost.core.parsing import parse

OWN_FOLDER = "blueprint_dir"  # a placeholder that every blueprint has

_TYPES: dict[str, type] = {"str": str, "int": int, "float": float, "bool": bool, "list": list, "dict": dict}
_TYPE_DESCRIPTIONS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a table (in JSON, an object)",
}
_TYPE_ALIASES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list"}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class DeclaredParam(msgspec.Struct, frozen=True):
    """A param as a blueprint declares it."""

    type: str = ""
    default: Any = None  # None means that a value is required
    description: str | None = None
    choices: list[Any] | None = None

    def accept(self, key: str, value: Any) -> Any:
        """Returns the value converted to this param's type, or raises if it does not fit."""
        if (text := typed_text(value)) is not None:
            value = self._from_text(text)
        if self.type == "float" and type(value) is int and _is_serialisable(value):
            value = float(value)
        if type(value) is not _TYPES[self.type] or not _is_serialisable(value):
            raise RoostError("invalid_input", f"param {key}: {value!r:.80} is not {_TYPE_DESCRIPTIONS[self.type]}")
        if self.choices is not None and value not in self.choices:
            choices = ", ".join(map(str, self.choices))
            raise RoostError("invalid_input", f"param {key}: {value!r:.80} is not one of {choices}")
        return value

    def _from_text(self, text: str) -> Any:
        """Parses text as this param's type. If that fails, returns the text for `accept` to refuse."""
        with contextlib.suppress(ValueError, KeyError, RecursionError, msgspec.DecodeError):
            if self.type == "bool":
                return _BOOLEANS[text.strip().lower()]
            if self.type == "list" and not text.lstrip().startswith("["):
                return [item.strip() for item in text.split(",") if item.strip()]
            return msgspec.json.decode(text) if self.type in ("list", "dict") else _TYPES[self.type](text)
        return text


def declare(key: str, written: Any) -> DeclaredParam:
    """Parses a param's declaration, which is a table or a bare default."""
    if not re.fullmatch(r"[A-Za-z_][\w-]{0,62}", key, re.ASCII) or key == OWN_FOLDER:
        raise RoostError("invalid_input", f"{key[:80]!r} cannot name a param; use letters, digits, '_' and '-'")
    try:
        declared = parse(written, DeclaredParam) if isinstance(written, dict) else DeclaredParam(default=written)
    except RoostError as error:
        raise RoostError("invalid_input", f"param {key}: {error}") from None
    kind = declared.type.lower() or type_of(declared.default)
    if (kind := _TYPE_ALIASES.get(kind, kind)) not in _TYPES:
        advice = suggest(kind, _TYPES, f"give it a type, one of {', '.join(_TYPES)}")
        problem = f"there is no type {kind[:40]!r}" if declared.type or declared.default else "it has no default"
        raise RoostError("invalid_input", f"param {key}: {problem}; {advice}")
    if declared.choices == []:
        raise RoostError("invalid_input", f"param {key}: its choices are empty; list some, or leave them out")
    choices = declared.choices and [DeclaredParam(kind).accept(key, choice) for choice in declared.choices]
    default = None if declared.default is None else DeclaredParam(kind, choices=choices).accept(key, declared.default)
    return DeclaredParam(kind, default, declared.description, choices)


def type_of(value: Any) -> str:
    return type(value).__name__


def typed_text(value: Any) -> str | None:
    """Returns the raw text if the value is one that a person typed and that has not been parsed yet."""
    text = value.get(AS_TEXT) if isinstance(value, dict) and len(value) == 1 else None
    return text if isinstance(text, str) else None


def merged(old: dict[str, Any], changes: Any) -> dict[str, Any]:
    """Returns the params with the changes applied. None resets a key, or all of them."""
    if not isinstance(changes, dict | None):
        raise RoostError("invalid_input", "params: give keys with their values, as in {'KEY': 1}")
    return {} if changes is None else {key: value for key, value in (old | changes).items() if value is not None}


def check_size(params: dict[str, Any]) -> None:
    """Raises if the params are too large for the one environment variable that carries them."""
    if len(msgspec.json.encode(params)) > limits.PARAMS_BYTES:
        max_kib = limits.PARAMS_BYTES // limits.KIB
        raise RoostError(
            "too_large", f"the params are over the limit of {max_kib} KiB; pass the name of a file instead"
        )


def _is_serialisable(value: Any) -> bool:
    """Whether JSON and MessagePack both carry the value unchanged."""
    if isinstance(value, dict | list):
        return all(map(_is_serialisable, value.values() if isinstance(value, dict) else value))
    if isinstance(value, int | float):
        return abs(value) < 2**63 if isinstance(value, int) else math.isfinite(value)
    return isinstance(value, str | None)
