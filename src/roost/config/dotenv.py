"""The credentials in a `.env` file."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from roost.core.credential_detection import is_ordinary, secrets_of

_SHORTEST = 12
_FILE = re.compile(r"(?:.+(?=\.env$))?\.env(?:rc|[._-].*)?", re.I)
_EXAMPLE = re.compile(r"\b(example|sample|template|dist)\b", re.I)
# Not a parser's reading: a line that is commented out or overridden holds a key all the same.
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
    """With the variable of each. Each is one line, in every form in which a program may print it."""
    found: dict[str, str] = {}
    for match in _ASSIGNMENT.finditer(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))):
        name, bare = match[1], match[5]
        value = re.split(r"\s#", bare)[0].strip() if bare is not None else match[2] or match[3] or match[4] or ""
        if "\n" in value.strip():  # a key in PEM or JSON, or a quote that was left open
            found |= credentials_in_env(value) if "PRIVATE KEY" not in value else {}
        settings = [("", part) for part in (value, *value.split())] if _PROSE.match(match[0]) else [(name, value)]
        found |= {form: name for setting in settings for form in _forms(*setting)}
    return {value: name for value, name in found.items() if len(value) >= _SHORTEST and value.isprintable()}


def _forms(name: str, value: str) -> Iterator[str]:
    if "PRIVATE KEY" in value:  # without its first and last line, which every such key has
        yield from re.findall(r"(?:\n|\\n)\s*([A-Za-z0-9+/=]{12,})(?=\s|\\[nr])", value)
        return
    for credential in secrets_of(name, value):
        yield from (credential, unquote(credential), re.sub(r"\\(\W)", r"\1", credential))
        if f":{credential}@" in value and len(credential) < _SHORTEST and not is_ordinary(credential):
            yield value  # a password that is too short to mask by itself
