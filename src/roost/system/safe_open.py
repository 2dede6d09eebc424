"""Opens a file in a directory that an agent controls, even while the agent moves things about."""

import errno
import os
import stat
from typing import BinaryIO

_MAX_LINKS = 8
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def open_inside(root: str, path: str) -> BinaryIO:
    """Opens a regular file below `root`, or raises OSError.

    Symlinks are resolved here, one component at a time, and never by the kernel, so none can lead out of `root`.
    """
    for _ in range(_MAX_LINKS):
        parts = os.path.relpath(path, root).split("/")
        if parts[0] == "..":
            raise OSError(errno.EXDEV, "it is a link that leads out of the workspace")
        descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for depth, part in enumerate(parts):
                if stat.S_ISLNK(os.lstat(part, dir_fd=descriptor).st_mode):
                    path = os.path.join(root, *parts[:depth], os.readlink(part, dir_fd=descriptor), *parts[depth + 1 :])
                    break
                descriptor, outer = os.open(part, _FLAGS, dir_fd=descriptor), descriptor
                os.close(outer)
            else:
                if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                    raise OSError(errno.EINVAL, "it is not a regular file")
                return open(os.dup(descriptor), "rb")
        finally:
            os.close(descriptor)
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
