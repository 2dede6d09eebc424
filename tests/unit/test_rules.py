"""The pure rules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.core.names import check_name, name_after
from roost.core.state import Report, Reports
from roost.providers.think import ThinkFilter


def resolve(*reports, now):
    known = Reports()
    for report in reports:
        known.add(report)
    return (verdict.state if (verdict := known.resolve(now)) else "unknown"), known.explain(now)


def test_the_highest_tier_wins_until_it_expires():
    hook, screen = Report("integration:hook", "working", at=0, ttl=30), Report("manifest:x", "idle", at=10, ttl=60)
    assert [resolve(hook, screen, now=now)[0] for now in (29, 30, 70)] == ["working", "idle", "unknown"]
    first, second = resolve(screen, hook, now=40)[1]
    assert (first.priority, first.expired, first.decides, first.age_s, first.expires_in_s) == (60, True, False, 40, 0)
    assert (second.priority, second.expired, second.decides, second.expires_in_s) == (30, False, True, 30)


def test_within_a_tier_the_newest_wins_and_a_source_replaces_itself():
    old, new = Report("custom:a", "working", at=0, ttl=99), Report("custom:b", "done", at=1, ttl=1)
    assert [resolve(new, old, now=now)[0] for now in (1, 2)] == ["done", "working"]
    assert resolve(old, Report("custom:a", "done", at=1, ttl=1), now=2)[0] == "unknown"


def test_a_heuristic_verdict_replaces_all_earlier_ones():
    state, evidence = resolve(Report("heuristic:a", "working", at=5), Report("heuristic:b", "idle", at=5), now=5)
    assert (state, len(evidence)) == ("idle", 1)


def test_only_blocked_has_a_reason():
    with pytest.raises(ValueError, match="only `blocked`"):
        Report("custom:a", "idle", at=0, reason="approval")


def filtered(pieces):
    think = ThinkFilter()
    return "".join(map(think.feed, pieces)), think.text()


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


@given(st.text())
def test_any_task_gives_a_valid_name(task):
    name = name_after(task)
    check_name(name)
    assert len(name.rpartition("-")[0]) <= 24
