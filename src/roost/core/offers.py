"""Makes other people's tools fit for a model. Its API refuses a whole request over one name or schema."""

import re
import zlib
from collections.abc import Container
from typing import Any

from roost.core.extensions import NAME_CHARS

Schema = dict[str, Any]

_COMBINERS = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_COMBINERS, "not", "enum", "const", "$ref", "$schema", "$id")
_TABLES = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = (*_COMBINERS, "items", "prefixItems", "additionalProperties")


def safe_name(wanted: str, taken: Container[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    checksum = zlib.crc32(wanted.encode())
    while not 0 < len(name) <= NAME_CHARS or name in taken:
        name, checksum = f"{name[: NAME_CHARS - 9]}_{checksum:08x}", zlib.crc32(b"again", checksum)
    return name


def safe_schema(schema: Schema) -> tuple[Schema, dict[str, str]]:
    """An object with plainly named properties at the top. Also gives the real names of those that were renamed."""
    properties, required = _flatten(schema, schema, depth=3)
    names: dict[str, str] = {}
    for name in properties:
        plain = re.fullmatch(rf"[\w.-]{{1,{NAME_CHARS}}}", name, re.ASCII)
        names[name] = name if plain else safe_name(name, {*properties, *names.values()})
    top = {key: value for key, value in schema.items() if key not in (*_NOT_AT_THE_TOP, "required")}
    top |= {"type": "object", "properties": {names[name]: value for name, value in properties.items()}}
    if needed := [names[name] for name in properties if name in required]:
        top["required"] = needed
    return _mend(top), {safe: real for real, safe in names.items() if safe != real}


def _flatten(schema: Any, root: Schema, depth: int) -> tuple[Schema, list[Any]]:
    """The properties of all of its branches, and those that are required whichever is taken."""
    if not (isinstance(schema, dict) and depth):
        return {}, []
    properties, required = dict(_part(schema, "properties", dict)), list(_part(schema, "required", list))
    branches = [(key, branch) for key in _COMBINERS for branch in _part(schema, key, list)]
    if target := re.fullmatch(r"#/([^/]+)/([^/]+)", _part(schema, "$ref", str)):
        branches.append(("allOf", _part(root, target[1], dict).get(target[2])))
    for key, branch in branches[:64]:
        more, needed = _flatten(branch, root, depth - 1)
        for name, value in more.items():
            properties[name] = value if properties.get(name, value) == value else _either(properties[name], value)
        required += needed if key == "allOf" else []
    return properties, required


def _either(known: Any, other: Any) -> Schema:
    choices = known["anyOf"] if isinstance(known, dict) and list(known) == ["anyOf"] else [known]
    return {"anyOf": [*choices, other] if isinstance(choices, list) and other not in choices else choices}


def _part(schema: Schema, key: str, shape: type) -> Any:
    return value if isinstance(value := schema.get(key), shape) else shape()


def _mend(schema: Any) -> Any:
    """Every array says what it holds, and `required` is a list."""
    if isinstance(schema, list):
        return [_mend(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    mended = {key: _mend(value) if key in _NESTED else value for key, value in schema.items()}
    for key in _TABLES:
        if table := _part(schema, key, dict):
            mended[key] = {name: _mend(value) for name, value in table.items()}
    if "array" in (schema.get("type"), *_part(schema, "type", list)):
        mended.setdefault("items", {})
    if not isinstance(schema.get("required", []), list):
        del mended["required"]
    return mended
