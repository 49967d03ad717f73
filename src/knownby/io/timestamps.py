"""Convert time columns to microseconds since 1970 UTC."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import NoReturn

import numpy as np
import polars as pl

from knownby.durations import DAY, HOUR, SECOND, to_microseconds
from knownby.errors import BadInput
from knownby.io import ambiguity, dates, periods
from knownby.io.dates import DEFAULT_MAX_YEAR, assemble_timestamps, parse_date_fields
from knownby.io.numbers import cast_float, is_nearly_all, sample_values
from knownby.io.zones import drop_zone, get_column_zone, load_zone, to_local, to_utc

YEAR_FIRST_FIX = 'Set time_format under [rows], such as "%y/%m/%d" or "%d/%m/%y".'
STEPS_FIX = f'For integer steps, set time_format under [rows] to "{periods.STEPS_FORMAT}".'
FORMAT_FIX = 'Set time_format under [rows], such as "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M".'
DATE_START = r"(?i)^\s*(?:\d|jan|feb|ma[ry]|apr|ju|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
ISO_DATE = r"^\d{4}-\d\d-\d\d"
SERIAL_DATE = r"^\d{5}(?:[.,]\d+)?$"  # Ambiguous: the epoch may be 1900 or 1904.
ISO_FORMATS = (
    "%Y-%m-%d",
    *(f"%Y-%m-%d{t}%H:%M{rest}" for rest in (":%S", "", ":%S%.f", ":%S%.f%#z") for t in " T"),
)
# From 1973 to 2100, counts of seconds, milli-, micro- and nanoseconds do not overlap.
EPOCH_SECONDS = (1e8, 4.1e9)
# The excess of midnights over other full hours that sampling noise does not explain.
MIN_MIDNIGHT_EXCESS = 10
MAX_YEARS_AHEAD = 10  # A later two-digit year may belong to the previous century.
MIN_TIMESTAMP = to_microseconds(datetime(1000, 1, 1, tzinfo=UTC))
MAX_TIMESTAMP = to_microseconds(datetime.max.replace(tzinfo=UTC))


@dataclass(frozen=True)
class TimeFormat:
    """The time format of a table. `day_first` applies only to a column that is ambiguous."""

    zone: str = "UTC"
    format: str | None = None
    day_first: bool | None = None
    steps: bool | None = None
    """Whether integers are steps. None until the rows' time column has been seen."""
    max_year: int | None = None
    """The last year that two digits can denote. If None, it is inferred for each column."""
    date_columns: frozenset[str] | None = None
    """The columns whose midnights are dates. If None, that is inferred from each one's values."""


def read_times(
    column: pl.Series,
    time_format: TimeFormat,
    *,
    source_name: str,
    arrival: bool = False,
    hours: pl.Series | None = None,
) -> pl.Series:
    """Return Int64 microseconds since 1970 UTC, keeping nulls. `where` names the table in errors.

    With `arrival`, a date is read as the end of its local day. `hours` has each date's hour
    (0 to 24) or time of day.
    """
    if arrival:
        return read_times_and_arrivals(column, time_format, source_name=source_name, hours=hours)[1]
    zone = get_column_zone(column)
    if zone and hours is None:
        return column.dt.epoch("us")
    parsed = _parse_strictly(column, time_format, source_name)
    wall, offset = parsed["wall"], parsed["offset"]
    if hours is not None:
        clock = _parse_hours(hours, source_name)
        wall, offset = wall - wall % DAY + clock["clock"], clock["offset"].fill_null(offset)
    return _to_utc(wall, offset, zone or time_format.zone).alias(column.name)


def read_times_and_arrivals(
    column: pl.Series, time_format: TimeFormat, *, source_name: str, hours: pl.Series | None = None
) -> tuple[pl.Series, pl.Series]:
    """Return the start and the end of each cell's period: the same object if all are instants.

    Dates that are stored as midnight timestamps end with their day, as dates in text do.
    """
    if hours is not None:
        times = read_times(column, time_format, source_name=source_name, hours=hours)
        return times, times
    zone = get_column_zone(column)
    parsed = _parse_strictly(column, time_format, source_name)
    wall, offset, span = parsed["wall"], parsed["offset"], parsed["span"]
    times = column.dt.epoch("us") if zone else _to_utc(wall, offset, time_format.zone)
    times = times.alias(column.name)
    # Local dates may have been converted to another zone, such as UTC, on export.
    is_converted = zone != time_format.zone if zone else offset.count() > 0
    has_dates = (
        None if time_format.date_columns is None else column.name in time_format.date_columns
    )
    if is_converted:
        local = to_local(times, time_format.zone)
        if (is_date := _find_midnight_dates(local, has_dates)) is not None:
            ends = to_utc(local + span.clip(DAY), time_format.zone)
            return times, ends.zip_with(is_date | (span > 0), times).alias(column.name)
    if (is_date := _find_midnight_dates(wall, has_dates)) is not None:
        span = span.clip(DAY).zip_with(is_date, span)
    if not span.max():
        return times, times
    # UTC on a date is a default of the exporter, and does not say where the day ends.
    end_zone = zone if zone and zone != "UTC" else time_format.zone
    ends = _to_utc(wall + span, offset.replace(0, None), end_zone)
    return times, ends.zip_with(span > 0, times).alias(column.name)


