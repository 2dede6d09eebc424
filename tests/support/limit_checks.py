"""For tests of the stated limits: a memory cap, smaller limits, and oversized input."""

import contextlib
import shutil
import zlib
from pathlib import Path

import pytest

from paths import FAKES
from roost import RoostError

FAR = 64 * 2**30  # a file of this size takes no room, since it is all one hole


@contextlib.contextmanager
def refused(*words):
    with pytest.raises(RoostError) as raised:
        yield
    assert raised.value.is_bad_input and all(word in raised.value.message for word in words), raised.value


@contextlib.contextmanager
def shrunk(roost, **values):
    """These stand in for limits that would take too long to reach. fakes/capped_site.py lists those that can."""
    site = Path(roost.env["PYTHONPATH"])
    for name, value in values.items():
        (site / "draft").write_text(str(value))
        (site / "draft").rename(site / name)
    try:
        yield
    finally:
        for name in values:
            (site / name).unlink()


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)
    return path


def many(folder, count, suffix=""):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        (folder / f"f{number:04}{suffix}").touch()
    return folder


def bomb(start=b"", filler=b" "):
    """About 4 MiB of gzip, which unpack to 4 GiB."""
    packer = zlib.compressobj(wbits=31)
    head, block = (packer.compress(data) + packer.flush(zlib.Z_FULL_FLUSH) for data in (start, filler * 2**20))
    return head + block * 4096


def cap_memory(roost):
    """Gives the folder in which a file, named after a limit, holds the value that is to stand in for it."""
    site = roost.home.with_name("site")
    site.mkdir()
    shutil.copy(FAKES / "capped_site.py", site / "sitecustomize.py")
    roost.env["PYTHONPATH"] = str(site)
    return site
