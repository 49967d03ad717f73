"""The `stuck` check: runs of equal values that are much longer than in training."""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.checks.column_values import ColumnValues, RowContext
from knownby.checks.verdicts import MIN_ROWS, PASS, SKIP, Verdict, format_value
from knownby.data.frequency import infer_step
from knownby.durations import DAY

type Fractions = dict[float | str, float]

RARE_FRACTION = 0.01  # A run length is rare if at most this fraction of such windows is constant.
MIN_RUN_RATIO = 5  # A stuck run is at least this many times the mean run in training.
MIN_DURATION = 0.75 * DAY  # Valid columns are often constant overnight, or for a work shift.
MAX_EVENT_PERIODS = 4  # For which a flag may be constant on all rows.
CACHE_FIX = "Check for a stopped feed or a stale cache."


@dataclass(frozen=True)
class ArrivalRate:
    start: int
    end: int
    step: int  # Microseconds between timestamps, or 0 if they are irregular.
    rate: float  # Rows per microsecond.

    @classmethod
    def fit(cls, times: Times | None) -> Self | None:
        if times is None or times[-1] <= times[0]:
            return None
        start, end, step = int(times[0]), int(times[-1]), infer_step(times)
        return cls(start, end, step, len(times) / (end - start + step))

    def estimate_row_count(self, times: Times) -> float:
        """Return the expected number of training rows in a period as long as `times` spans."""
        return (int(times.max()) - int(times.min()) + self.step) * self.rate


@dataclass(frozen=True)
class RunLengths:
    """Run lengths in rows, and the `fraction` of all rows that these runs cover."""

    mean: float
    rare: int  # The shortest length that is rare: see `RARE_FRACTION`.
    longest: int
    fraction: float

    @classmethod
    def fit(cls, lengths: Ints, covered_count: int, row_count: int) -> Self:
        """Summarize runs. `lengths` omits runs of one row, which `covered_count` includes."""
        run_counts = np.bincount(lengths, minlength=2)
        run_counts[1] = covered_count - lengths.sum()
        # The first reverse sum counts runs of at least n rows; the second, constant windows of n.
        window_counts = run_counts[::-1].cumsum().cumsum()[::-1]
        rare, longest = int((window_counts > RARE_FRACTION * row_count).sum()), len(run_counts) - 1
        if RARE_FRACTION * row_count < rare:  # Too few disjoint windows to estimate the quantile.
            rare = 2 * longest
        return cls(covered_count / int(run_counts.sum()), rare, longest, covered_count / row_count)


