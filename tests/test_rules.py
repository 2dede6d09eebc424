"""The pure rules, and the parsers that we wrote."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.core.names import check_name, name_after
from roost.core.shell import simple_commands
from roost.core.sse import EventParser
from roost.core.state import Report, Reports
from roost.providers.think import ThinkFilter


def split_at(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


CUTS = st.lists(st.integers(0, 500), max_size=12)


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


@given(
    st.lists(st.lists(st.text("a é:{", max_size=6), min_size=1, max_size=3)),
    st.sampled_from(["\n", "\r\n", "\r"]),
    CUTS,
)
def test_server_sent_events_survive_any_split(events, newline, cuts):
    blocks = [[": comment", "event: x", *(f"data: {line}" for line in lines), ""] for lines in events]
    stream = "".join(line + newline for block in blocks for line in block) + "data: never finished"
    parser = EventParser()
    parsed = [data for chunk in split_at(stream.encode(), cuts) for data in parser.feed(chunk)]
    assert parsed == ["\n".join(lines).encode() for lines in events]


def filtered(pieces):
    think = ThinkFilter()
    return "".join(map(think.feed, pieces)), think.text()


@pytest.mark.parametrize(
    ("written", "reply"),
    [
        ("<think>a</think>\n\nYes <think>b</think>indeed", "Yes indeed"),
        ("<think>never closed", ""),
        ("opened in the prompt\n</think>\n\nYes", "Yes"),
        ("the <think> tag", "the <think> tag"),
        ("`<think>` and `</think>`", "`<think>` and `</think>`"),
        ("1 <t", "1 <t"),
    ],
)
def test_think_blocks(written, reply):
    assert filtered(written)[1] == filtered([written])[1] == reply


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "`", "a", " ", "\n"])).map("".join), CUTS)
def test_think_blocks_survive_any_split(text, cuts):
    assert filtered(split_at(text, cuts)) == filtered([text])


@given(st.lists(st.lists(st.text('a ;&|$`\\"<>(#\n', max_size=5), min_size=1, max_size=3), min_size=1, max_size=3))
def test_quoted_text_never_splits_a_command(commands):
    quoted = [shlex.join(words) for words in commands]
    assert simple_commands(" && ".join(quoted)) == quoted


SHELL_PIECES = [*"'\"\\`$(){};&|# \n", "&&", "||", "$(", "ok", "ok ", " bad", "bad", " 2>&1"]


@given(st.lists(st.sampled_from(SHELL_PIECES), max_size=8).map("".join))
def test_bash_runs_nothing_that_the_splitter_did_not_see(rest):
    commands = simple_commands(f"ok {rest}")
    if commands and all(command == "ok" or command.startswith("ok ") for command in commands):
        program = f"ok() {{ :; }}; bad() {{ echo ran >&3; }}; exec 3>&1\nok {rest}"
        assert "ran" not in subprocess.run(["bash", "-c", program], capture_output=True, text=True, env={}).stdout


@given(st.text())
def test_any_task_gives_a_valid_name(task):
    name = name_after(task)
    check_name(name)
    assert len(name.rpartition("-")[0]) <= 24
