"""Reads the text of a PDF."""

import re
from collections.abc import Iterator

import pypdfium2
from pypdfium2 import raw

from roost.worker.documents import Unreadable

_COLUMN_POINTS = 5  # the width of a character in a table, or a little less
_GAP_POINTS = 8  # wider than the space between two words
_MAX_COLUMN = 300
_BREAKING_HYPHEN = "\x02"  # PDFium's mark for one that ends a line, in place of both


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
        lines = list(_page_lines(page.get_textpage()))
        fields = list(_form_values(page))
        page.close()
        has_text |= any(lines) or bool(fields)
        yield f"[Page {number} of {len(document)}{'' if any(lines) else ': no text; it may be a scan'}]"
        yield from (*lines, *fields)
    if not has_text:
        raise Unreadable("has no text, so it is probably a scan. Run OCR on it, or send its pages as pictures.")


def _page_lines(page: pypdfium2.PdfTextPage) -> Iterator[str]:
    """A PDF has no tables, only text at positions. Words that stand apart keep theirs, so that columns line up."""
    codes = (raw.FPDFText_GetUnicode(page.raw, index) for index in range(page.count_chars()))
    text = "".join(chr(code) if 0 < code < 0x110000 else "\ufffd" for code in codes)
    for line in re.finditer(rf"[^\r\n{_BREAKING_HYPHEN}]+{_BREAKING_HYPHEN}?", text):
        cells: list[tuple[float, str]] = []
        right = 0.0
        for word in re.finditer(r"[^ ]+", line[0]):
            left = page.get_charbox(line.start() + word.start(), loose=True)[0]
            if cells and left - right < _GAP_POINTS:
                cells[-1] = cells[-1][0], f"{cells[-1][1]} {word[0]}"
            else:
                cells.append((left, word[0]))
            right = page.get_charbox(line.start() + word.end() - 1, loose=True)[2]
        row = ""
        for left, cell in cells:
            column = min(round(left / _COLUMN_POINTS), _MAX_COLUMN) if len(cells) > 1 else 0
            row = (row and f"{row}  ").ljust(column) + cell
        # A character beyond the first 65,536 may come as its two halves.
        yield row.replace(_BREAKING_HYPHEN, "-").encode("utf-16", "surrogatepass").decode("utf-16", "replace")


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
