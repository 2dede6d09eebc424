"""Commands for terminal agents: attach, screen, keys and report."""

import os
import shlex
import sys
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.options import text_from
from roost.cli.render import output
from roost.cli.render.output import json_flag, remark, say
from roost.client.blocking import Fleet
from roost.core.errors import RoostError
from roost.core.parsing import json_object


@click.command()
@click.argument("name", shell_complete=completion.terminals)
def attach(name: str) -> None:
    """Take a terminal agent's keyboard and screen. Ctrl-] detaches."""
    from roost.cli.render.attach import attach_to

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise RoostError("invalid_input", "attach needs a terminal; `roost screen` and `roost keys` do not")
    Fleet().keys(name)  # starts the program, or says why not, while the terminal is still the user's
    remark(f"Attaching to {name}; Ctrl-] detaches.", dim=True)
    remark(f"Detached from {name}: {attach_to(name)}.", dim=True)


@click.command()
@click.argument("name", shell_complete=completion.terminals)
@click.option("--scrollback", is_flag=True, help="Include the lines that have scrolled off.")
@json_flag
def screen(name: str, scrollback: bool, as_json: bool) -> None:
    """Print a terminal agent's screen as text."""
    fleet = Fleet()
    found = fleet.screen(fleet.agent(name, prefix=True).name, scrollback=scrollback)
    output.report(found, as_json, lambda _: say(found.text))


@click.command()
@click.argument("name", shell_complete=completion.terminals)
@click.argument("pressed", metavar="KEY|TEXT...", nargs=-1, required=True)
@click.option("--literal", is_flag=True, help="Type every word as it is, even one that names a key.")
@json_flag
def keys(name: str, pressed: tuple[str, ...], literal: bool, as_json: bool) -> None:
    """Type into a terminal agent, as a person would.

    Keys are enter, tab, esc, space, backspace, delete, up, down, left, right, home, end, pageup, pagedown, insert,
    f1 to f12, and the likes of ctrl-c, alt-b, shift-tab and ctrl-left. Any other word is text.
    """
    output.report(Fleet().keys(name, *pressed, literal=literal), as_json, lambda _: None)


@click.command()
@click.argument("body", metavar="[JSON|-]", required=False)
@click.option(
    "--target", help="The agent. Inside its own terminal, leave this out.", shell_complete=completion.terminals
)
@click.option("--source", help="TIER:NAME. Default: custom:cli.")
@click.option("--agent", help="The program that the report is about, such as claude.")
@click.option("--state", help="unknown, idle, working, blocked, done or exited.")
@click.option("--blocked-reason", "--reason", help="approval, question, authentication, tool_error, ...")
@click.option("--ttl-ms", type=int, help="How long it holds. Default: 30000; at most 120000.")
@click.option("--detail", help="A few words on the state.")
@click.option("--agent-session-id", "--session-id", help="The program's own conversation; needs --resume-argv.")
@click.option("--resume-argv", metavar="COMMAND", help="The command line that resumes it.")
@json_flag
def report(body: str | None, as_json: bool, **flags: Any) -> None:
    """Report the state of the program in a terminal.

    Give the report as JSON, which can also carry metadata and activity, or by flags, or both.
    """
    try:
        fields = json_object(text_from(body)) if body else {}
        if flags["resume_argv"] is not None:
            flags["resume_argv"] = shlex.split(flags["resume_argv"])
    except ValueError as error:
        raise RoostError("invalid_payload", f"the report cannot be read: {error}") from None
    fields = {"source": "custom:cli", **fields, **{name: value for name, value in flags.items() if value is not None}}
    if "target" in fields:
        output.report(Fleet().report(fields), as_json, lambda _: None)
    elif socket_path := os.environ.get("ROOST_AGENT_SOCKET"):
        from roost.client.reporting import report_to_worker

        report_to_worker(socket_path, fields)
        output.report({}, as_json, lambda _: None)
    else:
        raise RoostError("not_found", "this is not an agent's terminal; name the agent with --target")
