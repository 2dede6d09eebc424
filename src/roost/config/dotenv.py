"""Finds the credentials in a `.env` file, so that they can be masked."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from roost.core.credential_detection import is_ordinary, secrets_of

_MIN_CHARS = 12
_FILE = re.compile(r"(?:.+(?=\.env$))?\.env(?:rc|[._-].*)?", re.I)
_EXAMPLE = re.compile(r"\b(example|sample|template|dist)\b", re.I)
# Matches more than a parser would, since a line that is commented out or overridden still holds a key.
_ASSIGNMENT = re.compile(
    r"""^[ \t#]*+(?:export[ \t]+)?([A-Za-z_][\w.-]*+)[ \t]*+[=:][ \t]*+
        (?: "((?:[^"\\]|\\.)*+)" | '([^']*+)' | `([^`]*+)` | ([^\n]*+) )""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)
# As in "# Password: at least 12 characters".
_PROSE = re.compile(r"""[ \t]*+#[ \t#]*+(?!mnemonic)[\w.-]++: ++(?!bearer |basic )[^\s"']++ ++[^\s#]""", re.I)


def is_env_file(name: str) -> bool:
    """Such as .env, .env.local, .envrc and prod.env, but not .env.example."""
    return bool(_FILE.fullmatch(name)) and not _EXAMPLE.search(name)


def is_env_example(name: str) -> bool:
    return bool(_FILE.fullmatch(name) and _EXAMPLE.search(name))


def credentials_in_env(text: str) -> dict[str, str]:
    """Map each credential to its variable. Each is one line, in every form in which a program may print it."""
    found: dict[str, str] = {}
    for match in _ASSIGNMENT.finditer(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))):
        name, bare = match[1], match[5]
        quoted = match[2] or match[3] or match[4] or ""
        value = quoted if bare is None else re.split(r"\s#", bare)[0].strip()
        if "\n" in value.strip() and "PRIVATE KEY" not in value:  # JSON, or a quote that was left open
            found |= credentials_in_env(value)
        settings = [("", part) for part in (value, *value.split())] if _PROSE.match(match[0]) else [(name, value)]
        found |= {form: name for setting in settings for form in _forms(*setting)}
    return {value: name for value, name in found.items() if len(value) >= _MIN_CHARS and value.isprintable()}


def _forms(name: str, value: str) -> Iterator[str]:
    if "PRIVATE KEY" in value:  # without its first and last line, which every such key has
        yield from re.findall(r"(?:\n|\\n)\s*([A-Za-z0-9+/=]{12,})(?=\s|\\[nr])", value)
        return
    for credential in secrets_of(name, value):
        yield from (credential, unquote(credential), re.sub(r"\\(\W)", r"\1", credential))
        if f":{credential}@" in value and len(credential) < _MIN_CHARS and not is_ordinary(credential):
            yield value  # a password that is too short to mask by itself
