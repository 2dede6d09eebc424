"""When schedules are due."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from roost.core.errors import RoostError
from roost.core.timing import Timing, parse_hours, parse_timing

NEW_YORK = ZoneInfo("America/New_York")


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 1 * * *", "2026-10-31 12:00", ["11-01 01:30 EDT", "11-02 01:30 EST"]),
        ("30 2 * * *", "2026-03-07 12:00", ["03-08 03:00 EDT", "03-09 02:30 EDT"]),
        ("0 * * * *", "2026-11-01 00:30", ["11-01 01:00 EDT", "11-01 01:00 EST", "11-01 02:00 EST"]),
        ("30 1 * * *", "2026-11-01 01:10-05:00", ["11-02 01:30 EST"]),  # it ran late, in the hour that repeats
        ("@daily", "2026-03-07 12:00", ["03-08 00:00 EST", "03-09 00:00 EDT"]),
    ],
)
def test_a_change_of_the_clocks_neither_doubles_nor_drops_a_run(cron, start, expected):
    given = datetime.fromisoformat(start)
    moment = given.replace(tzinfo=given.tzinfo or NEW_YORK).timestamp()
    timing = parse_timing(cron, None, None, NEW_YORK.key, moment)
    found = [moment := timing.next_after(moment) for _ in expected]
    assert [datetime.fromtimestamp(due, NEW_YORK).strftime("%m-%d %H:%M %Z") for due in found] == expected


SATURDAY = datetime(2026, 10, 31, 12, 0, tzinfo=NEW_YORK).timestamp()  # the clocks go back that night


def local(moment):
    return datetime.fromtimestamp(moment, NEW_YORK).strftime("%Y-%m-%d %H:%M")


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("2026-10-31 17:30", ["17:30", "5:30pm", "5.30 P.M.", "at 17:30", "today 17:30", "Saturday 5:30pm"]),
        ("2026-11-01 09:00", ["9am", "tomorrow 9am", "Tomorrow at 9:00", "9 am tomorrow", "sunday 9am", "Nov 1 9am"]),
        ("2026-11-01 12:00", ["noon", "tomorrow noon", "2026-11-01 at 12:00", "2026-11-01T12:00", "2026-11-01 12pm"]),
        ("2026-11-01 00:00", ["midnight", "12am", "2026-11-01"]),
        ("2026-11-07 09:00", ["sat 9am", "next saturday 9am", "7 November at 9am", "November 7th, 2026 09:00"]),
        ("2026-11-07 17:00", ["next Saturday at 5pm"]),
        ("2027-01-05 09:00", ["jan 5 9am", "5 January 2027 9:00", "Tuesday, 5 January 9am"]),
        ("2026-10-31 13:30", ["in 90 minutes", "1h30m", "+1.5h", "1 hour and 30 minutes from now"]),
    ],
)
def test_a_time_is_read_as_people_write_it(expected, spellings):
    found = {text: local(parse_timing(None, None, text, NEW_YORK.key, SATURDAY).at) for text in spellings}
    assert found == dict.fromkeys(spellings, expected)


@pytest.mark.parametrize(
    ("cause", "spellings"),
    [
        ("is not a time", ["tomorrow", "tomorrow 9", "friday", "5pm EST", "9am or 10am", "13pm", "soon", "25:00"]),
        ("is not a time", ["tomorrow friday 9am", "next 9am", "9am in March", "5 9am", "next week 9am", "9" * 500]),
        ("is not a time", ["monday 5 january 9am", "monday and friday 9am", "tomorrow 9am 2h", "9am 2028"]),
        ("the day or the month first", ["3/4 9am", "03.04.2027 09:00"]),
        ("in the past", ["today 9am", "5 January 2020 9am"]),
        ("an hour of the day or a wait", ["5", "at 5"]),
    ],
)
def test_a_time_that_could_be_misread_is_refused(cause, spellings):
    for text in spellings:
        with pytest.raises(RoostError, match=cause):
            pytest.fail(f"{text}: {local(parse_timing(None, None, text, NEW_YORK.key, SATURDAY).at)}")


@pytest.mark.parametrize(
    ("hours", "expected"),
    [
        ("08:00-22:00", ["10-31 16:00", "10-31 20:00", "11-01 08:00", "11-01 12:00"]),
        ("22-6", ["10-31 22:00", "11-01 01:00", "11-01 05:00", "11-01 22:00"]),
        ("0:00 \N{EN DASH} 24:00", ["10-31 16:00", "10-31 20:00", "11-01 00:00", "11-01 03:00"]),
    ],
)
def test_an_interval_keeps_to_its_hours(hours, expected):
    moment, timing = SATURDAY, Timing(NEW_YORK.key, every=4 * 3600, at=SATURDAY + 1, hours=parse_hours(hours))
    assert [local(moment := timing.next_after(moment))[5:] for _ in expected] == expected


@pytest.mark.parametrize("hours", ["9-5", "8am-10pm", "25:00-26:00", "08:00", ""])
def test_unclear_hours_are_refused(hours):
    with pytest.raises(RoostError, match="24-hour clock"):
        parse_hours(hours)
