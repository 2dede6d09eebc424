"""Parses durations and sums of money as people type them. A RoostError names the setting, given as `what`."""

import re
import time

from roost.core import limits
from roost.core.errors import RoostError

_UNITS = {
    0.001: "ms msec millisecond",
    1: "s sec second",
    60: "m min minute",
    3600: "h hr hour",
    86400: "d day",
    7 * 86400: "w wk week",
}
_SECONDS_IN = {
    name + plural: size
    for size, names in _UNITS.items()
    for name in names.split()
    for plural in ("", "s" if len(name) > 1 else "")
}
_NUMBER = r"\d{1,12}(?:\.\d*)?|\.\d+"
_PART = re.compile(rf"({_NUMBER}|an? ) ?([a-z]++)(?:,? and |,? )?", re.I)
_DOLLARS = re.compile(r"(?:us ?\$|\$|usd)? ?([-+\d.,e]+) ?(?:\$|usd|dollars?)?", re.I)


def is_bare_number(value: object) -> bool:
    return bool(re.fullmatch(_NUMBER, str(value).strip()))


def seconds(value: object, what: str) -> float:
    """A number of seconds, or text such as 90s, 1h30m, 1w or 20 minutes."""
    text = " ".join(str(value).split())
    total = float(text) if is_bare_number(text) else _sum_of_parts(text, what)
    if total > limits.DURATION_S:
        raise RoostError("invalid_input", f"{what}: a duration may be at most {limits.DURATION_S // 86400}d")
    return total


def _sum_of_parts(text: str, what: str) -> float:
    def refusal(why: str = "is not a duration; write 90s, 10m, 2h or 30d") -> RoostError:
        return RoostError("invalid_input", f"{what}: {text[:40]!r} {why}")

    if not text or len(text) > 100 or _PART.sub("", text):
        raise refusal()
    total = 0.0
    for number, unit in _PART.findall(text):
        if unit == "M":
            raise refusal(f"could be minutes or months; write {number}m for minutes, or days, as in 30d")
        if re.fullmatch(r"mos?|months?|y|yrs?|years?", unit, re.I):
            raise refusal("has no fixed length; write it in days, as in 30d")
        if unit.lower() not in _SECONDS_IN:
            raise refusal()
        total += (1 if number[0].isalpha() else float(number)) * _SECONDS_IN[unit.lower()]
    return total


def moment(value: object, what: str) -> float:
    """A time in the past: how long ago, such as 12h, or a local date and time, such as 2027-01-31 22:00."""
    from datetime import datetime

    if not re.match(r"\s*\d{4}-", text := str(value)):
        return time.time() - seconds(text, what)
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        fix = "write 2027-01-31, '2027-01-31 22:00', or how long ago, such as 12h"
        raise RoostError("invalid_input", f"{what}: {text[:40]!r} is not a date; {fix}") from None


def dollars(value: object, what: str) -> float:
    """Parse a sum such as 2, $2.50 or 2 USD."""
    text = " ".join(str(value).split())
    match = _DOLLARS.fullmatch(text)
    digits = match[1] if match else ""
    if "$" in text and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", digits):
        digits = digits.replace(",", "")
    try:
        return float(digits)
    except ValueError:
        why = "is not a number of US dollars; write 2, 0.50 or '$2', which a shell needs in single quotes"
        if "," in digits:
            why = "has a comma, which could mark thousands or decimals; write 1500 or 1.50"
        raise RoostError("invalid_input", f"{what}: {text[:40]!r} {why}") from None
