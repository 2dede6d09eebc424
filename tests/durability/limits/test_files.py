"""Files on their way into a worktree, a snapshot or a pod, and back."""

import asyncio
import contextlib
import gzip
import os
import stat
import tarfile
import tempfile
from pathlib import Path

import pytest

from limit_checks import FAR, bomb, many, refused, shrunk, sparse
from repos import init
from roost import RoostError
from roost.core import limits
from roost.home.isolation import volumes
from roost.link import folder_stream
from roost.link.files import FileBatch, FileEntry
from roost.workspaces.checkpoints import saving
from roost.workspaces.checkpoints.store import CheckpointStore
from roost.workspaces.requests import ANSWER, BUNDLE, Site
from roost.workspaces.transfer import GitWorker, Transfer


@pytest.mark.limit("CHECKPOINT_FILES", "CHECKPOINT_LISTING_S")
def test_the_files_of_a_checkpoint(tmp_path, monkeypatch):
    def save():
        store = CheckpointStore(str(tmp_path / "store"), {"PATH": os.defpath})
        return asyncio.run(saving.save(saving.Directory(Site(str(work), str(work), None, "/home", False), store, None)))

    work = many(tmp_path / "work", 4)
    monkeypatch.setattr(limits, "CHECKPOINT_FILES", 3)
    with refused("over 3 new files"):
        save()
    (work / "f0000").unlink()
    first = save()
    (work / "more").touch()
    assert save() != first
    monkeypatch.setattr(limits, "CHECKPOINT_LISTING_S", 0)
    with refused("takes over 0 s to list"):
        save()


@pytest.mark.limit("COPIED_FILES", "COPIED_BYTES")
def test_copies_into_a_worktree(roost, name):
    init(roost.work)
    files = many(roost.work / "files", limits.COPIED_FILES)
    sparse(files / "f0000", limits.COPIED_BYTES)
    spec = {"dir": roost.work, "worktree": True, "copy": ["files"]}
    copies = list(Path(roost.fleet.create(name, **spec).dir, "files").iterdir())
    assert (len(copies), sum(copy.stat().st_size for copy in copies)) == (limits.COPIED_FILES, limits.COPIED_BYTES)
    min(copies).unlink()
    for file, size, words in (("f0000", limits.COPIED_BYTES + 1, "limit of 100 MiB"), ("more", 0, "over 1,000 files")):
        sparse(files / file, size)
        with refused(words):
            roost.fleet.create("refused", **spec)


@pytest.mark.limit("PATCH_BYTES", "GIT_S")
def test_a_diff(roost, name):
    init(roost.work)
    file = Path(roost.fleet.create(name, dir=roost.work, worktree=True).dir, "long")
    file.write_text("first\nx\n")
    room = limits.PATCH_BYTES - len(roost.fleet.diff(name).patch)
    for more in (0, 1):
        file.write_text(f"first\nx{'x' * (room + more)}\n")
        diff = roost.fleet.diff(name)
        assert (diff.truncated, diff.added, len(diff.patch) == limits.PATCH_BYTES) == (bool(more), 2, not more)
    assert diff.patch.endswith("+first\n")
    with shrunk(roost, GIT_S=0), pytest.raises(RoostError, match="took over 0 s"):
        roost.fleet.diff(name)


@pytest.mark.limit("SNAPSHOT_BYTES", "SNAPSHOT_MEMBERS", "SNAPSHOT_EVENT_BYTES", "SNAPSHOT_MANIFEST_BYTES")
def test_snapshots(roost, name):
    fleet, file, bad = roost.fleet, roost.outside / f"{name}.tgz", roost.outside / "bad.tgz"
    roost.run(name=name)
    fleet.snapshot(name, file)
    with tarfile.open(file) as tar:
        members = {member.name: (member, tar.extractfile(member).read() if member.isfile() else b"") for member in tar}

    def packed(which, size):
        member = tarfile.TarInfo(which)
        member.size = size
        return member.tobuf()

    whole = {"SNAPSHOT_BYTES": sum(len(data) for _, data in members.values()), "SNAPSHOT_MEMBERS": len(members)}
    with shrunk(roost, **whole):
        fleet.restore(file, name=f"{name}.1")
    for limit, most in whole.items():
        with shrunk(roost, **{limit: most - 1}), refused("a snapshot may hold"):
            fleet.restore(file, name="refused")
    with shrunk(roost, SNAPSHOT_EVENT_BYTES=len(members["events.jsonl"][1]) - 1), refused("its history is over"):
        fleet.snapshot(name, bad)
    sparse(roost.work / "huge", limits.SNAPSHOT_BYTES + 1)
    with refused("may hold 4 GiB"):
        fleet.snapshot(name, bad)
    assert not bad.exists()

    most = limits.SNAPSHOT_MANIFEST_BYTES
    manifest = packed("manifest.json", most) + members.pop("manifest.json")[1].ljust(most)
    rest = b"".join(member.tobuf() + data + bytes(-len(data) % 512) for member, data in members.values())
    bad.write_bytes(gzip.compress(manifest + rest + bytes(1024), 1))
    fleet.restore(bad, name=f"{name}.2")
    for start, words in (
        (packed("manifest.json", most + 1), "limit of 4 MiB"),
        (manifest + packed("events.jsonl", limits.SNAPSHOT_EVENT_BYTES + 1), "limit of 256 MiB"),
        (manifest + packed("history.bundle", limits.SNAPSHOT_BYTES - most + 1), "may hold 4 GiB"),
    ):
        bad.write_bytes(bomb(start))
        with refused(words):
            fleet.restore(bad, name="refused")


