"""Describes stored secrets, and checks their names and values."""

import re
from typing import Literal

import msgspec

from roost.core import limits
from roost.core.errors import RoostError

PASSWORD = "ROOST_PASSWORD"
MIN_MASKED_CHARS = 8  # masking anything shorter would mangle ordinary text

Place = Literal["keyring", "file"]


class Secret(msgspec.Struct, frozen=True, kw_only=True):
    """A stored secret's name, location and state. Its value is never shown."""

    name: str
    kept_in: Place
    state: Literal["ready", "locked", "missing", "removed"]  # missing: the keyring no longer has it
    warnings: tuple[str, ...] = ()


def check_name(name: str) -> None:
    """The error does not repeat a bad name, since it may be a secret's value in the wrong place."""
    if not re.fullmatch(r"[A-Za-z_]\w{0,199}", name, re.ASCII):
        raise RoostError("invalid_input", "a secret is named like a variable, such as GITHUB_TOKEN")
    if name == PASSWORD:
        raise RoostError("invalid_input", f"{PASSWORD} opens the secrets, and cannot be one of them")


def check_size(size: int) -> None:
    if size > limits.SECRET_BYTES:
        raise RoostError("too_large", f"the value is over the limit of {limits.SECRET_BYTES // 1024} KiB; store less")


def check_value(value: str) -> None:
    check_size(len(value.encode()))
    if not value.strip():
        raise RoostError("invalid_input", "the value is empty; type it at the prompt, or pipe it in")
    if "\0" in value:
        raise RoostError("invalid_input", "the value holds a NUL, which no variable can; encode it as base64")


def spellings(value: str) -> set[str]:
    """The forms in which a value may turn up: whole or by the line, and plain or escaped for JSON."""
    import json

    forms = {part.strip() for part in (value, *value.splitlines()) if len(part.strip()) >= MIN_MASKED_CHARS}
    as_bytes = {form.encode().decode("latin-1") for form in forms}  # attachments are masked as Latin-1 text
    for _ in range(2):  # a command may print JSON, which an event then escapes again
        forms |= {json.dumps(form, ensure_ascii=plain)[1:-1] for form in forms for plain in (True, False)}
    return forms | as_bytes
