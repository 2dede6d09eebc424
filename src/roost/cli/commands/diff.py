"""The `diff` command."""

import os
import sys
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.render import output
from roost.cli.render.output import json_flag, remark, report, say, table
from roost.client.blocking import Fleet
from roost.core.names import split_turn
from roost.core.text import printable_lines
from roost.core.trees import Diff, DiffPart

_STYLES: list[tuple[tuple[str, ...], dict[str, Any]]] = [
    (("diff --git ", "index ", "--- a/", "--- /dev/null", "+++ b/", "+++ /dev/null"), {"bold": True}),
    (("# The work of ",), {"bold": True, "fg": "yellow"}),
    (("@@",), {"fg": "cyan"}),
    (("+",), {"fg": "green"}),
    (("-",), {"fg": "red"}),
]


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@click.option("--stat", is_flag=True, help="Only the files, and how much changed in each.")
@click.option("--since-review", is_flag=True, help="Only what has changed since you last saw its whole diff.")
@click.option("--into", metavar="BRANCH", help="Default: the branch that the agent was spawned from.")
@click.option("--turn", type=click.IntRange(0), metavar="N", help="Only what turn N changed. NAME@N is the same.")
@json_flag
def diff(
    name: str, paths: tuple[str, ...], stat: bool, since_review: bool, into: str | None, turn: int | None, as_json: bool
) -> None:
    """Show what merging an agent would bring, its uncommitted and untracked work included.

    The unmerged work of those that it came after is shown first, under their names.
    PATHS are files, folders or globs, from the top of the repository.
    """
    fleet, (name, turn) = Fleet(), split_turn(name, turn)
    if turn is not None:
        changes = fleet.diff(name, patch=not stat, into=into, paths=paths, since_review=since_review, turn=turn)
        report(changes, as_json, _stats if stat else _patch)
        return
    agent = fleet.agent(name, prefix=True)
    changes = fleet.diff(agent.name, patch=not stat, into=into, paths=paths, since_review=since_review, mark=True)
    report(changes, as_json, _stats if stat else _patch)
    if paths and not changes.files:
        remark(f"paths count from the top of the repository; `roost diff {agent.name} --stat` lists them", dim=True)
    if changes.conflicts:
        output.warn([f"it conflicts with its target in {', '.join(changes.conflicts)}"])
    if agent.weakened:
        output.warn([f"its check passes only with its changes to {', '.join(agent.weakened)}"])


def _heading(part: DiffPart) -> str:
    return f"# The work of {part.agent}"


def _stats(changes: Diff) -> None:
    for part in changes.parts:
        say(_heading(part))
        _stat(part)
    if not changes.parts:
        _stat(changes)


def _stat(changes: Diff) -> None:
    rows = [
        (file.status, "binary" if file.added is None else f"+{file.added} -{file.removed}", file.path)
        for file in changes.files
    ]
    table(None, rows)
    say(f"{output.counted(len(changes.files), 'file')} changed, +{changes.added} -{changes.removed}")


def _coloured(line: str) -> str:
    style = next((style for prefixes, style in _STYLES if line.startswith(prefixes)), {})
    return click.style(line, **style)


def _patch(changes: Diff) -> None:
    patch = "".join(f"{_heading(part)}\n{part.patch}" for part in changes.parts) or changes.patch
    if not patch:
        remark("no changes")
    elif sys.stdout.isatty():
        lines = printable_lines(patch).removesuffix("\n").split("\n")

        os.environ.setdefault("LESS", "FRX")  # as git does: colours, and no pager for one screen
        click.echo_via_pager("\n".join(map(_coloured, lines)), color=True)
    else:
        click.echo(patch.encode(), nl=False)  # unchanged, so that `git apply` takes it
    if changes.truncated:
        remark("the patch is cut short; --stat lists every file")
    if changes.masked:
        output.warn(["its work holds a key or secret, which the patch shows as [key hidden]"])
