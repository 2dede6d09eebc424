"""Arguments that several commands share. The spec's flags are generated from its fields."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import click
import msgspec

from roost import home
from roost.cli.commands import completion
from roost.client import deadline
from roost.client.blocking import Fleet
from roost.core import limits, text
from roost.core.blueprints import AS_TEXT
from roost.core.errors import RoostError
from roost.core.policy import Policy
from roost.core.quantities import seconds
from roost.core.spec import CHOICES, POLICIES, Spec

F = TypeVar("F", bound=Callable[..., Any])

_LISTS = {"tools": "NAME,...", "secrets": "NAME,...", "allow_hosts": "HOST[:PORT],...", "fallback": "MODEL,..."}
_METAVARS = {"env": "NAME=VALUE", "params": "KEY=VALUE", **_LISTS}
# By file name only: parsing the shipped profiles would slow every command.
_PROFILES = sorted(
    name.removesuffix(".toml") for name in os.listdir(f"{home.__path__[0]}/clis") if name.endswith(".toml")
)
_A_PROGRAM = f"Run a profile ({', '.join(_PROFILES)}) or any command line"
_COMPLETERS = {
    **{name: completion.among(CHOICES[name]) for name in ("kind", "runtime")},
    **dict.fromkeys(("terminal", "acp"), completion.among(_PROFILES)),
    "group": completion.groups,
    "blueprint": completion.blueprints,
    "secrets": completion.secrets,
}
_HOSTED_KINDS = {
    "terminal": ("PROGRAM", f"{_A_PROGRAM} in a terminal."),
    "acp": ("PROGRAM", f"{_A_PROGRAM} over ACP."),
    "python": ("CLASS", "Run a subclass of roost.Agent: file.py:Class or module:Class."),
}


class SpecCommand(click.Command):
    """A command that takes every spec field as a flag, and groups those flags by subject in its help.

    The help begins with the parameters that `most_used` names, and then lists the command's own options.
    """

    def __init__(self, *args: Any, most_used: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _spec_options()
        self._most_used = most_used

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = {param.name: param for param in self.get_params(ctx) if isinstance(param, click.Option)}
        sections = {"Most used": [options.pop(name) for name in self._most_used], "Options": []}
        sections |= {section.capitalize(): [] for section in get_args(Policy.__annotations__["section"])}
        for name, option in options.items():
            policy = POLICIES.get("program" if name in _HOSTED_KINDS else name or "")
            sections[policy.section.capitalize() if policy else "Options"].append(option)
        for heading, members in sections.items():
            if rows := [row for option in members if (row := option.get_help_record(ctx))]:
                with formatter.section(heading):
                    formatter.write_dl(rows)


@cache
def _spec_options() -> list[click.Option]:
    """Build the spec's flags. They are cached for all commands, since building them slows each start noticeably."""
    options = [
        click.Option([f"--{kind}"], metavar=metavar, help=explanation, shell_complete=_COMPLETERS.get(kind))
        for kind, (metavar, explanation) in _HOSTED_KINDS.items()
    ]
    for field in msgspec.structs.fields(Spec):
        shape, *_, meta, _policy = get_args(field.type)
        is_switch = shape is bool or bool in get_args(shape)
        shown = isinstance(field.default, int | float | str) and not is_switch and field.name not in ("kind", "runtime")
        default = f" Default: {str(field.default).removesuffix('.0')}." if shown else ""
        flag = "--" + field.name.replace("_", "-")
        flag = "--param" if field.name == "params" else flag
        if is_switch:
            flag += f"/--no-{flag[2:]}"
        settings: dict[str, Any] = {**_settings(field.name, shape), "shell_complete": _COMPLETERS.get(field.name)}
        options.append(click.Option([flag, field.name], help=meta.description + default, **settings))
    return options


def _settings(name: str, shape: Any) -> dict[str, Any]:
    """Return the arguments of `click.Option` that suit a spec field of this type."""
    while get_origin(shape) is Annotated or type(None) in get_args(shape):
        shape = get_args(shape)[0]
    if shape is bool or bool in get_args(shape):
        return {"default": None}
    if POLICIES[name].value == "duration":
        return {"metavar": "DURATION"}
    if name == "budget_usd":
        return {"metavar": "USD"}
    if POLICIES[name].value == "path":
        return {"type": click.Path(readable=False), "multiple": get_origin(shape) is tuple}
    if get_origin(shape) is Literal:
        return {"type": click.Choice(get_args(shape))}
    if get_origin(shape) in (tuple, dict):
        return {"multiple": True, "metavar": _METAVARS.get(name, "PATTERN")}
    return {"type": shape}


def spec_from(flags: Mapping[str, Any], **defaults: Any) -> dict[str, Any]:
    """Turn the flags that were given into spec fields, on top of `defaults`."""
    spec = defaults | {name: value for name, value in flags.items() if value not in (None, ())}
    for kind in _HOSTED_KINDS.keys() & spec.keys():
        if "kind" in spec or "program" in spec:
            raise RoostError("invalid_input", "--terminal, --acp and --python each set the kind and program; give one")
        spec |= {"kind": kind, "program": spec.pop(kind)}
    for field in spec.keys() & _LISTS:
        spec[field] = [name for listed in spec[field] for name in listed.replace(",", " ").split()]
    if spec.get("allow_hosts") == []:  # as from a variable that is not set
        raise RoostError("invalid_input", "--allow-hosts names no host; give '*' for all public ones, or --no-network")
    for field in spec.keys() & {"env", "params"}:
        if not all("=" in pair for pair in spec[field]):
            raise RoostError("invalid_input", f"--{field.removesuffix('s')} takes {_METAVARS[field]}")
        spec[field] = dict(pair.split("=", 1) for pair in spec[field])
    if "params" in spec:
        spec["params"] = {key: {AS_TEXT: typed} for key, typed in spec["params"].items()}
    return spec


def _time_limit(context: click.Context, option: click.Parameter, value: str | None) -> float | None:
    """Parse --timeout, and make it the deadline of every request that the command sends."""
    timeout = None if value is None else seconds(value, f"--{option.name}")
    context.with_resource(deadline.within(timeout))
    return timeout


timeout_flag = click.option(
    "--timeout", metavar="DURATION", callback=_time_limit, help="Stop waiting after this long. The work goes on."
)


def group_flag(action: str) -> Callable[[F], F]:
    return click.option("--group", help=f"{action} every agent of this group.", shell_complete=completion.groups)


def group_filter(command: F) -> F:
    """Add --group and --all to a command that lists something."""
    only = click.option(
        "--group",
        envvar="ROOST_GROUP",
        help="Only this group. Default: $ROOST_GROUP.",
        shell_complete=completion.groups,
    )
    return only(click.option("--all", "everyone", is_flag=True, help="Every group.")(command))


def names_with_group(fleet: Fleet, group: str | None, names: Sequence[str]) -> list[str]:
    """Return the given names, followed by those of the group's agents."""
    if not (names or group):
        raise click.UsageError("Name an agent, or give --group.", click.get_current_context())
    found = [agent.name for agent in fleet.agents(group=group)] if group else []
    if group and not found:
        raise RoostError("not_found", f"there is no agent in the group {group[:80]!r}; `roost ls --all` lists them")
    return list(dict.fromkeys([*names, *found]))


def text_from(argument: str) -> str:
    """Return the argument, or the text on standard input if the argument is `-`."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(limits.MESSAGE_BYTES + 1)
    limits.check_message_size(len(data))
    try:
        return text.decode(data)
    except ValueError:
        raise RoostError("invalid_input", "standard input is not text; name the file in the message instead") from None
