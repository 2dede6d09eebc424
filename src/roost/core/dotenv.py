"""The credentials in a `.env` file."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from roost.core.credentials import credentials_of, is_ordinary

_SHORTEST = 12
_FILE = re.compile(r"(?:.+(?=\.env$))?\.env(?:rc|[._-].*)?", re.I)
_EXAMPLE = re.compile(r"\b(example|sample|template|dist)\b", re.I)
# Not a parser's reading: a line that is commented out or overridden holds a key all the same.
_ASSIGNMENT = re.compile(
    r"""^[ \t#]*+(?:export[ \t]+)?([A-Za-z_][\w.-]*+)[ \t]*+[=:][ \t]*+
        (?: "((?:[^"\\]|\\.)*+)" | '([^']*+)' | `([^`]*+)` | ([^\n]*+) )""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)


def is_env_file(name: str) -> bool:
    """Such as .env, .env.local, .envrc and prod.env, but not .env.example."""
    return bool(_FILE.fullmatch(name)) and not _EXAMPLE.search(name)


def credentials_in_env(text: str) -> set[str]:
    """Each is one line, in every form in which a program may print it."""
    found: set[str] = set()
    for match in _ASSIGNMENT.finditer(text.removeprefix("\ufeff")):
        name, bare = match[1], match[5]
        value = re.split(r"\s#", bare)[0].strip() if bare is not None else match[2] or match[3] or match[4] or ""
        if "\n" in value.strip():  # a key in PEM or JSON, or a quote that was left open
            found |= credentials_in_env(value) if "PRIVATE KEY" not in value else set()
        found.update(_forms(name, value))
    return {value for value in found if len(value) >= _SHORTEST and value.isprintable()}


def _forms(name: str, value: str) -> Iterator[str]:
    if "PRIVATE KEY" in value:  # without its first and last line, which every such key has
        yield from re.findall(r"(?:\n|\\n)\s*([A-Za-z0-9+/=]{12,})(?=\s|\\[nr])", value)
        return
    for credential in credentials_of(name, value):
        yield from (credential, unquote(credential), re.sub(r"\\(\W)", r"\1", credential))
        if f":{credential}@" in value and len(credential) < _SHORTEST and not is_ordinary(credential):
            yield value  # a password that is too short to mask by itself
