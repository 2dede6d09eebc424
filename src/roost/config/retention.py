"""The [retention] table of config.toml."""

from collections.abc import Mapping

import msgspec

from roost.core.errors import RoostError
from roost.core.parsing import check_keys
from roost.core.quantities import is_bare_number, seconds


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


def parse_retention(table: object) -> Rules:
    if not isinstance(table, Mapping):
        raise RoostError("invalid_input", "retention must be a table; put its keys under the heading [retention]")
    rules = Rules().overridden(table)
    for name in table:
        if not getattr(rules, name):
            raise RoostError("invalid_input", f'{name}: write an age such as "30d", or leave it out to keep all')
    return rules
