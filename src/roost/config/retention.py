"""The [retention] table of config.toml, and the results of pruning."""

from collections.abc import Mapping

import msgspec

from roost.core.errors import RoostError
from roost.core.parsing import check_keys
from roost.core.quantities import is_bare_number, seconds
from roost.core.views import Trashed


class Rules(msgspec.Struct, frozen=True):
    """How long things are kept, in seconds. None keeps them for ever."""

    agents: float | None = None  # the duration until a finished agent goes to the trash
    trash: float | None = None  # the duration until an agent in the trash is erased for good
    outputs: float | None = None  # the duration until a finished agent's outputs and attachments are deleted

    @property
    def ages(self) -> list[float]:
        return [age for age in msgspec.structs.astuple(self) if age is not None]

    def overridden(self, durations: Mapping[str, object]) -> "Rules":
        check_keys(durations, self.__struct_fields__)
        given = {name: seconds(value, name) for name, value in durations.items() if value is not None}
        for name, age in given.items():
            if age and is_bare_number(written := str(durations[name]).strip()):  # 30 is surely not seconds
                raise RoostError("invalid_input", f"{name}: give the age a unit, as in {written}d or {written}s")
        return msgspec.structs.replace(self, **given)


class Spared(msgspec.Struct, frozen=True):
    """An agent that was due to be removed or erased but was kept, and the reason."""

    agent: str
    reason: str


class Emptied(msgspec.Struct, frozen=True):
    """The result of emptying the trash: the agents that were erased, and those that were kept."""

    erased: list[Trashed]
    spared: list[Spared]


class Pruned(msgspec.Struct):
    """What pruning removed, or in a dry run would remove."""

    dry_run: bool
    trashed: list[str] = []
    erased: list[str] = []
    spared: list[Spared] = []
    files: int = 0  # that were deleted, besides those of the erased
    bytes: int = 0


def parse_retention(table: object) -> Rules:
    if not isinstance(table, Mapping):
        raise RoostError("invalid_input", "retention must be a table; put its keys under the heading [retention]")
    rules = Rules().overridden(table)
    for name in table:
        if not getattr(rules, name):
            raise RoostError("invalid_input", f'{name}: write an age such as "30d", or leave it out to keep all')
    return rules
