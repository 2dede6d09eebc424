"""The write_file and edit_file tools.

Models write plain newlines, so a file keeps its line ends unless they are all that an edit changes.
"""

import contextlib
import os
import re
import shutil

from roost.core import limits
from roost.core.environ import KEY_MASK
from roost.core.jobs import Basis, Seen
from roost.core.text import encodable
from roost.core.tools import EditFile, WriteFile
from roost.system.disk import sync
from roost.worker.textfile import TextFile, ToolError, load, save, version_of

_NEWLINE = re.compile(r"\r?\n")
_COMPARED_LINES = 20_000
_CLOCK_TICK_S = 0.02  # the clock that stamps files lags the exact one by up to a tick
_KEEPS_CRLF = r'It keeps its CRLF line ends; to change those, use edit_file to replace all "\r\n" with "\n".'


def write_file(call: WriteFile, basis: Basis, backup: str) -> tuple[str, Seen]:
    """Write a file. If the model has not read all of its old content, that is first copied to `backup`."""
    version = version_of(call.path)
    known = check_unchanged(call, basis, version)
    old = _present(call.path)
    file = _written_over(old, call)
    if file == old:
        remark = f" {_KEEPS_CRLF}" if file.text != call.content else ""
        return f"Nothing changed: {call.path} already holds that.{remark}", Seen(encodable(call.path), version, True)
    unseen = not known and os.path.isfile(call.path) and os.path.getsize(call.path) > 0
    try:
        if unseen:
            _back_up(call.path, backup)
        size, version = save(call.path, file, version)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(backup)
        raise
    remark = f" You had not read all that it held, so that is kept in {backup}." if unseen else ""
    return f"Wrote {size:,} bytes to {call.path}.{remark}", Seen(encodable(call.path), version, True)


def edit_file(call: EditFile, basis: Basis) -> tuple[str, Seen]:
    version = version_of(call.path)
    known = check_unchanged(call, basis, version)
    file, report = edited(call)
    _, version = save(call.path, file, version)
    return report, Seen(encodable(call.path), version, known)


def check_unchanged(call: WriteFile | EditFile, basis: Basis, version: str) -> bool:
    """Raise ToolError if the call would undo an unseen change. Return whether the model knows the whole file."""
    seen = next((each for each in basis.seen if each.path == encodable(call.path)), None)
    if basis.approved not in (None, version):
        raise ToolError(f"Nothing was written to {call.path}: it changed after the user approved. Read it again.")
    if seen and seen.version == version:
        return seen.whole
    if not seen or not version or basis.approved is not None:
        return False
    changed_at = os.stat(call.path).st_ctime
    by_command = any(began - _CLOCK_TICK_S <= changed_at <= ended for began, ended in basis.commands)
    # A person may have saved it during the command, but one exact match replaces nothing that the model does not know.
    if by_command and isinstance(call, EditFile) and not call.replace_all:
        return False
    cause = "while one of your commands ran" if by_command else "perhaps by the user"
    raise ToolError(
        f"Nothing was written to {call.path}: it has changed since you read or wrote it, {cause}. "
        "Read it again, then make your change in a way that keeps what is new."
    )


def _back_up(path: str, backup: str) -> None:
    if os.path.getsize(path) > limits.STORED_OUTPUT_BYTES:
        raise ToolError(f"{path} is too large to replace unread; if it is to go, remove it with exec first.")
    try:
        shutil.copyfile(path, backup)
        sync(backup)
    except OSError as error:
        raise ToolError(f"Could not keep a copy of {path}: {error.strerror}. It is unchanged; read it first.") from None


def written(call: WriteFile) -> TextFile:
    """Return the file as the call would leave it."""
    return _written_over(_present(call.path), call)


def _present(path: str) -> TextFile | None:
    return load(path) if os.path.exists(path) else None


def _written_over(old: TextFile | None, call: WriteFile) -> TextFile:
    old = old or TextFile("")
    _refuse_mask(call.path, old.text, call.content)
    text = _NEWLINE.sub("\r\n", call.content) if _mostly_crlf(old.text) else call.content
    return old._replace(text=text)


def edited(call: EditFile) -> tuple[TextFile, str]:
    """Return the file as the call would leave it, and the result for the model."""
    if (file := load(call.path)) is None:
        limit = limits.EDITED_FILE_BYTES // limits.MIB
        why = f"is not a text file of at most {limit} MiB, or has bytes that are not valid in its encoding"
        raise ToolError(f"{call.path} {why}; change it with exec.")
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
    is_about_line_ends = _NEWLINE.split(call.old_text) == _NEWLINE.split(call.new_text)

    def replacement(match: re.Match[str]) -> str:
        if is_about_line_ends:
            return call.new_text
        here = _mostly_crlf(match[0]) if "\n" in match[0] else crlf
        return _NEWLINE.sub("\r\n" if here else "\n", call.new_text)

    text, count = pattern.subn(replacement, file.text)
    if text == file.text:
        raise ToolError(f"Nothing changed: {call.path} already has new_text there, with those line ends.")
    more = f" and in {count - 1} more places" if count > 1 else ""
    return file._replace(text=text), f"Edited {call.path} at line {_line_of(first)}{more}."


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
