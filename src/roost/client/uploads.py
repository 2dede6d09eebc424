"""Reads the files that are to go with a message."""

import os
import stat
from collections.abc import Sequence

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.text import printable
from roost.core.views import Upload

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]


def read_uploads(paths: Paths) -> list[Upload]:
    uploads: list[Upload] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        uploads.append(_read(os.path.expanduser(path)))
        limits.check_attachments([len(upload.data) for upload in uploads])
    return uploads


def _read(path: str) -> Upload:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError("it is not a regular file")
        with open(path, "rb") as file:
            return Upload(printable(os.path.basename(path)), file.read(limits.ATTACHMENT_BYTES + 1))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise RoostError("invalid_input", f"cannot attach {printable(path)}: {cause}") from None
