"""Reads the time at which a limit ends from the words of a coding CLI."""

import calendar
import contextlib
import re
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

_JUST_PASSED = timedelta(hours=1)  # CLIs drop the seconds, and a limit may outlast the time that it names
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UNITS_S = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600, "d": 86400}
_UNITS_S |= {"hr": 3600, "hrs": 3600, "day": 86400}

_LEAD = r"\b(?:resets?|try again|retry)"
_EPOCH = re.compile(r"(?:limit reached\||resets_?at\W{1,4})(\d{10})\b", re.IGNORECASE)
_AMOUNT = r"(\d{1,6}(?:\.\d+)?) ?(ms|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|h(?:ou)?rs?|days?|[smhd])(?![a-z])"
_SPAN = re.compile(rf"{_LEAD} (?:in|after) ~?((?:{_AMOUNT}(?:,? (?:and )?)?)+)", re.IGNORECASE)
_CLOCK = re.compile(
    rf"{_LEAD} (?:at |on )?"
    rf"(?:(?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?:(?P<year>\d{{4}}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?=:\d\d|\s?[ap]m\b)(?::(?P<minute>\d\d))?(?:\s?(?P<half>[ap])m\b)?"
    r"(?: \(?(?P<zone>UTC\b|[a-z]+/[\w/+-]+))?",
    re.IGNORECASE,
)


def reset_time(said: str, now: float, zone: tzinfo | None) -> float | None:
    """Return the epoch time at which a CLI's text says that a limit ends, if in the future. `zone` is the CLI's."""
    found: float | None = None
    if epoch := _EPOCH.search(said):
        found = float(epoch[1])
    elif span := _SPAN.search(said):
        found = now + sum(float(count) * _UNITS_S[unit[:3]] for count, unit in re.findall(_AMOUNT, span[1].lower()))
    elif clock := _CLOCK.search(said):
        zone = _zone_named(clock["zone"] or "") or zone
        with contextlib.suppress(ValueError):  # there is no such hour or day
            found = _next(clock, datetime.fromtimestamp(now, zone)) if zone else None
    return found if found and found > now else None


def zone_of(env: Mapping[str, str]) -> tzinfo | None:
    """Return the time zone of a program with this environment, or None if its TZ is a rule and not a zone's name."""
    if "TZ" in env:
        return _zone_named(env["TZ"].lstrip(":") or "UTC")
    try:
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    except (OSError, ValueError):
        return UTC


def _zone_named(name: str) -> tzinfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, ValueError, OSError):
        return None


def _next(clock: re.Match[str], now: datetime) -> float | None:
    """Return the next moment that matches a clock time, counting one that has only just passed."""
    hour, half = int(clock["hour"]), (clock["half"] or "").lower()
    if half and hour <= 12:
        hour = hour % 12 + (12 if half == "p" else 0)
    of_day = time(hour, int(clock["minute"] or 0))
    if clock["month"]:
        month, day = _MONTHS.index(clock["month"].lower()) + 1, int(clock["day"])
        years = [int(clock["year"])] if clock["year"] else range(now.year - 1, now.year + 2)
        days = [date(year, month, day) for year in years if day <= calendar.monthrange(year, month)[1]]
        earliest = now - timedelta(days=180)  # no limit lasts so long that last week's date means next year's
    else:
        days = [now.date() + timedelta(days=ahead) for ahead in (-1, 0, 1)]
        earliest = now - _JUST_PASSED
    moments = (datetime.combine(each, of_day, now.tzinfo).timestamp() for each in days)
    return next((moment for moment in moments if moment >= earliest.timestamp()), None)
