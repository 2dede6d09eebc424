"""The dark and light themes. The rest of top names only terminal colours, such as yellow, which a theme defines."""

from rich.terminal_theme import TerminalTheme
from textual.color import Color
from textual.theme import Theme

MUTED = "bright_black"

# Black, red, green, yellow, blue, magenta, cyan and white, and then their bright forms.
_DARK = (
    "2a303c f47983 7fd18b f2c265 7aaefa c9a0f5 62cbdb c9d0dc",
    "8791a3 ff99a1 9be3a6 ffd98a 9cc4ff dcbcff 8adfec ffffff",
)
_LIGHT = (
    "20252e c22f3e 1b7a3a 935f00 1f5fd0 8242c4 0b7285 c5cad3",
    "646d7c d6404f 23883f a36a00 2f6fe0 9353d6 0f8397 ffffff",
)


def _theme(
    name: str, palette: tuple[str, str], text: str, page: str, bar: str, rule: str
) -> tuple[Theme, TerminalTheme]:
    colours = [f"#{colour}" for half in palette for colour in half.split()]
    _, red, green, yellow, blue, _, _, _, muted, *_ = colours
    theme = Theme(
        name,
        primary=blue,
        accent=blue,
        warning=yellow,
        error=red,
        success=green,
        foreground=text,
        background=page,
        surface=bar,
        panel=rule,
        dark=name == "dark",
        variables={"text-muted": muted, "scrollbar": muted, "scrollbar-background": bar},
    )
    rgb = [Color.parse(colour).rgb for colour in (page, text, *colours)]
    return theme, TerminalTheme(rgb[0], rgb[1], rgb[2:10], rgb[10:])


DARK, DARK_COLOURS = _theme("dark", _DARK, text="#dde2ea", page="#12151b", bar="#1c212b", rule="#2e3646")
LIGHT, LIGHT_COLOURS = _theme("light", _LIGHT, text="#20252e", page="#fcfcfd", bar="#eff1f5", rule="#d8dee9")
