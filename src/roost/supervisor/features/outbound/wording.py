"""Text, cut into the posts of a chat."""

import msgspec

from roost.channels.protocol import POST_UNITS, Button, Post, units
from roost.core import limits
from roost.core.events import RequestClosed, RequestOpened
from roost.core.text import clipped, printable, printable_lines

_OUTCOMES = {"closed": "Dealt with in its terminal.", "expired": "Expired: its message or its program has ended."}


def plain(text: str, rest: str = "") -> list[Post]:
    """`rest` says where to find what is too long even for several posts."""
    shown = printable_lines(clipped(text, limits.CHAT_REPLY_CHARS, rest))
    return [Post(part) for part in map(str.rstrip, _split(shown.strip())) if part]


def asking(title: str, text: str, request: RequestOpened) -> list[Post]:
    """The buttons come last, and Approve only if all that it would approve is above it."""
    shown = printable(text[: limits.CHAT_REQUEST_CHARS + 1]) or " "
    buttons: tuple[Button, ...] = ("approve", "deny") if request.kind == "approval" else ("deny",)
    footer = "Reply to this message to answer." if request.kind == "question" else ""
    if len(shown) > limits.CHAT_REQUEST_CHARS:
        footer = f"This is only the beginning of {len(text):,} characters; `roost requests` shows all. " + (
            footer or f"It cannot be approved here: use `roost approve {request.request}`."
        )
        return [Post(title, _split(shown)[0], footer, request.request, ("deny",))]
    *first, last = _split(shown)
    if not first:
        return [Post(title, last, footer, request.request, buttons)]
    count = len(first) + 1
    posts = [Post(f"{title} (part {n} of {count})", part, "(continued)") for n, part in enumerate(first, 1)]
    footer = footer or f"The buttons are for all {count} parts."
    return [*posts, Post(f"{title} (part {count} of {count})", last, footer, request.request, buttons)]


def settled(post: Post, closed: RequestClosed) -> Post:
    return Post(post.text, post.exact, _OUTCOMES.get(closed.outcome, f"{closed.outcome.title()}."))


def encoded(posts: list[Post]) -> list[str]:
    return [msgspec.json.encode(post).decode() for post in posts]


def decoded(body: str) -> Post:
    return msgspec.json.decode(body, type=Post)


def _split(text: str) -> list[str]:
    """After a line or a word where that wastes little. The parts add up to the whole."""
    parts = []
    while text:
        size = POST_UNITS
        while (over := units(text[:size]) - POST_UNITS) > 0:
            size -= (over + 1) // 2
        if size < len(text):
            size = text.rfind("\n", size // 2, size) + 1 or text.rfind(" ", size // 2, size) + 1 or size
        parts.append(text[:size])
        text = text[size:]
    return parts
