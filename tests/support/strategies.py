"""Hypothesis strategies and helpers for the tests of parsers."""

import unicodedata

from hypothesis import settings
from hypothesis import strategies as st

some = settings(max_examples=80)

CUTS = st.lists(st.integers(0, 500), max_size=8)
TEXT = st.text("aZ0 é☃\n\t\x1b\x9b'\":;=\\", max_size=8)


def made_of(*parts, most=8):
    return st.lists(st.sampled_from(parts), max_size=most).map(parts[0][:0].join)


def split_at(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


def damaged(data, at, mask):
    at %= len(data)
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def has_controls(text):
    return any(unicodedata.category(character) == "Cc" for character in text)
