"""Shows the links in a reply so that the reader can see where each one leads."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from markdown_it.common.normalize_url import normalizeLink

from roost.core.text import printable
from roost.supervisor.features.outbound.lines import Span

_MAX_URL_CHARS = 1000
_MAX_LABEL_CHARS = 200
_BARE_URL = re.compile(r"https?://[^\s<>\"`\u3000-\u303f\uff00-\uffef]+", re.IGNORECASE)
_LIKE_AN_ADDRESS = re.compile(r"://|@|\w[.\u3002\uff0e\u2024][^\W\d]{2}")
_AUTHORITY = re.compile(r"(?ai)https?://([\w.-]+|\[[\w:.]+\])(:\d+)?([/?#]|$)")
_PUBLIC_HOST = re.compile(r"([a-z0-9-]+\.)+[a-z][a-z0-9-]+")


def is_allowed(url: str) -> bool:
    """Whether `url` may become a link. Markdown can spell a control character in one as an entity."""
    if len(url) > _MAX_URL_CHARS or url != printable(url) or not re.fullmatch(r"(?i)(https?://|mailto:)\S+", url):
        return False
    target = normalizeLink(url)
    return len(target) <= 2 * _MAX_URL_CHARS and (url.lower().startswith("mailto:") or bool(_host(target)))


def labelled(label: list[Span], url: str, title: str) -> list[Span]:
    """Show a link as its label and its host, or with its whole address if the label could pass for another."""
    words, target = "".join(span.text for span in label), normalizeLink(url)
    address = re.sub("(?i)^mailto:", "", url)
    note = [Span(f' "{printable(title)}"')] if title else []
    if words.strip() in ("", url, address):
        return [*_address(address, url), *note]
    host = _host(target)
    is_simple = len(words) <= _MAX_LABEL_CHARS and "\n" not in words and not _LIKE_AN_ADDRESS.search(words)
    if is_simple and _PUBLIC_HOST.fullmatch(host) and _begins_with(target, host):
        return [*(span._replace(url=target) for span in label), Span(f" ({host})", instead=f" ({url})"), *note]
    return [*label, Span(" ("), *_address(address, url), Span(")"), *note]


def with_bare_links(span: Span) -> Iterator[Span]:
    """Make a link of each address in a span's text, since not every service does."""
    done = 0
    for found in () if span.url or span.instead or "code" in span.styles else _BARE_URL.finditer(span.text):
        url = found[0].rstrip(".,;:!?'*_~")
        for opening, closing in ("()", "[]"):
            if url.count(closing) > url.count(opening):
                url = url[: url.rindex(closing)].rstrip(".,;:!?")
        if is_allowed(url):
            yield span._replace(text=span.text[done : found.start()])
            yield from (part._replace(styles=span.styles) for part in _address(url, url))
            done = found.start() + len(url)
    yield span._replace(text=span.text[done:])


def _address(shown: str, url: str) -> list[Span]:
    """Link an address. Its host is added if it does not begin with it, as with a user name or look-alike letters."""
    host = _host(target := normalizeLink(url))
    return [Span(shown, url=target), *([Span(f" ({host})")] if host and not _begins_with(url, host) else [])]


def _begins_with(url: str, host: str) -> bool:
    return bool((found := _AUTHORITY.match(url)) and found[1].strip("[]").lower() == host)


def _host(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
