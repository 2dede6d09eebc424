"""What a pod sends is written only inside the folder that was made for it."""

import contextlib
import os
import stat

import pytest

from roost.link.files import FileBatch, FileEntry
from roost.link.folder_stream import FolderSize, TooMuch, Writer

FILE, FOLDER, LINK = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755, stat.S_IFLNK | 0o777


def write(folder, *pieces):
    with contextlib.closing(Writer(str(folder), FolderSize(bytes=1000, files=300))) as writer:
        writer.write(FileBatch(list(pieces), last=True))


@pytest.mark.parametrize(
    "pieces",
    [
        [FileEntry(0, b"../kept", FILE, 0), b"changed"],
        [FileEntry(0, b"..", FOLDER, 0), FileEntry(1, b"new", FILE, 0)],
        [FileEntry(0, b"up", LINK, 0, b".."), FileEntry(1, b"new", FILE, 0)],
        [FileEntry(0, b"up", LINK, 0, b".."), FileEntry(0, b"up", FOLDER, 0), FileEntry(1, b"new", FILE, 0)],
        [FileEntry(0, b"link", LINK, 0, b"../kept"), FileEntry(0, b"link", FILE, 0), b"changed"],
        [FileEntry(0, b"link", LINK, 0, b"../kept"), b"changed"],
        [FileEntry(-1, b"new", FILE, 0)],
        [FileEntry(0, b"new", FILE, 2**63)],
        [FileEntry(0, b"big", FILE, 0), b"x" * 1001],
        [FileEntry(0, b"%d" % number, FOLDER, 0) for number in range(301)],
        [FileEntry(depth, b"d", FOLDER, 0) for depth in range(299)],
    ],
)
def test_a_batch_that_leads_outside_or_is_too_much_is_refused(tmp_path, pieces):
    (tmp_path / "kept").write_text("kept")
    with pytest.raises((ValueError, FileExistsError, TooMuch)):
        write(tmp_path / "draft", *pieces)
    assert (sorted(os.listdir(tmp_path)), (tmp_path / "kept").read_text()) == (["draft", "kept"], "kept")


def test_nothing_comes_back_setuid_or_as_a_device(tmp_path):
    write(tmp_path / "draft", FileEntry(0, b"program", stat.S_IFCHR | stat.S_ISUID | 0o700, 0))
    assert (tmp_path / "draft/program").stat().st_mode == stat.S_IFREG | 0o700
