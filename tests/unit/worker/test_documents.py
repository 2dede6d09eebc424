"""What documents and pictures are converted to."""

import datetime
import io

import docx
import pytest
import xlsxwriter
from docx.oxml import OxmlElement
from PIL import Image
from reportlab.lib.pdfencrypt import StandardEncryption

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
    assert lines(saved(powerpoint())) == [
        *("[Slide 1 of 2]", "Plan", "Grouped", "[Notes]", "Speak slowly"),
        *("[Slide 2 of 2]", *ROWS),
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


@pytest.mark.limit("DOCUMENT_TEXT_BYTES", "DOCUMENT_UNPACKED_BYTES")
def test_long_text_is_cut_and_a_zip_bomb_is_refused():
    text = convert(saved(excel([["x" * 32_000]] * 600))).text
    assert text.startswith("[This is only the first 16 MiB") and text.endswith("[The text is cut here.]\n")
    assert 0 < len(text) - limits.DOCUMENT_TEXT_BYTES < 200
    filler = [bytes(limits.MIB)] * (limits.DOCUMENT_UNPACKED_BYTES // limits.MIB)
    assert "unpacks to over 512 MiB" in convert(zipped({"xl/filler": filler}, saved(excel()))).problem
