"""Who a worker is inside its container."""

import os
from typing import NamedTuple

from roost.runtimes.docker.engine import Traits
from roost.runtimes.docker.ownership import STAND_IN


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
