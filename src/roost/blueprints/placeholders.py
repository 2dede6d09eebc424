"""`{{KEY}}` in a blueprint's spec and prompt. A value is put in once, and is never searched for more."""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from roost.core.errors import RoostError, suggest
from roost.core.spec import fields_where

Values = Mapping[str, Any]

_PLACEHOLDER = re.compile(r"(\\)?(\{\{ *((?:[\w-]+/[\w-]+\.)?[A-Za-z_][\w-]*) *\}\})", re.ASCII)
# The beginning of a command line after which a shell is certain to read a quoted word as just that.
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
_TEXTS = ("system_prompt", "description")


def names_in(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        return set().union(*map(names_in, value.values() if isinstance(value, dict) else value))
    return {found[3] for found in _PLACEHOLDER.finditer(value) if not found[1]} if isinstance(value, str) else set()


def fill(field: str, value: Any, values: Values) -> Any:
    """None for a field that is nothing but an empty param."""
    for name in sorted(names_in(value) - values.keys()):
        advice = suggest(name, values, "declare it under [params], or put a backslash before the braces")
        raise RoostError("invalid_input", f"{field}: there is no param {name[:80]!r}; {advice}")
    if isinstance(value, str) and field in fields_where(risk="command"):
        return _substitute(value, values, lambda start, param: _word(field, value[:start], param))
    if field == "allow":
        return [_pattern(item, values) for item in value] if isinstance(value, list) else _pattern(value, values)
    if field not in _TEXTS and (key := _alone(value)):
        return None if values[key] == "" else values[key]
    return _within(value, values)


def _within(value: Any, values: Values) -> Any:
    if isinstance(value, dict):
        return {key: _within(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [each for item in value for each in _items(item, values)]
    return _substitute(value, values, lambda _, param: _as_text(param)) if isinstance(value, str) else value


def _items(item: Any, values: Values) -> list[Any]:
    if (name := _alone(item)) and isinstance(values[name], list):
        return [_as_text(each) for each in values[name]]
    return [_within(item, values)]


def _alone(value: Any) -> str | None:
    found = _PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    return found[3] if found and not found[1] else None


def _substitute(text: str, values: Values, spell: Callable[[int, Any], str]) -> str:
    return _PLACEHOLDER.sub(lambda found: found[2] if found[1] else spell(found.start(), values[found[3]]), text)


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _word(field: str, before: str, value: Any) -> str:
    if not _OUTSIDE_QUOTES.fullmatch(before):
        problem = "a param inside quotes, or after a backtick, `$`, `#` or `<<`, might be run as a command"
        raise RoostError("invalid_input", f"{field}: {problem}; write it as a bare word, which Roost quotes")
    return shlex.join(map(_as_text, value if isinstance(value, list) else [value]))


def _pattern(pattern: Any, values: Values) -> Any:
    def spell(start: int, value: Any) -> str:
        tool, is_inside, glob = pattern[:start].partition("(")
        if not is_inside:
            raise RoostError("invalid_input", "allow: a param goes between the brackets, as in 'exec(make {{goal}})'")
        return re.sub(r"([*?[])", r"[\1]", _word("allow", glob, value) if tool == "exec" else _as_text(value))

    return _substitute(pattern, values, spell) if isinstance(pattern, str) else pattern
