"""Edits config.toml for the user, keeping their comments, layout, encoding and line ends. These functions block."""

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from roost.config.config import parse_config
from roost.config.toml_file import parse_toml
from roost.core import limits, text
from roost.core.errors import RoostError
from roost.core.spec import with_paths
from roost.home.files import load_config
from roost.home.layout import Home, file_error
from roost.system.disk import write_whole

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

_TRIES = 5


def edit_config(home: Home, change: "Callable[[TOMLDocument], None]", *, dry_run: bool = False) -> None:
    """Applies `change` to the config, and replaces the file atomically. Raises RoostError, and then changes nothing.

    If someone saves the file meanwhile, `change` is called again with their version. A `dry_run` only finds out whether
    the edit would be refused.
    """
    path = os.path.realpath(home.config)  # a link, as into a folder of dotfiles, stays a link
    try:
        os.makedirs(home.path, mode=0o700, exist_ok=True)
        with _one_at_a_time(home):
            for _ in range(_TRIES):
                before = _read(path)
                load_config(home)  # so that an error that was there already is reported as usual
                if (after := _edited(home, before, change)) == before:
                    return
                mode = _mode_if_writable(path)
                if dry_run:
                    return
                if _read(path) == before:
                    write_whole(path, after, synced=True, mode=mode)
                    os.chmod(path, mode)  # the umask may have narrowed it
                    return
    except OSError as error:
        raise file_error(error, f"change {path}", "make it writable, or edit it yourself") from None
    raise RoostError("conflict", f"{home.config} keeps changing; close the program that writes it, and try again")


def _edited(home: Home, data: bytes, change: "Callable[[TOMLDocument], None]") -> bytes:
    import tomlkit

    try:
        document = tomlkit.parse(source := text.decode(data))
        change(document)
        result = tomlkit.dumps(document)
        if (table := parse_toml(result)) != document.unwrap():
            raise ValueError("the change does not fit its layout; edit it yourself")
        parse_config(with_paths(table, lambda path: os.path.join(home.path, os.path.expanduser(path))))
        if len(encoded := _encoded_like(data, result)) > limits.CONFIG_BYTES:
            raise ValueError(f"it would be over the limit of {limits.in_units(limits.CONFIG_BYTES)}")
    except (ValueError, RoostError, tomlkit.exceptions.TOMLKitError) as error:
        raise RoostError("invalid_input", f"{home.config} was not changed: {error}") from None
    return data if result == source else encoded


def _encoded_like(original: bytes, source: str) -> bytes:
    mark, encoding = text.sniff(original) or (b"", "utf-8")
    if "\r\n" in original.decode(encoding, "replace"):
        source = source.replace("\n", "\r\n")
    try:
        return mark + source.encode(encoding)
    except UnicodeEncodeError:  # a legacy encoding lacks one of the new characters
        return source.encode()


def _read(path: str) -> bytes:
    """Returns the file's content, or nothing if it is no regular file, which `load_config` then reports."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(limits.CONFIG_BYTES + 1)


def _mode_if_writable(path: str) -> int:
    """Returns the mode for the new file. Replacing one would ignore that its owner made it read-only."""
    mode = stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else 0o600
    if not (mode & 0o222 and os.access(os.path.dirname(path), os.W_OK)):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return mode


@contextlib.contextmanager
def _one_at_a_time(home: Home) -> Iterator[None]:
    """Keeps Roost's own edits apart, in any process. The folder is locked, since the file is replaced."""
    descriptor = os.open(home.path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
