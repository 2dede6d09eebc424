"""Separates Roost's own records in a home, which may be pruned, from an agent's work. These functions block."""

import contextlib
import glob
import os
import stat
from collections.abc import Collection, Iterator

from roost.home import ownership
from roost.home.layout import VOLUME_MARK, AgentFiles, Home


def only_copies(home: Home, agent_id: str, *, has_worktree: bool) -> list[str]:
    """Describes what is in an agent's own directory and nowhere else."""
    files, found = home.files(agent_id, None), []
    if memory := [path for path in (files.memory, files.history) if os.path.isfile(path) and os.path.getsize(path)]:
        found.append(f"its memory ({', '.join(map(os.path.basename, memory))})")
    if path := _work_in(home, agent_id, has_worktree=has_worktree):
        found.append(f"files of its own, such as {ascii(path)[1:-1]}")
    folders = () if has_worktree else (files.outputs, files.own_outputs)  # what a worktree began with is in git
    if copies := [f"{folder}/{name}" for folder in folders for name in _named(folder, ownership.REPLACED)]:
        found.append(f"what was in files that it replaced unread, such as {ascii(min(copies))[1:-1]}")
    return found


def _work_in(home: Home, agent_id: str, *, has_worktree: bool) -> str | None:
    """Returns a file in an agent's own directory that is not known to be Roost's. A worktree is left to git."""
    top, files = home.agent_dir(agent_id), home.files(agent_id, None)
    records = {files.outputs, files.kept, files.merging, files.memory, files.history, files.home, f"{top}/worker.log"}
    records.add(f"{top}/{VOLUME_MARK}")
    if has_worktree:
        records |= {files.worktree, *glob.glob(f"{glob.escape(top)}/.{os.path.basename(files.worktree)}.roost-*")}
    return next(_files_in(top, records), None) or next(_files_in(f"{files.home}/data", ()), None)


def old_outputs(files: AgentFiles, before: float) -> list[str]:
    return [path for folder in (files.outputs, files.own_outputs) for path in _old_in(folder, ownership.OUTPUT, before)]


def old_copies(directory: str, before: float, in_use: Collection[str]) -> list[str]:
    """Returns the old attachments in the subfolders of `directory`, but for the subfolders named in `in_use`."""
    folders = (f"{directory}/{name}" for name in _named(directory, ownership.COPIES) if name not in in_use)
    return [path for folder in folders for path in _old_in(folder, ownership.ATTACHMENT, before)]


def delete(paths: Collection[str], before: float, *, dry_run: bool) -> list[int]:
    """Deletes old files, and returns their sizes. A file that has been stored again meanwhile is kept."""
    sizes = []
    for path in paths:
        with contextlib.suppress(OSError):
            if (found := os.lstat(path)).st_mtime <= before:
                if not dry_run:
                    os.unlink(path)
                sizes.append(found.st_size)
    return sizes


def _old_in(folder: str, pattern: str, before: float) -> Iterator[str]:
    """Yields the old files that match, unless the folder's path has a link, which an isolated agent may have made."""
    if os.path.realpath(folder) != folder:
        return
    for name in _named(folder, pattern):
        with contextlib.suppress(OSError):
            if stat.S_ISREG((found := os.lstat(f"{folder}/{name}")).st_mode) and found.st_mtime <= before:
                yield f"{folder}/{name}"


def _files_in(top: str, skipped: Collection[str]) -> Iterator[str]:
    """Yields the files below `top`. A folder that cannot be read counts as a file."""
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            entries = [entry for entry in os.scandir(folder) if entry.path not in skipped]
        except FileNotFoundError:
            continue
        except OSError:
            yield folder
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                yield entry.path


def _named(folder: str, pattern: str) -> list[str]:
    try:
        return ownership.named(folder, pattern)
    except OSError:
        return []
