"""Fits documents and the list of skills into the system prompt. Each public function also returns its warnings."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from roost.core.text import clipped
from roost.home.agent.skills import Skill

_SKILLS_SHARE = 2  # times the room of one document
_NAMES_SHARE = 5  # if the names alone need it
_MIN_DESCRIPTION_CHARS = 16


def fit_document(path: str, text: str, room: int) -> tuple[str, list[str]]:
    fitted = clipped(text, room, "read the file for the rest") if room else ""
    if len(text) <= room:
        return fitted, []
    return fitted, [f"the system prompt has room for {room:,} of the {len(text):,} characters of {path}; shorten it"]


def fit_instructions(files: Mapping[str, str], room: int) -> tuple[str, list[str]]:
    limit = _even_cut(map(len, files.values()), room)
    parts, warnings = [], []
    for path, text in files.items():
        fitted, cuts = fit_document(path, text, limit)
        warnings += cuts
        if limit:
            parts.append(f"## {path}\n\n{fitted}")
    if len(parts) > 1:
        parts.insert(0, "Where these disagree, the later one wins.")
    return "\n\n".join(parts), warnings


def fit_skills(skills: Sequence[Skill], room: int) -> tuple[str, list[str]]:
    """Descriptions are cut before any name is."""
    whole = "\n".join(f"- {skill.name} ({skill.path}): {skill.description}" for skill in skills)
    if len(whole) <= _SKILLS_SHARE * room:
        return whole, []
    names = _by_folder(skills, 0)
    fix = "give the agent fewer, or a model with a larger context"
    if len(names) > _NAMES_SHARE * room:
        listed = clipped(names, _NAMES_SHARE * room, "list the folders for the rest") if room else ""
        return listed, [f"the system prompt has no room for the names of all {len(skills)} skills; {fix}"]
    lengths = [len(skill.description) for skill in skills]
    limit = _even_cut(lengths, max(0, _SKILLS_SHARE * room - len(names) - len(": ") * len(skills)))
    if limit < min(_MIN_DESCRIPTION_CHARS, max(lengths)):
        limit = 0
    cut = f"the system prompt has room for {limit} characters of each description of its {len(skills)} skills; {fix}"
    return _by_folder(skills, limit), [cut] if limit < max(lengths) else []


def _by_folder(skills: Sequence[Skill], limit: int) -> str:
    """Lists skills by folder, giving a path only where it is not the usual one."""

    def folder_of(skill: Skill) -> str:
        return os.path.dirname(os.path.dirname(skill.path))

    lines = []
    for folder, group in groupby(sorted(skills, key=folder_of), folder_of):
        lines.append(f"In {folder}, each as NAME/SKILL.md:")
        for name, description, path in group:
            file = os.path.relpath(path, folder)
            short = description if len(description) <= limit else description[: limit - 1] + "…"
            label = name if file == f"{name}/SKILL.md" else f"{name} ({file})"
            lines.append(f"- {label}: {short}" if limit else f"- {label}")
    return "\n".join(lines)


def _even_cut(lengths: Iterable[int], room: int) -> int:
    """The length to cut texts to, so that together they fit. Room that short ones leave goes to the others."""
    ordered, left = sorted(lengths), room
    for done, length in enumerate(ordered):
        share = left // (len(ordered) - done)
        if length > share:
            return share
        left -= length
    return room
