"""What documents and pictures are converted to."""

import datetime
import io

import docx
import pytest
import xlsxwriter
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.pdfgen.canvas import Canvas

from document_files import TABLE, excel, pdf, picture, powerpoint, saved, word, zipped
from roost.core import limits
from roost.system import extras
from roost.worker.documents import COMPOUND_FILE, may_be_document
from roost.worker.documents.__main__ import convert

ROWS = ["| Item | Debit | Credit |", "| Rent | 900 |  |", "| Café \\| bar |  | 12 |"]


def lines(data):
    converted = convert(data)
    assert not converted.problem
    return converted.text.splitlines()


def test_a_pdf_keeps_its_pages_and_columns():
    first, text, second, scan, head, rent, cafe = lines(pdf("Hello, wörld", None, TABLE))
    assert [first, text, second, scan] == [
        *("[Page 1 of 3]", "Hello, wörld"),
        *("[Page 2 of 3: no text; it may be a scan]", "[Page 3 of 3]"),
    ]
    assert (rent.index("900"), cafe.index("12")) == (head.index("Debit"), head.index("Credit"))


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_pdf_keeps_columns_and_powers_whichever_way_its_page_is_turned(rotation):
    canvas = Canvas(file := io.BytesIO(), pagesize=(600, 600))
    canvas.setPageRotation(rotation)
    canvas.translate(300, 300)
    canvas.rotate(rotation)
    for x, y, text in [(-200, 40, "Item"), (-100, 40, "Debit"), (0, 40, "Credit"), (-200, 20, "Rent"), (0, 20, "12")]:
        canvas.drawString(x, y, text)
    power = canvas.beginText(-200, 0)
    power.textOut("10")
    power.setFont("Helvetica", 7)
    power.setRise(4)
    power.textOut("-3")
    canvas.drawText(power)
    canvas.save()
    _, head, rent, *last = lines(file.getvalue())  # PDFium may give the raised part a line of its own
    assert (head.index("Item"), head.index("Credit"), rent.index("12"), "^".join(last)) == (20, 60, 60, "10^-3")


def test_a_pdf_gives_its_form_and_opens_if_only_changes_need_a_password():
    assert lines(pdf("Form", field=("name", "Ada")))[1:] == ["Form", "[Form field name: Ada]"]
    assert lines(pdf("Open", encrypt=StandardEncryption("", "owner")))[1] == "Open"


def test_word_keeps_headings_tables_and_tracked_insertions():
    document = word()
    run = document.add_paragraph("Due in ").add_run("30 days")._r
    run.addprevious(insertion := OxmlElement("w:ins"))
    insertion.append(run)
    merged = document.add_table(2, 2)
    merged.cell(0, 0).merge(merged.cell(1, 0)).text = "Both"
    merged.cell(1, 1).text = "one"
    merged.cell(1, 1).add_paragraph("two")
    assert [line for line in lines(saved(document)) if line.strip("`")] == [
        *("# Report", "Use snake_case.", *ROWS, "Due in 30 days"),
        *("| Both |  |", "|  | one two |"),
    ]


def test_word_keeps_what_changes_a_number_and_names_an_equation():
    document = docx.Document()
    paragraph = document.add_table(1, 1).cell(0, 0).paragraphs[0]
    paragraph.add_run("5").font.strike = True
    paragraph.add_run(" 10")
    paragraph.add_run("6").font.superscript = True
    document.add_paragraph("So ")._p.append(parse_xml(f"<m:oMath {nsdecls('m')}><m:r><m:t>x</m:t></m:r></m:oMath>"))
    assert [line for line in lines(saved(document)) if line.strip("`")] == ["| ~~5~~ 10^6 |", "So [Equation]"]


def test_word_numbers_clauses_as_they_are_shown():
    def number(holder, list_id, depth):
        settings = holder.get_or_add_pPr().get_or_add_numPr()
        settings.get_or_add_numId().val, settings.get_or_add_ilvl().val = list_id, depth

    document = docx.Document()
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:start w:val="1"/><w:numFmt w:val="{style}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for depth, (style, text) in enumerate([("upperRoman", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")])
    )
    numbering = document.part.numbering_part.element
    numbering.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="99">{levels}</w:abstractNum>'))
    clauses, annex = numbering.add_num(99), numbering.add_num(99)
    annex.add_lvlOverride(0).add_startOverride(9)
    number(document.styles["Heading 1"].element, clauses.numId, 0)
    document.add_heading("Rent")
    for depth in (1, 2, 2, 1, 2):
        number(document.add_paragraph("x")._p, clauses.numId, depth)
        document.add_paragraph()
    document.add_paragraph("Point", "List Bullet")
    document.add_heading("Notice")
    for depth in (1, 0, 0):
        number(document.add_paragraph("x")._p, clauses.numId if depth else annex.numId, depth)
    assert [line for line in lines(saved(document)) if line] == [
        *("# I. Rent", "I.1 x", "(a) x", "(b) x", "I.2 x", "(a) x", "- Point"),
        *("# II. Notice", "II.1 x", "IX. x", "X. x"),
    ]


def test_excel_scales_only_a_true_percentage_and_keeps_leading_zeros():
    book = excel([[15, 15, 0.5, 2134]])
    for cell, number_format in zip(book.active[1], (r"0\%", '0" %"', "0.0%_)", "00000"), strict=True):
        cell.number_format = number_format
    assert lines(saved(book))[-1] == "1 | 15 | 15 | 50% | 02134 |"


