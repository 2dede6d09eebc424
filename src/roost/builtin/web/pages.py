"""Turns an HTTP response into what the model sees: Markdown, text, an image, or a note that it is binary."""

import asyncio
import codecs
import contextlib
import os
import re
from typing import NamedTuple

from roost.builtin.web.client import WebError, WebResponse
from roost.core import environ, limits
from roost.core.images import media_type_of
from roost.core.limits import KIB, MIB
from roost.core.text import one_line, sniff
from roost.system.subprocesses import run_module
from roost.worker import documents

_TEXT_TYPE = re.compile(r"^text/|[/+](json|xml|javascript)$")
_HTML_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", re.I)
_DECLARED = re.compile(rb"""<(?:meta\s[^<>]*charset|\?xml\s[^<>]*encoding)\s*=\s*["']?([\w-]+)""", re.I)
# On the web, these names stand for larger character sets than they do in Python.
_WEB_CHARSETS = {"ascii": "cp1252", "iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")


class WebPage(NamedTuple):
    """A response as it is shown to the model."""

    ok: bool
    text: str
    images: tuple[bytes, ...] = ()


class Pages:
    """Converts responses to pages, limiting how many conversions run at once."""

    def __init__(self) -> None:
        self._conversions = asyncio.Semaphore(limits.CONVERSIONS_AT_ONCE)

    async def read(self, response: WebResponse, timeout: float, *, converts_pdf: bool) -> WebPage:
        ok = 200 <= response.status < 300
        notes = [f"[Redirected to {response.url}]"] if response.redirected else []
        if not ok:
            notes.append(f"[HTTP {response.status}]")
        size = f"over {limits.DOWNLOAD_BYTES // MIB} MiB" if response.cut else f"{len(response.body):,} bytes"
        if image_type := media_type_of(response.body):
            if response.cut:
                return WebPage(False, "\n".join([*notes, f"This image is {size}, which is too large to show."]))
            return WebPage(ok, "\n".join([*notes, f"An image ({image_type}, {size})."]), (response.body,))
        if converts_pdf and documents.is_pdf(response.body):
            if response.cut:
                return WebPage(False, "\n".join([*notes, f"This PDF is {size}; download it, and use read_file."]))
            async with self._conversions:
                pdf = await _converted(response.body, timeout)
            return WebPage(ok and not pdf.problem, "\n".join([*notes, pdf.text or f"This PDF {pdf.problem}"]))
        if (text := await asyncio.to_thread(_text_of, response)) is None:
            kind = one_line(response.media_type, 100) or "no stated type"
            return WebPage(False, "\n".join([*notes, f"This is a binary file ({kind}, {size}), so it is not shown."]))
        if response.cut:
            notes.append(f"[Only the first {limits.DOWNLOAD_BYTES // MIB} MiB were read.]")
        if _is_html(response):
            async with self._conversions:
                text = await _markdown(text, response.url, timeout)
        return WebPage(ok, "\n".join([*notes, text or "[The page has no text.]"]))


def _is_html(response: WebResponse) -> bool:
    if response.media_type:
        return response.media_type in ("text/html", "application/xhtml+xml")
    return bool(_HTML_START.match(response.body[:KIB]))


def _text_of(response: WebResponse) -> str | None:
    """Tries the byte-order mark, the header, the document's declaration, then a guess. None if binary."""
    body = response.body
    mark, guess = sniff(body, whole=not response.cut) or (b"", None)
    if mark and guess:
        return body[len(mark) :].decode(guess, "replace")
    says_text = _is_html(response) or _TEXT_TYPE.search(response.media_type)
    if not says_text and (guess != "utf-8" or body.startswith(b"%PDF-")):
        return None
    labels = [response.charset]
    is_markup = _is_html(response) or response.media_type.endswith("xml")
    # A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    if is_markup and (declared := _DECLARED.search(body[: 4 * KIB])) and b"utf-16" not in declared[1].lower():
        labels.append(declared[1].decode())
    for label in filter(None, [*labels, guess or "utf-8"]):
        with contextlib.suppress(LookupError, ValueError):
            if (name := codecs.lookup(label).name) not in _NOT_CHARSETS:
                text = body.decode(_WEB_CHARSETS.get(name, name), "replace")
                return None if "\0" in text[:KIB] else text
    return None


async def _converted(data: bytes, timeout: float) -> documents.Converted:
    try:
        answer = await run_module(documents.__name__, [str(timeout)], environ.for_worker(os.environ), timeout, data)
    except TimeoutError:
        return documents.Converted(problem=f"could not be read within {timeout:g} s.")
    except OSError:
        answer = b""
    return documents.decode(answer)


async def _markdown(html: str, url: str, timeout: float) -> str:
    """Converts in a subprocess, since a large page takes seconds and hundreds of megabytes."""
    page = f"{url}\n{html}".encode(errors="replace")
    try:
        markdown = await run_module(
            "roost.builtin.web.markdown", [str(timeout)], environ.for_worker(os.environ), timeout, page
        )
    except TimeoutError:
        raise WebError(f"{url} could not be turned into Markdown within {timeout:g} s.") from None
    except OSError as error:
        out_of_memory = f"it takes more than {limits.in_units(limits.CONVERSION_MEMORY_BYTES)} of memory."
        cause = out_of_memory if str(error) == "MemoryError" else error
        raise WebError(f"{url} could not be turned into Markdown: {cause}") from None
    return markdown.decode(errors="replace")
