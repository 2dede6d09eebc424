"""Fills `{{KEY}}` placeholders in a blueprint's spec and prompt. An inserted value is never expanded again."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from roost.core.errors import RoostError, suggest
from roost.core.spec import fields_where

Values = Mapping[str, Any]

_PLACEHOLDER = re.compile(r"(\\)?(\{\{ *((?:[\w-]+/[\w-]+\.)?[A-Za-z_][\w-]*) *\}\})", re.ASCII)
# Matches the start of a command line only if a shell is certain to read a quoted word after it as one literal word.
_OUTSIDE_QUOTES = re.compile(
    r"""(?: '[^']*'
          | " (?: [^"\\`$] | \\. | \$\w+ | \$\{\w+\} )*+ "
          | \\.
          | \$\w++ (?!\Z) | \$\{\w+\} | \$\? | \$\( (?!\()
          | <(?!<) | \( (?!\()
          | [^'"\\`$\#<(]
        )*+""",
    re.VERBOSE | re.DOTALL,
)
_PROSE_FIELDS = ("system_prompt", "description")


def names_in(value: Any) -> set[str]:
    """Returns the names of the placeholders in a value, at any depth."""
    if isinstance(value, dict | list):
        return set().union(*map(names_in, value.values() if isinstance(value, dict) else value))
    return {found[3] for found in _PLACEHOLDER.finditer(value) if not found[1]} if isinstance(value, str) else set()


def fill(field: str, value: Any, values: Values) -> Any:
    """Returns a field's value with its placeholders filled, or None if it is nothing but an empty param."""
    if unknown := names_in(value) - values.keys():
        name = min(unknown)
        advice = suggest(name, values, "declare it under [params], or put a backslash before the braces")
        raise RoostError("invalid_input", f"{field}: there is no param {name[:80]!r}; {advice}")
    if isinstance(value, str) and field in fields_where(risk="command"):
        return _substitute(value, values, lambda start, param: _shell_quoted(field, value[:start], param))
    if field == "allow":
        return (
            [_fill_pattern(item, values) for item in value] if isinstance(value, list) else _fill_pattern(value, values)
        )
    if field not in _PROSE_FIELDS and (key := _sole_placeholder(value)):
        return None if values[key] == "" else values[key]
    return _fill_nested(value, values)


def _fill_nested(value: Any, values: Values) -> Any:
    if isinstance(value, dict):
        return {key: _fill_nested(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [each for item in value for each in _fill_item(item, values)]
    return _substitute(value, values, lambda _, param: _as_text(param)) if isinstance(value, str) else value


def _fill_item(item: Any, values: Values) -> list[Any]:
    if (name := _sole_placeholder(item)) and isinstance(values[name], list):
        return [_as_text(each) for each in values[name]]
    return [_fill_nested(item, values)]


def _sole_placeholder(value: Any) -> str | None:
    """Returns the placeholder's name, if the value is one placeholder and nothing else."""
    found = _PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    return found[3] if found and not found[1] else None


def _substitute(text: str, values: Values, render: Callable[[int, Any], str]) -> str:
    return _PLACEHOLDER.sub(lambda found: found[2] if found[1] else render(found.start(), values[found[3]]), text)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _shell_quoted(field: str, before: str, value: Any) -> str:
    """Shell-quotes a value, and raises if quoting is not safe after the text `before`."""
    if not _OUTSIDE_QUOTES.fullmatch(before):
        problem = "a param inside quotes, or after a backtick, `$`, `#` or `<<`, might be run as a command"
        raise RoostError("invalid_input", f"{field}: {problem}; write it as a bare word, which Roost quotes")
    return shlex.join(map(_as_text, value if isinstance(value, list) else [value]))


def _fill_pattern(pattern: Any, values: Values) -> Any:
    def render(start: int, value: Any) -> str:
        tool, is_inside, glob = pattern[:start].partition("(")
        if not is_inside:
            raise RoostError("invalid_input", "allow: a param goes between the brackets, as in 'exec(make {{goal}})'")
        return re.sub(r"([*?[])", r"[\1]", _shell_quoted("allow", glob, value) if tool == "exec" else _as_text(value))

    return _substitute(pattern, values, render) if isinstance(pattern, str) else pattern
