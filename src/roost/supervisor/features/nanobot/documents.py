"""Reads a nanobot's instructions and memory, and tells the person's own lines from nanobot's templates."""

import re
from functools import cache
from hashlib import sha256
from importlib.resources import files

from roost.core import limits
from roost.core.text import one_line
from roost.supervisor.features.nanobot.source import Folder, Report, json_lines

MEMORY = "memory/MEMORY.md"
HISTORY, OLD_HISTORY = "memory/history.jsonl", "memory/HISTORY.md"
IN_THE_WORKSPACE = ("SOUL.md", "USER.md", "AGENTS.md", "HEARTBEAT.md")

_HEADING = re.compile(r"#{1,6}(?= )")
_OF_NANOBOT = re.compile(r"\.nanobot\b|`nanobot |memory/(MEMORY\.md|HISTORY\.md|history\.jsonl|wiki)|\bapply_patch\b")


def mention_in(content: str) -> str:
    """Returns advice if a text of the person's relies on something that only nanobot has."""
    found = _OF_NANOBOT.search(content)
    return f"it mentions nanobot's {found[0].strip('` ')}, so look it over" if found else ""


def read_document(workspace: Folder, name: str, report: Report) -> str:
    """Returns what is to be brought of a file, which may be nothing."""
    try:
        content = workspace.text(name)
    except ValueError as error:
        report.leave(name, str(error))
        return ""
    if name == "HEARTBEAT.md":
        content = _active_tasks(content, report)
    if not re.search(r"\w", own := _own_lines(content)):
        if workspace.has(name):
            report.leave(name, "it has nothing but nanobot's template")
        return ""
    # A persona or a profile that was edited is meant as a whole. The other templates describe nanobot's own tools.
    return (content if name in ("SOUL.md", "USER.md") else own).strip() + "\n"


def read_history(workspace: Folder, report: Report) -> list[str]:
    """Returns the entries as HISTORY.md has them: each on one line, after its date."""
    entries: list[str] = []
    for name in (OLD_HISTORY, HISTORY):
        try:
            content = workspace.text(name, limits.IMPORTED_BYTES)
        except ValueError as error:
            report.leave(name, str(error))
            continue
        if name == OLD_HISTORY:
            entries += re.split(r"\n(?=\[\d{4}-\d\d-\d\d)|\n\s*\n", content)
        else:
            records = (record for record in json_lines(content, name, report) if record.get("content"))
            entries += (f"[{record.get('timestamp') or 'undated'}] {record['content']}" for record in records)
    return list(dict.fromkeys(f"{' '.join(entry.split())} (nanobot)" for entry in entries if entry.strip()))


def digest_of(line: str) -> str:
    return sha256(" ".join(line.split()).encode()).hexdigest()[:12]


@cache
def _template_digests() -> frozenset[str]:
    listed = files(__package__).joinpath("template_lines.txt").read_text()
    return frozenset(re.sub("#.*", "", listed).split())


def _own_lines(content: str) -> str:
    """Takes out the lines of the templates, except for a heading that has the person's lines under it."""
    kept: list[str] = []
    deepest = 0  # of the headings that would have something under them
    for line in reversed(content.split("\n")):
        level = len(found[0]) if (found := _HEADING.match(line)) else 0
        if digest_of(line) in _template_digests() and not 0 < level <= deepest:
            continue
        if re.search(r"\w", line):
            deepest = level - 1 if level else 6
        if kept or line.strip(" -"):
            kept.append(line)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(reversed(kept)))


def _active_tasks(content: str, report: Report) -> str:
    """Roost follows the whole file, so what nanobot would pass over must not come: comments and other sections."""
    opening, *sections = re.split(r"(?m)^(?=## )", re.sub(r"(?s)<!--.*?(-->|\Z)", "", content))
    active = [section for section in sections if re.match(r"(?i)## +active tasks", section)]
    kept = active or [section for section in sections if not re.match(r"(?i)## +completed", section)]
    others = set(sections) - set(kept)
    if titles := [one.partition("\n")[0][3:] for one in sections if one in others and one.partition("\n")[2].strip()]:
        report.leave(f"HEARTBEAT.md, under {one_line(', '.join(titles), 200)}", "those are not active tasks")
    return "".join([opening, *kept])