@dataclass(frozen=True)
class RunProfile:
    idle_value: float | str  # The value with the longest run, such as 0 for rainfall.
    idle_runs: RunLengths
    other_runs: RunLengths
    mean: float  # The mean length of all runs.
    change_fraction: float | None  # Of rows that differ from their entity's previous row.

    @classmethod
    def fit(cls, column: ColumnValues, context: RowContext) -> Self | None:
        values, run_count = column.values, 1 + int(np.count_nonzero(column.changes))
        if run_count < MIN_ROWS:
            return None
        # List only runs of two or more rows, since most columns have few.
        edges = np.flatnonzero(np.diff(np.concat([[True], column.changes, [True]])))
        starts, lengths = edges[::2], edges[1::2] - edges[::2] + 1
        idle_index = int(starts[lengths.argmax()]) if len(starts) else 0
        is_idle = values[starts] == values[idle_index]
        idle_count = int(np.count_nonzero(values == values[idle_index]))
        changes = _find_entity_changes(column, context)
        return cls(
            idle_value=column.get_value(idle_index),
            idle_runs=RunLengths.fit(lengths[is_idle], idle_count, len(values)),
            other_runs=RunLengths.fit(lengths[~is_idle], len(values) - idle_count, len(values)),
            mean=len(values) / run_count,
            change_fraction=float(changes.mean()) if len(changes) >= MIN_ROWS else None,
        )

    def check_stuck(
        self,
        column: ColumnValues,
        context: RowContext,
        arrivals: ArrivalRate | None,
        fractions: Fractions,
        *,
        is_seasonal: bool,
    ) -> Verdict:
        """Test the last run's length, then the mean run length, against training.

        `fractions` holds the training frequency of each value of a discrete column.
        `is_seasonal` says that seasonality could keep the column constant.
        """
        if (count := len(column.values)) < MIN_ROWS:
            return SKIP
        if verdict := self._check_entities(column, context):
            return verdict
        change_count = int(np.count_nonzero(column.changes))
        mean_length = count / (change_count + 1)
        if mean_length < MIN_ROWS / 2 and column.changes[1 - MIN_ROWS :].any():
            return PASS
        tail_count = 1 + int(column.changes[::-1].argmax()) if change_count else count
        value, is_flag = column.get_value(count - 1), len(fractions) == 2
        runs = self.idle_runs if value == self.idle_value else self.other_runs

        # Cap both lengths, since a burst of rows, or many rows of one entity, is not a long time.
        tail_length, times = float(tail_count), None
        if arrivals and context.timestamps is not None:
            times = context.timestamps[column.is_present]
            tail_length = min(tail_length, arrivals.estimate_row_count(times[-tail_count:]))
            mean_length *= min(1, arrivals.estimate_row_count(times) / count)
        is_static = self.change_fraction is not None and self.change_fraction < 0.5
        if is_static and context.entity_hashes is not None:
            entity_count = len(np.unique(context.entity_hashes[column.is_present][-tail_count:]))
            tail_length, mean_length = (min(n, entity_count) for n in (tail_length, mean_length))

        min_length = MIN_RUN_RATIO * self.mean
        if tail_length < max(MIN_ROWS, 2 * runs.longest, min_length):
            values = column.strings if isinstance(self.idle_value, str) else column.values
            if (values == self.idle_value).sum() > count / 2:
                value, runs = self.idle_value, self.idle_runs
            is_brief = times is not None and np.ptp(times) < MIN_DURATION
            # An idle run no longer than in training is a known state, such as a closed store.
            # Flags are exempt, because run length is the only evidence that they give.
            known_length = runs.longest + 1 if runs is self.idle_runs and not is_flag else 0
            if is_brief or mean_length < max(MIN_ROWS / 2, runs.rare, known_length, min_length):
                return PASS
            tail_count = 0 if change_count else count

        if change_count > 1 and times is not None and _is_daily(times[1:][column.changes]):
            symptom = "changes only once a day"
        elif tail_count:
            rows = "every row" if tail_count == count else f"its last {tail_count:,} rows"
            symptom = f"is {format_value(value)} on {rows}"
        else:
            symptom = f"changes only about every {count / (change_count + 1):,.0f} rows"
        message = f"{column.name} {symptom}; the mean run in training was {self.mean:,.3g} rows."
        # The idle value of a rare event, such as snowfall, has long runs between occurrences.
        is_bursty = runs.fraction >= 0.25 and runs.longest > 3 * runs.mean and not is_flag
        if is_seasonal or (runs is self.idle_runs and (runs.fraction >= 0.8 or is_bursty)):
            return "warn", f"{message} This may be an idle period. If not: {CACHE_FIX.lower()}"
        if tail_count and fractions.get(value) and _is_filtered(fractions, value, times, arrivals):
            return "warn", f"{message} Unless the rows were filtered by it, check its feed."
        if is_flag and value in fractions and _is_common_event(times, tail_count, arrivals):
            return "warn", f"{message} This may be an event for all rows. If not, check its feed."
        if tail_count and value == 0 and not is_flag:
            return "fail", f"{message} Missing values may be filled with 0. Repair the feed."
        return "fail", f"{message} {CACHE_FIX}"

    def _check_entities(self, column: ColumnValues, context: RowContext) -> Verdict:
        """Report a column that varies between entities but no longer within them."""
        if (
            self.change_fraction is None
            or self.change_fraction < 0.9
            or column.changes.mean() < 0.5
        ):
            return None
        changes = _find_entity_changes(column, context)
        if len(changes) < MIN_ROWS or changes.mean() > 0.1:
            return None
        return "fail", (
            f"{column.name} repeats the entity's previous value on {1 - changes.mean():.0%} of "
            f"rows, against {1 - self.change_fraction:.0%} in training. {CACHE_FIX}"
        )


def _is_filtered(
    fractions: Fractions, value: float | str, times: Times | None, arrivals: ArrivalRate | None
) -> bool:
    """Return whether rows may be filtered by `value`. That lowers the arrival rate."""
    if times is None or arrivals is None:
        return len(fractions) > 2
    # The geometric mean of the filtered and unfiltered rates, with a margin for bursts.
    max_ratio = max(sqrt(fractions[value]), 4 * fractions[value])
    max_ratio = min(max_ratio, 0.95) if arrivals.step else max_ratio
    return len(times) < arrivals.estimate_row_count(times) * max_ratio


def _is_common_event(times: Times | None, tail_count: int, arrivals: ArrivalRate | None) -> bool:
    """Return whether the last run covers only a few periods of a table with daily or longer ones.

    The rows of one period are no independent observations: a promotion sets a flag on all of them.
    """
    if times is None or not tail_count or not arrivals or arrivals.step < DAY:
        return False
    return int(np.ptp(times[-tail_count:])) < MAX_EVENT_PERIODS * arrivals.step


def _is_daily(change_times: Times) -> bool:
    return bool(abs(np.median(np.diff(change_times)) - DAY) < DAY / 4)


def _find_entity_changes(column: ColumnValues, context: RowContext) -> Mask:
    """Return, for each pair of an entity's consecutive values, whether they differ."""
    if context.consecutive_rows is None:
        return np.empty(0, dtype=np.bool_)
    values = np.full(len(column.is_present), np.nan)
    values[column.is_present] = column.values
    steps: Floats = values[context.consecutive_rows[1]] - values[context.consecutive_rows[0]]
    return np.asarray(steps[~np.isnan(steps)] != 0)
