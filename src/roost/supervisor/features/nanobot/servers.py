"""Turns a nanobot's MCP servers into entries of mcp.json, with a variable in place of each credential."""

import re
import shlex
from typing import Any, NamedTuple

from roost.config.mcp import parse_servers
from roost.config.mcp_variables import variables_of
from roost.core.credential_detection import (
    credentials_in,
    credentials_of,
    is_generated,
    is_ordinary,
    names_a_credential,
)
from roost.supervisor.features.nanobot.documents import mention_in
from roost.supervisor.features.nanobot.source import Report, Source, Table, list_at, table_at, value_at

# A long run with digits in several places, or a UUID: whatever its name, it is more likely a credential than a setting.
# A word with one number, as in a mail address, must not count, since a secret is masked in every chat.
_OPAQUE = re.compile(r"(?=[a-z]*+\d++[a-z]++\d)[a-z\d]{12}|[\da-f]{8}(-[\da-f]{4}){3}-", re.I)


class Server(NamedTuple):
    """An MCP server to add."""

    entry: Table
    secrets: dict[str, str]  # the values of the variables that stand for its credentials
    advice: list[str]


def read_servers(source: Source, agent: str, report: Report) -> dict[str, Server]:
    servers: dict[str, Server] = {}
    taken: set[str] = set()
    for name, given in table_at(source.config, "tools", "mcpServers").items():
        entry = _entry(name, given)
        try:
            parsed = parse_servers({"mcpServers": {name: entry}})
            parsed.check_usable()
        except ValueError as error:
            report.leave(f"MCP server {name}", str(error))
            continue
        if not (server := parsed.servers[name]):
            report.leave(f"MCP server {name}", "none of its tools is enabled")
            continue
        advice = [f"export {variable}, as for nanobot" for variable in sorted(variables_of([server]))]
        if value_at(given, "auth") == "oauth":
            advice.append(f"log in again with `roost mcp login {shlex.quote(name)} --agent {agent}`")
        hider = _Hider(f"MCP_{agent}_{name}", taken)
        hider.hide_in(entry)
        servers[name] = Server(entry, hider.secrets, [*advice, mention_in(str(entry))])
    return servers


def _entry(name: str, given: object) -> Table:
    entry = {key: value_at(given, key) for key in ("type", "command", "args", "env", "cwd", "url", "headers")}
    if not (entry["type"] or entry["command"]) and str(entry["url"]).rstrip("/").endswith("/sse"):
        entry["type"] = "sse"
    if timeout := value_at(given, "toolTimeout"):
        entry["timeout"] = f"{timeout}s"
    entry = {key: value for key, value in entry.items() if value}
    tools = list_at(given, "enabledTools")
    if value_at(given, "enabledTools") is not None and "*" not in tools:
        entry["includeTools"] = [str(tool).removeprefix(f"mcp_{name}_") for tool in tools]
    return entry


class _Hider:
    """Replaces the credentials of one server with variables, which no other server or agent has."""

    def __init__(self, prefix: str, taken: set[str]) -> None:
        self.secrets: dict[str, str] = {}
        self._prefix = prefix
        self._taken = taken

    def hide_in(self, entry: Table) -> None:
        for key in sorted(entry.keys() & {"env", "headers"}):
            entry[key] = {name: self._value(name, value) for name, value in entry[key].items()}
        args = entry.get("args", [])
        flags = [flag if str(flag).startswith("--") and "=" not in flag else "" for flag in ("", *args)]
        if args:
            entry["args"] = [self._argument(flag, value) for flag, value in zip(flags, args, strict=False)]
        for key in ("command", "url"):
            if key in entry:
                entry[key] = self._parts(key, entry[key])

    def _argument(self, flag: str, value: Any) -> Any:
        if re.fullmatch(r"\w[\w-]*", str(value)) and is_generated(str(value)):  # as after -k
            return self._variable(flag or "arg", str(value))
        is_credential = names_a_credential(flag) and not str(value).startswith("-")
        return self._value(flag, value) if is_credential else self._parts("arg", value)

    def _value(self, name: str, value: Any) -> Any:
        if value in (None, "") or isinstance(value, bool) or "${" in (text := str(value)):
            return self._parts(name, value)
        if found := credentials_of(name, text):
            return self._replaced(name, text, found)
        is_plain = text.startswith(("/", "~/", "./")) or text.lower() in ("true", "false", "0", "1")
        if not is_plain and (names_a_credential(name) or _OPAQUE.search(text)):
            return self._variable(name, text)
        return value

    def _parts(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return [self._parts(name, part) for part in value] if isinstance(value, list) else value
        return self._replaced(name, value, [credential for _, credential in credentials_in(value)])

    def _replaced(self, name: str, text: str, credentials: list[str]) -> str:
        # A stored word such as postgres would be masked everywhere, so the whole URL becomes the secret.
        if any(map(is_ordinary, credentials)) and "${" not in text:
            return self._variable(name, text)
        pattern = "|".join(map(re.escape, sorted(credentials, key=len, reverse=True)))
        return re.sub(pattern, lambda found: self._variable(name, found[0]), text) if pattern else text

    def _variable(self, name: str, value: str) -> str:
        variable = re.sub(r"[^A-Z0-9]+", "_", f"{self._prefix}_{name}".upper())[:150]
        while variable in self._taken and self.secrets.get(variable) != value:
            variable += "_2"
        self._taken.add(variable)
        self.secrets[variable] = value
        return f"${{{variable}}}"
