"""Reads a skill's name and description from its SKILL.md."""

import re
from functools import lru_cache
from typing import Any

import yaml

from roost.core import limits
from roost.core.text import one_line

_OPENING = re.compile(r"[\s\ufeff]*---+[^\S\n]*$", re.M)
_CLOSING = re.compile(r"^(---+|\.\.\.)[^\S\n]*$", re.M)
# A top-level key and its value. Only a description is taken to run on over indented lines.
_FIELD = re.compile(r"^(?:(description):\s+?(?<=[ \t])(\S.*(?:\n[ \t]+\S.*)*)|([\w-]+):[ \t]+(\S.*))", re.M | re.I)
_PROSE = re.compile(  # plain text that YAML would mistake for syntax
    r"""(?x)
    (?!["'|>\[{&!\#]) (?s:.*) (:\s|:$|\t)              # a colon or a tab in unquoted text
    | [`@%] | \*\*                                     # a start such as `code` or **bold**
    | (\[[^\]]*\]|"[^"\\]*"|'[^']*') [ ]+ [^\s\#,]     # more after a closing bracket or quote
    """
)


def describe(text: str) -> tuple[str, str]:
    """Return the name, which may be empty, and the description, each as one line. A ValueError names the line."""
    if not (opening := _OPENING.match(text)):
        return "", _first_paragraph(text[: limits.FRONT_MATTER_CHARS])
    first_line = opening[0].count("\n") + 1
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError(f"line {first_line}: the front matter never ends; close it with a line of ---")
    if closing.start() - opening.end() > limits.FRONT_MATTER_CHARS:
        raise ValueError(
            f"line {first_line}: the front matter is over the limit of {limits.FRONT_MATTER_CHARS:,} characters"
        )
    return _front_matter(text[opening.end() : closing.start()], first_line)


def _first_paragraph(text: str) -> str:
    """A heading counts only if there is nothing else."""
    prose = re.sub(r"^(#+ .*|.+\n(===+|---+) *)$", "", text, flags=re.M).strip() or text.strip().lstrip("#")
    if not (description := one_line(re.split(r"\n\s*\n", prose)[0], limits.SKILL_DESCRIPTION_CHARS)):
        raise ValueError("line 1: the file is empty; say what the skill is for")
    return description


@lru_cache(maxsize=1024)
def _front_matter(source: str, first_line: int) -> tuple[str, str]:
    """If the YAML is invalid, retry with its prose quoted, since real skills often have unquoted colons."""
    try:
        return _fields(source, first_line)
    except ValueError:
        return _fields(_FIELD.sub(_quote_prose, source.replace("\xa0", " ")), first_line)


def _fields(source: str, first_line: int) -> tuple[str, str]:
    root = _compose(source, first_line)
    if root and not isinstance(root, yaml.MappingNode):
        line = first_line + root.start_mark.line
        raise ValueError(f"line {line}: the front matter must be lines of `key: value`, with a space after the colon")
    found = {"name": "", "description": ""}
    for key, value in root.value if root else ():
        if isinstance(key, yaml.ScalarNode) and (field := key.value.lower()) in found:
            if not isinstance(value, yaml.ScalarNode):
                raise ValueError(f"line {first_line + key.start_mark.line}: {field} must be text; put it in quotes")
            found[field] = "" if value.tag.endswith(":null") else value.value.strip()
    if not found["description"]:
        raise ValueError(f"line {first_line}: the front matter has no description; add one that says when to use it")
    name = one_line(found["name"], limits.SKILL_NAME_CHARS)
    return name, one_line(found["description"], limits.SKILL_DESCRIPTION_CHARS)


def _compose(source: str, first_line: int) -> yaml.Node | None:
    """Parse into nodes, so that no alias is expanded, no tag builds anything, and `name: 1.10` stays as written."""
    try:
        root: yaml.Node | None = yaml.compose(source, _Loader)
    except yaml.reader.ReaderError as error:
        line = first_line + source.count("\n", 0, error.position)
        raise ValueError(f"line {line}: not valid YAML: it holds a control character") from None
    except yaml.MarkedYAMLError as error:
        # An open quote or bracket is only noticed later, perhaps at the very end.
        unclosed = re.search("quoted|flow|simple key", error.context or "")
        mark = error.context_mark if unclosed else error.problem_mark
        line = first_line + (mark.line if mark else 0)
        problem = one_line(", ".join(filter(None, (error.context, error.problem))), 200)
        raise ValueError(f"line {line}: not valid YAML: {problem}") from None
    return root


def _quote_prose(field: re.Match[str]) -> str:
    """Quote a field's value if it is prose. Lines stay in place, so that an error still names the right one."""
    value = field[2] or field[4]
    lead = field[0].removesuffix(value).replace("\t", " ")
    return lead + ("'" + value.replace("'", "''") + "'" if _PROSE.match(value) else value.rstrip())


class _Loader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if self._depth > limits.NESTING:
            raise self._error(f"values are nested more than {limits.NESTING} deep")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def fetch_more_tokens(self) -> None:
        try:
            yaml.SafeLoader.fetch_more_tokens(self)
        except (ValueError, OverflowError):  # PyYAML lets these through, as for "\U99999999"
            raise self._error("an escape names no character") from None

    def _error(self, problem: str) -> yaml.MarkedYAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=yaml.Mark("", 0, self.line, 0, None, 0))
