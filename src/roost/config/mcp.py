"""Reads the MCP configs that other clients write."""

import contextlib
import json
import re
import shlex
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from roost.core import extensions, limits
from roost.core.errors import RoostError
from roost.core.extensions import McpServer
from roost.core.quantities import is_bare_number, seconds
from roost.core.text import pasting_advice

Servers = dict[str, McpServer | None]  # None switches a server off
_Keys = tuple[str, ...]

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_WRAPPER_KEYS = ("mcpservers", "servers", "contextservers", "mcp.servers", "amp.mcpservers")
_TYPES = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "streamablehttp", "httpstream", "streamable", "remote", "url"), "http"),
    "sse": "sse",
}
_SYNONYMS = {
    "url": ("serverUrl", "httpUrl", "baseUrl"),
    "env": ("environment",),
    "disabledTools": ("excludeTools",),
}
_MAX_IN_SECONDS = 3600  # some clients count seconds and others milliseconds
_Scalar = str | int | float | bool
_Time = Annotated[float, Meta(ge=0)] | str | None


class McpConfig(NamedTuple):
    """The servers of one MCP config, and the problems with its entries."""

    servers: Servers  # one with a problem is switched off
    problems: dict[str, str]  # by server; each names it, and its line if there are lines

    def check_usable(self) -> None:
        """Raises ValueError if every entry has a problem."""
        if self.problems and len(self.problems) == len(self.servers):
            raise ValueError(next(iter(self.problems.values())))


class _Entry(msgspec.Struct, rename="camel"):
    type: str = ""
    command: str | tuple[_Scalar, ...] = ""
    args: tuple[_Scalar, ...] = ()
    env: dict[str, _Scalar | None] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, _Scalar | None] = {}
    timeout: _Time = None
    startup_timeout: _Time = None
    disabled: bool = False
    enabled: bool = True
    disabled_tools: tuple[str, ...] = ()
    include_tools: tuple[str, ...] | str | None = None
    tools: Any = None  # like include_tools, but some files hold descriptions of tools here


def folded(key: str) -> str:
    """Drop letter case and separators. A misspelt `disabled-tools` that was ignored would offer those tools."""
    return re.sub(r"[-_\s]", "", key.lower())


_FIELDS = {folded(name): key for key in _Entry.__struct_encode_fields__ for name in (key, *_SYNONYMS.get(key, ()))}


class _ShapeError(Exception):
    """A problem at this path of keys in the config."""

    def __init__(self, keys: _Keys, problem: str) -> None:
        self.keys, self.problem = keys, problem


def parse_servers(config: str | dict[str, Any]) -> McpConfig:
    """Raises ValueError if it cannot be read as a whole. No problem quotes a value, since one may be a secret."""
    if isinstance(config, str) and not config.strip():
        raise ValueError("line 1: it is empty; write {} for no servers")
    text = _as_plain_json(config) if isinstance(config, str) else ""

    def located(error: _ShapeError) -> str:
        return f"line {_line_of(error.keys, text)}: {error.problem}" if text else error.problem

    try:
        entries = list(_entries(_load(text) if text else config))
    except _ShapeError as error:
        raise ValueError(located(error)) from None
    parsed = McpConfig({}, {})
    for keys, entry in entries:
        try:
            parsed.servers[keys[-1]] = _server(keys, entry)
        except _ShapeError as error:
            if len(parsed.problems) == limits.MCP_SERVERS:
                raise ValueError(f"{located(error)}; too many others have problems as well") from None
            parsed.servers[keys[-1]], parsed.problems[keys[-1]] = None, located(error)
    return parsed


def server_entries(config: str | dict[str, Any]) -> dict[str, Any]:
    """Each server as it was written, by name. Raises ValueError."""
    try:
        table = _load(_as_plain_json(config)) if isinstance(config, str) else config
        return {keys[-1]: entry for keys, entry in _entries(table)}
    except _ShapeError as error:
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
        advice = pasting_advice(text, error.lineno)
        raise ValueError(f"line {error.lineno}: not valid JSON ({error.msg}, column {error.colno}){advice}") from None
    if limits.nests_too_deep(value):
        raise too_deep
    return value


def _entries(table: Any, keys: _Keys = ()) -> Iterator[tuple[_Keys, Any]]:
    """Yield each server's path of keys and its entry. `table` is the whole file, or the value of its `mcp`."""
    if isinstance(table, dict) and (wrappers := [key for key in table if folded(key) in _WRAPPER_KEYS]):
        for key in wrappers:
            yield from _named_entries(table[key] or {}, (*keys, key))
    elif not keys and isinstance(table, dict) and _holds_servers(table.get("mcp")):
        yield from _entries(table["mcp"], ("mcp",))
    else:
        yield from (entry for entry in _named_entries(table, keys) if entry[0] != ("inputs",))


def _holds_servers(value: Any) -> bool:
    """Whether `value` is a table of servers, and not itself a server."""
    return isinstance(value, dict) and all(isinstance(value[key], dict) for key in value if folded(key) in _FIELDS)


def _named_entries(servers: Any, keys: _Keys) -> Iterator[tuple[_Keys, Any]]:
    if isinstance(servers, list) and keys:
        names = (entry.get("name") if isinstance(entry, dict) else None for entry in servers)
        servers = {str(name or number): servers[number - 1] for number, name in enumerate(names, 1)}
    if not isinstance(servers, dict):
        raise _ShapeError(keys, 'expected an object of servers, as in {"mcpServers": {"NAME": {"command": "..."}}}')
    for name, entry in servers.items():
        if isinstance(entry, dict) or not re.match(r"[$_/#]|comment", name):  # as in "$schema" or "_note"
            yield (*keys, name), entry


