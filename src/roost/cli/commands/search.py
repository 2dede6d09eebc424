"""The `search` command."""

import os

import click

from roost.cli.commands import completion
from roost.cli.render.output import age, json_flag, remark, report, table
from roost.client.blocking import Fleet
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.views import Found, Hit


@click.command()
@click.argument("text", nargs=-1)
@click.option("--file", type=click.Path(readable=False), help="Find the turns that changed this file or folder.")
@click.option("--agent", metavar="NAME", shell_complete=completion.agents, help="Search only this agent.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, limits.SEARCH_HITS),
    default=50,
    metavar="N",
    help="At most N hits. Default: 50.",
)
@json_flag
def search(text: tuple[str, ...], file: str | None, agent: str | None, limit: int, as_json: bool) -> None:
    """Find messages, replies and commands of all agents, newest first."""
    if not (text or file):
        raise RoostError("invalid_input", "there is nothing to search for; give a text, or --file PATH")
    fleet = Fleet()
    for path in _meanings_of(file) if file else [None]:
        if (found := fleet.search(" ".join(text), file=path, agent=agent, limit=limit)).hits:
            break
    report(found, as_json, _list)
    if found.indexing:
        remark("part of the log has yet to be indexed, so hits may be missing; try again shortly", fg="yellow")


def _meanings_of(file: str) -> list[str]:
    """List what a path may mean, the likeliest first. A file that an agent added or deleted need not be here."""
    from roost.home.agent.env_files import checkout_of

    if os.path.isabs(file) or os.environ.get("ROOST_URL"):
        return [file]
    try:
        here = os.getcwd()
    except FileNotFoundError:
        return [file]
    if os.path.lexists(file) or file.partition("/")[0] in (".", ".."):
        return [os.path.join(here, file)]
    return list(dict.fromkeys([os.path.join(here, file), os.path.join(checkout_of(here) or "", file)]))


def _list(found: Found) -> None:
    if not found.hits:
        remark("nothing was found")
        return
    rows = [(_turn(hit), age(hit.time), hit.kind, hit.excerpt) for hit in found.hits]
    table(("TURN", "AGE", "KIND", "EXCERPT"), rows, fit=True)
    if found.more:
        remark("there are more hits; narrow the search, or raise --limit", dim=True)


def _turn(hit: Hit) -> str:
    notes = ", ".join(note for note, holds in (("undone", hit.undone), ("in the trash", hit.in_trash)) if holds)
    return (f"{hit.agent}@{hit.turn}" if hit.turn else hit.agent) + (f" ({notes})" if notes else "")
