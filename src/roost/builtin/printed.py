"""Masks a piece of a background command's output. A read may fall in the middle of a key. These functions block."""

import contextlib
import os
from collections.abc import Sequence

from roost.core import limits
from roost.credentials.masking import covered_lines
from roost.credentials.redactor import Redactor


def masked_piece(text: str, stored_at: str | None, redactor: Redactor) -> str:
    """Returns the text masked. If there is a file with the whole piece, the two ends of that are masked too."""
    if stored_at:
        with contextlib.suppress(OSError), open(stored_at, "r+b", buffering=0) as file:
            for offset in (0, max(0, os.fstat(file.fileno()).st_size - limits.SECRET_BYTES)):
                end = os.pread(file.fileno(), limits.SECRET_BYTES, offset).decode("latin-1")  # a character a byte
                os.pwrite(file.fileno(), _covered(end, redactor.secrets).encode("latin-1"), offset)
    return _covered(redactor.mask(text), redactor.secrets)


def _covered(text: str, secrets: Sequence[str]) -> str:
    return "\n".join(covered_lines(text.split("\n"), secrets))
