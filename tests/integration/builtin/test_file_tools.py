"""The built-in agent's tools that read, write, edit and search files."""

import os
import re
import stat
import subprocess

from harness import needs_chardetng
from roost.testing import Reply, call


def together(roost, *calls):
    return roost.results(Reply(calls=calls))


@needs_chardetng
def test_read_file(roost):
    (roost.work / "lines").write_text("".join(f"line {n}\n" for n in range(1, 100_001)))
    (roost.work / "one-line").write_text("é" * 3_000_000 + "\nsecond")
    (roost.work / "binary").write_bytes(b"\x89PNG\0\0")
    (roost.work / "wide").write_text("Zoë\r\n", encoding="utf-16")
    (roost.work / "legacy").write_bytes(b"caf\xe9 \x80")
    (roost.work / "empty").touch()
    os.mkfifo(roost.work / "fifo")
    paths = ["lines", "one-line", "binary", "wide", "legacy", "empty", "fifo", "missing", "."]
    ranges = [call("read_file", path="lines", offset=n, limit=2) for n in (50, 99_999, 100_001)]

    page, long, binary, wide, legacy, empty, fifo, missing, folder, middle, end, past = together(
        roost, *(call("read_file", path=path) for path in paths), *ranges
    )

    assert page.startswith("line 1\n")
    assert page.endswith("go on with offset=2001]")
    assert len(long.encode()) < 33 * 1024
    assert "Line 1 is cut" in long
    assert "binary file of 6 bytes" in binary
    assert (wide, legacy, empty) == ("Zoë\n", "café €", "[The file is empty]")
    assert "not a regular file" in fifo
    assert "No such file" in missing
    assert "use list_dir" in folder
    assert middle.startswith("line 50\nline 51\n[Lines 50-51")
    assert end == "line 99999\nline 100000\n"
    assert "past the end" in past


def test_edits_keep_mode_line_ends_and_encoding(roost):
    before = {
        "crlf": b"one\r\ntwo\r\nend",
        "mixed": b"top\none\r\ntwo\nend\n",
        "marked": b"\xef\xbb\xbfone\ntwo\n",
        "wide": "one\r\ntwo\r\n".encode("utf-16"),
        "legacy": b"\xa3 one\ntwo\n",
    }
    for name, content in before.items():
        (roost.work / name).write_bytes(content)
        (roost.work / name).chmod(0o751)
    (roost.work / "link").symlink_to("crlf")
    inode = (roost.work / "marked").stat().st_ino

    together(
        roost,
        *(call("edit_file", path=name, old_text="one\ntwo", new_text="é\n\\1") for name in before),
        call("edit_file", path="link", old_text="end", new_text="a\nb"),
    )

    assert {name: (roost.work / name).read_bytes() for name in before} == {
        "crlf": "é\r\n\\1\r\na\r\nb".encode(),
        "mixed": "top\né\r\n\\1\nend\n".encode(),
        "marked": "\ufeffé\n\\1\n".encode(),
        "wide": "é\r\n\\1\r\n".encode("utf-16"),
        "legacy": b"\xa3 \xe9\n\\1\n",
    }
    assert {stat.S_IMODE((roost.work / name).stat().st_mode) for name in before} == {0o751}
    assert (roost.work / "link").is_symlink()
    assert (roost.work / "marked").stat().st_ino != inode, "replaced, not rewritten in place"
    assert sorted(os.listdir(roost.work)) == sorted([*before, "link"])


def test_write_file(roost):
    (roost.work / "old").write_text("a\r\nb\r\n", encoding="utf-8-sig", newline="")
    (roost.work / "old").chmod(0o600)
    (roost.work / "locked").write_text("keep")
    (roost.work / "locked").chmod(0o444)
    (roost.work / "legacy").write_bytes(b"Gr\xf6\xdfe")
    paths = ["old", "new/deep/file", "locked", "legacy", "new"]
    *_, locked, legacy, folder = together(roost, *(call("write_file", path=path, content="x\n→\n") for path in paths))

    assert (roost.work / "old").read_bytes() == "\ufeffx\r\n→\r\n".encode()
    assert stat.S_IMODE((roost.work / "old").stat().st_mode) == 0o600
    assert (roost.work / "new/deep/file").read_bytes() == "x\n→\n".encode()
    assert "read-only" in locked
    assert "encoded as cp1252" in legacy
    assert "is a directory" in folder
    assert ((roost.work / "locked").read_text(), (roost.work / "legacy").read_bytes()) == ("keep", b"Gr\xf6\xdfe")


