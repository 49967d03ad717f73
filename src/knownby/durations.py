"""Durations, stored as microseconds and written as `30m`, `12h`, `14d`, `2w`, `3mo` or `1y`."""

import re
from datetime import UTC, datetime, timedelta

from knownby.errors import BadInput

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_746 * SECOND
"""The mean Gregorian month. It is no whole number of minutes, so its multiples identify months."""
MAX_DURATION = 1200 * MONTH
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_UNITS = frozendict(y=12 * MONTH, mo=MONTH, w=WEEK, d=DAY, h=HOUR, m=MINUTE, s=SECOND)
# A capital M is excluded: it could mean minutes or months.
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(mo|[ywdhmsYWDHS])")


def is_duration(text: object) -> bool:
    return isinstance(text, str) and _DURATION.fullmatch(text.strip()) is not None


def parse_duration(value: object) -> int:
    """Convert a string such as `14d`, or a timedelta, to microseconds. Zero needs no unit."""
    if isinstance(value, timedelta):
        duration = value // timedelta(microseconds=1)
    elif str(value) == "0":
        duration = 0
    elif match := _DURATION.fullmatch(str(value).strip()):
        duration = round(float(match[1]) * _UNITS[match[2].lower()])
        if match[2].lower() in {"mo", "y"} and duration % MONTH:
            raise BadInput(f"{value} is not an integer number of months.", "Write it in days.")
    else:
        raise BadInput(
            f"{value!r} is not a duration.", "Write one like 30m, 12h, 14d, 2w, 3mo or 1y."
        )
    if not 0 <= duration <= MAX_DURATION:
        raise BadInput(f"The duration {value} is not between 0 and 100 years.")
    return duration


def count_months(duration: int) -> int:
    """Return the calendar months that `duration` stands for, or 0 if it is of another unit."""
    return 0 if duration % MONTH else duration // MONTH


def is_elapsed(duration: int, zone: str) -> bool:
    """Return whether `duration` has one length at all times in `zone`."""
    return not count_months(duration) and (zone == "UTC" or not duration or duration % DAY != 0)


def format_duration(duration: int) -> str:
    """Format microseconds as months, or in the largest unit up to days that is exact."""
    if months := count_months(duration):
        return f"{months}mo" if months % 12 else f"{months // 12}y"
    unit = next((unit for unit in "dhm" if duration % _UNITS[unit] == 0), "s")
    count, remainder = divmod(duration, _UNITS[unit])
    return f"{count}{f'.{remainder:06}'.rstrip('0').rstrip('.')}{unit}"


def describe_duration(duration: float) -> str:
    """Format microseconds for a message, such as `3.5 days`."""
    for name, unit, min_count in (("day", DAY, 2), ("hour", HOUR, 1), ("minute", MINUTE, 1)):
        if duration >= min_count * unit:
            count = round(duration / unit, 1 if duration < 10 * unit else 0)
            return f"{count:,g} {name}{'' if count == 1 else 's'}"
    return f"{duration / SECOND:.0f} seconds"


def format_timestamp(timestamp: int) -> str:
    """Format microseconds since 1970 as ISO 8601 in UTC."""
    return (EPOCH + timedelta(microseconds=int(timestamp))).isoformat().replace("+00:00", "Z")


def to_microseconds(timestamp: datetime) -> int:
    return (timestamp - EPOCH) // timedelta(microseconds=1)
