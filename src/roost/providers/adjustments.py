"""What a request can go without. Servers name what they refuse, so no list of models is kept."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace


class Option(NamedTuple):
    words: str  # how a refusal names it
    setting: str | None = None  # the spec field that asks for it; without one, it is Roost's own choice


STORED_REASONING = "stored reasoning"
# The others go by the name of their field in a request. The first that a refusal names is tried first.
OPTIONS = {
    "temperature": Option(r"temperature", "temperature"),
    "include": Option(r"\binclude\b|encrypted.content"),
    STORED_REASONING: Option(r"reasoning_(content|details)|extra_content"),
    "reasoning_effort": Option(r"reasoning.?effort|not support (thinking|reasoning)", "reasoning_effort"),
    "reasoning": Option(r"\breasoning\b", "reasoning_effort"),
    "output_config": Option(r"output_config|\beffort\b", "reasoning_effort"),
    "thinking": Option(r"\bthinking\b|\badaptive\b", "reasoning_effort"),
    "stream_options": Option(r"stream.options|include_usage"),
    "prompt_cache_key": Option(r"prompt.cache.key"),
    "cache_control": Option(r"cache.control|prompt caching"),
}
_OUTPUT_LIMIT = re.compile(r"max(imum)?.?((output|completion|new).?)?tokens|in the completion", re.IGNORECASE)
_FIGURE = re.compile(r"(?<![\w.-])(?:\d{1,3},\d{3}|\d{3,6})(?![\w-])")
_UNKNOWN_FIELD = re.compile(r"unsupported|not support|unrecognized|unknown|unexpected|not permitted|not allowed", re.I)
LEAST_CEILING = 512


class Adjustments(msgspec.Struct, frozen=True):
    """How requests to one model differ from the usual."""

    without: frozenset[str] = frozenset()  # of OPTIONS
    ceiling: int | None = None  # the highest output limit that it takes
    limit_renamed: bool = False  # Chat Completions has two names for that limit, and it takes the other
    no_limit: bool = False  # it takes none, which will not do under a cap

    def limit(self, wanted: int | None) -> int | None:
        """The output limit to send, unless a cap sets one."""
        return min(wanted, self.ceiling or wanted) if wanted and not self.no_limit else None

    def after(self, refusal: str, max_tokens: int | None, *, needs_limit: bool) -> Iterator["Adjustments"]:
        """What to try after a request with this output limit was refused in these words, the likeliest first."""
        for name, option in OPTIONS.items():
            if name not in self.without and re.search(option.words, refusal, re.IGNORECASE):
                yield replace(self, without=self.without | {name})
        if not (max_tokens and names_the_limit(refusal)):
            return
        figures = (int(figure.replace(",", "")) for figure in _FIGURE.findall(refusal))
        if lower := [figure for figure in figures if LEAST_CEILING <= figure < max_tokens]:
            yield replace(self, ceiling=max(lower))
        elif "max_completion_tokens" in refusal and not self.limit_renamed:
            yield replace(self, limit_renamed=True)
        elif not needs_limit and _UNKNOWN_FIELD.search(refusal):
            yield replace(self, no_limit=True)


def names_the_limit(refusal: str) -> bool:
    return bool(_OUTPUT_LIMIT.search(refusal))


class AdjustmentNotice(NamedTuple):
    text: str
    is_about_a_setting: bool  # so each agent that has the setting is to hear of it


def notices(model: str, adjustments: Adjustments, max_tokens: int | None) -> Iterator[AdjustmentNotice]:
    """What a person should know of these, given the spec's output limit."""
    for name in sorted(adjustments.without):
        setting = OPTIONS[name].setting
        what = name if name == STORED_REASONING else f"`{name}`"
        what += f", which {setting} asks for" if setting not in (None, name) else ""
        yield AdjustmentNotice(f"{model} refuses {what}, so its calls go without", setting is not None)
    if max_tokens and adjustments.no_limit:
        yield AdjustmentNotice(f"{model} refuses `max_tokens`, so its calls go without", True)
    elif max_tokens and adjustments.ceiling and adjustments.ceiling < max_tokens:
        yield AdjustmentNotice(
            f"{model} writes at most {adjustments.ceiling:,} tokens, so max_tokens is lowered to that", True
        )
