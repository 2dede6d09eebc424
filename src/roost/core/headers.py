"""A provider's extra HTTP headers. An agent stores them as templates, and the keyring holds their secrets."""

import re
from collections.abc import Iterable, Mapping

from roost.core.errors import RoostError

_VARIABLE = re.compile(r"\$\{([^{}]+)\}")
_CREDENTIAL = re.compile(r"key|token|secret|pass|credential|auth|cookie", re.IGNORECASE)
_SET_BY_HTTP = ("content-length", "content-type", "transfer-encoding", "connection")


def check(headers: Mapping[str, str]) -> None:
    """The message leaves the value out, since it may be a secret."""
    for name, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or name.lower() in _SET_BY_HTTP:
            raise RoostError("invalid_input", f"headers: {name[:80]!r} is not a header that can be set")
        if not (value.isascii() and value.isprintable()):
            raise RoostError("invalid_input", f"headers: the value of {name} must be one line of ASCII")


def templates(headers: Mapping[str, str]) -> dict[str, str]:
    """By names in lower case. A credential that is written out becomes a variable too."""
    written = credentials(headers)
    return {
        name.lower(): f"${{{_variable_for(name)}}}" if _variable_for(name) in written else value
        for name, value in headers.items()
    }


def credentials(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that are written out, under the variables that `templates` gives them."""
    return {
        _variable_for(name): value
        for name, value in headers.items()
        if value and _CREDENTIAL.search(name) and not _VARIABLE.search(value)
    }


def variables(values: Iterable[str]) -> list[str]:
    return [name for value in values for name in _VARIABLE.findall(value)]


def filled(template: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: values[found[1]], template)


def is_written_out(variable: str) -> bool:
    return variable.startswith(_variable_for(""))


def _variable_for(name: str) -> str:
    return f"the header {name.lower()}"
