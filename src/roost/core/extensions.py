"""What the supervisor asks a worker about MCP servers and Python tools, and what it hears back."""

from typing import Any

from msgspec import Struct

from roost.core import limits

NAME_CHARS = 64
CALL_S = limits.EXEC_DEFAULT_S
CALL_MAX_S = limits.EXEC_MAX_S


class McpServer(Struct, frozen=True):
    """An entry of an MCP config, with its variables still in place."""

    name: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    sse: bool = False
    timeout: float = CALL_S
    startup_timeout: float = limits.STARTUP_S
    disabled_tools: tuple[str, ...] = ()
    only_tools: tuple[str, ...] = ()  # if there are none, it is all of them

    @property
    def has_own_authorization(self) -> bool:
        return any(name.lower() == "authorization" for name in self.headers)


class Bearer(Struct, frozen=True):
    """All that a worker gets of the login to a remote server."""

    url: str  # filled in; the token goes to no other
    token: str  # the access token, if there is one
    if_refused: str  # the cause and the fix of a 401
    problem: str = ""  # why there is no token, although there is or was a login


class Offer(Struct, frozen=True):
    """A tool that an MCP server or a Python file has, under its own name for it."""

    name: str
    description: str
    parameters: dict[str, Any]
    timeout: float
    line: int = 0


class ExtensionFinding(Struct, frozen=True):
    """The tools and problems of one server or file. A broken file may still work, in its last good version."""

    source: str
    works: bool
    offers: tuple[Offer, ...] = ()
    problems: tuple[str, ...] = ()
    unauthorized: bool = False  # the server answered 401


class ExtensionFindings(Struct, frozen=True):
    """The answer to `ListServers` or `LoadFiles`."""

    each: tuple[ExtensionFinding, ...] = ()
    texts: dict[str, str] = {}  # of the Python files in use, and of those beside them that they import


class ListServers(Struct, frozen=True, tag=True):
    """Asks for the tools of these MCP servers. Connections to any other server are closed."""

    servers: tuple[McpServer, ...]
    variables: dict[str, str]
    bearers: dict[str, Bearer] = {}  # by server


class CallServer(Struct, frozen=True, tag=True):
    """Calls a tool of an MCP server."""

    server: McpServer
    variables: dict[str, str]
    tool: str
    arguments: dict[str, Any]
    bearer: Bearer | None = None


class LoadFiles(Struct, frozen=True, tag=True):
    """Asks for the tools in these Python files."""

    paths: tuple[str, ...]
    working: dict[str, str]  # the texts to fall back on


class CallFunction(Struct, frozen=True, tag=True):
    """Calls a tool in a Python file."""

    path: str
    texts: dict[str, str]  # as the turn's survey found them
    tool: str
    arguments: dict[str, Any]
    timeout: float


Request = ListServers | CallServer | LoadFiles | CallFunction
