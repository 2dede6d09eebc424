"""Keeps the <think> blocks that some models write inline out of their replies."""

import re

_OPEN, _CLOSE = "<think>", "</think>"
_UNOPENED = re.compile(r"(?:\A|\n)</think>(?:\n|\Z)")


class ThinkFilter:
    """Works on a stream. A tag that follows a backtick is being talked about, and stays."""

    def __init__(self) -> None:
        self._shown: list[str] = []
        self._held = ""  # what may turn out to be the start of a tag
        self._thought: list[str] | None = None
        self._previous = ""

    def feed(self, text: str) -> str:
        """The part of `text`, and of what was held back before, that is now known to be reply."""
        self._held += text
        reply = ""
        while True:
            tag = _OPEN if self._thought is None else _CLOSE
            before, found, after = self._held.partition(tag)
            if not found:
                partial = next((size for size in range(len(tag) - 1, 0, -1) if before.endswith(tag[:size])), 0)
                before, after = before[: len(before) - partial], before[len(before) - partial :]
            self._held = after
            if self._thought is not None:
                self._thought.append(before)
                self._thought = None if found else self._thought
            else:
                reply += self._show(before)
                if found and self._previous == "`":
                    reply += self._show(found)
                elif found:
                    self._thought = []
            if not found:
                return reply

    def text(self) -> str:
        """The whole reply, once the stream has ended."""
        reply = "".join(self._shown)
        if self._thought is None:
            reply += self._held
        elif reply:  # never closed, and not at the start: it was no block after all
            reply += _OPEN + "".join(self._thought) + self._held
        if _OPEN not in reply:  # some chat templates put the opening tag in the prompt
            reply = _UNOPENED.split(reply, maxsplit=1)[-1]
        return reply.strip()

    def _show(self, text: str) -> str:
        if not self._shown:
            text = text.lstrip()
        if text:
            self._shown.append(text)
            self._previous = text[-1]
        return text
