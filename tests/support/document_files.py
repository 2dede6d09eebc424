"""Documents and pictures, as bytes, written by libraries."""

import io
import random
import zipfile

import docx
import openpyxl
import pptx
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

TABLE = [["Item", "Debit", "Credit"], ["Rent", "900", ""], ["Café | bar", "", "12"]]


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def picture(size=(40, 30), format="PNG", *, noisy=False, **options):
    pixels = random.Random(0).randbytes(size[0] * size[1] * 3) if noisy else b"\xff\0\0" * size[0] * size[1]
    Image.frombytes("RGB", size, pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def pdf(*pages, field=None, **options):
    """A page is a text, rows of cells, or None for a scan."""
    canvas = Canvas(file := io.BytesIO(), **options)
    for page in pages:
        if page is None:
            canvas.drawImage(ImageReader(io.BytesIO(picture())), 50, 50)
        for number, row in enumerate([[page]] if isinstance(page, str) else page or ()):
            for column, cell in enumerate(row):
                canvas.drawString(50 + 100 * column, 800 - 20 * number, cell)
        if field:
            canvas.acroForm.textfield(name=field[0], value=field[1], x=50, y=100)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def fill(table):
    for row, cells in zip(table.rows, TABLE, strict=True):
        for cell, text in zip(row.cells, cells, strict=True):
            cell.text = text


def word(text="Use snake_case."):
    document = docx.Document()
    document.add_heading("Report", 1)
    document.add_paragraph(text)
    fill(document.add_table(3, 3))
    return document


def excel(rows=TABLE):
    book = openpyxl.Workbook()
    book.active.title = "Costs"
    for row in rows:
        book.active.append(row)
    return book


def powerpoint():
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    first.shapes.title.text = "Plan"
    first.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    first.notes_slide.notes_text_frame.text = "Speak slowly"
    fill(second.shapes.add_table(3, 3, 0, 0, 900, 900).table)
    return deck


def zipped(members, start=b""):
    """Adds members to the archive `start`, or to a new one. Each is an iterable of bytes."""
    with zipfile.ZipFile(file := io.BytesIO(start), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, pieces in members.items():
            with archive.open(name, "w") as member:
                for piece in pieces:
                    member.write(piece)
    return file.getvalue()
