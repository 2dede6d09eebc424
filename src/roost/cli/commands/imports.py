"""The `roost import` commands."""

from functools import partial

import click

from roost.cli.commands.first_model import with_a_model
from roost.cli.commands.secrets import with_password
from roost.cli.render.output import json_flag, report, say, warn
from roost.client.blocking import Fleet
from roost.core.assistant import ASSISTANT
from roost.core.text import one_line
from roost.core.views import Imported


@click.group("import")
def import_() -> None:
    """Bring your assistant over from another program."""


@import_.command()
@click.argument("directory", metavar="DIR", type=click.Path(readable=False))
@click.option("--name", default=ASSISTANT, show_default=True, help="The agent to create, or to add to.")
@click.option("--dry-run", is_flag=True, help="List what would be brought and left, and change nothing.")
@json_flag
def nanobot(directory: str, name: str, dry_run: bool, as_json: bool) -> None:
    """Bring over a nanobot's instructions, skills, memory, schedules and MCP servers.

    DIR is its home, such as ~/.nanobot, or its workspace. Nothing there changes. A second run adds only what is new.
    """
    fleet = Fleet()

    def run() -> Imported:
        return with_password(
            fleet, lambda password: fleet.import_nanobot(directory, name=name, dry_run=dry_run, password=password)
        )

    report(run() if as_json else with_a_model(fleet, run), as_json, partial(_show, dry_run=dry_run))


def _show(imported: Imported, *, dry_run: bool) -> None:
    say(one_line(f"From {imported.source} to the {'new ' * imported.created}agent {imported.agent}", 2000))
    headings = ("Would bring", "Would leave") if dry_run else ("Brought", "Left")
    for heading, items in zip(headings, (imported.brought, imported.left), strict=True):
        if items:
            say(f"\n{heading}:", bold=True)
        for item in items:
            say(f"  {one_line(item.what, 500)}: {one_line(item.detail, 2000)}")
    say("")
    warn(imported.warnings)
    if not dry_run:
        command = "`roost chat`" if imported.agent == ASSISTANT else f"`roost chat {imported.agent}`"
        say(f"Talk to it with {command}.")
