"""Infer the frequency of rows and events, and choose window lengths from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from knownby.arrays import Times
from knownby.data.columns import TIME
from knownby.durations import DAY, HOUR, MINUTE, MONTH, WEEK, count_months
from knownby.io.calendar import EVERY_DAY, to_months, to_wall_clock
from knownby.io.dtypes import to_floats

YEAR = 52 * WEEK
WINDOWS = (10 * MINUTE, HOUR, 6 * HOUR, *(n * DAY for n in (1, 3, 7, 14, 30, 90, 180)), YEAR)
MIN_REGULAR_FRACTION = 0.6  # Of gaps equal to the median. It allows for weekends and missing rows.
MIN_SEASON_COUNTS = frozendict({DAY: 7, WEEK: 5, YEAR: 2.5})
MAX_MONTH_DEVIATION = 5 * DAY  # It allows for dates such as the last business day of a month.
MIN_BUSINESS_DAY_RATIO = 0.1  # Of a weekday's events to those of the most frequent weekday.
SAMPLE_SIZE = 200_000
PILOT_SIZE = 1000  # Enough rows to rule out a strong correlation.
MAX_CYCLIC_VALUES = 60  # A column with no more values may be a minute, a week or a code.
PROXY_CORRELATION, COUNTER_CORRELATION = 0.999, 0.8
MAX_COUNTER_REVERSAL_RATIO = 0.05


@dataclass(frozen=True)
class Frequency:
    """The median `step` between one key's events and the total `length`, in microseconds.

    A step of days or months is in calendar time. A daily one skips the zeros of `weekmask`.
    """

    step: int
    is_regular: bool
    length: int
    weekmask: str = EVERY_DAY

    @property
    def mean_step(self) -> int:
        """The unit of lags. For five business days, it is a fifth of a week."""
        return self.step * 7 // self.weekmask.count("1")

    @property
    def year(self) -> int:
        """12 months for a step in months, and otherwise 52 weeks, which keep the weekday."""
        return 12 * MONTH if count_months(self.step) else YEAR

    def has_cycle(self, cycle: int) -> bool:
        """Return whether `cycle` is a multiple of `step`, and the events cover it once."""
        covers = self.step < cycle <= self.length + self.step
        return self.is_regular and covers and cycle % self.step == 0

    def list_seasons(self) -> list[int]:
        """Return the calendar cycles that are multiples of `step` and repeat often enough."""
        seasons = [s for s, count in MIN_SEASON_COUNTS.items() if self.length >= count * s]
        return list(filter(self.has_cycle, [self.year] if self.step >= WEEK else seasons))

    def round_up(self, duration: int, cycle: int) -> int:
        """Return the smallest lag that is a multiple of `cycle` and lasts at least `duration`."""
        if self.weekmask != EVERY_DAY:
            weeks, days = divmod(-(-duration // DAY), 7)
            duration = weeks * WEEK + min(days * self.mean_step, WEEK)
        return -(-duration // cycle) * cycle


def infer_frequency(events: pl.DataFrame, by: Sequence[str], zone: str = "UTC") -> Frequency:
    """Infer the frequency within the keys `by`. A repeated timestamp is an irregular gap."""
    if events.is_empty():
        return Frequency(DAY, False, 0)
    sample = _sample_keys(events.select(*by, TIME), by).sort(*by, TIME)
    same_key = pl.all_horizontal(True, *(pl.col(name) == pl.col(name).shift() for name in by))
    has_gap = sample.with_columns(same_key.fill_null(False).alias(TIME))[TIME].to_numpy()[1:]
    times, length = sample[TIME].to_numpy(), int(np.ptp(events[TIME].to_numpy()))
    frequency = _summarize_gaps(np.diff(times)[has_gap], length)
    if frequency.step < DAY - HOUR or not has_gap.any():
        return frequency
    wall = to_wall_clock(times, zone)
    gaps = np.diff(wall)[has_gap]
    frequency = _summarize_gaps(gaps, length)
    if months := _infer_months(gaps, np.diff(to_months(wall // DAY))[has_gap], frequency.step):
        return Frequency(months * MONTH, True, length)
    if frequency.is_regular and frequency.step == DAY and length >= 4 * WEEK:
        counts = np.bincount((wall // DAY + 3) % 7, minlength=7)
        is_open = counts >= MIN_BUSINESS_DAY_RATIO * counts.max()
        return replace(frequency, weekmask="".join(map(str, is_open.astype(int))))
    return frequency


def _infer_months(gaps: Times, month_gaps: Times, step: int) -> int:
    """Return the months between events, or 0 if the fixed `step` explains as many of the `gaps`."""
    months = round(step / MONTH)
    is_monthly = (month_gaps == months) & (np.abs(gaps - months * MONTH) <= MAX_MONTH_DEVIATION)
    fraction, fixed_fraction = is_monthly.mean(), np.mean(gaps == step)
    is_better = fraction > fixed_fraction or (fraction == fixed_fraction and step % WEEK != 0)
    return months if fraction >= MIN_REGULAR_FRACTION and is_better else 0


def infer_step(times: Times) -> int:
    """Return the step between the distinct values of sorted `times`, or 0 if they are irregular."""
    gaps = np.diff(times)
    frequency = _summarize_gaps(gaps[gaps > 0], 0)
    return frequency.step if frequency.is_regular else 0


def _summarize_gaps(gaps: Times, length: int) -> Frequency:
    if not gaps.any():
        return Frequency(max(length, DAY), False, length)
    step = int(np.quantile(gaps[gaps > 0], 0.5, method="lower"))
    return Frequency(step, bool(np.mean(gaps == step) >= MIN_REGULAR_FRACTION), length)


def _sample_keys(events: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Reduce a large table to the newest events of a subset of its keys."""
    events = events.tail(25 * SAMPLE_SIZE)
    if by and events.height > SAMPLE_SIZE:
        keys = events[by[0]].unique().sort().gather_every(events.height // SAMPLE_SIZE)
        events = events.filter(pl.col(by[0]).is_in(keys.implode()))
    return events.tail(4 * SAMPLE_SIZE)


def choose_windows(
    shortest: float, longest: float, count: int = len(WINDOWS), *, delay: int = 0
) -> list[int]:
    """Return up to `count` evenly spaced WINDOWS from `shortest` to `longest`, ascending.

    Each is longer than `delay`, the age at which an event becomes known, or it would be empty.
    """
    usable = [window for window in WINDOWS if window > delay] or [(delay // YEAR + 1) * YEAR]
    windows = [window for window in usable if shortest <= window <= longest]
    if not windows:
        return [max((window for window in usable if window <= longest), default=usable[0])]
    indices = np.linspace(len(windows) - 1, 0, count).round().astype(int)
    return [windows[index] for index in np.unique(indices)]


def is_time_proxy(events: pl.DataFrame, column: str) -> bool:
    """Return whether `column` has many numeric values and is nearly monotonic in time."""
    for size in (PILOT_SIZE, SAMPLE_SIZE):
        step = 1 + events.height // size
        values = to_floats(events[column].gather_every(step)).alias("value")
        sample = pl.DataFrame([events[TIME].gather_every(step), values]).drop_nulls()
        ranks = [series.rank().to_numpy() for series in sample]
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = (
                np.corrcoef(np.array(ranks))[0, 1] if sample.height > MAX_CYCLIC_VALUES else np.nan
            )
        if abs(correlation) < COUNTER_CORRELATION / 2:
            return False
    if sample["value"].n_unique() <= MAX_CYCLIC_VALUES:
        return False
    # A trending measurement often reverses direction, and a counter almost never does.
    medians = sample.group_by(TIME).median().sort(TIME)["value"].to_numpy()
    signs = np.sign(np.diff(medians)) * np.sign(correlation)
    is_counter = (signs < 0).sum() <= MAX_COUNTER_REVERSAL_RATIO * (signs > 0).sum()
    return bool(abs(correlation) > (COUNTER_CORRELATION if is_counter else PROXY_CORRELATION))
