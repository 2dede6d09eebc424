"""top. Textual is loaded only once there is a terminal to draw on."""

import gc
import os
import sys

import click

from roost.client.blocking import Fleet
from roost.core.errors import RoostError


@click.command()
@click.option("--group", envvar="ROOST_GROUP", help="Begin with this group. Default: $ROOST_GROUP.")
@click.option("--all", "everyone", is_flag=True, help="Begin with every group.")
@click.option(
    "--theme", type=click.Choice(["dark", "light"]), envvar="ROOST_THEME", help="Default: $ROOST_THEME, else dark."
)
def top(group: str | None, everyone: bool, theme: str | None) -> int:
    """Watch and steer all agents in the terminal, those who need you first."""
    if not (sys.stdin.isatty() and sys.stdout.isatty() and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        raise RoostError("invalid_input", "top needs a terminal; `roost ls` and `roost events -f` do not")
    Fleet().requests()  # starts the supervisor, or says why it cannot be read, while the terminal is still the user's
    gc.set_threshold(50_000)  # or a tenth of the start, and of each frame, goes to collecting
    _import_aiohttp()
    from roost.cli.top.app import Top

    app = Top(group, everyone=everyone, theme=theme or _theme_of_terminal())
    app.run()
    return app.return_code or 0


def _import_aiohttp() -> None:
    """It would parse all the system's certificates, twice. The client brings its own TLS context."""
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    import aiohttp  # noqa: F401

    if given is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = given


def _theme_of_terminal() -> str:
    return "light" if os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15") else "dark"
