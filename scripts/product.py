"""Reads the commands and the config's keys out of the code, for the references and the pinned surface."""

import inspect
import re
from collections.abc import Iterator
from typing import NamedTuple, get_args, get_origin

import click
import msgspec

from roost.cli import roost
from roost.cli.commands.options import SpecCommand
from roost.config.config import Config

SPEC_FLAGS = SpecCommand(None).params
_NOT_KEYS = ("defaults", "names_runtime")  # they stand for the spec's fields


def commands(command: click.Command = roost, parent: click.Context | None = None) -> Iterator[click.Context]:
    """Yield a context for every command, with each group followed by its subcommands."""
    context = click.Context(command, parent, command.name)
    yield context
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), context)


def takes_spec(command: click.Command) -> bool:
    return isinstance(command, SpecCommand)


def own_flags(command: click.Command) -> list[click.Option]:
    shared = {flag.name for flag in SPEC_FLAGS} if takes_spec(command) else ()
    return [each for each in command.params if isinstance(each, click.Option) and each.name not in shared]


class Key(NamedTuple):
    """One key of config.toml."""

    field: msgspec.structs.FieldInfo
    meaning: str  # the comment at the end of its line

    @property
    def default(self) -> object:
        factory = self.field.default_factory
        return self.field.default if factory is msgspec.NODEFAULT else factory()


def config_tables() -> dict[str, list[Key]]:
    """Return the config's keys by their table's heading. The top-level keys are under the empty heading."""
    tables: dict[str, list[Key]] = {"": []}
    for key in _keys(Config):
        shape, heading = key.field.type, key.field.name
        if get_origin(shape) is dict:
            shape, heading = get_args(shape)[1], f"{heading}.NAME"
        if heading in _NOT_KEYS:
            continue
        if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
            tables[f"[{heading}]"] = _keys(shape)
        else:
            tables[""].append(key)
    return tables


def _keys(shape: type[msgspec.Struct]) -> list[Key]:
    source = "".join(inspect.getsource(each) for each in shape.__mro__ if each.__module__.startswith("roost."))
    comments = dict(re.findall(r"^    (\w+): .*  # (.+)$", source, re.MULTILINE))
    return [Key(field, comments.get(field.name, "")) for field in msgspec.structs.fields(shape)]
