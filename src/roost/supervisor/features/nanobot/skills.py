"""Reads the skills in a nanobot's workspace. These functions block."""

import os
from typing import NamedTuple

from roost.config.skill_file import describe
from roost.core import limits, text
from roost.credentials.redactor import Redactor
from roost.supervisor.features.nanobot.documents import mention_in
from roost.supervisor.features.nanobot.source import Folder, Report, Source, list_at

_NOT_COPIED = (".git", "__pycache__", ".DS_Store")


class File(NamedTuple):
    """The content of a file to write."""

    data: bytes
    is_program: bool = False


class Skill(NamedTuple):
    """A skill's files, by their paths in its folder."""

    files: dict[str, File]
    advice: str


def read_skills(source: Source, keys: Redactor, report: Report) -> dict[str, Skill]:
    """Returns the skills by their paths in the workspace. Each comes whole or not at all."""
    skills: dict[str, Skill] = {}
    try:
        names = source.workspace.names_in("skills")
    except ValueError as error:
        report.leave("skills", f"{error}; to use them where they are, give the agent `--skills DIR`")
        return skills
    bytes_left, files_left = limits.IMPORTED_BYTES, limits.IMPORTED_FILES
    for name in (name for name in names if name not in _NOT_COPIED):
        folder = f"skills/{name}"
        if name in list_at(source.defaults, "disabledSkills"):
            report.leave(folder, "it is disabled in nanobot")
            continue
        try:
            if "SKILL.md" not in source.workspace.names_in(folder):
                report.leave(folder, "it is not a folder with a SKILL.md")
                continue
            files = _read_files(source.workspace, folder, bytes_left, files_left)
            instructions = text.decode(files["SKILL.md"].data if "SKILL.md" in files else b"")
            for path, file in files.items():
                if any(key.encode() in file.data for key in keys.secrets):
                    raise ValueError(f"{path} holds a key from nanobot's config")
        except ValueError as error:
            report.leave(folder, f"{error}; to use it where it is, give the agent `--skills DIR`")
            continue
        skills[folder] = Skill(files, _problem_in(instructions) or mention_in(instructions))
        bytes_left -= sum(len(file.data) for file in files.values())
        files_left -= len(files)
    return skills


def _read_files(workspace: Folder, folder: str, bytes_left: int, files_left: int) -> dict[str, File]:
    """Raises ValueError with the cause."""
    files: dict[str, File] = {}
    limit = f"{limits.IMPORTED_FILES:,} files or {limits.in_units(limits.IMPORTED_BYTES)}"
    pending = [name for name in workspace.names_in(folder) if name not in _NOT_COPIED]
    while pending:
        path = pending.pop()
        whole = f"{workspace.path}/{folder}/{path}"
        try:
            if os.path.isdir(whole) and not os.path.islink(whole):
                if path.count("/") >= limits.NESTING:
                    raise ValueError("its folders are nested too deep")
                pending += (f"{path}/{one}" for one in workspace.names_in(f"{folder}/{path}") if one not in _NOT_COPIED)
                continue
            data = workspace.data(f"{folder}/{path}", limits.IMPORTED_BYTES)
            files[path] = File(data, bool(os.stat(whole).st_mode & 0o100))
        except (OSError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
        if (bytes_left := bytes_left - len(data)) < 0 or len(files) > files_left:
            raise ValueError(f"with it, the skills are over the limit of {limit}")
    return files


def _problem_in(instructions: str) -> str:
    try:
        describe(instructions)
    except ValueError as error:
        return f"it will not load until you mend its SKILL.md ({error})"
    return ""
