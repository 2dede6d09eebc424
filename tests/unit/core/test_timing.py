"""Cron schedules across a change of the clocks."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from roost.core.timing import parse_timing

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
