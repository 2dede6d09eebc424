"""write_file and edit_file. Models write plain newlines; a file keeps the line ends that it has."""

import os
import re

from roost.core import limits
from roost.core.environ import KEY_MASK
from roost.core.tools import EditFile, WriteFile
from roost.worker.textfile import TextFile, ToolError, load, save

_NEWLINE = re.compile(r"\r?\n")
_COMPARED_LINES = 20_000


def write_file(call: WriteFile) -> str:
    old = (load(call.path) if os.path.exists(call.path) else None) or TextFile("")
    _refuse_mask(call.path, old.text, call.content)
    text = _NEWLINE.sub("\r\n", call.content) if _mostly_crlf(old.text) else call.content
    return f"Wrote {save(call.path, old._replace(text=text)):,} bytes to {call.path}."


def edit_file(call: EditFile) -> str:
    if (file := load(call.path)) is None:
        limit = limits.EDITED_FILE_BYTES // limits.MIB
        raise ToolError(f"{call.path} is not a text file of at most {limit} MiB; change it with exec.")
    if call.old_text == call.new_text:
        raise ToolError("old_text and new_text are the same, so there is nothing to change.")
    _refuse_mask(call.path, file.text, call.new_text)
    pattern = re.compile(r"\r?\n".join(map(re.escape, _NEWLINE.split(call.old_text))))
    first = pattern.search(file.text)
    if not first:
        raise ToolError(f"old_text was not found in {call.path}. {_why_no_match(file.text, call.old_text)}")
    # From the next character, so that a match which overlaps the first one counts too.
    if not call.replace_all and (second := pattern.search(file.text, first.start() + 1 + first[0].startswith("\r"))):
        raise ToolError(
            f"old_text matches more than once in {call.path}, first at lines {_line_of(first)} and "
            f"{_line_of(second)}. Include more of the surrounding text, or set replace_all."
        )
    crlf = _mostly_crlf(file.text)

    def replacement(match: re.Match[str]) -> str:
        here = _mostly_crlf(match[0]) if "\n" in match[0] else crlf
        return _NEWLINE.sub("\r\n" if here else "\n", call.new_text)

    text, count = pattern.subn(replacement, file.text)
    save(call.path, file._replace(text=text))
    return f"Edited {call.path} at line {_line_of(first)}" + (f" and in {count - 1} more places." if count > 1 else ".")


def _refuse_mask(path: str, old: str, new: str) -> None:
    if KEY_MASK in new and KEY_MASK not in old:
        raise ToolError(
            f"Nothing was written to {path}: {KEY_MASK} only stands for a key that you are not shown, and writing it "
            "would lose the real one. Use edit_file on the text around that line, and leave the line out."
        )


def _mostly_crlf(text: str) -> bool:
    return 2 * text.count("\r\n") > text.count("\n")


def _line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def _why_no_match(text: str, wanted: str) -> str:
    from difflib import get_close_matches

    lines = _NEWLINE.split(text)
    wanted_lines = _NEWLINE.split(wanted.strip())
    stripped = [line.strip()[:200] for line in lines[:_COMPARED_LINES]]
    wanted_stripped = [line.strip()[:200] for line in wanted_lines]
    anchor = max(wanted_stripped, key=len)
    if not anchor or not (close := get_close_matches(anchor, set(stripped), n=1, cutoff=0.6)):
        return "Nothing in the file is like it; read the file again."
    start = max(0, stripped.index(close[0]) - wanted_stripped.index(anchor))
    actual = "\n".join(lines[start : start + len(wanted_lines)])
    verdict = "It differs only in white space from" if actual.split() == wanted.split() else "The closest is"
    return f"{verdict} this, at line {start + 1}:\n{actual[:4000]}"
