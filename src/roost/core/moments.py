"""Reads a moment to come as people write it: 17:30, "tomorrow 9am" or "in 20 minutes"."""

import contextlib
import re
from datetime import datetime, timedelta, tzinfo

from roost.core.errors import RoostError
from roost.core.quantities import seconds

_DURATION = re.compile(r"(?!\d{8}T)(([\d.]+ ?|an? )(?![ap]\.?m\b)[a-z]+,? ?(and )?)+(?<=[a-z])", re.I)
# What people write and the parser does not take.
_SPELLINGS = (
    (r"\b(today|tomorrow|next|this)\b", ""),
    (r"\bnoon\b", "12:00"),
    (r"^midnight$", "0:00"),
    (r"(?<![a-z])([ap])\.m\b\.?", r"\1m"),
    (r"(\d)\.(\d\d ?[ap]m)", r"\1:\2"),
)


def parse_moment(text: str, local: tzinfo, now: float) -> float:
    """Return the moment in seconds since the epoch. What could be read in two ways is refused."""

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
    if re.search(r"\d ?[hms]\b|\d ?(hour|minute|second)", text):  # the parser would put it in the place of the time
        raise ValueError
    if re.search(r"(?<![\d:])(0+|1[3-9]|2\d)(:\d\d)* ?[ap]m", text):  # the parser would guess
        raise ValueError
    today = now.replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)

    def parsed(default: datetime) -> datetime:
        return parser.parse(text, default=default, tzinfos=no_zone).replace(tzinfo=now.tzinfo)

    # The parser takes what is not given from its default, so two that differ in everything show what is.
    one, other = parsed(datetime(2000, 1, 1)), parsed(datetime(2004, 3, 10))
    has_a_date = one.day == other.day
    weekdays = {parser.parserinfo().weekday(word) for word in re.findall("[a-z]+", text)} - {None}
    if relative and (has_a_date or bool(weekdays) != (relative == ["next"])):
        raise ValueError
    if (one.month == other.month) != has_a_date or (one.year == other.year and not has_a_date):
        raise ValueError  # a stray number, or a month with no day
    moment = parsed(today + timedelta(days=relative in (["tomorrow"], ["next"])))
    if not (moment > now or relative or one.year == other.year):
        moment += relativedelta(years=1) if has_a_date else relativedelta(days=7 if weekdays else 1)
    if weekdays - {moment.weekday()}:  # the parser lets a date, or the last of two weekdays, win
        raise ValueError
    return moment
