"""The `roost web` command, which opens the dashboard."""

import os
import sys

import click

from roost.cli.render import output
from roost.cli.render.output import json_flag, report, say
from roost.client.blocking import Fleet
from roost.core import limits


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="On loopback. Default: 7412, or any free one.")
@click.option("--url", help="Make the link for this address of `serve --listen` instead, as for a phone.")
@click.option("--open/--no-open", "launch", default=None, help="Open a browser. Default: if there is one and no --url.")
@click.option("--off", is_flag=True, help="Close the port, and sign every browser out.")
@json_flag
def web(port: int | None, url: str | None, launch: bool | None, off: bool, as_json: bool) -> None:
    """Open the dashboard in a browser.

    It prints a link that signs one browser in. The dashboard stays on until `roost down` or `roost web --off`.
    """
    fleet = Fleet()
    if off:
        fleet.close_web()
        report({"url": None}, as_json, lambda _: say("the dashboard is off"))
    else:
        link = fleet.web(port=port, url=url)
        report({"url": link}, as_json, lambda _: offer_link(link, launch=not url if launch is None else launch))


def offer_link(link: str, *, launch: bool) -> None:
    """Print a sign-in link and, with `launch`, open it in a browser."""
    say(link)
    lead = "Opening it in your browser. The link" if launch and open_in_browser(link) else "Open this link. It"
    output.remark(f"{lead} signs one browser in, within {limits.SIGN_IN_CODE_S // 60} minutes.", dim=True)


def open_in_browser(link: str) -> bool:
    """Open the link in a graphical browser, and return whether there is one to try."""
    # With no screen, `webbrowser` would pick a text browser, which takes over the terminal and runs no script.
    if sys.platform != "darwin" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        return False
    import subprocess

    # In a process of its own, since some browsers neither return nor keep quiet.
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-I", "-m", "webbrowser", link]
    subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    return True
