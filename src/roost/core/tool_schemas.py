"""Repairs tools' JSON Schemas so that models accept them, and converts arguments to the types that they declare."""

import contextlib
import re
import zlib
from collections.abc import Container
from typing import Any

import msgspec

from roost.core import limits
from roost.core.extensions import NAME_CHARS

Schema = dict[str, Any]

_COMBINERS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINERS, "not", "enum", "const", "$ref", "$schema", "$id")
_TABLES = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = (
    *(*_COMBINERS, "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"),
)
_KEYWORD_TYPES = {
    "required": list,
    "enum": list,
    "examples": list,
    "properties": dict,
    "description": str,
    "title": str,
}
_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
    "nonetype": "null",
}


def safe_name(wanted: str, taken: Container[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    checksum = zlib.crc32(wanted.encode())
    while not 0 < len(name) <= NAME_CHARS or name in taken:
        name, checksum = f"{name[: NAME_CHARS - 9]}_{checksum:08x}", zlib.crc32(b"again", checksum)
    return name


def safe_schema(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """Return an object schema with safe property names, and a map from each changed name to the original."""
    properties, required = _flatten(schema, schema, depth=3)
    names: dict[str, str] = {}
    for name in properties:
        plain = re.fullmatch(rf"[\w.-]{{1,{NAME_CHARS}}}", name, re.ASCII)
        names[name] = name if plain else safe_name(name, {*properties, *names.values()})
    top = {key: value for key, value in schema.items() if key not in (*_NOT_AT_THE_TOP, "required")}
    top |= {"type": "object", "properties": {names[name]: value for name, value in properties.items()}}
    if needed := [names[name] for name in properties if name in required]:
        top["required"] = needed
    return repair_schema(top), {safe: real for real, safe in names.items() if safe != real}


def _flatten(schema: Any, root: Schema, depth: int) -> tuple[Schema, list[Any]]:
    """Return the properties of all the schema's branches, and the names that are required whichever is taken."""
    if not (isinstance(schema, dict) and depth):
        return {}, []
    properties, required = dict(_get_typed(schema, "properties", dict)), list(_get_typed(schema, "required", list))
    branches = [(key, branch) for key in _COMBINERS for branch in _get_typed(schema, key, list)]
    if target := re.fullmatch(r"#/([^/]+)/([^/]+)", _get_typed(schema, "$ref", str)):
        branches.append(("allOf", _get_typed(root, target[1], dict).get(target[2])))
    for key, branch in branches[:64]:
        more, needed = _flatten(branch, root, depth - 1)
        for name, value in more.items():
            properties[name] = value if properties.get(name, value) == value else _either(properties[name], value)
        if key == "allOf":
            required += needed
    return properties, required


def _either(known: Any, other: Any) -> Schema:
    choices = known["anyOf"] if isinstance(known, dict) and list(known) == ["anyOf"] else [known]
    return {"anyOf": [*choices, other] if isinstance(choices, list) and other not in choices else choices}


def _get_typed(schema: Schema, key: str, shape: type) -> Any:
    value = schema.get(key)
    return value if isinstance(value, shape) else shape()


def repair_schema(schema: Any) -> Any:
    """Convert to JSON Schema 2020-12 that the strictest servers take. Old drafts and sloppy schemas are common."""
    if isinstance(schema, list):
        return [repair_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    fixed = {key: repair_schema(value) if key in _NESTED else value for key, value in schema.items()}
    for key in _TABLES:
        if table := _get_typed(schema, key, dict):
            fixed[key] = {name: repair_schema(value) for name, value in table.items()}
    for key, shape in _KEYWORD_TYPES.items():
        if key in fixed and not isinstance(fixed[key], shape):
            del fixed[key]
    if isinstance(fixed.get("items"), list):  # a tuple, as drafts up to 2019 wrote it
        if members := fixed.pop("items"):
            fixed["prefixItems"] = members
        fixed["items"] = fixed.pop("additionalItems", None) or {}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(fixed.get(flag), bool) and fixed.pop(flag) and bound in fixed:  # as draft 4 wrote it
            fixed[flag] = fixed.pop(bound)
    if types := _types(fixed):
        fixed["type"] = types[0] if len(types) == 1 else types
    else:
        fixed.pop("type", None)
    if "array" in types:
        fixed.setdefault("items", {})
    return fixed


def _types(schema: Schema) -> list[str]:
    """Return the standard names of the types that the schema states, or else of the values that it allows."""
    stated = _get_typed(schema, "type", list) or [schema.get("type")]
    values = schema.get("enum") or ([schema["const"]] if "const" in schema else [])
    for names in (stated, [type(value).__name__ for value in values]):
        if types := [_TYPES[name.lower()] for name in names if isinstance(name, str) and name.lower() in _TYPES]:
            return list(dict.fromkeys(types))
    return []


_TYPES_OF: dict[type, set[str]] = {
    int: {"integer", "number"},
    float: {"number"},
    bool: {"boolean"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}


def as_declared(value: Any, schema: Any) -> Any:
    """Decode a string as JSON wherever the schema accepts the decoded value but no string."""
    if not isinstance(schema, dict):
        return value
    choices = schema.get("anyOf") or schema.get("oneOf")
    branches = choices if isinstance(choices, list) else [schema]
    if not all(isinstance(branch, dict) and "type" in branch for branch in branches):
        return value
    if isinstance(value, str):
        value = _decoded(value, {name for branch in branches for name in _as_list(branch["type"])})
    fitting = [branch for branch in branches if _TYPES_OF.get(type(value), set()) & set(_as_list(branch["type"]))]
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


def _as_list(types: str | list[str]) -> list[str]:
    return types if isinstance(types, list) else [types]
