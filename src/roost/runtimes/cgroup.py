"""Puts workers in version 2 control groups, where permitted. No process can escape one by forking or dropping its tag.

No controller is ever enabled for them: systemd could not start the service again in a group that had one.
"""

import contextlib
import os
import time
from functools import cache
from pathlib import Path

_TIMEOUT_S = 10.0


def place_for(name: str) -> str | None:
    """Returns the path for a new group of this name, or None if Roost may not make groups."""
    parent = _own_group()
    return f"{parent}/{name}" if parent else None


def enclose(group: str, pid: int) -> None:
    """Creates the group and moves the process into it, if possible.

    Otherwise its tree is found by parentage and tag.
    """
    try:
        os.mkdir(group)
        if not os.path.exists(f"{group}/cgroup.kill"):
            raise FileNotFoundError("cgroup.kill came with Linux 5.14")
        Path(group, "cgroup.procs").write_text(str(pid))
    except OSError:
        with contextlib.suppress(OSError):
            os.rmdir(group)


def destroy(group: str) -> bool:
    """Kills all that is in the group and removes it. Returns whether it is gone. Blocks."""
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            Path(group, "cgroup.kill").write_text("1")
        with contextlib.suppress(OSError):  # busy until its last process has ended
            for directory, _, _ in os.walk(group, topdown=False):
                os.rmdir(directory)
        if not os.path.isdir(group):
            return True
        time.sleep(0.005)
    return False


@cache
def _own_group() -> str | None:
    if os.environ.get("ROOST_CGROUPS") == "0":
        return None
    try:
        memberships = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return None
    path = next((line[3:].rstrip("/") for line in memberships if line.startswith("0::")), None)
    for mount in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"):
        if path is not None and os.path.exists(f"{mount}/cgroup.controllers") and os.access(mount + path, os.W_OK):
            return mount + path
    return None
