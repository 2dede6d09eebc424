"""Atomic and durable writes, for the supervisor and its workers alike. These functions block, and raise OSError."""

import contextlib
import errno
import os


def sync(path: str | bytes) -> None:
    """Flushes a file, or the entries of a directory, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems do not support fsync
            raise
    finally:
        os.close(descriptor)


def write_whole(path: str | os.PathLike[str], data: bytes, *, synced: bool, mode: int = 0o666) -> None:
    """Replaces a file atomically: a reader finds the old one or the new. To survive a power cut it must be `synced`."""
    temporary = f"{path}.{os.urandom(4).hex()}.draft"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            if synced:
                file.flush()
                os.fsync(file)
        os.replace(temporary, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    if synced:
        sync(os.path.dirname(path))