def parse_timestamp(value: str | date, zone: str, *, argument_name: str) -> int:
    """Parse the argument named `what`. A date without a time is the start of that day in `zone`."""
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if isinstance(value, datetime) and value.tzinfo and 1 < value.year < 9999:
        text = value.astimezone(UTC).isoformat()  # A historical offset may have seconds.
    text = re.sub(rf"({ISO_DATE}) (?=\d\d?$)", r"\1T", text)  # An hour without minutes needs a T.
    try:
        timestamp: int | None = read_times(
            pl.Series([text]), TimeFormat(zone), source_name=argument_name
        ).item()
    except BadInput:
        load_zone(zone)  # Raises if `zone` is the cause.
        timestamp = None
    if timestamp is None:
        raise BadInput(
            f"{argument_name} is '{value}', which is not a time, or is ambiguous.",
            "Write it as 2024-01-31, 2024-01-31T18:00 or 2024-01-31T18:00+01:00.",
        )
    if not MIN_TIMESTAMP <= timestamp <= MAX_TIMESTAMP:
        raise BadInput(f"{argument_name} is '{value}', which is not in the years 1000 to 9999.")
    return timestamp


def infer_table_format(columns: Sequence[pl.Series], defaults: TimeFormat) -> TimeFormat:
    """Complete `defaults` from a table's date columns, of which the first is its time."""
    order = infer_day_first(columns)
    steps = defaults.steps
    if steps is None and columns:
        steps = not defaults.format and periods.is_step_column(columns[0])
    return replace(defaults, day_first=defaults.day_first if order is None else order, steps=steps)


def infer_input_format(column: pl.Series, defaults: TimeFormat, newest_year: int) -> TimeFormat:
    """Infer the date order and century of an input column, given the year of the newest row."""
    if column.dtype != pl.String or sample_values(column, 100).str.contains(ISO_DATE).all():
        return defaults
    defaults = infer_table_format([column], replace(defaults, steps=bool(defaults.steps)))
    text = column.str.strip_chars()
    parse = periods.parse_period_fields if periods.is_period_column(text) else parse_date_fields
    years = ambiguity.list_short_years(parse(text.unique()))
    if not years or years[-1] <= newest_year + MAX_YEARS_AHEAD:
        return replace(defaults, max_year=DEFAULT_MAX_YEAR)
    if not ambiguity.has_century_wraparound(years):
        raise BadInput(
            f"Column '{column.name}' has two-digit years, and does not show whether"
            f" {years[-1] % 100:02} is {years[-1] - 100} or {years[-1]}.",
            f"Write the years with four digits, or set [columns.{column.name}] use = false.",
        )
    return replace(defaults, max_year=newest_year)


def infer_day_first(columns: Iterable[pl.Series]) -> bool | None:
    """Return whether days precede months, or None if `columns` are ambiguous or disagree."""
    orders = set[bool]()
    for column in (column for column in columns if column.dtype == pl.String):
        if sample_values(column, 100).str.contains(r"^\d\d?[-/.]\d").any():
            orders |= _find_date_orders(sample_values(column)) or _find_date_orders(column)
    return orders.pop() if len(orders) == 1 else None


def is_time_column(text: pl.Series) -> bool:
    """Return whether nearly all values are dates or timestamps, day first or month first."""
    text = sample_values(text)
    if not is_nearly_all(text.str.contains(DATE_START)):
        return False
    fields = parse_date_fields(text)
    version = text.str.contains(r"^(?:\d\.\d+|\d+\.\d)\.\d\d$")
    return any(
        is_nearly_all(assemble_timestamps(fields, order)["wall"].is_not_null() & ~version)
        for order in (True, False)
    )


def _find_date_orders(text: pl.Series) -> set[bool]:
    days = text.str.extract(r"^\d\d?[-/.]\d\d?[-/.]\d+", 0).drop_nulls().unique()
    return set(parse_date_fields(days)["day_first"].drop_nulls().unique())


