"""Getting files onto the disk, for the supervisor and its workers alike. These functions block, and raise OSError."""

import contextlib
import errno
import os


def sync(path: str | bytes) -> None:
    """A file, or the names in a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems have no such thing
            raise
    finally:
        os.close(descriptor)


def write_whole(path: str | os.PathLike[str], data: bytes, *, synced: bool, mode: int = 0o666) -> None:
    """A reader finds the old file or the new one. After a power cut that holds only if it is `synced`."""
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            if synced:
                file.flush()
                os.fsync(file)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
    if synced:
        sync(os.path.dirname(path))
