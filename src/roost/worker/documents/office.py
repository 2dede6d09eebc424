"""Reads the text of Word, Excel and PowerPoint files. Each reader imports its own library, which takes a while."""

import datetime
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from roost.worker.documents import Unreadable
from roost.worker.documents.word import spelled_out

_LITERALS = r'"[^"]*"|[\\_*].'  # in a number format; a percent sign among them does not scale the number


def _word(file: io.BytesIO) -> Iterator[str]:
    import mammoth
    from bs4 import BeautifulSoup
    from markdownify import ATX, MarkdownConverter

    html = mammoth.convert_to_html(
        spelled_out(file),
        convert_image=mammoth.images.img_element(lambda _: {}),
        style_map="comment-reference => sup",
        include_embedded_style_map=False,
    ).value
    soup = BeautifulSoup(html, "html.parser")
    if not soup.get_text().strip():
        raise Unreadable("has no text. If it holds scans, run OCR on them, or send them as pictures.")
    for picture in soup.find_all("img"):
        picture.replace_with(f"[Picture: {picture['alt']}]" if picture.get("alt") else "[Picture]")
    for raised in soup.find_all("sup"):
        if not raised.a:  # that is a note's mark
            raised.insert(0, "^")
    for table in reversed(soup.find_all("table")):  # the inner ones first
        block = soup.new_tag("pre")
        block.string = "\n".join(_html_rows(table))
        table.replace_with(block)
    # Escapes would only change names that a model may want to copy.
    converter = MarkdownConverter(heading_style=ATX, bullets="-", escape_asterisks=False, escape_underscores=False)
    yield converter.convert_soup(soup).strip()


def _html_rows(table: Any) -> Iterator[str]:
    """A merged cell leaves empty ones in its place, so that the rest stay in their columns."""
    covered: set[tuple[int, int]] = set()
    for number, row in enumerate(table.find_all("tr")):
        cells: list[str] = []
        for cell in row.find_all(["td", "th"]):
            while (number, len(cells)) in covered:
                cells.append("")
            height, width = int(cell.get("rowspan", 1)), int(cell.get("colspan", 1))
            covered |= {(number + down, len(cells) + right) for down in range(height) for right in range(width)}
            for block in cell.find_all(["p", "li", "br", "pre", "h1", "h2", "h3", "h4", "h5", "h6"]):
                block.insert_before(" ")
            for struck in cell.find_all("s"):
                struck.replace_with(f"~~{struck.get_text()}~~")
            for link in cell.find_all("a", href=True):
                link.replace_with(f"[{link.get_text()}]({link['href']})")
            cells.append(cell.get_text())
        yield _row(cells)


def _excel(file: io.BytesIO) -> Iterator[str]:
    import openpyxl

    # A library gives a cell's formula or its last value, and a file that a program wrote may have no values.
    formulas, values = (
        openpyxl.load_workbook(io.BytesIO(file.getvalue()), read_only=True, data_only=data_only, keep_links=False)
        for data_only in (False, True)
    )
    yield f"[Sheets: {', '.join(sheet.title for sheet in formulas.worksheets)}. Each row begins with its number.]"
    for sheet, computed in zip(formulas.worksheets, values.worksheets, strict=True):
        yield f"[Sheet {sheet.title}{'' if sheet.sheet_state == 'visible' else ', hidden'}]"
        yield from _sheet_rows(sheet, computed)


def _sheet_rows(sheet: Any, computed: Any) -> Iterator[str]:
    for each in (sheet, computed):
        each.reset_dimensions()  # the size that a file states is often wrong
    computed_rows = enumerate(computed.iter_rows(), 1)  # read only as far as the last formula
    for number, row in enumerate(sheet.iter_rows(), 1):
        results = row
        if any(cell.data_type == "f" for cell in row):
            results = next(found for at, found in computed_rows if at == number)
        cells = [_cell_text(cell, result) for cell, result in zip(row, results, strict=True)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield f"{number} {_row(cells)}"


def _cell_text(cell: Any, result: Any) -> str:
    match result.value:
        case None if cell.data_type == "f" and result.data_type != "str":  # that is a result of ""
            return str(getattr(cell.value, "text", cell.value))
        case None:
            return ""
        case datetime.datetime() as moment:
            return moment.isoformat(" ").removesuffix(" 00:00:00")
        case int() | float() as number if "%" in re.sub(_LITERALS, "", result.number_format):
            return f"{number * 100:.15g}%"
        case int(number) if re.fullmatch("0+", result.number_format):  # a postcode, or an account's number
            return f"{number:0{len(result.number_format)}}"
        case float(number):
            return f"{number:.15g}"  # as many digits as Excel keeps
    return str(result.value)


def _powerpoint(file: io.BytesIO) -> Iterator[str]:
    import pptx

    slides = pptx.Presentation(file).slides
    for number, slide in enumerate(slides, 1):
        hidden = ", hidden" if slide.element.get("show") in ("0", "false") else ""
        yield f"[Slide {number} of {len(slides)}{hidden}]"
        for raised in slide.element.xpath(".//a:r[a:rPr/@baseline > 0]/a:t[text()]"):
            raised.text = f"^{raised.text}"
        yield from _shape_lines(slide.shapes)
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes and notes.text.strip():
            yield "[Notes]"
            yield from notes.text.splitlines()


def _shape_lines(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _shape_lines(shape.shapes)
        elif shape.has_text_frame:
            yield from filter(str.strip, shape.text_frame.text.splitlines())
        elif getattr(shape, "has_table", False):
            yield from (_row(cell.text for cell in row.cells) for row in shape.table.rows)
        else:
            yield f"[Not shown: {shape.name or 'a picture'}]"


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


READERS: dict[str, Callable[[io.BytesIO], Iterator[str]]] = {"DOCX": _word, "XLSX": _excel, "PPTX": _powerpoint}
