"""The `roost top` command. Textual is loaded only once there is a terminal to draw on."""

import gc
import os
import sys

import click

from roost.cli.commands import completion
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.system import extras
from roost.system.certificates import import_aiohttp_without_them


@click.command()
@click.option(
    "--group",
    envvar="ROOST_GROUP",
    help="Begin with this group. Default: $ROOST_GROUP.",
    shell_complete=completion.groups,
)
@click.option("--all", "everyone", is_flag=True, help="Begin with every group.")
@click.option(
    "--theme", type=click.Choice(["dark", "light"]), envvar="ROOST_THEME", help="Default: $ROOST_THEME, else dark."
)
def top(group: str | None, everyone: bool, theme: str | None) -> int:
    """Watch and steer all agents in the terminal, those who need you first."""
    extras.require("top", "`roost top`")
    if not (sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        raise RoostError("invalid_input", "top needs a terminal; `roost ls` and `roost events -f` do not")
    Fleet().requests()  # starts the supervisor, or says why it cannot be read, while the terminal is still the user's
    gc.set_threshold(50_000)  # or a tenth of the start, and of each frame, goes to collecting
    import_aiohttp_without_them()
    from roost.cli.top.app import Top

    app = Top(group, everyone=everyone, theme=theme or _theme_of_terminal())
    app.run()
    return app.return_code or 0


def _theme_of_terminal() -> str:
    return "light" if os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15") else "dark"
