"""Parse dates and times of day.

A large column has few distinct dates and few distinct times of day, so each value is split into
these two parts, and each distinct part is parsed once.
"""

from collections.abc import Callable, Sequence
from datetime import date

import polars as pl

from knownby.durations import DAY, MINUTE

# Sentinels that databases, spreadsheets and languages write for a null date.
PLACEHOLDER_DATES = tuple(
    (date.fromisoformat(text) - date(1970, 1, 1)).days * DAY
    for text in ("0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1970-01-01")
)
DEFAULT_MAX_YEAR = 2068  # Two-digit years end here, as in POSIX.

MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = frozendict(
    {name[:n]: i for i, name in enumerate(MONTHS.split(), 1) for n in (3, 4, None)}
)
# The suffix from a T, or from the first number that is followed by minutes or AM/PM.
TIME_OF_DAY = r"(?i)(?:T\d|[\s,_:]+(?:at )?\d\d?(?::\d|\s*[ap]\.?m|\.\d\d\.\d\d$)).*"
YEAR = r"(?<year>\d{4}|\d\d)"
DATE_PATTERNS = (
    r"(?<year>\d{4})[-/.](?<month>\d\d?|[a-z]+)(?:[-/.](?<day>\d\d?))?",
    r"(?<year>(?:19|20)\d\d)(?<month>\d\d)(?<day>\d\d)(?:\.0)?",
    rf"(?<day>\d\d?)[-/. ]*(?<month>[a-z]+)[-/., ]*{YEAR}",
    rf"(?<month>[a-z]+)[-/. ]*(?<day>\d\d?)[-/., ]+{YEAR}",
    r"(?<month>[a-z]+)[- ](?<year>\d{4})",
    rf"(?<first>\d\d?)[-/.] ?(?<second>\d\d?)[-/.] ?{YEAR}",
)
CLOCK = (
    r"^(?:t|[\s,_:]*(?:at )?)(?<hour>\d\d?)"
    r"(?:[:.]?(?<minute>\d\d)(?:[:.]?(?<second>\d\d(?:[.,]\d+)?))?)?\s*(?:(?<meridiem>[ap])\.?m\.?)?"
    r"\s*(?<utc>z|utc|gmt)?(?:(?<sign>[-+])(?<hours>[01]?\d):?(?<minutes>[0-5]\d)?"
    r"(?:\[[\w/+-]+\])?)?(?: utc)?$"
)


def parse_date_fields(text: pl.Series) -> pl.DataFrame:
    """Parse each value. Dates such as 01/02/2024 have `first` and `second`, not day and month."""
    if text.str.contains(r"^\d{8} ?\d\d").any():
        text = text.str.replace(r"^((?:19|20)\d{6}) ?((?:\d\d){1,3})$", "${1}T$2")
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d) ?(Z|[-+]\d\d:\d\d)$", "${1}T00$2")
    day = text.str.replace(TIME_OF_DAY, "")
    clock = text.str.slice(day.str.len_chars())
    fields = _parse_distinct(day, _parse_day_fields)
    return fields.with_columns(*parse_time_of_day(clock), date_only=clock == "")


def assemble_timestamps(fields: pl.DataFrame, day_first: bool) -> pl.DataFrame:
    """Compute the `wall` clock, `offset` and `span` from the result of `parse_date_fields`."""
    day, month = ("first", "second") if day_first else ("second", "first")
    day_number, month_number = pl.coalesce("day", day), pl.coalesce("month", month)
    start = pl.date("year", pl.when(month_number.is_between(1, 12)).then(month_number), 1)
    month_length = start.dt.days_in_month().cast(pl.Int64)
    days = start.cast(pl.Int64) + day_number.fill_null(1) - 1
    day_count = pl.when(day_number.is_null()).then(month_length).otherwise("date_only")
    return fields.select(
        wall=pl.when(day_number.fill_null(1).is_between(1, month_length)).then(
            days * DAY + pl.when("date_only").then(0).otherwise("clock")
        ),
        offset="offset",
        span=day_count.cast(int) * DAY,
    )


def parse_time_of_day(text: pl.Series) -> pl.DataFrame:
    """Return `clock`, in microseconds after midnight, and the UTC `offset` if there is one."""
    return _parse_distinct(text, _parse_clock_fields)


def extract_fields(text: pl.Series, patterns: Sequence[str], *names: str) -> list[pl.Expr]:
    """Return each of the groups `names` from the first of `patterns` that matches `text`."""
    matches = [text.str.extract_groups(f"(?-u)^{pattern}$").struct.unnest() for pattern in patterns]
    return [pl.coalesce(pl.lit(m[name]) for m in matches if name in m) for name in names]


def parse_year(text: pl.Expr) -> list[pl.Expr]:
    """Return `year`, and the mask `short_year` of two-digit years, read up to DEFAULT_MAX_YEAR."""
    year, is_short = text.cast(int), text.str.len_bytes() == 2
    expanded = DEFAULT_MAX_YEAR - (DEFAULT_MAX_YEAR - year) % 100
    year = pl.when(is_short).then(expanded).otherwise(year)
    return [year.alias("year"), is_short.alias("short_year")]


def limit_short_years(fields: pl.DataFrame, max_year: int) -> pl.DataFrame:
    """Move two-digit years after `max_year` to the century before."""
    year = pl.col("year")
    return fields.with_columns(year - 100 * (pl.col("short_year") & (year > max_year)).cast(int))


def _parse_distinct(text: pl.Series, parse: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    distinct = text.unique()
    normalized = distinct.str.replace_all(r"\s+", " ").str.strip_chars().str.to_lowercase()
    parsed = parse(normalized).with_columns(text=distinct)
    return text.to_frame("text").join(parsed, "text", "left", maintain_order="left").drop("text")


def _parse_day_fields(text: pl.Series) -> pl.DataFrame:
    text = text.str.replace(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +", "")
    text = text.str.replace(r"(\d)(?:st|nd|rd|th)\b", "$1")
    names = ("year", "month", "day", "first", "second")
    year, month, day, first, second = extract_fields(text, DATE_PATTERNS, *names)
    first, second = first.cast(int), second.cast(int)
    return pl.select(
        *parse_year(year),
        month=month.replace_strict(dict(MONTH_NUMBERS), default=month.cast(int, strict=False)),
        day=day.cast(int),
        first=first,
        second=second,
        day_first=pl.when((first > 12) != (second > 12)).then(first > 12),
        is_ambiguous=(first != second) & (first <= 12) & (second <= 12),
    )


def _parse_clock_fields(text: pl.Series) -> pl.DataFrame:
    def get_number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    hour, meridiem = pl.col("hour").cast(int), pl.col("meridiem")
    hour_24 = hour % 12 + 12 * (meridiem == "p").cast(int)
    hour = pl.when(meridiem.is_null()).then(hour).when(hour <= 12).then(hour_24)
    # Nanoseconds are truncated, as they are in typed columns.
    seconds = (get_number("second") * 1e9).round().cast(int) // 1000
    clock = (hour * 60 + get_number("minute").cast(int)) * MINUTE + seconds
    offset = (get_number("hours") * 60 + get_number("minutes")).cast(int) * MINUTE
    is_valid = (clock <= DAY) & (get_number("minute") < 60) & (get_number("second") < 61)
    has_offset = pl.coalesce("sign", "utc").is_not_null()
    offset = pl.when(pl.col("sign") == "-").then(-offset).when(has_offset).then(offset)
    groups = text.str.extract_groups(f"(?-u){CLOCK}").struct.unnest()
    return groups.select(clock=pl.when(is_valid).then(clock), offset=offset)
