"""Expands `${VAR}` in an MCP config. The worker does so at the last moment, and masks the values in what it reports."""

import os
import re
from collections.abc import Iterable, Mapping

import msgspec

from roost.core.environ import with_home
from roost.core.extensions import McpServer

_REFERENCE = re.compile(r"\$\{(?:(env|input|config|command):(?!-))?([A-Za-z_][\w.-]*)(?::-([^}]*))?\}", re.ASCII)
_UNBRACED = re.compile(r"(?<![^\s:=])\$[A-Z_][A-Z0-9_]+(?![^\s:/])")
_PREDEFINED = ("workspaceFolder", "workspaceFolderBasename", "userHome", "pathSeparator")
_MIN_HIDDEN_CHARS = 4  # hiding "1" would only mangle the text


def variables_of(servers: Iterable[McpServer]) -> set[str]:
    texts = (
        text
        for server in servers
        for text in (server.command, server.cwd, server.url, *server.args, *(server.env | server.headers).values())
    )
    return variables_in(texts)


def variables_in(texts: Iterable[str]) -> set[str]:
    references = (match for text in texts for match in _REFERENCE.finditer(text))
    return {match[2] for match in references if match[1] in (None, "env") and match[2] not in _PREDEFINED}


def unbraced_in(server: McpServer) -> list[str]:
    """Return the server's variables and headers that hold `$NAME`, which only some clients expand."""
    return [name for name, value in (server.env | server.headers).items() if _UNBRACED.search(value)]


def fill_in(text: str, variables: Mapping[str, str]) -> str:
    """Raises ValueError with the fix."""

    def value_of(match: re.Match[str]) -> str:
        kind, name, default = match.groups()
        if kind not in (None, "env"):
            raise ValueError(f"only an editor can fill in {match[0]}; write ${{NAME}} there, and export NAME")
        if default is not None:
            return variables.get(name) or default
        if name not in variables:
            fix = "export it, then run `roost up`; in isolation, grant it with `secrets`"
            raise ValueError(f"the variable {name} is not set; {fix}")
        return variables[name]

    return _REFERENCE.sub(value_of, text)


def expand(server: McpServer, variables: Mapping[str, str], workspace: str, home: str) -> McpServer:
    """Return the server with its variables filled in. Raises ValueError with the fix."""
    known = {**variables, **dict(zip(_PREDEFINED, (workspace, os.path.basename(workspace), home, "/"), strict=True))}

    def fill(text: str) -> str:
        return fill_in(text, known)

    def path(text: str) -> str:
        return fill(with_home(text, "${userHome}"))

    full = msgspec.structs.replace(
        server,
        command=path(server.command),
        args=tuple(map(fill, server.args)),
        env={name: fill(value) for name, value in server.env.items()},
        cwd=os.path.join(workspace, path(server.cwd)) if server.cwd else workspace,
        url=fill(server.url),
        headers={name: fill(value).strip() for name, value in server.headers.items()},
    )
    if server.url and not full.url.lower().startswith(("http://", "https://")):
        raise ValueError("its URL must start with http:// or https://")
    for name, value in full.headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            raise ValueError(f"its header {name[:80]!r} holds a character that is not plain ASCII; type it again")
    return full


def hide(text: str, variables: Mapping[str, str]) -> str:
    """Replace values with their `${VAR}`. Each line of a value is matched alone, since output may have been cut."""
    names = {line.strip(): name for name, value in variables.items() for line in value.splitlines()}
    values = sorted((value for value in names if len(value) >= _MIN_HIDDEN_CHARS), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, values)), lambda match: f"${{{names[match[0]]}}}", text) if values else text
