"""The keys of the main screen. One table binds them and explains them."""

from typing import NamedTuple

from textual.binding import Binding, BindingType

from roost.core import kinds
from roost.core.views import AgentInfo


class KeyEntry(NamedTuple):
    """One key: how it is written in the help, its Textual action, and its meaning."""

    shown: str
    action: str | None  # None if a pane binds it
    meaning: str


KEYS = (
    KeyEntry("↑↓", None, "move or scroll; also j, k"),
    KeyEntry("space", "next_in_need", "next who needs you"),
    KeyEntry("enter", "app.open", "enlarge, and mark read"),
    KeyEntry("m", "app.mark_read", "mark read"),
    KeyEntry("tab", "switch_pane", "list or preview"),
    KeyEntry("/", "search", "filter by text"),
    KeyEntry("f", "next_section", "filter by state"),
    KeyEntry("g", "app.choose_group", "choose a group"),
    KeyEntry("A", "app.toggle_all", "all groups, and back"),
    KeyEntry("esc", "back", "back; clear filters"),
    KeyEntry("t", "app.toggle_theme", "light or dark"),
    KeyEntry("u", "app.reconnect", "start the supervisor"),
    KeyEntry("?", "app.help", "these keys"),
    KeyEntry("y", "app.approve(False)", "approve"),
    KeyEntry("Y", "app.approve(True)", "approve, now and always"),
    KeyEntry("d", "app.deny", "deny or decline"),
    KeyEntry("s", "app.send", "send a message, or answer"),
    KeyEntry("n", "app.spawn", "spawn a new agent"),
    KeyEntry("c", "app.cancel", "cancel what it is doing"),
    KeyEntry("x", "app.stop", "stop it"),
    KeyEntry("r", "app.resume", "resume it"),
    KeyEntry("R", "app.retry", "retry a failure or a wait"),
    KeyEntry("X", "app.remove", "remove it"),
    KeyEntry("v", "app.diff", "review and merge its diff"),
    KeyEntry("a", "app.attach", "attach; Ctrl-] returns"),
    KeyEntry("q", "app.quit", "quit; agents go on"),
)

_NAMES = {"/": "slash", "?": "question_mark", "esc": "escape", "q": "q,ctrl+c"}

# With priority, a key has had its effect before the next is looked at. Text typed after `s` is never taken for keys.
BINDINGS: list[BindingType] = [
    Binding(_NAMES.get(key.shown, key.shown), key.action, priority=True) for key in KEYS if key.action
]


def offered(agent: AgentInfo | None, *, connected: bool, enlarged: bool) -> list[tuple[str, str]]:
    """Return the key hints for the screen's last line, the most useful first."""
    keys = []
    if agent:
        keys.append(("esc", "back") if enlarged else ("enter", "open"))
        if agent.failure or agent.cause:
            keys.append(("R", "retry" if agent.failure else "retry now"))
        keys.append(("s", "send"))
        if kinds.traits_of(agent.kind).has_screen:
            keys.append(("a", "attach (Ctrl-] returns)"))
        if agent.branch:
            keys.append(("v", "diff"))
        if agent.state in ("working", "blocked"):
            keys.append(("c", "cancel"))
        keys.append(("r", "resume") if agent.state == "exited" else ("x", "stop"))
    if connected:
        keys += [("n", "new"), ("/", "filter"), ("space", "next"), ("f", "state"), ("g", "group"), ("A", "all")]
    if agent:
        keys.append(("X", "remove"))
    return [*keys, ("?", "keys"), ("q", "quit")]
