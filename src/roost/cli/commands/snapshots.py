"""The `roost snapshot` and `roost restore` commands."""

from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.options import SpecCommand, spec_from
from roost.cli.render.output import json_flag, remark, report, say
from roost.client.blocking import Fleet
from roost.core.views import Restored


@click.command()
@click.argument("name", shell_complete=completion.agents)
@click.argument("file", type=click.Path(readable=False))
@json_flag
def snapshot(name: str, file: str, as_json: bool) -> None:
    """Write an agent to one archive.

    It holds the spec, history, queued messages, memory, tools and workspace, and no secrets.
    """
    written = Fleet().snapshot(name, file)
    report(written, as_json, lambda _: say(f"wrote {written.agent} to {written.file} ({written.size:,} bytes)"))
    if not as_json:
        for note in written.notes:
            remark(f"note: {_escaped(note)}")


@click.command(cls=SpecCommand)
@click.argument("file", type=click.Path(readable=False))
@click.option("--name", help="Default: the one that it had.")
@json_flag
def restore(file: str, name: str | None, as_json: bool, **spec: Any) -> None:
    """Make a stopped agent from an archive.

    Flags replace what its spec says. With --dir, it gets a worktree of that repository.
    """
    report(Fleet().restore(file, name=name, **spec_from(spec)), as_json, _show)


def _show(restored: Restored) -> None:
    agent = restored.agent
    say(f"restored {agent.name}, stopped, in {_escaped(agent.dir or '')}")
    for title, kinds in (("It would run:", restored.would_run), ("It would be granted:", restored.granted)):
        say(title if kinds else f"{title} nothing until it is sent a message")
        for kind, texts in kinds.items():
            for text in texts:
                say(f"  {kind:<12}{_escaped(text)}")
    for note in restored.notes:
        remark(f"note: {_escaped(note)}")
    say(f"If you trust that: roost start {agent.name}")


def _escaped(text: str) -> str:
    """Escape line breaks, so that a text cannot pose as another line. It is not shortened, which could hide a part."""
    return text.replace("\r", r"\r").replace("\n", r"\n")
