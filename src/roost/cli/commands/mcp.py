"""The `roost mcp` command, which serves the fleet as MCP tools, and its commands that log in to other servers."""

import os
import signal
import sys

import click

from roost.cli.commands.mcp_login import log_in, log_out
from roost.cli.render import output
from roost.client.environment import is_remote
from roost.core.errors import RoostError
from roost.system import extras


@click.group(invoke_without_command=True, commands=[log_in, log_out])
@click.option(
    "--dir",
    "directories",
    multiple=True,
    type=click.Path(readable=False),
    help="A directory that callers may use; the first is the project. Default: the current one.",
)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(readable=False),
    help="A prompt, an MCP config or a tool file outside those, which callers may name.",
)
@click.option("--listen", metavar="[HOST:]PORT", help="Serve streamable HTTP, to those with a token, and not stdio.")
@click.pass_context
def mcp(context: click.Context, directories: tuple[str, ...], files: tuple[str, ...], listen: str | None) -> None:
    """Give an editor's agent the fleet, as MCP tools; or log in to an MCP server.

    The editor runs this command: claude mcp add roost -- roost mcp
    """
    if context.invoked_subcommand:
        if directories or files or listen is not None:
            raise click.UsageError(f"--dir, --file and --listen do not go with {context.invoked_subcommand}")
        return
    extras.require("mcp", "`roost mcp`")
    import asyncio

    from roost.client.caller import CallersFleet

    is_local = not is_remote()
    default_directories = (".",) if is_local else ()
    offered = (*(directories or default_directories), *files)
    fleet = CallersFleet().offering(offered)
    for directory in directories:
        if is_local and not os.path.isdir(os.path.expanduser(directory)):
            raise RoostError("invalid_input", f"--dir: {directory[:500]} is not a directory; name another")
    for file in files:
        if is_local and not os.path.isfile(os.path.expanduser(file)):
            raise RoostError("invalid_input", f"--file: {file[:500]} is not a file; name another")
    if listen is not None:
        from roost.home.files import load_config
        from roost.home.layout import Home
        from roost.mcp.http import serve_http

        asyncio.run(serve_http(listen, load_config(Home.of(os.environ)).api.hosts, offered, _announce))
        return
    if sys.stdin.isatty():
        output.remark("This speaks MCP on standard input; have an editor run it.")
    from roost.mcp.server import serve_stdio

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the thread that reads its input could not be interrupted
    asyncio.run(serve_stdio(fleet))


def _announce(url: str, is_exposed: bool) -> None:
    output.remark(f"serving MCP on {url}, to those with a token from `roost token add NAME --scope mcp`")
    if is_exposed:
        output.warn(["this is plain HTTP beyond this machine, so tokens can be read on the way; put TLS in front"])