def _server(keys: _Keys, fields: Any) -> McpServer | None:
    def refuse(problem: str, *field: str) -> _ShapeError:
        return _ShapeError((*keys, *field), f"server {keys[-1][:80]!r}: {problem}")

    if not isinstance(fields, dict):
        raise refuse('expected an object, as in {"NAME": {"command": "..."}}')
    normalized = _normalize_keys(fields)
    if normalized.get("disabled") is True or normalized.get("enabled") is False:  # whatever else is wrong with it
        return None
    try:
        entry = msgspec.convert(normalized, _Entry, strict=False)
        timeout = _seconds(entry.timeout or extensions.CALL_S, "timeout")
        startup_timeout = _seconds(entry.startup_timeout or limits.STARTUP_S, "startupTimeout")
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        field = re.split(r"\W", where)[0]
        raise refuse(f"{field}: {problem[0].lower()}{problem[1:]}", field) from None
    except RoostError as error:
        raise refuse(f"{error.message.partition(':')[0]}: write a number of seconds, or one like 90s") from None
    if entry.disabled or not entry.enabled or entry.include_tools == ():
        return None
    url, command, kind = entry.url.strip(), _command_line(entry), _TYPES.get(folded(entry.type))
    if entry.type and not kind:
        raise refuse("type must be stdio, http or sse", "type")
    local = kind == "stdio" if kind else bool(command)
    if not (command if local else url):
        if not kind:
            raise refuse('it needs a "command" or a "url"')
        raise refuse('it needs a "command"' if local else 'it needs a "url"')
    if re.search(r"(?<!\$)\{(env|file):[\w./~-]+}", str([url, command, entry.env, entry.headers])):
        raise refuse("only opencode can fill in {env:NAME} and {file:PATH}; write ${NAME} there, and export NAME")
    if not local and not re.match(r"https?://|\$\{", url, re.IGNORECASE):
        raise refuse("its URL must start with http:// or https://", "url")
    server = McpServer(
        keys[-1],
        timeout=timeout,
        startup_timeout=startup_timeout,
        disabled_tools=entry.disabled_tools,
        only_tools=_tool_names(entry.include_tools or entry.tools),
    )
    if local:
        return msgspec.structs.replace(
            server, command=command[0], args=command[1:], env=_texts(entry.env), cwd=entry.cwd
        )
    return msgspec.structs.replace(server, url=url, headers=_texts(entry.headers), sse=kind == "sse")


def _normalize_keys(fields: dict[str, Any]) -> dict[str, Any]:
    """Rename keys, however they are spelled, to those of `_Entry`. Unknown keys are dropped."""
    normalized: dict[str, Any] = {}
    for key, value in fields.items():
        name = folded(key)
        if name in ("command", "transport") and isinstance(value, dict):
            normalized |= _normalize_keys({"command": value.get("path"), **value})
        elif name in ("transport", "transporttype") and folded(str(value)) in _TYPES:
            normalized.setdefault("type", value)
        elif name in _FIELDS and value not in (None, "") and (key == _FIELDS[name] or _FIELDS[name] not in normalized):
            normalized[_FIELDS[name]] = value
    return normalized


def _command_line(entry: _Entry) -> tuple[str, ...]:
    if not isinstance(entry.command, str):
        return tuple(map(_text, (*entry.command, *entry.args))) if entry.command else ()
    command = entry.command.strip()
    if not entry.args and re.match(r"[\w.-]+ ", command):  # a whole line; a path may have spaces of its own
        with contextlib.suppress(ValueError):
            return tuple(shlex.split(command))
    return (command, *map(_text, entry.args)) if command else ()


def _tool_names(given: Any) -> tuple[str, ...]:
    """Return the tools to offer, where none means all. Gemini allows arguments after a name."""
    if isinstance(given, str) and re.fullmatch(r"[\w.-]+(, ?[\w.-]+)*", given):
        given = given.split(",")
    if not isinstance(given, list | tuple) or "*" in given:
        return ()
    return tuple(name.partition("(")[0].strip() for name in given if isinstance(name, str))


def _seconds(time: float | str, what: str) -> float:
    if isinstance(time, str) and not is_bare_number(time):
        return min(seconds(time, what), extensions.CALL_MAX_S)
    number = float(time)
    return min(number / 1000 if number > _MAX_IN_SECONDS else number, extensions.CALL_MAX_S)


def _text(value: _Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _texts(table: dict[str, _Scalar | None]) -> dict[str, str]:
    return {name: _text(value) for name, value in table.items() if value is not None}


def _line_of(keys: _Keys, text: str) -> int:
    """Return the line of this path of keys in valid JSON, or else that of the longest prefix that is there."""
    path: list[str] = []
    wanted, depth, position = [*map(folded, keys)], 0, 0
    for token in re.finditer(rf"({_STRING})(\s*:)?|[\[\]{{}}]", text):
        if token[2]:
            path[-1] = json.loads(token[1])
            if depth < len(path) <= len(keys) and [*map(folded, path)] == wanted[: len(path)]:
                depth, position = len(path), token.start()
        elif token[0] in "[{":
            path.append("")
        elif token[0] in "]}":
            path.pop()
    return text.count("\n", 0, position) + 1
