"""Commands that manage agents: create, set, stop, start, rm and trash."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

from roost.cli.commands import completion
from roost.cli.commands.consent import with_consent
from roost.cli.commands.options import SpecCommand, group_flag, names_with_group, spec_from
from roost.cli.render.output import age, json_flag, remark, report, say, table, warn
from roost.client.blocking import Fleet
from roost.client.environment import shell_defaults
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
    agent = with_consent(fleet, spec, lambda: fleet.create(name, **spec_from(spec, **shell_defaults())))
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
    if "params" in given:
        given["params"] = keys | given["params"]
    changes |= given
    if not changes:
        raise RoostError("invalid_input", "nothing to change; give a flag such as --model (see `roost set --help`)")
    fleet = Fleet()
    agent = with_consent(fleet, changes, lambda: fleet.update(name, **changes))
    if changes.get("blueprint") or changes.get("fallback"):
        warn(agent.warnings)
    report(agent, as_json, lambda _: say(f"changed {', '.join(changes)} of {agent.name}"))


@click.command()
@names_argument
@group_flag("Stop")
@json_flag
def stop(names: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Cancel what agents are doing and end their processes.

    Queued messages wait for `start` or the next `send`.
    """
    fleet = Fleet()
    selected = _select(fleet, names, group)
    stopped = _apply(fleet.stop, selected, already_done=fleet.stop_group(group) if group else ())
    _report_each(stopped, "stopped {}", as_json)


@click.command()
@names_argument
@group_flag("Start")
@json_flag
def start(names: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Let stopped agents go on."""
    fleet = Fleet()
    _report_each([fleet.start(name) for name in _select(fleet, names, group)], "started {}", as_json)


@click.command()
@names_argument
@group_flag("Remove")
@json_flag
def rm(names: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Move agents to the trash.

    Their open messages are cancelled, and no file is deleted. Their work is saved, and its branch is free to check out.
    """
    fleet = Fleet()
    selected = _select(fleet, names, group)
    if not as_json and not all(runtimes.traits_of(agent.runtime).shares_disk for agent in selected.values()):
        remark("bringing the files back from the cluster, which goes on if you press Ctrl-C")
    removed = _apply(fleet.remove, selected, already_done=fleet.remove_group(group) if group else ())
    for agent in removed:
        warn([warning for warning in agent.warnings if warning not in selected[agent.name].warnings])
    _report_each(removed, "removed {0}; `roost trash restore {0}` brings it back", as_json)


def _select(fleet: Fleet, names: tuple[str, ...], group: str | None) -> dict[str, AgentInfo]:
    """Look up the named agents and the group's, by name. Doing this first means that a typo changes nothing."""
    return {agent.name: agent for agent in map(fleet.agent, names_with_group(fleet, group, names))}


def _apply(
    action: Callable[[str], AgentInfo], names: Iterable[str], *, already_done: Iterable[AgentInfo]
) -> list[AgentInfo]:
    """Call `action` for each name that a call for the whole group has not covered, and return all results in order."""
    done = {agent.name: agent for agent in already_done}
    return [done.get(name) or action(name) for name in names]


def _report_each(agents: list[AgentInfo], template: str, as_json: bool) -> None:
    report(agents, as_json, lambda _: say("\n".join(template.format(agent.name) for agent in agents)))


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
