"""Works out which options to drop from a refused request. Servers name them, so no list of models is kept."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace


class Option(NamedTuple):
    """An optional part of a request, which can be dropped if a server refuses it."""

    pattern: str  # matches a refusal that names it
    setting: str | None = None  # the spec field that asks for it; without one, it is Roost's own choice


STORED_REASONING = "stored reasoning"
# The others are keyed by the name of their field in a request. The first that a refusal names is tried first.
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
_NUMBER = re.compile(r"(?<![\w.-])(?:\d{1,3},\d{3}|\d{3,6})(?![\w-])")
_UNKNOWN_FIELD = re.compile(r"unsupported|not support|unrecognized|unknown|unexpected|not permitted|not allowed", re.I)
MIN_CEILING = 512


class Adjustments(msgspec.Struct, frozen=True):
    """The changes that one model needs in its requests."""

    without: frozenset[str] = frozenset()  # of OPTIONS
    ceiling: int | None = None  # the highest output limit that it takes
    limit_renamed: bool = False  # Chat Completions has two names for that limit, and it takes the other
    no_limit: bool = False  # it takes no output limit, which a spending cap cannot do without

    def limit(self, wanted: int | None) -> int | None:
        """Return the output limit to send when no spending cap sets one."""
        return min(wanted, self.ceiling or wanted) if wanted and not self.no_limit else None

    def after(self, refusal: str, max_tokens: int | None, *, needs_limit: bool) -> Iterator["Adjustments"]:
        """Yield what to try after a request with this output limit got this refusal, the likeliest fix first."""
        for name, option in OPTIONS.items():
            if name not in self.without and re.search(option.pattern, refusal, re.IGNORECASE):
                yield replace(self, without=self.without | {name})
        if not (max_tokens and names_the_limit(refusal)):
            return
        numbers = (int(number.replace(",", "")) for number in _NUMBER.findall(refusal))
        if lower := [number for number in numbers if MIN_CEILING <= number < max_tokens]:
            yield replace(self, ceiling=max(lower))
        elif "max_completion_tokens" in refusal and not self.limit_renamed:
            yield replace(self, limit_renamed=True)
        elif not needs_limit and _UNKNOWN_FIELD.search(refusal):
            yield replace(self, no_limit=True)


def names_the_limit(refusal: str) -> bool:
    return bool(_OUTPUT_LIMIT.search(refusal))


class AdjustmentNotice(NamedTuple):
    """A warning that tells a person of an adjustment."""

    text: str
    is_about_a_setting: bool  # if so, every agent with that setting gets the warning


def notices(model: str, adjustments: Adjustments, max_tokens: int | None) -> Iterator[AdjustmentNotice]:
    """Yield the warnings for these adjustments. `max_tokens` is the spec's output limit."""
    for name in sorted(adjustments.without):
        setting = OPTIONS[name].setting
        what = name if name == STORED_REASONING else f"`{name}`"
        if setting not in (None, name):
            what += f", which {setting} asks for"
        yield AdjustmentNotice(f"{model} refuses {what}, so its calls go without", setting is not None)
    if max_tokens and adjustments.no_limit:
        yield AdjustmentNotice(f"{model} refuses `max_tokens`, so its calls go without", True)
    elif max_tokens and adjustments.ceiling and adjustments.ceiling < max_tokens:
        yield AdjustmentNotice(
            f"{model} writes at most {adjustments.ceiling:,} tokens, so max_tokens is lowered to that", True
        )
