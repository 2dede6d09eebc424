"""The `roost` command: it parses arguments, calls the client and prints the result."""

import os
import sys
from importlib import import_module

import click

from roost import __version__
from roost.cli.render import output
from roost.core.errors import RoostError, suggest

# Under each heading of --help, modules and their commands. A module is loaded only when one of them is used.
SECTIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "Hand over work": {
        "commands.work": ("run", "spawn", "send", "wait", "result", "cancel", "retry"),
        "commands.backlog": ("init", "trust", "apply"),
        "commands.race": ("race",),
        "chat": ("chat",),
        "commands.cron": ("cron",),
    },
    "See what is going on": {
        "commands.inspect": ("ls", "show", "why", "messages", "events"),
        "commands.search": ("search",),
        "commands.web": ("web",),
        "top": ("top",),
    },
    "Answer agents": {"commands.requests": ("requests", "approve", "deny", "answer")},
    "Review and merge": {
        "commands.review": ("review", "check", "path"),
        "commands.diff": ("diff",),
        "commands.turns": ("rewind", "fork"),
        "commands.merge": ("merge", "pr"),
        "commands.cost": ("cost",),
    },
    "Terminals": {"commands.terminals": ("attach", "screen", "keys", "report")},
    "Manage agents": {
        "commands.agents": ("create", "set", "stop", "start", "rm", "trash"),
        "commands.prune": ("prune",),
        "commands.snapshots": ("snapshot", "restore"),
        "commands.blueprints": ("blueprint",),
        "commands.secrets": ("secret",),
    },
    "Reach the fleet from elsewhere": {
        "commands.mcp": ("mcp",),
        "commands.tokens": ("token",),
        "commands.notify": ("notify",),
    },
    "The supervisor": {"commands.daemon": ("up", "down", "restart", "status", "serve", "service", "doctor")},
    "Set up": {
        "demo": ("demo",),
        "commands.imports": ("import",),
        "commands.login": ("login",),
        "commands.completion": ("completion",),
        "commands.image": ("image",),
    },
}
_MODULES = {name: module for modules in SECTIONS.values() for module, names in modules.items() for name in names}


class _Roost(click.Group):
    """The root command, which imports a subcommand's module only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            advice = suggest(cmd_name, _MODULES, "see `roost --help`")
            raise RoostError("invalid_input", f"there is no command {cmd_name[:40]!r}; {advice}")
        return _load(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, modules in SECTIONS.items():
            names = [name for listed in modules.values() for name in listed]
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(10), _load(name).get_short_help_str(100)) for name in names])


def _load(name: str) -> click.Command:
    commands = vars(import_module(f"roost.cli.{_MODULES[name]}")).values()
    return next(command for command in commands if isinstance(command, click.Command) and command.name == name)


@click.group(cls=_Roost, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="roost", message="%(prog)s %(version)s")
def roost() -> None:
    """Hand work to AI agents, walk away, and trust what you find when you come back.

    Exit codes: 0 ok, 1 ended otherwise, 2 bad input, 3 needs a person, 124 timed out.
    """


def _as_sentence(text: str) -> str:
    return f"{text}." if text[-1:].isalnum() else text


def main() -> None:
    """Run the command line, turn any error into a message, and exit with the matching code."""
    try:
        code = roost.main(prog_name="roost", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        code = output.OK
    except click.UsageError as error:
        see = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        code = output.fail(RoostError("invalid_input", _as_sentence(error.format_message()) + see))
    except RoostError as error:
        code = output.fail(error)
    except click.Abort:
        code = output.INTERRUPTED
    except OSError as error:  # most likely standard output is a file on a full disk
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = output.fail(RoostError("unavailable", str(error)))
    sys.exit(code)
