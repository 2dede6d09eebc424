"""Works out when a schedule is due. Moments are seconds since the epoch."""

import contextlib
import math
import re
from datetime import datetime, time, timedelta, tzinfo

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.quantities import is_bare_number, seconds

_MAX_AHEAD_S = 100 * 365 * 86400
_DAY_MINUTES = 24 * 60
_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}

# For each field of a cron expression: its unit, how many there are before it starts again, and that unit as a duration.
_CYCLES = (("minutes", 60, "m"), ("hours", 24, "h"), ("days", 31, "d"), ("months", 12, ""), ("days", 7, "d"))
_DURATION = re.compile(r"(?!\d{8}T)(([\d.]+ ?|an? )(?![ap]\.?m\b)[a-z]+,? ?(and )?)+(?<=[a-z])", re.I)
# What people write and the parser does not take.
_SPELLINGS = (
    (r"\b(today|tomorrow|next|this)\b", ""),
    (r"\bnoon\b", "12:00"),
    (r"^midnight$", "0:00"),
    (r"(?<![a-z])([ap])\.m\b\.?", r"\1m"),
    (r"(\d)\.(\d\d ?[ap]m)", r"\1:\2"),
)


class Timing(msgspec.Struct, frozen=True):
    """When a schedule runs: by a cron expression, at an interval, or once."""

    tz: str
    cron: str | None = None
    every: float | None = None
    at: float | None = None  # its only run; or, with `every`, the moment that intervals are counted from
    hours: tuple[int, int] | None = None  # with `every`: from and until which minute of the day

    @property
    def once(self) -> bool:
        return not (self.cron or self.every)

    def next_after(self, moment: float) -> float | None:
        """Return the first due time strictly after `moment`, so that none comes twice and missed ones are skipped."""
        if self.cron:
            from cronsim import CronSim

            # In the hour that autumn repeats, the next time by the wall clock may be one that has passed.
            times = CronSim(self.cron, datetime.fromtimestamp(moment, zone(self.tz)))
            return next((due.timestamp() for due in times if due.timestamp() > moment), None)
        assert self.at is not None
        if self.every:
            due = self.at + (math.floor((moment - self.at) / self.every + 1e-6) + 1) * self.every
            return due if self.is_within_hours(due) else self._next_opening(due)
        return self.at if self.at > moment else None

    def is_within_hours(self, moment: float) -> bool:
        if not self.hours:
            return True
        local, (start, end) = datetime.fromtimestamp(moment, zone(self.tz)), self.hours
        return (local.hour * 60 + local.minute - start) % _DAY_MINUTES < ((end - start) % _DAY_MINUTES or _DAY_MINUTES)

    def start_of_day(self, moment: float, days_on: int = 0, minutes: int = 0) -> float:
        day = datetime.fromtimestamp(moment, zone(self.tz)).date() + timedelta(days_on)
        return (datetime.combine(day, time(), zone(self.tz)) + timedelta(minutes=minutes)).timestamp()

    def _next_opening(self, moment: float) -> float:
        assert self.hours
        openings = (self.start_of_day(moment, days_on, self.hours[0]) for days_on in range(3))
        return next(opening for opening in openings if opening > moment)


def parse_hours(text: str) -> tuple[int, int]:
    """Read a part of the day, which may reach over midnight, as two minutes of the day."""
    found = re.fullmatch(r"\s*(\d\d?)(?::([0-5]\d))?\s*[-\u2013]\s*(\d\d?)(?::([0-5]\d))?\s*", text)
    start, end = (int(found[n]) * 60 + int(found[n + 1] or 0) for n in (1, 3)) if found else (-1, -1)
    # 9-5 is more likely to mean a working day than twenty hours.
    if not (found and start < _DAY_MINUTES and end <= _DAY_MINUTES) or (end < start <= 720 and not found[2]):
        raise RoostError(
            "invalid_input", f"heartbeat_hours: write {text[:40]!r} on the 24-hour clock, like 08:00-22:00"
        )
    return start, end


def parse_timing(cron: str | None, every: str | float | None, at: str | None, tz: str, now: float) -> Timing:
    """Like `checked_timing`, but for typed input, so it also refuses what is ambiguous."""
    timing = checked_timing(cron, every, at, tz, now)
    if isinstance(every, str) and is_bare_number(every):
        count = every.strip()
        raise RoostError("invalid_input", f"every: {count} has no unit; write {count}s, {count}m, {count}h or {count}d")
    for field, (unit, cycle, suffix) in zip((timing.cron or "").split(), _CYCLES, strict=False):
        step = max(map(int, re.findall(r"/(\d+)", field)), default=0)
        if step > cycle:
            why = f"does not mean every {step} {unit}, since cron starts counting again after {cycle}"
            fix = f"use every {step}{suffix} instead" if suffix else "name the months instead"
            raise RoostError("invalid_input", f"cron: {field[:60]!r} {why}; {fix}")
    return timing


