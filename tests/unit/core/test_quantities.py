"""Money, durations and times, as people and models type them."""

import contextlib
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from roost import RoostError
from roost.config.config import parse_config
from roost.core import limits
from roost.core.quantities import dollars, seconds
from roost.core.timing import checked_timing, parse_timing
from strategies import made_of, some

PARIS = ZoneInfo("Europe/Paris")
NOW = datetime(2031, 5, 6, 14, 0, tzinfo=PARIS).timestamp()


def timing(cron=None, every=None, at=None):
    return parse_timing(cron, every, at, PARIS.key, NOW)


def test_durations_and_sums():
    durations = {"90": 90, "1w": 604_800, "1h30m": 5400, "2 Hours and 5 mins": 7500, "an hour": 3600, "250ms": 0.25}
    assert {text: seconds(text, "it") for text in durations} == durations
    sums = {"2": 2, "$2": 2, "$ 0.50": 0.5, "2$": 2, "2 USD": 2, "$1,200.50": 1200.5}
    assert {text: dollars(text, "it") for text in sums} == sums


@pytest.mark.parametrize(
    ("texts", "meant"),
    [
        (("5pm", "5 PM", "at 5:00 p.m.", "17:00", "in 3 hours", "2031-05-06 5pm", "20310506T1700"), "06 17:00"),
        (("in 20 minutes", "20m", "+20m", "20m from now", "2031-05-06T12:20Z", "2031-05-06 14:20"), "06 14:20"),
        (("12am", "midnight", "0:00", "2031-05-07"), "07 00:00"),
        (("12pm", "noon"), "07 12:00"),
        (("1w", "in a week"), "13 14:00"),
    ],
)
def test_times(texts, meant):
    assert {datetime.fromtimestamp(timing(at=text).at, PARIS).strftime("%d %H:%M") for text in texts} == {meant}


@pytest.mark.parametrize(
    ("read", "why"),
    [
        (lambda: seconds("1M", "it"), "could be minutes or months"),
        (lambda: seconds("2 months", "it"), "no fixed length"),
        (lambda: seconds("1h30", "it"), "not a duration"),
        (lambda: seconds("1,5h", "it"), "not a duration"),
        (lambda: dollars("1,500", "it"), "thousands or decimals"),
        (lambda: dollars("€2", "it"), "US dollars"),
        (lambda: dollars("", "it"), "single quotes"),
        (lambda: timing(every="5"), "has no unit; write 5s, 5m"),
        (lambda: timing(at="5"), "an hour of the day or a wait"),
        (lambda: timing(at="in 1M"), "could be minutes or months"),
        (lambda: timing(at="in 1:30"), "not a time"),
        (lambda: timing(at="at 17h"), "an hour of the day or a wait"),
        (lambda: timing(at="5pm UTC"), "not a time; .* its zone as tz"),
        (lambda: timing(at="13pm"), "not a time"),
        (lambda: timing(cron="*/90 * * * *"), "does not mean every 90 minutes.* use every 90m"),
        (lambda: timing(cron="0 */36 * * *"), "use every 36h"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_reason(read, why):
    with pytest.raises(RoostError, match=why):
        read()


def test_a_schedule_that_was_stored_is_not_judged_as_typed():
    assert checked_timing("*/90 * * * *", None, None, PARIS.key, NOW).next_after(NOW) == NOW + 3600
    assert timing(every=5).every == 5


def test_the_config_takes_them():
    table = {"daily_budget_usd": "$20", "groups": {"g": {"budget_usd": "$5"}}, "retention": {"trash": "2 weeks"}}
    config = parse_config(table | {"prices": {"openai:m": {"input": "$0.25", "output": 1}}})
    read = config.daily_budget_usd, config.group("g").budget_usd, config.prices["openai:m"].input
    assert (*read, config.retention.trash) == (20, 5, 0.25, 14 * 86400)


@some
@given(st.integers(0, 10**6), st.sampled_from([("", 1), ("s", 1), ("m", 60), (" H", 3600), ("d ", 86400)]))
def test_a_duration_is_its_number_times_its_unit_up_to_the_limit(hundredths, unit):
    text, expected = f"{hundredths / 100}{unit[0]}", hundredths / 100 * unit[1]
    with contextlib.nullcontext() if expected <= limits.DURATION_S else pytest.raises(RoostError, match="at most"):
        assert seconds(text, "it") == expected


@some
@given(
    st.sampled_from(["cron", "every", "at"]),
    made_of(
        "1", "0", "24", "9999", ".", ":", "-", "+", "T", " ", "m", "d", "e", "nan", "٣", "* ", "2031-03-30", most=5
    ),
)
@example("at", "0:00")
def test_any_time_is_refused_or_comes_in_the_future(field, text):
    now, given = 1_900_000_000.0, {"cron": None, "every": None, "at": None, field: text}
    with contextlib.suppress(RoostError):
        assert now < parse_timing(**given, tz="Europe/Paris", now=now).next_after(now) < now + 101 * 366 * 86400
        assert field != "every" or 1 <= seconds(text, field) <= limits.DURATION_S
