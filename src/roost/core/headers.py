"""A provider's extra HTTP headers. An agent stores them as templates, and the keyring holds their secrets."""

import re
from collections.abc import Iterable, Mapping

from roost.core.errors import RoostError

SHORTEST_KEY = 8  # a local server's `x` or `none` is no secret, and would match other words

_VARIABLE = re.compile(r"\$\{([^{}]+)\}")
_CREDENTIAL = re.compile(r"key|token|secret|pass|credential|auth|cookie", re.IGNORECASE)
_LITERAL_PREFIX = "the header "
_SET_BY_HTTP = ("content-length", "content-type", "transfer-encoding", "connection")


def check(headers: Mapping[str, str]) -> None:
    """Check names and values. An error leaves the value out, since it may be a secret."""
    for name, value in headers.items():
        start = re.split(r"[^\w.-]", name, maxsplit=1, flags=re.ASCII)[0][:80]
        if not name or start != name:
            raise RoostError(
                "invalid_input", f'headers: the name that begins {start!r} is not valid; write NAME = "VALUE"'
            )
        if name.lower() in _SET_BY_HTTP:
            raise RoostError("invalid_input", f"headers: Roost sets {name} itself; take it out")
        if not (value.isascii() and value.isprintable()):
            raise RoostError("invalid_input", f"headers: the value of {name} must be one line of ASCII")


def templates(provider: str, headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers under lower-case names, with a variable in place of each literal credential."""
    return {
        name.lower(): f"${{{_variable_for(provider, name)}}}" if _is_a_credential(name, value) else value
        for name, value in headers.items()
    }


def credentials(provider: str, headers: Mapping[str, str]) -> dict[str, str]:
    """Return the literal credentials in the headers, under the variables that `templates` gives them."""
    return {_variable_for(provider, name): value for name, value in headers.items() if _is_a_credential(name, value)}


def variables(values: Iterable[str]) -> list[str]:
    return [name for value in values for name in _VARIABLE.findall(value)]


def filled(template: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: values[found[1]], template)


def is_written_out(variable: str) -> bool:
    """Whether the variable stands for a credential that config.toml holds literally."""
    return variable.startswith(_LITERAL_PREFIX)


def _is_a_credential(name: str, value: str) -> bool:
    return bool(value and _CREDENTIAL.search(name) and not _VARIABLE.search(value))


def _variable_for(provider: str, name: str) -> str:
    return f"{_LITERAL_PREFIX}{name.lower()} of {re.sub('[{}]', '', provider)}"