# The rest would need a cluster or a container, and gigabytes of disk, so they call the code that does the counting.


@pytest.mark.limit("CARRIED_BYTES", "CARRIED_FILES")
def test_what_is_copied_to_a_pod(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    assert (limits.CARRIED_BYTES, limits.CARRIED_FILES) == volumes.CARRIED
    sparse(folder / "big", limits.CARRIED_BYTES)
    folder_stream.stamp(str(folder), volumes.CARRIED)
    sparse(folder / "big", limits.CARRIED_BYTES + 1)
    with refused("limit of 1 GiB or 100,000 files"):
        volumes.copy_in(str(folder), str(tmp_path / "refused"))

    sparse(folder / "big", 0)
    monkeypatch.setattr(volumes, "CARRIED", volumes.CARRIED._replace(files=4))  # the folder is one
    volumes.copy_in(str(many(folder, 2)), str(tmp_path / "copy"))
    with refused("or 4 files"):
        volumes.copy_in(str(many(folder, 3)), str(tmp_path / "refused"))
    assert not (tmp_path / "refused").exists()


@pytest.mark.limit("VOLUME_BYTES", "VOLUME_FILES", "FOLDER_DEPTH")
def test_what_comes_back_from_a_volume(tmp_path):
    def write(*batch, most=volumes.SAVED):
        with contextlib.closing(folder_stream.Writer(tempfile.mkdtemp(dir=tmp_path) + "/d", most)) as writer:
            writer.write(FileBatch(list(batch), last=False))

    assert (limits.VOLUME_BYTES, limits.VOLUME_FILES) == volumes.SAVED
    first, second = (FileEntry(0, name, stat.S_IFREG | 0o644, 0) for name in (b"first", b"second"))
    write(first, b"x" * 1000, most=folder_stream.FolderSize(1000, 1))
    for more in (b"x", second):
        with pytest.raises(folder_stream.TooMuch):
            write(first, b"x" * 1000, more, most=folder_stream.FolderSize(1000, 1))

    folders = [FileEntry(depth, b"d", stat.S_IFDIR | 0o755, 0) for depth in range(limits.FOLDER_DEPTH + 1)]
    write(*folders[:-1], FileEntry(limits.FOLDER_DEPTH, b"file", first.mode, 0))
    with pytest.raises(ValueError, match="more than 256 deep"):
        write(*folders, FileEntry(limits.FOLDER_DEPTH + 1, b"file", first.mode, 0))


@pytest.mark.limit("BUNDLE_BYTES")
def test_commits_that_come_back_from_a_private_clone(tmp_path, monkeypatch):
    def fetch(size):
        def answer(folder):
            folder.mkdir()
            (folder / ANSWER).write_text('{"bundled": true}')
            sparse(folder / BUNDLE, size)

        def run(_, answers, __):
            return asyncio.to_thread(answer, Path(answers))

        transfer = Transfer(GitWorker(str(tmp_path), str(tmp_path), run, None))
        transfer.prepare()
        asyncio.run(transfer.ask(None))
        return Path(transfer.incoming).stat().st_size

    for size in (limits.BUNDLE_BYTES + 1, FAR):
        with refused("limit of 1 GiB"):
            fetch(size)
    monkeypatch.setattr(limits, "BUNDLE_BYTES", limits.MIB)
    assert fetch(limits.MIB) == limits.MIB
