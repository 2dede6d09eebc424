"""A subprocess that converts HTML to Markdown. It reads a URL line and then the page; its argument is a time limit."""

import contextlib
import re
import resource
import signal
import sys
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import ATX, MarkdownConverter

from roost.core import limits
from roost.core.limits import MIB


def to_markdown(html: str, url: str) -> str:
    # The parser gives up at a marked section that it does not know, which a browser takes for a comment.
    soup = BeautifulSoup(re.sub(r"<!\[(?!CDATA\[)", "<!", html), "html.parser")
    for tag in soup.find_all(["script", "style", "template", "svg"]):
        tag.extract()
    title = " ".join(soup.title.extract().get_text().split()) if soup.title else ""
    if base := soup.select_one("base[href]"):
        url = _absolute(url, str(base["href"])) or url
    for tag in soup.find_all():
        for name in tag.attrs.keys() & {"href", "src", "poster"}:
            tag[name] = _absolute(url, str(tag[name]))
        if tag.name == "img" and not tag.get("src"):
            tag.replace_with(str(tag.get("alt", "")))
    # Escapes would only change names that a model may want to copy.
    converter = MarkdownConverter(heading_style=ATX, bullets="-", escape_asterisks=False, escape_underscores=False)
    try:
        body = converter.convert_soup(soup).strip()
    except (RecursionError, ValueError):  # nested too deep, or a number such as colspan that is none
        body = soup.get_text("\n", strip=True)
    return body if not title or body.partition("\n")[0] == f"# {title}" else f"# {title}\n\n{body}".strip()


def _absolute(base: str, link: str) -> str:
    """Empty for a link that leads nowhere."""
    try:
        link = urljoin(base, link.strip())
    except ValueError:
        return ""
    return "" if re.match(r"(data|javascript|blob):", link, re.I) else link.replace(" ", "%20")


def main() -> None:
    signal.alarm(int(float(sys.argv[1])) + 2)  # in case the supervisor is no longer there to end it
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (limits.CONVERSION_MEMORY_BYTES, limits.CONVERSION_MEMORY_BYTES))
    sys.setrecursionlimit(3000)  # the parser nests each <p> or <li> that was left open in the one before
    url, _, html = sys.stdin.buffer.read().decode().partition("\n")
    markdown = to_markdown(html, url).encode(errors="replace")
    sys.stdout.buffer.write(markdown[: limits.MARKDOWN_BYTES])
    if len(markdown) > limits.MARKDOWN_BYTES:
        sys.stdout.buffer.write(f"\n[The Markdown is cut at {limits.MARKDOWN_BYTES // MIB} MiB.]".encode())


if __name__ == "__main__":
    main()