def test_excel_gives_values_and_else_formulas():
    book = excel([["Day", None, "Share"], [], [datetime.date(2030, 1, 31), 0.1 + 0.2, 0.25, "=B3*2"]])
    book.active["C3"].number_format = "0%"
    book.create_sheet("Old").sheet_state = "hidden"
    assert lines(saved(book))[1:] == [
        *("[Sheet Costs]", "1 | Day |  | Share |", "3 | 2030-01-31 | 0.3 | 25% | =B3*2 |"),
        "[Sheet Old, hidden]",
    ]
    with xlsxwriter.Workbook(file := io.BytesIO()) as computed:
        computed.add_worksheet().write_formula("B9", "=6*7", value=42)
    assert lines(file.getvalue())[2:] == ["9 |  | 42 |"]


def test_powerpoint_keeps_slides_groups_notes_and_tables():
    deck = powerpoint()
    raised = deck.slides[0].shapes.title.text_frame.paragraphs[0].add_run()
    raised.text = "2"
    raised._r.get_or_add_rPr().set("baseline", "30000")
    deck.slides[1].element.set("show", "0")
    assert lines(saved(deck)) == [
        *("[Slide 1 of 2]", "Plan^2", "Grouped", "[Notes]", "Speak slowly"),
        *("[Slide 2 of 2, hidden]", *ROWS),
    ]


UNREADABLE = {
    "encrypted pdf": (lambda: pdf("Secret", encrypt="password"), "is encrypted. Save a copy"),
    "encrypted office": (lambda: COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), "is encrypted. Save a copy"),
    "old office": (lambda: COMPOUND_FILE + bytes(512), "old Office format"),
    "scan": (lambda: pdf(None, None), "probably a scan. Run OCR"),
    "empty docx": (lambda: saved(docx.Document()), "has no text"),
    "cut pdf": (lambda: pdf("Text")[:300], "is damaged"),
    "cut docx": (lambda: saved(word())[:5000], "is damaged"),
    "cut png": (lambda: picture(noisy=True)[:200], "is damaged"),
    "bad xml": (lambda: zipped({"[Content_Types].xml": [b"<"], "xl/workbook.xml": [b"<"]}), "is damaged"),
    "odt": (lambda: zipped({"mimetype": [], "content.xml": []}), "OpenDocument"),
    "zip": (lambda: zipped({"word/notes.txt": [b"x"]}), "a zip archive"),
}


@pytest.mark.parametrize("case", UNREADABLE)
def test_what_cannot_be_read_gets_one_line(case):
    make, words = UNREADABLE[case]
    converted = convert(make())
    assert words in converted.problem and "\n" not in converted.problem
    assert not (converted.text or converted.picture)


def test_text_that_mentions_a_signature_is_no_document():
    assert may_be_document(b"\xef\xbb\xbf\n%PDF-1.4") and not may_be_document(b'MAGIC = "%PDF-1.4"')


def test_without_the_extra_only_small_pictures_are_read(monkeypatch):
    monkeypatch.setitem(extras.MODULES, "documents", ("no_such_module",))
    assert convert(picture()).picture == picture()
    for data in (pdf("Text"), saved(excel()), picture() + bytes(limits.PICTURE_BYTES)):
        assert "needs the extra roost-agents[documents]; install it with: " in convert(data).problem


@pytest.mark.limit("PICTURE_BYTES", "PICTURE_PIXELS")
def test_a_picture_is_changed_only_if_a_provider_might_refuse_or_misread_it():
    def shown(data):
        fitted = convert(data).picture
        assert len(fitted) <= limits.PICTURE_BYTES
        return "same" if fitted == data else Image.open(io.BytesIO(fitted)).size

    side = limits.PICTURE_PIXELS
    (turned := Image.Exif())[0x0112] = 6
    assert shown(picture((side, 10))) == shown(picture().ljust(limits.PICTURE_BYTES, b"\0")) == "same"
    assert shown(picture((side + 1, 10))) == (side, 10)
    assert shown(picture((side, side), "JPEG", noisy=True, quality=100)) == (side, side)
    assert shown(picture(format="JPEG", exif=turned)) == (30, 40)
    assert shown(picture(format="GIF", save_all=True, append_images=[Image.new("RGB", (40, 30))])) == (40, 30)
    assert shown(picture(format="GIF")) == (40, 30)
    Image.new("I;16", (side + 1, 10), 128 * 256).save(deep := io.BytesIO(), "PNG")
    assert Image.open(io.BytesIO(convert(deep.getvalue()).picture)).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.limit("DOCUMENT_TEXT_BYTES", "DOCUMENT_UNPACKED_BYTES")
def test_long_text_is_cut_and_a_zip_bomb_is_refused():
    text = convert(saved(excel([["x" * 32_000]] * 600))).text
    assert text.startswith("[This is only the first 16 MiB") and text.endswith("[The text is cut here.]\n")
    assert 0 < len(text) - limits.DOCUMENT_TEXT_BYTES < 200
    filler = [bytes(limits.MIB)] * (limits.DOCUMENT_UNPACKED_BYTES // limits.MIB)
    assert "unpacks to over 512 MiB" in convert(zipped({"xl/filler": filler}, saved(excel()))).problem
