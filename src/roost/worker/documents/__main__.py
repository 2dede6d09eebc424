"""A subprocess that converts the file on its standard input, and writes a `Converted`. Its argument is a time limit."""

import contextlib
import io
import resource
import signal
import sys
import zipfile
from collections.abc import Iterable

import msgspec

from roost.core import limits
from roost.core.images import media_type_of
from roost.system import extras
from roost.worker.documents import COMPOUND_FILE, Converted, Unreadable, is_pdf, out_of_memory, too_much

_OFFICE_FOLDERS = {"word": "DOCX", "xl": "XLSX", "ppt": "PPTX"}
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")


def convert(data: bytes) -> Converted:
    try:
        return _picture(data) if media_type_of(data) else Converted(_joined(_lines(data)))
    except Unreadable as error:
        return Converted(problem=str(error))
    except MemoryError:
        return Converted(problem=out_of_memory())
    except Exception:  # each library has errors of its own, and lets any of Python's through
        return Converted(problem="is damaged or incomplete. Get a new copy, or open it and save it again.")


def _picture(data: bytes) -> Converted:
    if extras.has("documents"):
        from roost.worker.documents.pictures import fitted

        return fitted(data)
    if len(data) > limits.PICTURE_BYTES:
        raise _needs_the_extra(f"a picture of over {limits.in_units(limits.PICTURE_BYTES)}, and shrinking it")
    return Converted(f"A picture ({media_type_of(data)}, {len(data):,} bytes).", data)


def _lines(data: bytes) -> Iterable[str]:
    kind = _kind_of(data)
    if not extras.has("documents"):
        raise _needs_the_extra(f"a document ({kind}), and reading it")
    if kind == "PDF":
        from roost.worker.documents.pdf import pdf_lines

        return pdf_lines(data)
    from roost.worker.documents.office import READERS

    return READERS[kind](io.BytesIO(data))


def _needs_the_extra(what: str) -> Unreadable:
    return Unreadable(f"is {what} needs the extra {extras.DISTRIBUTION}[documents]; {extras.advice('documents')}")


def _kind_of(data: bytes) -> str:
    if is_pdf(data):
        return "PDF"
    if data.startswith(COMPOUND_FILE):
        if _ENCRYPTED_STREAM in data:
            raise Unreadable("is encrypted. Save a copy without the password.")
        raise Unreadable("is in an old Office format, such as .doc or .xls. Save it as DOCX, XLSX, PPTX or PDF.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names, unpacked = archive.namelist(), sum(member.file_size for member in archive.infolist())
    folders = {name.partition("/")[0] for name in names}
    kind = next((kind for folder, kind in _OFFICE_FOLDERS.items() if folder in folders), None)
    if not kind or "[Content_Types].xml" not in names:
        if {"mimetype", "content.xml"} <= folders:
            raise Unreadable("is an OpenDocument file. Save it as DOCX, XLSX, PPTX or PDF.")
        raise Unreadable(f"is a binary file (a zip archive) of {len(data):,} bytes; inspect it with exec.")
    if unpacked > limits.DOCUMENT_UNPACKED_BYTES:  # zipfile reads no more of a member than it claims to hold
        raise Unreadable(too_much(f"it unpacks to over {limits.in_units(limits.DOCUMENT_UNPACKED_BYTES)}"))
    return kind


def _joined(lines: Iterable[str]) -> str:
    text = bytearray()
    for line in lines:
        text += f"{line}\n".encode(errors="replace")
        if len(text) > limits.DOCUMENT_TEXT_BYTES:
            kept = text[: limits.DOCUMENT_TEXT_BYTES].decode(errors="ignore")
            size = limits.in_units(limits.DOCUMENT_TEXT_BYTES)
            return f"[This is only the first {size} of the document's text.]\n{kept}\n[The text is cut here.]\n"
    return text.decode()


def main() -> None:
    signal.alarm(int(float(sys.argv[1])) + 2)  # in case its parent is no longer there to end it
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (limits.CONVERSION_MEMORY_BYTES, limits.CONVERSION_MEMORY_BYTES))
    with contextlib.redirect_stdout(sys.stderr):  # a library may print
        converted = convert(sys.stdin.buffer.read())
    sys.stdout.buffer.write(msgspec.msgpack.encode(converted))


if __name__ == "__main__":
    main()
