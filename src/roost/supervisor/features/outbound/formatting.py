"""Formats text and requests as chat posts, split to fit a service's limit."""

import msgspec

from roost.channels.protocol import POST_UNITS, Button, Post, utf16_units
from roost.core import limits
from roost.core.events import RequestClosed, RequestOpened
from roost.core.text import clipped, printable, printable_lines

_OUTCOMES = {"closed": "Dealt with in its terminal.", "expired": "Expired: its message or its program has ended."}


def plain(text: str, rest: str = "") -> list[Post]:
    """Split text into posts. `rest` says where to find what is too long even for several."""
    shown = printable_lines(clipped(text, limits.CHAT_REPLY_CHARS, rest))
    return [Post(part) for part in map(str.rstrip, _split(shown.strip())) if part]


def for_request(title: str, text: str, request: RequestOpened) -> list[Post]:
    """Format a request as posts. The buttons come last, and Approve only if all that it approves is shown."""
    shown = printable(text[: limits.CHAT_REQUEST_CHARS + 1]) or " "
    buttons: tuple[Button, ...] = ("approve", "deny") if request.kind == "approval" else ("deny",)
    footer = "Reply to this message to answer." if request.kind == "question" else ""
    if len(shown) > limits.CHAT_REQUEST_CHARS:
        advice = footer or f"It cannot be approved here: use `roost approve {request.request}`."
        footer = f"This is only the beginning of {len(text):,} characters; `roost requests` shows all. {advice}"
        return [Post(title, _split(shown)[0], footer, request.request, ("deny",))]
    *first, last = _split(shown)
    if not first:
        return [Post(title, last, footer, request.request, buttons)]
    count = len(first) + 1
    posts = [Post(f"{title} (part {n} of {count})", part, "(continued)") for n, part in enumerate(first, 1)]
    footer = footer or f"The buttons are for all {count} parts."
    return [*posts, Post(f"{title} (part {count} of {count})", last, footer, request.request, buttons)]


def with_outcome(post: Post, closed: RequestClosed) -> Post:
    """Return a request's post with the outcome in place of its buttons."""
    return Post(post.text, post.exact, _OUTCOMES.get(closed.outcome, f"{closed.outcome.title()}."))


def encoded(posts: list[Post]) -> list[str]:
    return [msgspec.json.encode(post).decode() for post in posts]


def decoded(body: str) -> Post:
    return msgspec.json.decode(body, type=Post)


def _split(text: str) -> list[str]:
    """Split text to fit posts, after a line or a word where that wastes little. The parts add up to the whole."""
    parts = []
    while text:
        size = POST_UNITS
        while (over := utf16_units(text[:size]) - POST_UNITS) > 0:
            size -= (over + 1) // 2
        if size < len(text):
            size = text.rfind("\n", size // 2, size) + 1 or text.rfind(" ", size // 2, size) + 1 or size
        parts.append(text[:size])
        text = text[size:]
    return parts
