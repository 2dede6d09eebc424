"""Reads the MCP configs that other clients write."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from roost.core import extensions, limits
from roost.core.extensions import Server
from roost.core.text import pasting_advice

Servers = dict[str, Server | None]  # None switches a server off
_Keys = tuple[str, ...]

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_WRAPPERS = ("mcpservers", "servers")
_TYPES = ("stdio", "http", "streamablehttp", "sse")
_LONGEST_IN_SECONDS = 3600  # some clients count seconds and others milliseconds
_Scalar = str | int | float | bool
_Time = Annotated[float, Meta(gt=0)] | None


class _Entry(msgspec.Struct, rename="camel"):
    type: str = ""
    command: str = ""
    args: tuple[_Scalar, ...] | None = None
    env: dict[str, _Scalar | None] | None = None
    cwd: str | None = None
    url: str = ""
    server_url: str = ""
    headers: dict[str, _Scalar | None] | None = None
    timeout: _Time = None
    startup_timeout: _Time = None
    disabled: bool = False
    disabled_tools: tuple[str, ...] = ()


def _loosely(key: str) -> str:
    return re.sub(r"[-_\s]", "", key.lower())


_FIELDS = {_loosely(key): key for key in _Entry.__struct_encode_fields__}


class _Misshapen(Exception):
    def __init__(self, keys: _Keys, problem: str) -> None:
        self.keys, self.problem = keys, problem


def parse_servers(config: str | dict[str, Any]) -> Servers:
    """Raises ValueError, naming the line if there are lines. It quotes no value, since one may be a secret."""
    if isinstance(config, str) and not config.strip():
        raise ValueError("line 1: it is empty; write {} for no servers")
    text = _as_plain_json(config) if isinstance(config, str) else ""
    try:
        return {keys[-1]: _server(keys, entry) for keys, entry in _entries(_load(text) if text else config)}
    except _Misshapen as error:
        where = f"line {_line_of(error.keys, text)}: " if text else ""
        raise ValueError(where + error.problem) from None


def server_entries(config: str | dict[str, Any]) -> dict[str, Any]:
    """Each server as it was written, by name. Raises ValueError."""
    try:
        table = _load(_as_plain_json(config)) if isinstance(config, str) else config
        return {keys[-1]: entry for keys, entry in _entries(table)}
    except _Misshapen as error:
        raise ValueError(error.problem) from None


def _as_plain_json(text: str) -> str:
    """Comments and trailing commas become spaces, so that everything else stays on its line."""

    def blank(match: re.Match[str]) -> str:
        return match[0] if match[0].startswith('"') else re.sub(r"[^\n]", " ", match[0])

    text = re.sub(rf"{_STRING}|//.*|/\*[\s\S]*?(?:\*/|\Z)|[\ufeff\xa0]", blank, text)
    return re.sub(rf"{_STRING}|,(?=\s*+[\]}}])", blank, text)


def _load(text: str) -> Any:
    too_deep = ValueError(f"line 1: values are nested more than {limits.NESTING} deep")
    try:
        value = json.loads(text)
        msgspec.json.encode(value)
    except RecursionError:
        raise too_deep from None
    except UnicodeEncodeError:
        raise ValueError(r"a \u escape is only half of a character; remove it") from None
    except json.JSONDecodeError as error:
        advice = pasting_advice(text)
        raise ValueError(f"line {error.lineno}: not valid JSON ({error.msg}, column {error.colno}){advice}") from None
    if limits.nests_too_deep(value):
        raise too_deep
    return value


def _entries(table: Any, keys: _Keys = ()) -> Iterator[tuple[_Keys, Any]]:
    if not isinstance(table, dict):
        raise _Misshapen(keys, 'expected an object of servers, as in {"mcpServers": {"NAME": {"command": "..."}}}')
    if keys:
        yield from (((*keys, name), entry) for name, entry in table.items())
    elif wrappers := [key for key in table if _loosely(key) in _WRAPPERS]:
        for key in wrappers:
            yield from _entries(table[key], (key,))
    else:
        yield from (((name,), entry) for name, entry in table.items() if name not in ("$schema", "inputs"))


def _server(keys: _Keys, fields: Any) -> Server | None:
    def refuse(problem: str, *field: str) -> _Misshapen:
        return _Misshapen((*keys, *field), f"server {keys[-1][:80]!r}: {problem}")

    if not isinstance(fields, dict):
        raise refuse('expected an object, as in {"NAME": {"command": "..."}}')
    # An unknown key may be another client's, so it is passed over. "Args" or "Disabled" must not pass for one.
    spelled = {_FIELDS.get(_loosely(key), key): value for key, value in fields.items()}
    try:
        entry = msgspec.convert(spelled, _Entry, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        field = re.split(r"\W", where)[0]
        raise refuse(f"{field}: {problem[0].lower()}{problem[1:]}", field) from None
    if entry.disabled:
        return None
    url, kind = (entry.url or entry.server_url).strip(), _loosely(entry.type)
    if kind and kind not in _TYPES:
        raise refuse("type must be stdio, http or sse", "type")
    local = kind == "stdio" if kind else bool(entry.command)
    if not (entry.command if local else url):
        raise refuse("it needs a " + ('"command"' if local else '"url"' if kind else '"command" or a "url"'))
    if not local and not re.match(r"https?://|\$\{", url, re.IGNORECASE):
        raise refuse("its URL must start with http:// or https://", "url" if entry.url else "serverUrl")
    server = Server(
        keys[-1],
        timeout=_seconds(entry.timeout or extensions.CALL_S),
        startup_timeout=_seconds(entry.startup_timeout or limits.STARTUP_S),
        disabled_tools=entry.disabled_tools,
    )
    if local:
        args, env = tuple(map(_text, entry.args or ())), _texts(entry.env)
        return msgspec.structs.replace(server, command=entry.command.strip(), args=args, env=env, cwd=entry.cwd or "")
    return msgspec.structs.replace(server, url=url, headers=_texts(entry.headers), sse=kind == "sse")


def _seconds(time: float) -> float:
    return min(time / 1000 if time > _LONGEST_IN_SECONDS else time, extensions.CALL_MAX_S)


def _text(value: _Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _texts(table: dict[str, _Scalar | None] | None) -> dict[str, str]:
    return {name: _text(value) for name, value in (table or {}).items() if value is not None}


def _line_of(keys: _Keys, text: str) -> int:
    """Where this path of keys is, in valid JSON."""
    path: list[str] = []
    for token in re.finditer(rf"({_STRING})(\s*:)?|[\[\]{{}}]", text):
        if token[2]:
            path[-1] = json.loads(token[1])
            if len(path) == len(keys) and [*map(_loosely, path)] == [*map(_loosely, keys)]:
                return text.count("\n", 0, token.start()) + 1
        elif token[0] in "[{":
            path.append("")
        elif token[0] in "]}":
            path.pop()
    return 1
