"""Reads an assistant's files from its workspace: SOUL.md, USER.md, HEARTBEAT.md and skills/. These functions block.

An agent or a cloned repository may have put them there, so no link is followed out of the workspace.
"""

import contextlib
import os
from collections.abc import Iterator

from roost.core import limits
from roost.core.resolved_spec import ResolvedSpec
from roost.core.text import printable
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.skills import Skill, describe_skill, find_skills
from roost.home.files import misnamed, read_text

SOUL, USER, HEARTBEAT = "SOUL.md", "USER.md", "HEARTBEAT.md"


def read_documents(resolved: ResolvedSpec, names: list[str], warnings: list[str]) -> dict[str, str]:
    """Returns the texts of those of the files that have any, by path. Problems are added to `warnings`."""
    paths = [f"{resolved.spec.dir}/{name}" for name in names]
    warnings += misnamed(*paths)
    texts = {}
    for path in filter(os.path.lexists, paths):
        try:
            texts[path] = read_in_workspace(resolved, path)
        except ValueError as error:
            warnings.append(f"{path}: {error}; it is left out")
    return {path: text for path, text in texts.items() if text}


def read_in_workspace(resolved: ResolvedSpec, path: str) -> str:
    """Returns a file's text, or nothing if it is missing. Raises ValueError with the cause."""
    try:
        return read_text(path, within=resolved.root or resolved.spec.dir).strip()
    except FileNotFoundError:
        return ""


def with_workspace_skills(resolved: ResolvedSpec, places: list[str], last_good: LastGoodCopy) -> list[Skill]:
    """Returns the skills in `places` and each skills/NAME/SKILL.md. The former win a clash."""
    found, folder, warnings = find_skills(places, last_good), f"{resolved.spec.dir}/skills", last_good.warnings
    if os.path.realpath(folder) in map(os.path.realpath, places):
        return found
    skills = {skill.name: skill for skill in found}
    for path in _skill_files(folder):
        if len(skills) >= limits.SKILLS:
            warnings.append(f"an agent may have {limits.SKILLS} skills; those from {path} on are left out")
            break
        try:
            name, description = describe_skill(read_in_workspace(resolved, path))
        except ValueError as error:
            warnings.append(printable(f"{path}: {error}; it is left out"))
            continue
        name = name or os.path.basename(os.path.dirname(path))
        skills.setdefault(name, Skill(name, description, path))
    return sorted(skills.values())


def _skill_files(top: str) -> Iterator[str]:
    """A project's own folder of that name may hold anything, so what is no skill is passed over in silence."""
    for folder in _entries(top)[: limits.SKILL_FOLDERS]:
        if folder.isprintable():
            yield from [path for path in _entries(folder) if os.path.basename(path).lower() == "skill.md"][:1]


def _entries(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
        return [] if os.path.islink(folder) else [f"{folder}/{name}" for name in sorted(names)]
    return []
