"""Terminal agents' screens, keys and reports."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from roost.api.http.routing import Size, StateReport, route
from roost.core.views import Screen, Why
from roost.supervisor.app import Supervisor
from roost.supervisor.hosted.terminals import Viewer
from roost.supervisor.hosted.watching import ScreenWatcher


class _ScreenQuery(Struct):
    scrollback: bool = False
    styled: bool = False


@route("GET", "/api/agents/{name}/screen")
async def get_screen(supervisor: Supervisor, name: str, query: _ScreenQuery) -> Screen:
    """Read a terminal agent's screen as text. With `styled`, also as runs with their colours."""
    return await supervisor.terminals.screen(name, scrollback=query.scrollback, styled=query.styled)


class Keystrokes(Struct):
    """What to type."""

    keys: Annotated[list[str], Meta(description="Names of keys, such as enter or ctrl-c, and text to type.")]
    literal: bool = False


@route("POST", "/api/agents/{name}/keys")
async def press_keys(supervisor: Supervisor, name: str, body: Keystrokes) -> Screen:
    """Type into a terminal agent as a person would. With `literal`, no word is taken for a key's name."""
    return await supervisor.terminals.keys(name, body.keys, literal=body.literal)


class _AttachQuery(Size):
    styled: bool = False


@route("GET", "/api/agents/{name}/terminal", 101, scopes=())
async def attach(supervisor: Supervisor, name: str, query: _AttachQuery) -> Viewer | ScreenWatcher:
    """Attach over a WebSocket: binary messages are the terminal's bytes, and a text one with a size resizes it.

    With `styled`, whole screens come as JSON, and input is `keys`, `text` or `paste`.
    """
    if query.styled:
        return await supervisor.terminals.watcher(name)
    return await supervisor.terminals.viewer(name, query.columns, query.rows)


@route("POST", "/api/agent-reports")
async def report_state(supervisor: Supervisor, body: StateReport) -> Why:
    """Report the state of the program in a terminal."""
    return await supervisor.statuses.why(await supervisor.terminals.report(asdict(body)))
