"""Reads and writes the TOML files that people edit, and finds the line that an error is about."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from roost.core import kinds, limits, text
from roost.core.errors import RoostError
from roost.core.parsing import check_keys
from roost.core.spec import Spec, change

_AT_LINE = re.compile(r" \(at line (\d+), column \d+\)")
_LONG_STRING = re.compile(r"""("{3}|'{3}).*?\1""", re.DOTALL)


def parse_toml(source: str) -> dict[str, Any]:
    import tomllib

    too_deep = ValueError(f"values are nested more than {limits.NESTING} deep")
    try:
        table = tomllib.loads(source)
    except RecursionError:
        raise too_deep from None
    except tomllib.TOMLDecodeError as error:
        line = _AT_LINE.search(str(error))
        advice = text.pasting_advice(source, int(line[1]) if line else None)
        raise ValueError(f"not valid TOML: {error}{advice}") from None
    if limits.nests_too_deep(table):
        raise too_deep
    return table


def as_toml(value: object) -> str:
    """Write a value, or a quoted key, on one line."""
    import json

    match value:
        case dict():
            return f"{{{', '.join(f'{as_toml(key)} = {as_toml(item)}' for key, item in value.items())}}}"
        case list() | tuple():
            return f"[{', '.join(map(as_toml, value))}]"
        case str() | bool():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)  # a number or a time


class TomlFile:
    """A parsed file. Errors that are raised inside `at` name it, and the line of a key."""

    def __init__(self, name: str, source: str) -> None:
        self.name = name
        self._source = source
        try:
            self.table = parse_toml(source)
        except ValueError as error:
            line = _AT_LINE.search(problem := str(error))
            problem = re.sub(r"not valid TOML: Cannot declare \((.*)\) twice", _repeated, problem)
            where = f"{name}:{line[1]}: {problem.replace(line[0], '')}" if line else f"{name}: {problem}"
            raise RoostError("invalid_input", where) from None

    @contextmanager
    def at(self, *path: str) -> Iterator[None]:
        try:
            yield
        except RoostError as error:
            line = self._line_of(path)
            raise RoostError(error.code, f"{self.name}{f':{line}' if line else ''}: {error}") from None

    def table_at(self, *path: str) -> dict[str, Any]:
        """Return the table with this heading, or an empty one."""
        table = self.table
        for depth, key in enumerate(path, 1):
            if not isinstance(table := table.get(key, {}), dict):
                with self.at(*path[:depth]):
                    heading = ".".join(path[:depth])
                    raise RoostError("invalid_input", f"{heading} must be a table, headed with single brackets")
        return table

    def spec_fields(self, path: tuple[str, ...], allowed: Collection[str], others: Collection[str]) -> dict[str, Any]:
        """Check the spec fields of a table, and return them. `others` are its keys that are no spec fields."""
        fields = {key: value for key, value in self.table_at(*path).items() if key not in others}
        for key, value in fields.items():
            with self.at(*path, key):
                _check_field(key, value, (*allowed, *others))
        with self.at(*path):
            change(Spec(), fields)
        return fields

    def _line_of(self, path: tuple[str, ...]) -> int | None:
        source = _LONG_STRING.sub(lambda found: "\n" * found[0].count("\n"), self._source)
        start, position = None, 0
        for key in path:
            name = rf"""["']?{re.escape(key)}["']?[ \t]*"""
            pattern = re.compile(rf"(?m)(?:^[ \t]*\[*|[.{{,])[ \t]*({name})[=.\]]")
            if found := next((one for one in pattern.finditer(source, position) if _is_code(source, one)), None):
                start, position = found.start(1), found.end(1)
        return None if start is None else source.count("\n", 0, start) + 1


def _is_code(source: str, found: re.Match[str]) -> bool:
    """Whether a match lies outside comments and strings."""
    before = source[source.rfind("\n", 0, found.start(1)) + 1 : found.start(1)]
    return not re.search("[#\"']", re.sub(r""""(?:[^"\\]|\\.)*"|'[^']*'""", "", before))


def _repeated(found: re.Match[str]) -> str:
    heading = ".".join(re.findall("'([^']*)'", found[1]))
    return f"[{heading}] is there twice; rename one, or join them"


def _check_field(key: str, value: object, known: tuple[str, ...]) -> None:
    if key in kinds.KINDS and key not in known:
        raise RoostError("invalid_input", f'{key} is a kind; write kind = "{key}", and program = {value!r:.80}')
    if key in Spec.__struct_fields__ and key not in known:
        raise RoostError("invalid_input", f"{key} cannot be set here, since each agent needs its own")
    field: Mapping[str, object] = {key: value}
    check_keys(field, known)
    change(Spec(), field)
