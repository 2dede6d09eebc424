"""The `roost mcp login` and `roost mcp logout` commands."""

from collections.abc import Iterable

import click

from roost.cli.commands.secrets import with_password
from roost.cli.commands.web import open_in_browser
from roost.cli.render.output import json_flag, remark, report, say, warn
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.mcp_logins import McpLogin

_agent_option = click.option("--agent", help="Whose server it is. Default: one in the home's mcp.json.")


@click.command("login")
@click.argument("server")
@_agent_option
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@json_flag
def log_in(server: str, agent: str | None, no_browser: bool, as_json: bool) -> None:
    """Log in to a remote MCP server by OAuth.

    SERVER is its name in the MCP config. The login is stored as a secret, and serves every agent that has a server at
    the same URL. If the browser is on another machine, paste the address that it ends at.
    """
    from roost.cli.redirects import Redirects

    fleet, redirects = Fleet(), Redirects()
    started = with_password(
        fleet, lambda password: fleet.start_mcp_login(server, port=redirects.port, agent=agent, password=password)
    )
    is_listening = redirects.listen(started.redirect_uri)
    is_web = started.url.lower().startswith(("http://", "https://"))  # another scheme could start any program
    remark(
        "Opening this in your browser:"
        if is_web and not no_browser and open_in_browser(started.url)
        else "Open this link:"
    )
    remark(started.url)
    if is_listening:
        remark("If the browser ends at a page that does not load, paste that page's address here.")
    else:
        remark(f"Roost cannot listen at {started.redirect_uri}, so paste the address that the browser ends at here.")
    login = _finish(fleet, redirects.addresses(started.expires_in), is_listening)
    report(login, as_json, lambda _: say(f"logged in to {server}; the login is the secret {login.secret}"))


def _finish(fleet: Fleet, addresses: Iterable[str], is_listening: bool) -> McpLogin:
    """A wrong address does not end the wait: a paste may be cut short, and any web page can reach the port."""
    has_tried = False
    for address in addresses:
        if address:
            try:
                return fleet.finish_mcp_login(address)
            except RoostError as error:
                if error.code != "invalid_input":
                    raise
                warn([error.message])
                has_tried = True
        elif has_tried or not is_listening:
            raise RoostError("invalid_input", "the input ended before the right address came; run the command again")
    raise RoostError("timed_out", "nobody finished the login in time; run the command again")


@click.command("logout")
@click.argument("server")
@_agent_option
@json_flag
def log_out(server: str, agent: str | None, as_json: bool) -> None:
    """Delete the login to a remote MCP server, and ask the server to revoke it."""
    fleet = Fleet()
    login = with_password(fleet, lambda password: fleet.remove_mcp_login(server, agent=agent, password=password))
    warn(login.warnings)
    report(login, as_json, lambda _: say(f"logged out of {server}"))
