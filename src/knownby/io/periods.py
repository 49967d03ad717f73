"""Periods as times: years, quarters, `Jan-05`, integer steps, and dates in several columns."""

import re
from collections.abc import Sequence

import polars as pl

from knownby.durations import DAY
from knownby.errors import BadInput
from knownby.io.dates import MONTH_NUMBERS, extract_fields, parse_year
from knownby.io.numbers import cast_float

STEPS_FORMAT = "steps"
MAX_FIRST_STEP = 999
YEAR = r"(?:1[5-9]\d\d|2[01]\d\d|9999)"
PERIOD_PATTERNS = (
    rf"(?<year>{YEAR})(?:\.0)?",
    r"(?<year>\d{4})[-/ ]?q(?<quarter>[1-4])",
    r"q(?<quarter>[1-4])[-/ ]?(?<year>\d{4})",
    r"(?<month>[a-z]{3,9})[- ']+(?<year>\d\d)",
)


def is_step_column(column: pl.Series) -> bool:
    """Return whether `column` holds integers that start too low to be years or serial dates."""
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return False
    if cast_float(column.head(20)).count() < column.head(20).count():
        return False
    steps = parse_steps(column)["wall"] // DAY
    return 0 < steps.count() == column.count() and bool((steps <= MAX_FIRST_STEP).any())


def parse_steps(column: pl.Series) -> pl.DataFrame:
    """Read integer n as the date n days after 1970-01-01."""
    steps = cast_float(pl.first())
    is_valid = (steps % 1 == 0) & steps.is_between(-100_000, 2_000_000)
    return column.to_frame().select(
        wall=pl.when(is_valid).then(steps).cast(pl.Int64) * DAY,
        offset=pl.lit(None, pl.Int64),
        span=pl.lit(DAY, pl.Int64),
    )


def is_period_column(text: pl.Series) -> bool:
    head = text.drop_nulls().head(20)
    return any(head.str.contains(f"(?i)^{pattern}$").any() for pattern in PERIOD_PATTERNS)


def parse_period_fields(text: pl.Series) -> pl.DataFrame:
    """Return each label's `year`, first `month` and `month_count`."""
    text = text.str.to_lowercase()
    year, quarter, month = extract_fields(text, PERIOD_PATTERNS, "year", "quarter", "month")
    year_or_quarter = pl.when(quarter.is_null()).then(12).otherwise(3)
    return pl.select(
        *parse_year(year),
        month=pl.when(month.is_null())
        .then(quarter.cast(int).fill_null(1) * 3 - 2)
        .otherwise(month.replace_strict(dict(MONTH_NUMBERS), default=None)),
        month_count=pl.when(month.is_not_null()).then(1).otherwise(year_or_quarter),
    )


def assemble_periods(fields: pl.DataFrame) -> pl.DataFrame:
    """Return the `wall` clock, `offset` and `span` of `parse_period_fields`."""

    def get_start(month: pl.Expr) -> pl.Expr:
        return pl.date(pl.col("year") + (month - 1) // 12, (month - 1) % 12 + 1, 1).cast(int) * DAY

    start, end = get_start(pl.col("month")), get_start(pl.col("month") + pl.col("month_count"))
    return fields.select(wall=start, offset=pl.lit(None, pl.Int64), span=end - start)


def is_month_and_day_plausible(fields: pl.DataFrame) -> bool:
    """Return whether `Jan-05` labels are in order as days of a month, and not as years."""
    labels = fields.filter("short_year").unique(maintain_order=True)
    number = labels["year"] % 100
    if labels.height < 3 or (number > 31).any() or (number == 0).any():
        return False
    is_same_month = labels["month"].diff() == 0
    return bool((is_same_month & (number.diff().abs() == 1)).sum() * 2 >= labels.height)


def combine_time_columns(
    columns: Sequence[pl.Series], source_name: str
) -> tuple[pl.Series, pl.Series | None]:
    """Return the date column and the time-of-day column, if any, that `columns` represent."""
    first, *rest = columns
    if not rest:
        return first, None
    years = first.drop_nulls().head(20).cast(pl.String)
    if first.dtype.is_temporal() or not years.str.contains(rf"^{YEAR}(?:\.0)?$").all():
        if len(rest) > 1:
            raise BadInput(
                f"Column '{first.name}' of {source_name} is the first of three time columns, but"
                " does not have four-digit years.",
                "Give time as a year, a month and a day, in that order.",
            )
        return first, rest[0]
    parts = [c.cast(pl.String).str.strip_chars().str.strip_suffix(".0") for c in columns]
    if re.search(r"(?i)quarter|qtr", rest[0].name):
        parts[1] = parts[1].str.replace(r"^(\d)$", "Q$1")
    return pl.select(pl.concat_str(parts, separator="-").alias(first.name)).to_series(), None
