"""Turns documents into text, and pictures into what every model takes. A subprocess does it: see `__main__`."""

import re

import msgspec

from roost.core import limits

SIGNATURE_BYTES = 32
ZIP = b"PK\x03\x04"
COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # Office before 2007, and the wrapper of an encrypted file since


class Converted(msgspec.Struct, frozen=True):
    """What the subprocess answers."""

    text: str = ""
    picture: bytes = b""
    problem: str = ""  # completes a sentence that begins with the file's name


class Unreadable(Exception):
    """A file cannot be converted. The message is a `Converted.problem`."""


def is_pdf(start: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*%PDF-\d", start))


def may_be_document(start: bytes) -> bool:
    return is_pdf(start) or start.startswith((ZIP, COMPOUND_FILE))


def too_much(what: str) -> str:
    return f"is too large to read: {what}. Split it, or save the part that matters as a file of its own."


def out_of_memory() -> str:
    return too_much(f"it takes more than {limits.in_units(limits.CONVERSION_MEMORY_BYTES)} of memory")


def decode(answer: bytes) -> Converted:
    """Returns the subprocess's answer. It gives none if a library has crashed it."""
    try:
        return msgspec.msgpack.decode(answer, type=Converted)
    except msgspec.DecodeError:
        return Converted(problem="is damaged, or too large to read. Save or export it again, or split it.")
