"""Makes a blueprint's requirements importable in a process that runs its code."""

import os
import site
import sys

from roost.core.pinned import PACKAGES_VARIABLE


def put_packages_first() -> None:
    if packages := os.environ.get(PACKAGES_VARIABLE):
        sys.path.insert(0, packages)
        site.addsitedir(packages)  # for its .pth files
