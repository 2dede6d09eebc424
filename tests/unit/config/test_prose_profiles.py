"""Which programs are known to read prose."""

from roost.config.profiles import parse_profile
from roost.core.shell import last_program


def test_which_profiles_and_command_lines_are_known_to_read_prose():
    tables = {"mycli": {}, "psql": {"prose": False}, "bash": {}}
    assert [parse_profile(name, table, None).reads_prose for name, table in tables.items()] == [True, False, False]
    lines = ("cd web && A=1 exec claude -c", "claude; bash", "$CLI", "")
    assert [last_program(line) for line in lines] == ["claude", "bash", "", ""]
