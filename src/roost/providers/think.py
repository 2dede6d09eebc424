"""Removes the reasoning that some models put at the start of a reply, between tags such as <think>."""

import re

_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
_LONE_CLOSING_TAG = re.compile(r"(?:\A|\n)</think>(?:\n|\Z)")


class ThinkFilter:
    """Filters leading reasoning out of streamed text. Once the reply has begun, a tag counts as part of it."""

    def __init__(self) -> None:
        self._shown: list[str] = []
        self._held = ""  # what may turn out to be the start of a tag
        self._closing: str | None = None  # the tag that is waited for
        self._has_thought = False
        self._before_reply: list[str] = []

    def feed(self, text: str) -> str:
        """The part of `text`, and of what was held back before, that is now known to be reply."""
        if not self._shown:
            self._before_reply.append(text)
            text = self._after_reasoning(text)
        if text:
            self._shown.append(text)
        return text

    def text(self, *, is_cut: bool = False) -> str:
        """The whole reply, once the stream has ended."""
        if self._closing not in (None, "</think>") and not (is_cut or self._has_thought):
            return "".join(self._before_reply).strip()  # it only begins with the tag's name
        reply = "".join(self._shown) + ("" if self._closing else self._held)
        # Some chat templates put the opening tag in the prompt.
        if not self._has_thought and (found := _LONE_CLOSING_TAG.search(reply)):
            before = reply[: found.start()]
            if "<think>" not in before and before.count("```") % 2 == 0:
                reply = reply[found.end() :]
        return reply.strip()

    def _after_reasoning(self, text: str) -> str:
        rest, self._held = self._held + text, ""
        while True:
            if self._closing:
                thought, closed, rest = rest.partition(self._closing)
                if not closed:
                    self._held = thought[-len(self._closing) :]
                    return ""
                self._closing, self._has_thought = None, True
            rest = rest.lstrip()
            if opening := next((tag for tag in _TAGS if rest.startswith(tag)), None):
                rest, self._closing = rest.removeprefix(opening), _TAGS[opening]
            elif any(tag.startswith(rest) for tag in _TAGS):
                self._held = rest
                return ""
            else:
                return rest
