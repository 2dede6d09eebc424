"""A server that answers a request which is too long for it, having read only a part."""

import asyncio
import random

import pytest

from roost.core.events import EpochStarted
from roost.core.models import Endpoint, Usage
from roost.core.spec import Spec
from roost.providers.prompt import Prompt
from roost.providers.truncation import LastCount, context_size, was_truncated
from roost.providers.wire import AssistantEntry, UserEntry

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog", "and", "then", "sleeps"]


def prose(words):
    return " ".join(random.Random(words).choices(WORDS, k=words))


def missed(usage, *entries, last=None, key_env=None):
    endpoint = Endpoint(provider="p", model="m", api="openai-chat", base_url="http://host/v1", key_env=key_env)
    prompt = Prompt(endpoint, Spec(), EpochStarted("p:m", "", "Be brief.", ()), "")
    for entry in entries:
        prompt.append(UserEntry(entry) if isinstance(entry, str) else entry)
    return asyncio.run(was_truncated(prompt, usage if isinstance(usage, Usage) else Usage(usage, 1), last))


@pytest.mark.parametrize("key_env", [None, "KEY"])
def test_a_count_far_below_the_text_shows_a_cut(key_env):
    assert missed(4096, prose(20_000), key_env=key_env)
    assert missed(4096, "漢字と仮名" * 10_000, key_env=key_env)
    assert missed(4000, *[prose(500)] * 40, last=LastCount(4000, 39), key_env=key_env)


@pytest.mark.parametrize("key_env", [None, "KEY"])
def test_text_that_makes_few_tokens_is_no_cut(key_env):
    assert not missed(20_000, prose(20_000), key_env=key_env)
    assert not missed(2000, " " * 100_000 + "=" * 100_000, key_env=key_env)
    assert not missed(3125, "x" * 100_000, key_env=key_env)
    assert not missed(9000, "don't " * 9000, key_env=key_env)
    assert not missed(Usage(1100, 1, cache_read_tokens=19_000), prose(20_000), key_env=key_env)


def test_a_count_that_fails_to_grow_shows_a_cut_unless_something_else_explains_it():
    old, new, last = prose(3000), prose(1000), LastCount(3900, 1)
    assert missed(3950, old, new, last=last)
    assert not missed(1200, old, new, last=last)  # it counts only what it had not cached
    assert not missed(4900, old, new, last=last)
    assert not missed(3950, old, AssistantEntry("Hm", opaque={"reasoning_content": "x"}), new, last=last)
    assert not missed(3950, old, new, last=last, key_env="KEY")  # a router that has changed models
    assert not missed(1100, prose(20_000), new, last=LastCount(20_000, 1), key_env="KEY")  # counts no cached tokens


def test_a_first_count_of_exactly_a_usual_context_shows_a_small_cut_too():
    assert missed(4096, prose(5000)) and missed(4098, prose(5000))
    assert not missed(4097, prose(5000)) and not missed(4096, prose(4000))


def test_the_context_size_that_a_cut_shows():
    assert (context_size(4096, None), context_size(2050, None)) == (4096, 4096)
    assert context_size(2500, LastCount(3900, 1)) == 3900