def checked_timing(cron: str | None, every: str | float | None, at: str | None, tz: str, now: float) -> Timing:
    if sum(given not in (None, "") for given in (cron, every, at)) != 1:
        raise RoostError("invalid_input", "a schedule takes exactly one of cron, every and at")
    local = zone(tz)
    if cron:
        timing = Timing(tz, cron=_checked_cron(cron))
    elif at:
        moment = _moment(" ".join(at.split()), local, now)
        if moment > now + _MAX_AHEAD_S:
            raise RoostError("invalid_input", f"at: {at[:60]!r} is more than 100 years away")
        timing = Timing(tz, at=moment)
    elif (interval := seconds(every, "every")) >= limits.SHORTEST_INTERVAL_S:
        timing = Timing(tz, every=interval, at=now)
    else:
        raise RoostError("invalid_input", f"every: must be at least {limits.SHORTEST_INTERVAL_S} s")
    if timing.next_after(now) is None:
        raise RoostError("invalid_input", f"{cron or at!r} is in the past or never comes; it is {shown(now, local)}")
    return timing


def zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise RoostError(
            "invalid_input", f"tz: {name[:60]!r} is not a time zone; write one like Europe/Paris"
        ) from None


def shown(moment: float, local: tzinfo | None) -> str:
    return datetime.fromtimestamp(moment).astimezone(local).strftime("%a %Y-%m-%d %H:%M %Z")


def described(cron: str | None, every: float | None) -> str:
    if not every:
        return cron or "once"
    unit, size = next((pair for pair in (("d", 86400), ("h", 3600), ("m", 60)) if every % pair[1] == 0), ("s", 1))
    return f"every {every / size:g}{unit}"


def _checked_cron(text: str) -> str:
    from cronsim import CronSim, CronSimError

    expression = " ".join(_CRON_ALIASES.get(text.strip().lower(), text).split())
    try:
        if len(expression.split()) != 5 or len(expression) > 500:
            raise ValueError("it needs five fields")
        CronSim(expression, datetime.now())
    except (CronSimError, ValueError) as error:
        advice = "write minute, hour, day, month and weekday, such as '0 9 * * 1-5'"
        raise RoostError("invalid_input", f"cron: {text[:60]!r} is not valid ({error}); {advice}") from None
    return expression


def _moment(text: str, local: tzinfo, now: float) -> float:
    def refusal(why: str) -> RoostError:
        return RoostError("invalid_input", f"at: {text[:60]!r} {why}")

    words = re.sub(r"(?i)^(at |in |\+)| from now$", "", text)
    if re.fullmatch(r"\d\d?", words) or re.match(r"(?i)at \d\d? ?h", text):
        raise refusal("could be an hour of the day or a wait; write one like 5pm, 17:00 or 'in 5 minutes'")
    if re.search(r"(?<![\d/.:-])\d\d?(/\d\d?|[.-]\d\d?[.-])", text):
        raise refusal("could have the day or the month first; write one like '31 January 9am' or 2030-01-31T09:00")
    try:
        if _DURATION.fullmatch(words):
            return now + seconds(words, "at")
        if re.match(r"(?i)in |\+|.* from now$", text):
            raise ValueError
        with contextlib.suppress(ValueError):
            given = datetime.fromisoformat(text)
            return given.replace(tzinfo=given.tzinfo or local).timestamp()
        return _next_occurrence(words.lower(), datetime.fromtimestamp(now, local)).timestamp()
    except (ValueError, OverflowError):
        forms = "2030-01-31T09:00, 17:30, 'tomorrow 9am' or 'in 20 minutes'"
        raise refusal(f"is not a time; write {forms}, and give its zone as tz") from None


def _next_occurrence(text: str, now: datetime) -> datetime:
    """Return the first moment to come that fits a time of day, and as much of a date as is given. Raises ValueError."""
    from dateutil import parser
    from dateutil.relativedelta import relativedelta

    def no_zone(name: str | None, offset: int | None) -> None:
        if name or offset is not None:
            raise ValueError

    relative = re.findall(r"\b(today|tomorrow|next)\b", text)
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    if len(text) > 100 or len(relative) > 1 or len(re.findall(r"\d:\d\d(?::\d\d)?(?: ?[ap]m)?|\d ?[ap]m", text)) != 1:
        raise ValueError
    if re.search(r"(?<![\d:])(0+|1[3-9]|2\d)(:\d\d)* ?[ap]m", text):  # the parser would guess
        raise ValueError
    today = now.replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)

    def parsed(default: datetime) -> datetime:
        return parser.parse(text, default=default, tzinfos=no_zone).replace(tzinfo=now.tzinfo)

    # The parser takes what is not given from its default, so two that differ in everything show what is.
    one, other = parsed(datetime(2000, 1, 1)), parsed(datetime(2004, 3, 10))
    has_a_date = one.day == other.day
    has_a_weekday = any(parser.parserinfo().weekday(word) is not None for word in re.findall("[a-z]+", text))
    if relative and (has_a_date or has_a_weekday != (relative == ["next"])):
        raise ValueError
    if (one.month == other.month) != has_a_date:
        raise ValueError  # a stray number, or a month with no day
    moment = parsed(today + timedelta(days=relative in (["tomorrow"], ["next"])))
    if moment > now or relative or one.year == other.year:
        return moment
    return moment + (relativedelta(years=1) if has_a_date else relativedelta(days=7 if has_a_weekday else 1))
