"""Formats text and requests as chat posts, split to fit a service's limit."""

import time

import msgspec

from roost.channels.protocol import Button, OutgoingFile, Post
from roost.core import limits
from roost.core.events import Attachment, RequestClosed, RequestOpened
from roost.core.text import clipped, one_line, printable, printable_lines
from roost.supervisor.features.outbound import markdown
from roost.supervisor.features.outbound.lines import Line, Span, as_posts, as_written, split

_OUTCOMES = {"closed": "Dealt with in its terminal.", "expired": "Expired: its message or its program has ended."}
_MAX_GROWTH = 3  # padded tables and dense formatting take more posts than their source, but must not flood a chat


def plain(text: str, rest: str = "") -> list[Post]:
    """Split text into posts. `rest` says where to find what is too long even for several."""
    shown = printable_lines(clipped(text, limits.CHAT_REPLY_CHARS, rest))
    return [Post(part) for part in map(str.rstrip, split(shown.strip())) if part]


def rendered(text: str, rest: str = "", *, before: str = "", after: str = "") -> list[Post]:
    """Format an agent's Markdown as posts. `before` and `after` are Roost's own words, and stay as they are."""
    unformatted = plain(f"{before}{text}\n\n{after}" if after else before + text, rest)
    if len(before) + len(text) + len(after) > limits.CHAT_REPLY_CHARS:
        return unformatted  # with its middle left out, no one can tell where its code blocks end
    deadline = time.thread_time() + limits.CHAT_MARKDOWN_MS / 1000  # every other commit waits for this one
    try:
        lines = _after(printable_lines(before), markdown.lines_of(printable_lines(text).rstrip(), deadline))
        posts = as_posts(markdown.in_time(deadline, [*lines, *as_written(printable_lines(f"\n{after}"))]))
    except TimeoutError:
        return unformatted
    return posts if len(posts) <= _MAX_GROWTH * (len(unformatted) + 1) else unformatted


def for_file(attachment: Attachment) -> Post:
    file = OutgoingFile(attachment.path, attachment.media_type or "")
    return Post(f"[{file.name} could not be sent: this chat takes only text]", file=file)


def simplified(post: Post, problem: str) -> Post | None:
    """Return what to send in place of a post that a service does not take, if there is anything simpler."""
    if post.file:
        return Post(f"[{post.file.name} could not be sent: {one_line(problem, 300)}]")
    return msgspec.structs.replace(post, blocks=()) if post.blocks else None


def as_text(post: Post) -> str:
    return f"[{post.file.name}]" if post.file else "\n".join(filter(None, (post.text, post.exact)))


def for_request(title: str, text: str, request: RequestOpened) -> list[Post]:
    """Format a request as posts. The buttons come last, and Approve only if all that it approves is shown."""
    shown = printable(text[: limits.CHAT_REQUEST_CHARS + 1]) or " "
    buttons: tuple[Button, ...] = ("approve", "deny") if request.kind == "approval" else ("deny",)
    footer = "Reply to this message to answer." if request.kind == "question" else ""
    if len(shown) > limits.CHAT_REQUEST_CHARS:
        advice = footer or f"It cannot be approved here: use `roost approve {request.request}`."
        footer = f"This is only the beginning of {len(text):,} characters; `roost requests` shows all. {advice}"
        return [Post(title, split(shown)[0], footer, request.request, ("deny",))]
    *first, last = split(shown)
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


def _after(opening: str, lines: list[Line]) -> list[Line]:
    """Put words ahead of some lines: on the first one if they end in a space, and it is ordinary text."""
    if opening.endswith(" ") and lines[0].kind == "text":
        return [Line("text", [Span(opening), *lines[0].spans]), *lines[1:]]
    return [*as_written(opening.rstrip()), *lines] if opening else lines
