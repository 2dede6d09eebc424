"""Reads the text of a PDF."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw

from roost.worker.documents import Unreadable

_COLUMN_POINTS = 5  # the width of a character in a table, or a little less
_GAP_POINTS = 8  # wider than the space between two words
_MAX_COLUMN = 300
_BREAKING_HYPHEN = "\x02"  # PDFium's mark for one that ends a line, in place of both
_Box = tuple[float, float, float, float]  # left, bottom, right and top


def pdf_lines(data: bytes) -> Iterator[str]:
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable("is encrypted. Save a copy without the password.") from None
        raise
    document.init_forms()
    has_text = False
    for number, page in enumerate(document, 1):
        lines = list(_page_lines(page))
        fields = dict.fromkeys(_form_values(page))  # each radio button gives its whole group's
        page.close()
        has_text |= any(lines) or bool(fields)
        yield f"[Page {number} of {len(document)}{'' if any(lines) else ': no text; it may be a scan'}]"
        yield from (*lines, *fields)
    if not has_text:
        raise Unreadable("has no text, so it is probably a scan. Run OCR on it, or send its pages as pictures.")


class _Span(NamedTuple):
    """Some text, and where it is on the page as a person sees it."""

    left: float
    right: float
    text: str


def _page_lines(page: pypdfium2.PdfPage) -> Iterator[str]:
    """A PDF has no tables, only text at positions. Words that stand apart keep theirs, so that columns line up."""
    characters, rotation, width = page.get_textpage(), page.get_rotation(), page.get_width()

    def box(index: int) -> _Box:
        left, bottom, right, top = characters.get_charbox(index, loose=True)
        if rotation in (90, 270):
            left, bottom, right, top = bottom, -right, top, -left
        return (left, bottom, right, top) if rotation < 180 else (width - right, -top, width - left, -bottom)

    codes = (raw.FPDFText_GetUnicode(characters.raw, index) for index in range(characters.count_chars()))
    text = "".join(chr(code) if 0 < code < 0x110000 else "\ufffd" for code in codes)
    for line in re.finditer(rf"[^\r\n{_BREAKING_HYPHEN}]+{_BREAKING_HYPHEN}?", text):
        cells: list[_Span] = []
        for match in re.finditer(r"[^ ]+", line[0]):
            word = _word(match[0], line.start() + match.start(), box)
            # The gap is on either side, since a script may run from right to left.
            if cells and max(word.left - cells[-1].right, cells[-1].left - word.right) < _GAP_POINTS:
                last = cells.pop()
                word = _Span(min(last.left, word.left), max(last.right, word.right), f"{last.text} {word.text}")
            cells.append(word)
        row = ""
        for cell in sorted(cells):
            column = min(round(cell.left / _COLUMN_POINTS), _MAX_COLUMN) if len(cells) > 1 else 0
            row = (row and f"{row}  ").ljust(column) + cell.text
        # A character beyond the first 65,536 may come as its two halves.
        yield row.replace(_BREAKING_HYPHEN, "-").encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _word(text: str, start: int, box: Callable[[int], _Box]) -> _Span:
    """Marks a raised ending, so that neither a power nor a note's mark becomes a number's last digit."""
    first, last = box(start), box(start + len(text) - 1)
    if _is_raised(last, first):
        at = next(at for at in range(len(text)) if _is_raised(box(start + at), first))
        text = f"{text[:at]}^{text[at:]}"
    return _Span(min(first[0], last[0]), max(first[2], last[2]), text)


def _is_raised(box: _Box, base: _Box) -> bool:
    height = base[3] - base[1]
    return 0.25 * height < box[1] - base[1] < 0.85 * height and box[3] - box[1] < 0.85 * height


def _form_values(page: pypdfium2.PdfPage) -> Iterator[str]:
    """What has been filled in is not part of the page's text."""
    if not (form := page.formenv):
        return
    for index in range(raw.FPDFPage_GetAnnotCount(page.raw)):
        annotation = raw.FPDFPage_GetAnnot(page.raw, index)
        texts = []
        for read in (raw.FPDFAnnot_GetFormFieldName, raw.FPDFAnnot_GetFormFieldValue):
            size = read(form.raw, annotation, None, 0)
            buffer = (raw.FPDF_WCHAR * (size // 2))()
            read(form.raw, annotation, buffer, size)
            texts.append(bytes(buffer)[:-2].decode("utf-16-le", "replace"))
        raw.FPDFPage_CloseAnnot(annotation)
        if all(texts):
            yield "[Form field {}: {}]".format(*texts)
