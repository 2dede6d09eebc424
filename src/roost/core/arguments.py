"""Reads a tool call's arguments by its schema. Some models write every value as text, such as "2" for 2."""

import contextlib
from typing import Any

import msgspec

from roost.core import limits

_TYPES_OF: dict[type, set[str]] = {
    int: {"integer", "number"},
    float: {"number"},
    bool: {"boolean"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def as_declared(value: Any, schema: Any) -> Any:
    """Text becomes the JSON value that it spells, where the schema takes that value and no text."""
    if not isinstance(schema, dict):
        return value
    choices = schema.get("anyOf") or schema.get("oneOf")
    branches = choices if isinstance(choices, list) else [schema]
    if not all(isinstance(branch, dict) and "type" in branch for branch in branches):
        return value
    if isinstance(value, str):
        value = _decoded(value, {name for branch in branches for name in _listed(branch["type"])})
    fitting = [branch for branch in branches if _TYPES_OF.get(type(value), set()) & set(_listed(branch["type"]))]
    if len(fitting) != 1:
        return value
    if isinstance(value, dict):
        return {name: as_declared(inner, fitting[0].get("properties", {}).get(name)) for name, inner in value.items()}
    if isinstance(value, list) and "prefixItems" not in fitting[0]:
        return [as_declared(inner, fitting[0].get("items")) for inner in value]
    return value


def _decoded(text: str, types: set[str]) -> Any:
    if "string" not in types:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode({"True": "true", "False": "false", "None": "null"}.get(text, text))
            if _TYPES_OF.get(type(value), set()) & types and not limits.nests_too_deep(value):
                return value
    return text


def _listed(types: str | list[str]) -> list[str]:
    return types if isinstance(types, list) else [types]
