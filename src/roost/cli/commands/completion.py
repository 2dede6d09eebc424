"""The `roost completion` command, and the completers that offer names and ids to the shell."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from roost.client.blocking import peek
from roost.core import kinds
from roost.core.errors import RoostError
from roost.core.text import one_line, printable

Row = dict[str, Any]
Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

_SHELLS = ("bash", "zsh", "fish")
_NEEDS_NO_QUOTES = re.compile(r"[\w./:@+-]+")


@click.command()
@click.argument("shell", type=click.Choice(_SHELLS))
def completion(shell: str) -> None:
    """Print the script that lets a shell complete commands, flags, names and ids.

    Names and ids are offered only while the supervisor is running. Add one of these lines:

    \b
    ~/.bashrc                    eval "$(roost completion bash)"
    ~/.zshrc, after compinit     eval "$(roost completion zsh)"
    ~/.config/fish/config.fish   roost completion fish | source
    """
    writer = get_completion_class(shell)
    assert writer
    click.echo(writer(click.get_current_context().find_root().command, {}, "roost", "_ROOST_COMPLETE").source())


def among(words: Iterable[str]) -> Completer:
    """Return a completer that suggests `words` but, unlike `click.Choice`, accepts other values too."""
    return lambda context, parameter, prefix: [CompletionItem(word) for word in words if word.startswith(prefix)]


def _listed(path: str, field: str, *about: str, where: Callable[[Row], bool] = bool) -> Completer:
    """Return a completer that offers `field` of each row of an API listing, described by the `about` fields."""

    def complete(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
        try:
            rows = peek(path, os.environ)
        except (RoostError, OSError):  # it would be printed into the line that is being typed
            return []
        given = (context.params.get(parameter.name or "") or ()) if parameter.nargs < 0 else ()
        return [
            CompletionItem(word, help=one_line(printable(" ".join(str(row.get(key) or "") for key in about)), 70))
            for word, row in {row[field] or "": row for row in rows if where(row)}.items()
            if word.startswith(prefix) and word not in given and _NEEDS_NO_QUOTES.fullmatch(word)
        ]

    return complete


agents = _listed("/api/agents", "name", "kind", "state")
terminals = _listed("/api/agents", "name", "state", where=lambda row: kinds.traits_of(row["kind"]).has_screen)
groups = _listed("/api/agents", "group")
requests = _listed("/api/requests", "id", "agent", "text", where=lambda row: row["kind"] != "action")
approvals = _listed("/api/requests", "id", "agent", "text", where=lambda row: row["kind"] == "approval")
questions = _listed("/api/requests", "id", "agent", "text", where=lambda row: row["kind"] == "question")
schedules = _listed("/api/schedules", "id", "agent", "text")
trashed = _listed("/api/trash", "name")
blueprints = _listed("/api/blueprints", "id", "description")
secrets = _listed("/api/secrets", "name")
tokens = _listed("/api/tokens", "name", "scope")
outlets = _listed("/api/outlets", "name", "kind")
