"""Detects a server that silently read only a part of a request, as Ollama does past its context size.

The only sign is the server's count of input tokens, which is compared with a lower bound for the text that was sent.
"""

import asyncio
import re
from collections.abc import Sequence
from typing import NamedTuple

from roost.core.models import Usage
from roost.providers.prompt import Prompt
from roost.providers.wire import AssistantEntry, Entry, ToolResultsEntry

# Half of the smallest context in use. A lower count comes from a mock server, or leaves out cached tokens.
_MIN_TRUNCATED = 1025
# Tokenizers split text at least this finely: words, digits in threes, runs of punctuation. Prose and code come to
# 1.1 tokens a piece or more.
_PIECE = re.compile(r"(\w)\1{7,}|[!-/:-@\[-`{-~]?[a-zA-Z']{1,16}|[^\x00-\x7f\s]{1,8}|\d{1,3}|[!-/:-@\[-`{-~]+")
_TOKENS_PER_PIECE = 0.8
_CHARS_PER_TOKEN = 5  # a count above this share of the text needs no closer look
_MIN_BYTES_PER_TOKEN, _MAX_BYTES_PER_TOKEN = 2.5, 5.5  # of usual text
_TEMPLATE_TOKENS = 100  # that a chat template may take back from one request to the next


class LastCount(NamedTuple):
    """The server's token count for the previous request, which this one extends."""

    tokens: int
    entries: int


async def was_truncated(prompt: Prompt, usage: Usage, last: LastCount | None) -> bool:
    read = tokens_read(usage)
    if read < _MIN_TRUNCATED:
        return False
    may_fill_a_context = not last and not prompt.endpoint.has_credentials and _is_a_usual_context(read)
    if may_fill_a_context and prompt.size > read * _MAX_BYTES_PER_TOKEN:
        return True
    known, texts = _lower_bound(prompt, read, last)
    if read >= known + sum(map(len, texts)) / _CHARS_PER_TOKEN:
        return False
    return read < known + await asyncio.to_thread(_min_tokens, texts)


def tokens_read(usage: Usage) -> int:
    """Some servers leave cached tokens out of the input."""
    return usage.input_tokens + (usage.cache_read_tokens if usage.cache_read_tokens > usage.input_tokens else 0)


def context_size(read: int, last: LastCount | None) -> int:
    """Infer the model's context size from the token count of a truncated request."""
    if read % 512 == 2:  # Ollama cuts a request that is too long to half of its context, and two tokens
        return 2 * (read - 2)
    return max(read, last.tokens if last else 0)


def _lower_bound(prompt: Prompt, read: int, last: LastCount | None) -> tuple[int, list[str]]:
    """Return a number of tokens that the count must include, and the texts that it must include as well."""
    added = prompt.entries[last.entries if last else 0 :]
    new = _texts(added)
    # Some servers count only what they had not cached, and do not say so.
    max_new = sum(len(text.encode(errors="replace")) for text in (*new, *_arguments(added))) / _MIN_BYTES_PER_TOKEN
    if prompt.endpoint.has_credentials:  # it may be a gateway, which can change tokenizers too
        is_plausible = read < max_new + _MIN_TRUNCATED or read * _CHARS_PER_TOKEN > prompt.size
        return 0, new if is_plausible else _texts(prompt.entries)
    if last and read < max_new + _TEMPLATE_TOKENS:
        return 0, new
    # A server that drops the oldest messages gives a count that fails to grow. So does one that drops old reasoning.
    if last and not prompt.has_reasoning:
        return last.tokens - _TEMPLATE_TOKENS, new
    return 0, [prompt.epoch.system_prompt, *_texts(prompt.entries)]


def _arguments(entries: Sequence[Entry]) -> list[str]:
    return [call.arguments for entry in entries if isinstance(entry, AssistantEntry) for call in entry.calls]


def _is_a_usual_context(tokens: int) -> bool:
    """Whether the count implies a context size that is a power of two, which an untruncated count hardly ever does."""
    return context_size(tokens, None).bit_count() == 1


def _texts(entries: Sequence[Entry]) -> list[str]:
    texts = []
    for entry in entries:
        texts += [answer.text for answer in entry.answers] if isinstance(entry, ToolResultsEntry) else [entry.text]
    return texts


def _min_tokens(texts: list[str]) -> float:
    return _TOKENS_PER_PIECE * sum(_PIECE.subn("", text)[1] for text in texts)
