"""Spawns an agent from what was typed into the form, whose options are the flags of `roost spawn`."""

import shlex

import click

from roost.cli.commands import work
from roost.cli.commands.options import spec_from
from roost.client.environment import shell_defaults
from roost.client.fleet import AsyncFleet
from roost.core.errors import RoostError
from roost.core.views import Receipt


async def spawn(fleet: AsyncFleet, group: str | None, task: str, name: str, options: str) -> Receipt:
    try:
        flags = work.spawn.make_context("spawn", ["TASK", *shlex.split(options)], help_option_names=[]).params
    except (click.UsageError, ValueError) as error:
        problem = error.format_message() if isinstance(error, click.UsageError) else f"{error}."
        raise RoostError("invalid_input", f"Options: {problem} See `roost spawn --help`.") from None
    del flags["task"], flags["as_json"]
    arguments = {field: flags.pop(field) for field in ("name", "key", "attach", "after", "issue")}
    if name.strip():
        arguments["name"] = name.strip()
    defaults = shell_defaults() if flags["dir"] else shell_defaults(worktree="auto")
    if group:
        defaults["group"] = group
    return await fleet.spawn(task, **arguments, **spec_from(flags, **defaults))
