"""Prepares local files for a request: attachments, a backlog, and the source of a blueprint. These functions block."""

import os
import stat
from collections.abc import Callable, Sequence

from roost.core import limits
from roost.core.blueprints import MANIFEST, is_git_url, manifest_in
from roost.core.errors import RoostError
from roost.core.public_id import PublicId, is_id
from roost.core.text import encodable, printable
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


def read_backlog(file: Path) -> tuple[str, str]:
    """Return a backlog file's absolute path and its text."""
    from roost.home.files import read_text

    path = os.path.abspath(os.path.expanduser(file))
    try:
        return encodable(path), read_text(path)
    except ValueError as error:
        raise RoostError("invalid_input", f"cannot read {printable(os.fspath(file))}: {error}") from None


Location = str | os.PathLike[str]
Source = Location | PublicId
Registries = Location | Sequence[Location]


def locate(source: Source, registries: Registries, absolute: Callable[[Location], str]) -> dict[str, object]:
    """Return the request fields for a blueprint's source and registries, with folders as absolute paths."""

    def place(given: Location) -> str:
        return given if isinstance(given, str) and is_git_url(given) else absolute(given)

    places = [registries] if isinstance(registries, str | os.PathLike) else registries
    if isinstance(source, PublicId) or (isinstance(source, str) and _is_meant_as_an_id(source)):
        named = str(source)
    else:
        named = place(source)
        named = os.path.dirname(named) if os.path.basename(named).lower() == MANIFEST else named
    return {"source": named, "registries": list(map(place, places))}


def _is_meant_as_an_id(source: str) -> bool:
    """Whether a source is an id and not a path. In a registry, author/name is also a folder, but has no manifest."""
    if is_id(source):
        return not manifest_in(source)
    return not (source.startswith((".", "/", "~")) or is_git_url(source) or os.path.exists(source))
