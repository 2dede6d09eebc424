"""How reports of an agent's state are checked, and which of them decides."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from roost.core.errors import RoostError
from roost.core.reports import MAX_TTL_MS, check_report
from roost.core.state import Report, Reports
from strategies import TEXT, has_controls, some

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["title", "tokens", "command", "file", "ok", "n"]), inner, max_size=2)
    ),
    max_leaves=3,
)
REPORT = {
    "source": "integration:x",
    "agent": "tui",
    "state": "blocked",
    "blocked_reason": "approval",
    "ttl_ms": 1000,
    "detail": "Waiting",
    "metadata": {"title": "A title", "tokens": {"n": 1}},
    "agent_session_id": "s1",
    "resume_argv": ["tui", "--resume", "s1"],
    "activity": {"command": "make"},
}


@some
@given(st.sampled_from(list(REPORT)), JSON | st.lists(st.sampled_from(["tui", "/bin/tui", "sh", "\n"]), max_size=2))
@example("ttl_ms", 10**30)
@example("detail", "\x1b[2J")
def test_a_report_with_any_one_field_changed_is_refused_or_sound(field, value):
    try:
        taken = check_report(REPORT | {field: value}, ["tui"], now=0)
    except RoostError as refusal:
        assert refusal.code.startswith(("invalid_", "agent_", "resume_"))
        return
    assert 0 < taken.report.ttl <= MAX_TTL_MS / 1000
    assert taken.resume_argv[0] == "tui"
    shown = [taken.report.detail, taken.session_id, *taken.resume_argv, taken.activity and taken.activity.subject]
    assert not has_controls("".join(filter(None, shown)))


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
