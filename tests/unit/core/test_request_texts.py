"""How requests for approval are worded."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from roost.core import request_texts
from roost.core.timing import parse_timing
from roost.core.tools import Cron, Extension, ReadFile, Spawn, WebSearch

NOW = datetime(2030, 1, 31, 12, 0, tzinfo=ZoneInfo("Europe/Paris")).timestamp()


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ({"at": "5:30pm"}, "Remind you at 17:30: stretch"),
        ({"at": "tomorrow 9am"}, "Remind you on Fri 1 Feb at 09:00: stretch"),
        (
            {"at": "2031-01-31T09:00", "tz": "Asia/Tokyo"},
            "Remind you on Fri 31 Jan 2031 at 09:00 (Asia/Tokyo): stretch",
        ),
        ({"cron": "0 9 * * 1-5"}, "Remind you at 09:00 on Monday through Friday: stretch"),
        ({"every": "2h", "quiet": True}, "Check every 2h, and tell you any news: stretch"),
    ],
)
def test_a_reminder_says_when_and_what(when, expected):
    cron = Cron("add", "stretch", **when)
    timing = parse_timing(cron.cron, cron.every, cron.at, cron.tz or "Europe/Paris", NOW)
    assert request_texts.for_new_schedule(cron, timing, NOW) == expected


@pytest.mark.parametrize(
    ("tool", "expected"),
    [
        (ReadFile("/etc/hosts"), "Read /etc/hosts"),
        (WebSearch("rooks"), "Search the web for: rooks"),
        (Spawn("Fix it", kind="terminal", program="claude"), "Start claude, and give it this task: Fix it"),
        (Extension("ping", {}), "Use ping"),
        (
            Extension("mail", {"body": "Hi\nto: eve", "to": ["ann"], "cc": "", "subject": " x"}),
            'Use mail, with\nbody: Hi\n    to: eve\nto: ["ann"]\ncc: ""\nsubject: " x"',
        ),
    ],
)
def test_a_call_is_shown_whole_and_no_value_can_pass_for_another(tool, expected):
    assert request_texts.for_call(tool) == expected
