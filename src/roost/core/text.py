"""Decodes bytes into text, and makes untrusted text safe to show."""

import codecs
import contextlib
import re
import sys
import unicodedata
from typing import IO

from roost.core import limits

NOT_TEXT = "it is not text; save it as UTF-8"

# UTF-32 comes first because its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_TRAIL_BYTES = bytes(range(0x30, 0x100))  # no legacy encoding has a lower byte inside a character
# Python's codecs for what the web's names of these encodings mean.
_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "big5hkscs", "windows-874": "cp874"}
# Control characters other than tab and newline, direction overrides, and lone surrogates.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def sniff(data: bytes, *, whole: bool = True) -> tuple[bytes, str] | None:
    """The byte-order mark and encoding of a file that starts with `data`, or None if it is not text."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return mark, encoding
    if b"\0" in data:
        return None
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data, whole)
    except UnicodeDecodeError:
        guess = _legacy_encoding(data if whole else data.rstrip(_TRAIL_BYTES) or data)
        return (b"", codecs.lookup(_CODECS.get(guess, guess)).name) if guess else None
    return b"", "utf-8"


def _legacy_encoding(data: bytes) -> str | None:
    if sys.version_info < (3, 14):
        from chardetng_py import detect

        return str(detect(data))
    import chardet  # chardetng is the better on short text, but has too few wheels for these Pythons

    non_ascii = b"\n".join(line for line in data.splitlines() if not line.isascii())  # chardet reads only the start
    found = chardet.detect(non_ascii + b"\n", encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
    return str(found["encoding"]) if found["encoding"] else None


def decode(data: bytes) -> str:
    """Decode a file's content, with plain newlines. Raises ValueError, with the cause, if it is not text."""
    with contextlib.suppress(UnicodeDecodeError):
        if found := sniff(data):
            mark, encoding = found
            content = data[len(mark) :].decode(encoding, "strict" if mark else "replace")
            return content.replace("\r\n", "\n").replace("\r", "\n")
    raise ValueError(NOT_TEXT)


def read(file: IO[bytes], limit: int = limits.CONFIG_BYTES) -> str:
    """Read and decode a file of at most `limit` bytes. The file may be endless."""
    data = file.read(limit + 1) or b""
    if len(data) > limit:
        raise ValueError(f"it is over the limit of {limits.in_units(limit)}")
    return decode(data)


def folded(text: str) -> str:
    """Normalise text for a comparison that ignores letter case and how accents are composed."""
    return unicodedata.normalize("NFC", text).casefold()


def pasting_advice(source: str, error_line: int | None = None) -> str:
    """Return a suffix for a syntax error that points out hard-to-see characters from a word processor or web page.

    Give `error_line` if the parser stops at the line that is at fault: on other lines such characters are just text.
    """
    if source.lstrip().startswith("```"):
        return "; remove the lines with ```"
    for found in re.finditer("[\u2018-\u201f\xa0\u2000-\u200b\u202f\u3000\ufeff]", source):
        if error_line in (None, line := source.count("\n", 0, found.start()) + 1):
            if "QUOTATION" in (name := unicodedata.name(found[0])):
                return "; replace the curly quotes with straight ones"
            return f"; line {line} has a {name.lower()}, so type it again"
    return ""


def encodable(text: str) -> str:
    """Escape what UTF-8 cannot encode. File names need not be UTF-8, but frames must."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Escape the characters that a terminal would interpret instead of showing."""
    return re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """As `printable`, but CRLF is only the end of a line."""
    return printable(text.replace("\r\n", "\n"))


def inert(text: str) -> str:
    """Remove line breaks and the characters that a terminal would interpret, where there is no room to escape them."""
    return re.sub(f"{_UNSAFE}|[\t\n\u2028\u2029]", "", text)


def one_line(text: str, width: int) -> str:
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def has_diff(request: str) -> bool:
    return "\n@@" in request


def headline(request: str, width: int) -> str:
    """Shorten a request to one line, without its diff: a parent's model may not be allowed to read the file."""
    return one_line(request.partition("\n")[0] if has_diff(request) else request, width)


def clipped(text: str, max_chars: int, rest: str = "") -> str:
    """Keep the two ends of a text of more than `max_chars`. `rest` says where the whole can be found."""
    if len(text) <= max_chars:
        return text
    gap = f"[{len(text) - max_chars:,} characters left out{rest and '; ' + rest}]"
    return f"{text[: max_chars - max_chars // 2]}\n{gap}\n{text[len(text) - max_chars // 2 :]}"
