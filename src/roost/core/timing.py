"""Works out when a schedule is due. Moments are seconds since the epoch."""

import math
import re
from datetime import date, datetime, time, timedelta, tzinfo

import msgspec

from roost.core import limits
from roost.core.errors import RoostError
from roost.core.quantities import is_bare_number, seconds

_MAX_AHEAD_S = 100 * 365 * 86400
_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}

# For each field of a cron expression: its unit, how many there are before it starts again, and that unit as a duration.
_CYCLES = (("minutes", 60, "m"), ("hours", 24, "h"), ("days", 31, "d"), ("months", 12, ""), ("days", 7, "d"))
_CLOCK = re.compile(r"(?:(\d{4}-\d\d-\d\d) (?:at )?)?(\d\d?)(?:[:.](\d\d))?(?::(\d\d))? ?(?:([ap])\.?m\.?)?", re.I)
_NAMED_HOURS = {"noon": "12:00", "midnight": "0:00"}


class Timing(msgspec.Struct, frozen=True):
    """When a schedule runs: by a cron expression, at an interval, or once."""

    tz: str
    cron: str | None = None
    every: float | None = None
    at: float | None = None  # its only run; or, with `every`, the moment that intervals are counted from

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
            return self.at + (math.floor((moment - self.at) / self.every + 1e-6) + 1) * self.every
        return self.at if self.at > moment else None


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
    clock = _CLOCK.fullmatch(_NAMED_HOURS.get(words.lower(), words))
    try:
        if clock and (clock[5] or ":" in clock[0]):  # it has am or pm, or a colon
            if re.match(r"(?i)in |\+|.* from now$", text):
                raise ValueError
            return _from_clock_time(clock, local, now)
        if re.fullmatch(r"(?i)(?!\d{8}T)([\d.]+ ?|an? )(?![ap]\.?m\b)[a-z].*(?<=[a-z])", words):
            return now + seconds(words, "at")
        given = datetime.fromisoformat(text)
        return given.replace(tzinfo=given.tzinfo or local).timestamp()
    except (ValueError, OverflowError):
        forms = "2030-01-31T09:00, 17:30, 5pm or 'in 20 minutes'"
        raise refusal(f"is not a time; write {forms}, and give its zone as tz") from None


def _from_clock_time(clock: re.Match[str], local: tzinfo, now: float) -> float:
    """Return the moment for a time of day; with no date, its next occurrence. Raises ValueError."""
    hour, minute, second = (int(part or 0) for part in clock.group(2, 3, 4))
    if half := clock[5]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if half.lower() == "p" else 0)
    day = date.fromisoformat(clock[1]) if clock[1] else datetime.fromtimestamp(now, local)
    moment = datetime.combine(day, time(hour, minute, second), local)
    return (moment if clock[1] or moment.timestamp() > now else moment + timedelta(days=1)).timestamp()