def test_a_failed_edit_says_why_and_changes_nothing(roost):
    source = "def total(items):\n\treturn sum(items)\n\nx = 1\nx = 1\n"
    for name in ("f", "g"):
        (roost.work / name).write_text(source)
    attempts = ["def total(items):\n    return sum(items)", "return sum(item)", "x = 1", "wholly unlike"]
    spaces, near, twice, unlike, _ = together(
        roost,
        *(call("edit_file", path="f", old_text=old, new_text="new") for old in attempts),
        call("edit_file", path="g", old_text="x = 1", new_text="y", replace_all=True),
    )
    assert "differs only in white space" in spaces
    assert near.endswith("at line 2:\n\treturn sum(items)")
    assert "lines 4 and 5" in twice
    assert "Nothing in the file is like it" in unlike
    assert (roost.work / "f").read_text() == source
    assert (roost.work / "g").read_text().endswith("y\ny\n")


def test_listing_and_searching(roost):
    files = {"a.py": "Needle\n", "src/b.py": "x\nneedle\n", "src/c.txt": "needle", "build/d.py": "needle"}
    files |= {".gitignore": "build/\n", "blob": "needle\0", "many": "hay\n" * 1000}
    for name, content in files.items():
        (roost.work / name).parent.mkdir(exist_ok=True)
        (roost.work / name).write_text(content)
    (roost.outside / "secret.py").write_text("needle")
    (roost.work / "way-out").symlink_to(roost.outside)
    (roost.work / "link.txt").symlink_to(roost.outside / "secret.py")
    subprocess.run(["git", "init", "-q"], cwd=roost.work, env=roost.env, check=True)

    listing, found, narrowed, ignored, one, many, invalid, deep, top, braces, escape = together(
        roost,
        call("list_dir"),
        call("grep", pattern="needle"),
        call("grep", pattern="needle", glob="*.py", ignore_case=True),
        call("grep", pattern="needle", path="build"),
        call("grep", pattern="^x$", path="src/b.py"),
        call("grep", pattern="hay"),
        call("grep", pattern="("),
        call("glob", pattern="**/*.py"),
        call("glob", pattern="*.py"),
        call("glob", pattern="*.{py,txt}", path="src"),
        call("glob", pattern="../outside/*"),
    )

    assert {"a.py", "src/", f"way-out -> {roost.outside}"} <= set(listing.splitlines())
    assert found == "src/b.py:2:needle\nsrc/c.txt:1:needle"
    assert narrowed == "a.py:1:Needle\nsrc/b.py:2:needle"
    assert (ignored, one) == ("build/d.py:1:needle", "src/b.py:1:x")
    assert len(many.splitlines()) == 501
    assert "not valid" in invalid
    assert (deep, top, braces) == ("a.py\nsrc/b.py", "a.py", "src/b.py\nsrc/c.txt")
    assert "must be relative" in escape


def test_a_search_that_would_never_end_can_be_cancelled(roost):
    (roost.work / "f").write_text("a" * 60 + "!")
    roost.spawn(call("grep", pattern="(a+)+$"))
    next(event for event in roost.fleet.events(follow=True) if event.type == "tool.started")
    worker = roost.fleet.agent("a").worker_pid
    assert roost.fleet.cancel("a")[0].status == "cancelled"
    assert roost.fleet.agent("a").worker_pid == worker


def test_a_long_result_shows_both_ends_and_where_the_rest_is(roost):
    def script(request):
        if request.step == 1:
            return call("read_file", path=re.search(r"is in (\S+)]", request.results[0])[1], offset=50_000, limit=1)
        return [call("exec", command="seq 100000"), None, "Done."][request.step]

    roost.model.script = script
    assert roost.run(approval="ask", allow=["exec"]).status == "ok"
    clipped, middle = roost.model.requests[-1].results
    assert clipped.startswith("1\n2\n")
    assert clipped.endswith("100000\n[exit code 0]")
    assert 32 * 1024 < len(clipped) < 33 * 1024
    assert middle.startswith("50000\n")
