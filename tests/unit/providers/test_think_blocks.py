"""A model's reasoning tags are taken out of its reply."""

import pytest
from hypothesis import given

from roost.providers.think import ThinkFilter
from strategies import CUTS, made_of, some, split_at


def filtered(parts):
    think = ThinkFilter()
    return "".join(map(think.feed, parts)), think.text()


@some
@given(made_of("<think>", "</think>", "<", "`", "a", " ", "\n", most=12), CUTS)
def test_think_blocks_survive_any_split(text, cuts):
    assert filtered(split_at(text, cuts)) == filtered([text])


@pytest.mark.parametrize(
    ("written", "reply"),
    [
        ("<think>a</think>\n\nYes <think>b</think>indeed", "Yes <think>b</think>indeed"),
        ("\n<thought>a</thought> <thinking>b</thinking>Yes", "Yes"),
        ("[THINK]a[/THINK][1] Yes", "[1] Yes"),
        ("<thinking> is no HTML tag", "<thinking> is no HTML tag"),
        ("It ends:\n```\n</think>\n```", "It ends:\n```\n</think>\n```"),
        ("<think>a</think>It ends in\n</think>\nalone", "It ends in\n</think>\nalone"),
        ("<thi", "<thi"),
        ("<think>never closed", ""),
        ("opened in the prompt\n</think>\n\nYes", "Yes"),
        ("the <think> tag", "the <think> tag"),
        ("`<think>` and `</think>`", "`<think>` and `</think>`"),
        ("1 <t", "1 <t"),
    ],
)
def test_think_blocks(written, reply):
    assert filtered(written)[1] == filtered([written])[1] == reply
