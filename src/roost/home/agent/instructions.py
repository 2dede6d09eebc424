"""Reads a project's AGENTS.md files, from the repository's top down to the workspace. These functions block."""

import contextlib
import os
import zlib

from roost.core.paths import holds
from roost.core.resolved_spec import ResolvedSpec
from roost.home.agent.env_files import checkout_of
from roost.home.files import misnamed, read_text
from roost.home.layout import Home
from roost.system.disk import write_whole

# The first that a folder has is read.
NAMES = ("AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD", "CLAUDE.md", "claude.md", "Claude.md", ".claude/CLAUDE.md")


def read_instructions(home: Home, resolved: ResolvedSpec, warnings: list[str]) -> dict[str, str]:
    """Returns the texts of the instruction files by path, from the top down. Problems are added to `warnings`."""
    found: dict[str, str] = {}
    for folder in folders_with_instructions(home, resolved):
        # Through a link, any file of the user's could be sent to the model.
        within: str | None = resolved.root or folder
        path = source = next(filter(os.path.lexists, (f"{folder}/{name}" for name in NAMES)), "")
        if not resolved.spec.runtime_traits.shares_disk and os.path.exists(last_seen := _cache_path(resolved, folder)):
            path, source, within = path or f"{folder}/{NAMES[0]}", last_seen, None
        elif not path:
            warnings += misnamed(f"{folder}/AGENTS.md", f"{folder}/CLAUDE.md")
            continue
        try:
            found[path] = read_text(source, within=within).strip()
        except FileNotFoundError:
            warnings.append(f"{path}: it is a link to nothing; it is left out")
        except ValueError as error:
            if _target_of(path) not in found:
                warnings.append(f"{path}: {error}; it is left out")
    return {path: text for path, text in found.items() if text}


def folders_with_instructions(home: Home, resolved: ResolvedSpec) -> list[str]:
    folders = [os.path.normpath(resolved.spec.dir or "")]
    # Isolation hides what is above its root, which in a repository of dotfiles includes ~/.claude/CLAUDE.md.
    top = resolved.root or (resolved.tree.path if resolved.tree else _top_of(home, folders[0]))
    while top and folders[0] != top and holds(top, folders[0]):
        folders.insert(0, os.path.dirname(folders[0]))
    return folders


def keep_instructions(resolved: ResolvedSpec, folder: str, content: bytes) -> None:
    """Caches a folder's instructions as read from a volume, so that a later turn has them without a worker."""
    path = _cache_path(resolved, folder)
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        if file.read() == content:
            return
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    write_whole(path, content, synced=False)


def _target_of(link: str) -> str | None:
    try:
        return os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
    except OSError:
        return None


def _cache_path(resolved: ResolvedSpec, folder: str) -> str:
    assert resolved.root
    suffix = "" if folder == resolved.root else f".{zlib.crc32(os.fsencode(folder)):08x}"
    return kept_instructions(resolved.root) + suffix


def kept_instructions(root: str) -> str:
    """Returns the path of the cached instructions of the top folder. Those of other folders add a suffix to it."""
    return f"{os.path.dirname(root)}/kept/AGENTS.md"


def _top_of(home: Home, workspace: str) -> str | None:
    """Returns the top of the workspace's repository, unless that merely holds Roost's home or is another user's."""
    if not (top := checkout_of(workspace)) or (holds(home.path, workspace) and not holds(home.path, top)):
        return None
    with contextlib.suppress(OSError):
        if os.lstat(f"{top}/.git").st_uid in (os.geteuid(), os.stat(workspace).st_uid):
            return top
    return None
