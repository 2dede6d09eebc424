"""The keys of the main screen. One table binds them and explains them."""

from typing import NamedTuple

from textual.binding import Binding, BindingType

from roost.core import kinds
from roost.core.views import AgentInfo


class Key(NamedTuple):
    shown: str
    action: str | None  # None if a pane binds it
    meaning: str


KEYS = (
    Key("↑↓", None, "move or scroll; also j, k"),
    Key("space", "next_in_need", "next who needs you"),
    Key("enter", "app.open", "enlarge, and mark read"),
    Key("m", "app.mark_read", "mark read"),
    Key("tab", "switch_pane", "list or preview"),
    Key("/", "search", "filter by text"),
    Key("f", "next_section", "filter by state"),
    Key("g", "app.choose_group", "choose a group"),
    Key("A", "app.toggle_all", "all groups, and back"),
    Key("esc", "back", "back; clear filters"),
    Key("t", "app.toggle_theme", "light or dark"),
    Key("u", "app.reconnect", "start the supervisor"),
    Key("?", "app.help", "these keys"),
    Key("y", "app.approve(False)", "approve"),
    Key("Y", "app.approve(True)", "approve, now and always"),
    Key("d", "app.deny", "deny or decline"),
    Key("s", "app.send", "send a message, or answer"),
    Key("n", "app.spawn", "spawn a new agent"),
    Key("c", "app.cancel", "cancel what it is doing"),
    Key("x", "app.stop", "stop it"),
    Key("r", "app.resume", "resume it"),
    Key("R", "app.retry", "retry a failure or a wait"),
    Key("X", "app.remove", "remove it"),
    Key("v", "app.diff", "view its diff"),
    Key("a", "app.attach", "attach; Ctrl-] returns"),
    Key("q", "app.quit", "quit; agents go on"),
)

_NAMES = {"/": "slash", "?": "question_mark", "esc": "escape", "q": "q,ctrl+c"}

# With priority, a key has had its effect before the next is looked at. Text typed after `s` is never taken for keys.
BINDINGS: list[BindingType] = [
    Binding(_NAMES.get(key.shown, key.shown), key.action, priority=True) for key in KEYS if key.action
]


def offered(agent: AgentInfo | None, *, connected: bool, enlarged: bool) -> list[tuple[str, str]]:
    """For the last line, the most useful first."""
    keys = []
    if agent:
        keys = [
            ("esc", "back") if enlarged else ("enter", "open"),
            *[("R", "retry" if agent.failure else "retry now")] * bool(agent.failure or agent.cause),
            ("s", "send"),
            *[("a", "attach (Ctrl-] returns)")] * kinds.traits_of(agent.kind).has_screen,
            *[("v", "diff")] * bool(agent.branch),
            *[("c", "cancel")] * (agent.state in ("working", "blocked")),
            ("r", "resume") if agent.state == "exited" else ("x", "stop"),
        ]
    if connected:
        keys += [("n", "new"), ("/", "filter"), ("space", "next"), ("f", "state"), ("g", "group"), ("A", "all")]
    return [*keys, *[("X", "remove")] * bool(agent), ("?", "keys"), ("q", "quit")]
