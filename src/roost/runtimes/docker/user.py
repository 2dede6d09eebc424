"""Chooses a container's user, and gives that user access to root's files when Roost runs as root."""

import contextlib
import ctypes
import os
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from roost.core.errors import BlockedError
from roost.runtimes.docker.engine import Traits

STAND_IN = 60999  # the uid and gid that take the place of root's

# System calls that the C library may have no wrapper for, and their flags.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_MOUNT_ATTR_IDMAP, _MS_PRIVATE = 0x100000, 0x40000
_MNT_DETACH, _CLONE_NEWUSER = 2, 0x10000000


class ContainerUser(NamedTuple):
    """The user that a worker runs as in its container, and the options of `docker run` that this takes."""

    uid: int
    gid: int
    options: tuple[str, ...] = ()
    stands_in_for_root: bool = False


def user_on(engine: Traits) -> ContainerUser:
    """Chooses the user that owns, inside a container of this engine, the files that Roost's user owns outside."""
    if engine.rootless_podman:
        return ContainerUser(os.getuid(), os.getgid(), ("--userns=keep-id",))
    if engine.root_is_the_user:
        return ContainerUser(0, 0)
    if os.getuid() == 0:
        return ContainerUser(STAND_IN, STAND_IN, stands_in_for_root=True)
    return ContainerUser(os.getuid(), os.getgid())


def mount_id_mapped(incarnation: str, sources: list[str]) -> list[str]:
    """Makes an id-mapped mount of each source, and returns the paths to mount in their place. Blocks.

    Through such a mount, a stand-in user owns what root owns, and what it writes belongs to root. No file changes. The
    mounts are needed on the host only until the container has its own copies.
    """
    points = [_mount_dir(incarnation) / str(index) for index in range(len(sources))]
    for source, point in zip(sources, points, strict=True):
        try:
            point.parent.mkdir(mode=0o700, exist_ok=True)
            if os.path.isdir(source):
                point.mkdir()
            else:
                point.touch()
            _mount(source, point)
        except OSError as error:
            raise BlockedError(
                f"Roost runs as root and its containers do not, which takes an id-mapped mount of {source}: "
                f"{error.strerror}; run Roost as an ordinary user"
            ) from None
    return list(map(str, points))


def unmount_id_mapped(incarnation: str) -> None:
    """Removes the id-mapped mounts, never recursively: the user's files lie behind one that remains. Blocks."""
    with contextlib.suppress(FileNotFoundError):
        for point in _mount_dir(incarnation).iterdir():
            _libc().umount2(bytes(point), _MNT_DETACH)
            if point.is_dir():
                point.rmdir()
            else:
                point.unlink()
        _mount_dir(incarnation).rmdir()


def _mount_dir(incarnation: str) -> Path:
    return Path(f"/run/roost-{incarnation}")  # not in /tmp, where a cleaner of old files could descend into it


def _mount(source: str, point: Path) -> None:
    attributes = struct.pack("4Q", _MOUNT_ATTR_IDMAP, 0, _MS_PRIVATE, _mapping())
    tree = _call(_OPEN_TREE, _AT_FDCWD, os.fsencode(source), _OPEN_TREE_CLONE | os.O_CLOEXEC)
    try:
        _call(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH, attributes, len(attributes))
        _call(_MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(point), _MOVE_MOUNT_F_EMPTY_PATH)
    finally:
        os.close(tree)


@cache
def _mapping() -> int:
    """Returns a descriptor of a user namespace, which is how the kernel takes a mapping. Making one takes a process."""
    code = f"import ctypes, os; ctypes.CDLL(None).unshare({_CLONE_NEWUSER}); os.write(1, b'.'); os.read(0, 1)"
    command = [sys.executable, "-I", "-S", "-c", code]
    # Its stderr is dropped: it would leave a traceback in the log if the supervisor were killed meanwhile.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as maker:
        assert maker.stdout
        maker.stdout.read(1)
        for table in ("uid_map", "gid_map"):
            Path(f"/proc/{maker.pid}/{table}").write_text(f"0 {STAND_IN} 1\n1 1 {STAND_IN - 1}\n")
        return os.open(f"/proc/{maker.pid}/ns/user", os.O_RDONLY)


def _call(*arguments: int | bytes) -> int:
    result: int = _libc().syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
