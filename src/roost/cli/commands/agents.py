"""create, set, stop, start, rm and trash."""

import sys
from collections.abc import Callable
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.consent import with_consent
from roost.cli.commands.options import SpecCommand, group_flag, members, spec_from
from roost.cli.render.output import age, json_flag, remark, report, say, table, warn
from roost.client.blocking import Fleet
from roost.client.environment import here
from roost.core import runtimes
from roost.core.errors import RoostError
from roost.core.spec import Spec
from roost.core.views import AgentInfo, Trashed

names_argument = click.argument("names", metavar="NAME...", nargs=-1, shell_complete=completion.agents)


@click.command(cls=SpecCommand)
@click.argument("name")
@json_flag
def create(name: str, as_json: bool, **spec: Any) -> None:
    """Create an agent in this directory, with nothing to do yet."""
    fleet = Fleet()
    agent = with_consent(fleet, spec, lambda: fleet.create(name, **spec_from(spec, **here())))
    report(agent, as_json, lambda _: say(agent.name))
    warn(agent.warnings)


@click.command("set", cls=SpecCommand)
@click.argument("name", shell_complete=completion.agents)
@click.option(
    "--reset",
    multiple=True,
    metavar="FIELD",
    help="Put a field, or params.KEY, back to its default.",
    shell_complete=completion.among(Spec.__struct_fields__),
)
@json_flag
def set_spec(name: str, reset: tuple[str, ...], as_json: bool, **spec: Any) -> None:
    """Change an agent's spec, from its next turn on.

    A list, such as --allow, is replaced whole. --param changes only the keys that it names.
    """
    changes = dict.fromkeys(field.replace("-", "_") for field in reset if not field.startswith("params."))
    if keys := dict.fromkeys(field.removeprefix("params.") for field in reset if field.startswith("params.")):
        changes["params"] = keys
    given = spec_from(spec)
    changes |= given | ({"params": keys | given["params"]} if "params" in given else {})
    if not changes:
        raise RoostError("invalid_input", "nothing to change; give a flag such as --model (see `roost set --help`)")
    fleet = Fleet()
    agent = with_consent(fleet, changes, lambda: fleet.update(name, **changes))
    warn(agent.warnings if changes.get("blueprint") else ())
    report(agent, as_json, lambda _: say(f"changed {', '.join(changes)} of {agent.name}"))


@click.command()
@names_argument
@group_flag("Stop")
@json_flag
def stop(names: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Cancel what agents are doing and end their processes.

    Queued messages wait for `start` or the next `send`.
    """
    _each(names, group, Fleet.stop, "stopped {}", as_json)


@click.command()
@names_argument
@group_flag("Start")
@json_flag
def start(names: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Let stopped agents go on."""
    _each(names, group, Fleet.start, "started {}", as_json)


@click.command()
@names_argument
@group_flag("Remove")
@json_flag
def rm(names: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Move agents to the trash.

    Their open messages are cancelled, and no file is deleted. Their work is saved, and its branch is free to check out.
    """
    _each(names, group, Fleet.remove, "removed {0}; `roost trash restore {0}` brings it back", as_json)


def _each(
    names: tuple[str, ...], group: str | None, action: Callable[[Fleet, str], AgentInfo], done: str, as_json: bool
) -> None:
    fleet = Fleet()
    found = map(fleet.agent, members(fleet, group, names))
    known = {agent.name: agent for agent in found}  # first, so that a typo changes nothing
    if (
        action is Fleet.remove
        and not as_json
        and not all(runtimes.traits_of(agent.runtime).shares_disk for agent in known.values())
    ):
        remark("bringing the files back from the cluster, which goes on if you press Ctrl-C")
    at_once = fleet.stop_group if action is Fleet.stop else fleet.remove_group if action is Fleet.remove else None
    together = {agent.name: agent for agent in at_once(group)} if group and at_once else {}
    agents = [together.get(name) or action(fleet, name) for name in known]
    for agent in agents if action is Fleet.remove else ():
        warn([warning for warning in agent.warnings if warning not in known[agent.name].warnings])
    report(agents, as_json, lambda _: say("\n".join(map(done.format, known))))


@click.group(invoke_without_command=True)
@json_flag
@click.pass_context
def trash(context: click.Context, as_json: bool) -> None:
    """List, restore or erase removed agents."""
    if not context.invoked_subcommand:
        context.invoke(list_trash, as_json=as_json)


@trash.command("ls")
@json_flag
def list_trash(as_json: bool) -> None:
    """List removed agents."""
    found = Fleet().trash()
    rows = [(agent.name, agent.id, f"{age(agent.removed_at)} ago", agent.dir) for agent in found]
    report(
        found,
        as_json,
        lambda _: table(("NAME", "ID", "REMOVED", "DIR"), rows) if rows else remark("the trash is empty"),
    )


@trash.command()
@click.argument("which", metavar="NAME|ID", shell_complete=completion.trashed)
@click.option("--name", help="Another name, if its own is taken.")
@json_flag
def restore(which: str, name: str | None, as_json: bool) -> None:
    """Bring an agent back, with its history and files."""
    report(Fleet().untrash(which, name=name), as_json, lambda agent: say(f"restored {agent.name}"))


@trash.command()
@click.argument("which", metavar="[NAME|ID]...", nargs=-1, shell_complete=completion.trashed)
@click.option("--yes", is_flag=True, help="Do not ask.")
@json_flag
def empty(which: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Erase these agents for good, or all in the trash that hold the only copy of nothing.

    A branch with unmerged work stays, and a directory that you supplied is never touched.
    """
    fleet = Fleet()
    removed = fleet.trash()
    known = {word: agent for agent in removed for word in (agent.id, agent.name.lower())}
    for word in which:
        if word.lower() not in known:  # first, so that a typo erases nothing
            raise RoostError("not_found", f"there is no {word[:80]!r} in the trash; `roost trash` lists what is")
    named = {known[word.lower()].id: known[word.lower()] for word in which}
    for agent in named.values():
        for thing in agent.only_copies:
            remark(f"erasing {agent.name} takes {thing}", fg="yellow")
    if removed and not yes:
        if not sys.stdin.isatty():
            raise RoostError("invalid_input", "this cannot be undone; add --yes to go ahead")
        count = len(named) or f"up to {len(removed)}"
        click.confirm(f"Erase {count} for good, with their history and worktrees?", abort=True, err=True)
    if named:
        report([fleet.purge(agent_id) for agent_id in named], as_json, _list_erased)
        return
    emptied = fleet.empty_trash()
    report(emptied.erased, as_json, _list_erased)
    for spared in emptied.spared:
        remark(f"{spared.agent} stays: {spared.reason}. `roost trash empty {spared.agent}` erases it all the same.")


def _list_erased(agents: list[Trashed]) -> None:
    for agent in agents:
        say(f"erased {agent.name}" + (f"; its unmerged work stays on {agent.branch}" if agent.branch else ""))
