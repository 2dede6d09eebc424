"""Parses a repository's roost.toml: defaults for its agents, and how to merge their work."""

import os
from typing import Any, NamedTuple, TypeVar

import msgspec

from roost.config.toml_file import TomlFile
from roost.core.models import Dollars
from roost.core.parsing import parse
from roost.core.policy import SetBy
from roost.core.spec import Tries, fields_set_by, with_paths

T = TypeVar("T", bound=msgspec.Struct)

FILE_NAME = "roost.toml"


class MergeDefaults(msgspec.Struct, frozen=True):
    """The [merge] table: what `roost merge` does unless a flag says otherwise."""

    squash: bool = False  # make one commit of each task
    fix: bool = False  # hand what stops a merge back to its agent
    rm: bool = False  # move an agent to the trash once it is merged


class PullDefaults(msgspec.Struct, frozen=True):
    """The [pr] table: the caps on what feedback on a pull request may cost."""

    rounds: Tries = 5  # how often feedback goes to the agent
    budget_usd: Dollars | None = None  # for all rounds. Default: the agent's own budget, or else 5


class RepoConfig(NamedTuple):
    """The whole of roost.toml, parsed and checked."""

    fields: dict[str, Any] = {}  # noqa: RUF012
    merge: MergeDefaults = MergeDefaults()
    pr: PullDefaults = PullDefaults()


def parse_repo_config(path: str, source: str) -> RepoConfig:
    file = TomlFile(path, source)
    fields = file.spec_fields((), fields_set_by(SetBy.CONFIG), ("merge", "pr"))
    return RepoConfig(beside(path, fields), _table(file, "merge", MergeDefaults), _table(file, "pr", PullDefaults))


def beside(path: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields with each relative path taken from the folder of the file that has them."""
    return with_paths(fields, lambda named: os.path.join(os.path.dirname(path), os.path.expanduser(named)))


def _table(file: TomlFile, name: str, shape: type[T]) -> T:
    for key, value in (table := file.table_at(name)).items():
        with file.at(name, key):
            parse({key: value}, shape)
    return parse(table, shape)
