"""The `roost login` command."""

import os

import click

from roost.cli.render.output import json_flag, remark, report, say
from roost.client.blocking import Fleet
from roost.client.environment import is_down, is_remote
from roost.core.errors import RoostError
from roost.home.layout import Home


@click.command()
@click.argument("name")
@click.argument("arguments", metavar="[-- ARGUMENT...]", nargs=-1)
@json_flag
def login(name: str, arguments: tuple[str, ...], as_json: bool) -> None:
    """Log a coding CLI in for isolated agents.

    NAME is its profile, such as claude or codex. This runs the CLI's own login, with any arguments after --, and leaves
    the login that you use yourself alone. Agents that wait for a login then go on.

    For a remote MCP server, see `roost mcp login`.
    """
    from roost.home.isolation.logins import log_in

    if is_remote():
        raise RoostError(
            "invalid_input", "a login is kept on the supervisor's machine; run this there, without ROOST_URL"
        )
    home = Home.of(os.environ)
    skeleton = log_in(home, name := name.lower(), arguments, os.environ)
    remark(f"Isolated agents of {name} now use the login in {skeleton}.")
    has_a_fleet = os.path.exists(home.database) and not is_down()
    going_on = [agent.name for agent in Fleet().apply_login(name)] if has_a_fleet else []
    result = {"profile": name, "skeleton": skeleton, "agents": going_on}
    report(result, as_json, lambda _: say("".join(f"{agent} goes on\n" for agent in going_on), end=""))
