"""An unparsed table with its time format, and its name for error messages."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Mask, Times
from knownby.durations import DAY, to_microseconds
from knownby.errors import BadInput
from knownby.io.calendar import shift_times
from knownby.io.dates import PLACEHOLDER_DATES
from knownby.io.periods import combine_time_columns, is_step_column
from knownby.io.timestamps import TimeFormat, read_times, read_times_and_arrivals
from knownby.spec.schema import ArrivalSpec

# Warehouses write 9999-12-31, or a day near it, where something has not happened yet.
OPEN_ENDED = to_microseconds(datetime(9000, 1, 1, tzinfo=UTC))
MIN_PLACEHOLDER_DISTANCE = 2 * 366 * DAY


@dataclass(frozen=True)
class RawTable:
    frame: pl.DataFrame
    name: str
    time_format: TimeFormat

    def read_times(self, columns: tuple[str, ...]) -> Times:
        """Parse the time that `columns` hold together. Every row must have one."""
        column, hours, time_format = self._get_time_columns(columns)
        times = read_times(column, time_format, source_name=self.name, hours=hours)
        return self._require_valid_times(times)

    def read_times_and_arrivals(self, columns: tuple[str, ...]) -> tuple[Times, Times]:
        """Return each row's time and the end of its period: one array twice if all are instants."""
        column, hours, time_format = self._get_time_columns(columns)
        starts, ends = read_times_and_arrivals(
            column, time_format, source_name=self.name, hours=hours
        )
        times = self._require_valid_times(starts)
        return times, times if ends is starts else ends.to_numpy()

    def read_timestamps(
        self, column: str, *, arrival: bool = False, empty: int = clock.NEVER
    ) -> Times:
        """Read `column`, with `empty` for nulls and placeholders, and NEVER from the year 9000."""
        unparsed, time_format = self.frame[column], self.time_format
        if not unparsed.count():
            return np.full(len(unparsed), empty)
        if arrival:
            starts, times = read_times_and_arrivals(unparsed, time_format, source_name=self.name)
        else:
            starts = times = read_times(unparsed, time_format, source_name=self.name)
        values = starts.fill_null(clock.NEVER).to_numpy()
        is_empty = starts.is_null().to_numpy() | _find_placeholders(values)
        values = np.where(values >= OPEN_ENDED, clock.NEVER, times.fill_null(0).to_numpy())
        values[is_empty] = empty
        return values

    def read_arrivals(self, spec: ArrivalSpec, time: Times) -> Times:
        if spec.known_at is None:
            return shift_times(time, spec.delay, self.time_format.zone) if spec.delay else time
        return self.read_timestamps(spec.known_at, arrival=True)

    def require_non_null(self, column: pl.Series, role: str) -> None:
        if column.has_nulls():
            raise BadInput(
                f"{self.name}: column '{column.name}' has no {role} in {column.null_count():,}"
                f" rows, first in row {column.is_null().arg_true()[0] + 1}.",
                f"Fill in those {role}s or remove the rows.",
            )

    def _get_time_columns(
        self, columns: tuple[str, ...]
    ) -> tuple[pl.Series, pl.Series | None, TimeFormat]:
        column, hours = combine_time_columns([self.frame[name] for name in columns], self.name)
        time_format = self.time_format
        if hours is not None:  # Small integers beside a second column may be two-digit years.
            time_format = replace(time_format, steps=False)
        elif time_format.steps is None and not time_format.format:
            time_format = replace(time_format, steps=is_step_column(column))
        return column, hours, time_format

    def _require_valid_times(self, column: pl.Series) -> Times:
        self.require_non_null(column, "time")
        times = column.to_numpy()
        is_placeholder = _find_placeholders(times) | (times >= OPEN_ENDED)
        # Alone, 1970-01-01 is a valid time: it is step 0.
        if is_placeholder.any() and np.abs(times).max() > DAY:
            row = int(is_placeholder.argmax())
            raise BadInput(
                f"{self.name}: column '{column.name}' has the placeholder date"
                f" '{self.frame[column.name][row]}' in row {row + 1}, and placeholders in"
                f" {is_placeholder.sum():,} rows in all.",
                "Fill in those times or remove the rows.",
            )
        return times


def _find_placeholders(times: Times) -> Mask:
    """Mask the times on one of PLACEHOLDER_DATES, in any zone, that are far from all others."""
    is_placeholder = np.zeros(len(times), bool)
    if times.min(initial=clock.NEVER) >= max(PLACEHOLDER_DATES) + DAY:
        return is_placeholder
    masks = {date: np.abs(times - date) < DAY for date in PLACEHOLDER_DATES}
    masks = {date: mask for date, mask in masks.items() if mask.any()}
    if not masks:
        return is_placeholder
    others = np.unique(times[~np.any(list(masks.values()), axis=0) & (times < OPEN_ENDED)])
    median_gap = np.median(np.diff(others)) if len(others) > 2 else 0
    for date, mask in masks.items():
        distance = np.abs(others - date).min(initial=clock.NEVER)
        if distance > max(MIN_PLACEHOLDER_DISTANCE, 2 * median_gap):
            is_placeholder |= mask
    return is_placeholder