def _find_midnight_dates(wall: pl.Series, has_dates: bool | None) -> pl.Series | None:
    """Mask the midnights of `wall` if they are dates, or else return None.

    Unless `has_dates` settles it, they are dates if they are too frequent to be instants.
    """
    if has_dates is None:
        values = wall.drop_nulls().to_numpy()
        # An hour is a multiple of 1024 microseconds, and that test is much faster.
        candidates = values[values.astype(np.uint16) & 1023 == 0]
        exact_hours = candidates[candidates // HOUR * HOUR == candidates]
        midnight_count, *hour_counts = np.bincount(exact_hours // HOUR % 24, minlength=24)
        is_majority = midnight_count > 2 * (len(values) - midnight_count)
        has_dates = bool(is_majority or midnight_count > 2 * max(hour_counts) + MIN_MIDNIGHT_EXCESS)
    if has_dates and (is_midnight := (wall % DAY == 0).fill_null(False)).any():
        return is_midnight
    return None


def _parse_strictly(column: pl.Series, time_format: TimeFormat, where: str) -> pl.DataFrame:
    parsed = _parse_column(column, time_format, where)
    fix = f"Correct it, or list it under missing if it means no value. {FORMAT_FIX}"
    if parsed["wall"].null_count() > column.null_count():
        text = column.cast(pl.String)
        if text.str.contains(SERIAL_DATE).all():
            fix = f"It may be a spreadsheet serial date. Save the column as dates. {STEPS_FIX}"
        elif text.str.contains(r"^\d{1,7}$").all():
            fix += f" {STEPS_FIX}"
    _require_parsed(column, parsed["wall"], where, "which is not a time", fix)
    return parsed


def _parse_column(column: pl.Series, time_format: TimeFormat, where: str) -> pl.DataFrame:
    """Return three columns, in microseconds: the `wall` clock (null if invalid), the UTC `offset`
    if there is one, and the `span` of a date or period.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return _split_datetimes(column, span=DAY if column.dtype == pl.Date else 0)
    text = column.cast(pl.String).str.strip_chars()
    if time_format.steps or time_format.format == periods.STEPS_FORMAT:
        if (parsed := periods.parse_steps(text))["wall"].count():
            return parsed
    elif time_format.format and "%q" not in time_format.format:
        parsed = _parse_with_format(text, time_format.format, time_format.max_year)
        if parsed["wall"].count() == text.count():
            return parsed
        is_match = parsed["wall"].is_not_null()
        rest = _parse_without_format(text.set(is_match, None), time_format, where)
        return pl.DataFrame([part.zip_with(is_match, rest[part.name]) for part in parsed])
    head = text.drop_nulls().head(20)
    for pattern in ISO_FORMATS if head.str.contains(ISO_DATE).all() else ():
        if not _parse_with_format(head, pattern)["wall"].has_nulls():
            parsed = _parse_with_format(text, pattern)
            if parsed["wall"].count() == text.count():
                return parsed
    return _parse_without_format(text, time_format, where)


def _split_datetimes(times: pl.Series, *, offset: int | None = None, span: int = 0) -> pl.DataFrame:
    datetimes = times.cast(pl.Datetime("us")) if times.dtype == pl.Date else times
    wall = to_local(datetimes.dt.epoch("us"), get_column_zone(times) or "UTC")
    return pl.DataFrame({"wall": wall}).with_columns(
        offset=pl.lit(offset, pl.Int64), span=pl.lit(span, pl.Int64)
    )


def _parse_with_format(text: pl.Series, pattern: str, max_year: int | None = None) -> pl.DataFrame:
    try:
        times = text.str.to_datetime(
            pattern.replace(".%f", "%.f"), time_unit="us", strict=False, cache=False
        )
    except pl.exceptions.PolarsError as error:
        raise BadInput(f"The time_format '{pattern}' cannot be used.", FORMAT_FIX) from error
    # %Y would parse the 24 of 31/01/24 as the year 24.
    times = _keep_values(times, times.dt.year() >= 100)
    if "%y" in pattern:
        years = pl.DataFrame({"year": times.dt.year()}).with_columns(short_year=True)
        is_late = years["year"] > (max_year or ambiguity.infer_max_year(years.drop_nulls()))
        times = times.dt.offset_by("-100y").zip_with(is_late.fill_null(False), times)
    has_clock = any(f"%{code}" in pattern.replace("%-", "%") for code in "HIklTRXrcs+")
    has_zone = "%s" in pattern or getattr(times.dtype, "time_zone", None) or pattern.endswith("Z")
    parsed = _split_datetimes(times, offset=0 if has_zone else None, span=0 if has_clock else DAY)
    codes = set(re.findall(r"%-?(\w)", pattern))
    if codes and codes <= set("YymbBh"):
        ends = times.dt.offset_by("1y" if codes <= set("Yy") else "1mo")
        return parsed.with_columns(span=(ends - times).dt.total_microseconds())
    return parsed


def _parse_without_format(text: pl.Series, time_format: TimeFormat, where: str) -> pl.DataFrame:
    head = text.drop_nulls().head(20)
    first = cast_float(head.head(1)).sum()
    for per_second in (1, 10**3, 10**6, 10**9):
        low, high = (bound * per_second for bound in EPOCH_SECONDS)
        if low <= first <= high and not is_time_column(head):  # 2024013118 is a date and hour.
            counts = cast_float(text)
            counts = _keep_values(counts, counts.is_between(low, high))
            microseconds = (counts * (SECOND / per_second)).round().cast(pl.Int64)
            return _split_datetimes(microseconds.cast(pl.Datetime("us")), offset=0)
    if periods.is_period_column(text):
        fields = periods.parse_period_fields(text)
        if periods.is_month_and_day_plausible(fields):
            fix = 'Add the year, or set time_format under [rows] to "%b-%y".'
            _raise_invalid(text, where, "which may be a day without a year", fix)
        return periods.assemble_periods(_resolve_century(fields, time_format))
    if (time_format.format or "").startswith("%y"):
        text = text.str.replace(r"^(\d\d)[-/.](\d\d?)[-/.](\d\d?)\b", "$3.$2.$1")
        time_format = replace(time_format, format="%d.%m.%y")
    fields = _resolve_century(parse_date_fields(text), time_format)
    return assemble_timestamps(fields, _resolve_day_first(text, fields, time_format, where))


def _resolve_century(fields: pl.DataFrame, time_format: TimeFormat) -> pl.DataFrame:
    return dates.limit_short_years(fields, time_format.max_year or ambiguity.infer_max_year(fields))


def _resolve_day_first(
    text: pl.Series, fields: pl.DataFrame, time_format: TimeFormat, where: str
) -> bool:
    """Return whether the day comes first, from `format`, the values, `day_first` or convention."""
    pattern = (time_format.format or "").replace("%-", "%")
    if "%d" in pattern and "%m" in pattern and not pattern.startswith(("%Y", "%y")):
        return pattern.index("%d") < pattern.index("%m")
    if ambiguity.is_year_first_plausible(text):
        _raise_invalid(text, where, "in which the year may come first", YEAR_FIRST_FIX)
    orders = fields["day_first"].drop_nulls()
    if len(orders):
        # The majority decides, so that the error names the inconsistent value.
        return orders.sum() * 2 >= len(orders)
    if time_format.day_first is not None:
        return time_format.day_first
    is_ambiguous = fields["is_ambiguous"] & ~text.str.contains(r"^\d+\.")  # 1.2.2024 is day first.
    if is_ambiguous.any():
        cause = "and no row shows whether the day or the month comes first"
        _raise_invalid(_keep_values(text, is_ambiguous), where, cause, FORMAT_FIX)
    return True


def _parse_hours(hours: pl.Series, where: str) -> pl.DataFrame:
    """Return each time of day as `clock`, with its UTC `offset` if there is one."""
    if hours.dtype == pl.Duration:
        clock = hours.dt.total_microseconds().to_frame("clock")
        return clock.with_columns(offset=pl.lit(None, pl.Int64))
    # A workbook stores a time of day as a timestamp in 1899.
    text = (drop_zone(hours).dt.time() if hours.dtype == pl.Datetime else hours).cast(pl.String)
    clock = dates.parse_time_of_day(text.str.replace(r"^(\d+)\.0$", "$1"))
    fix = "Write an integer hour from 0 to 24, or a time such as 18:30."
    _require_parsed(hours, clock["clock"], where, "which is not a time of day", fix)
    return clock


def _keep_values(column: pl.Series, mask: pl.Series) -> pl.Series:
    """Return `column` with null wherever `mask` is not true."""
    return column.set(~mask.fill_null(False), None)


def _to_utc(wall: pl.Series, offset: pl.Series, zone: str) -> pl.Series:
    utc = to_utc(wall, zone)
    return (wall - offset).fill_null(utc) if offset.count() else utc


def _require_parsed(column: pl.Series, parsed: pl.Series, where: str, cause: str, fix: str) -> None:
    if parsed.null_count() > column.null_count():
        is_invalid = parsed.is_null() & ~column.cast(pl.String).str.strip_chars().is_in(["", "NaN"])
        if is_invalid.any():
            _raise_invalid(_keep_values(column, is_invalid), where, cause, fix)


def _raise_invalid(column: pl.Series, where: str, cause: str, fix: str) -> NoReturn:
    """Raise `BadInput` for the first non-null value of `column`."""
    row = column.is_not_null().arg_true()[0]
    raise BadInput(
        f"Column '{column.name}' of {where} has '{column[row]}' in row {row + 1}, {cause}.", fix
    )
