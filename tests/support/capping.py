"""A memory cap for every process of a test's Roost, and smaller values for limits that are too large to reach."""

import shutil

from paths import FAKES


def cap_memory(roost):
    """Gives the folder in which a file, named after a limit, holds the value that is to stand in for it."""
    site = roost.home.with_name("site")
    site.mkdir()
    shutil.copy(FAKES / "capped_site.py", site / "sitecustomize.py")
    roost.env["PYTHONPATH"] = str(site)
    return site
