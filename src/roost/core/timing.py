"""Works out when a schedule is due. Moments are seconds since the epoch."""

import math
import re
from datetime import datetime, time, timedelta, tzinfo

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.moments import parse_moment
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
        moment = parse_moment(" ".join(at.split()), local, now)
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
