"""The point-in-time rules. Times are microseconds since 1970 in UTC.

1. An event is usable once it has occurred and is known: `is_known_by`, `compute_visible_time`.
2. A row is predicted at its time minus `ahead`, and sees no label of that time: `compute_cutoff`,
   `compute_arrival`, `refuse_early_rows`.
3. A label that has not arrived is pending: its arrival is `NEVER`, or in the future.
4. A known label may be immature: `find_mature_rows`, `compute_arrival_weights`.
5. A correction is a new event, and the old one is visible until it arrives.
6. Folds move forward and never divide a timestamp: `find_split_time`, `make_forward_folds`.
7. The test period is sealed: `Split`.
8. The wall clock is read once, at the entry point: `get_wall_clock`.
"""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

lazy import numpy as np

from knownby.arrays import Floats, Ints, Mask, Times
from knownby.durations import (
    DAY,
    HOUR,
    count_months,
    format_duration,
    format_timestamp,
    is_elapsed,
    to_microseconds,
)
from knownby.errors import BadInput
lazy from knownby.io.calendar import (
    find_day_starts,
    from_wall_clock,
    shift_time,
    shift_times,
    to_wall_clock,
)

NEVER = 2**62  # An arrival time that is never reached. Adding a duration does not overflow.
INSTANT = 1
MAX_CALENDAR_DEVIATION = 5 * DAY
"""A bound on the difference between a duration in calendar time and its mean length."""
MIN_PENDING_MARGIN, MAX_PENDING_MARGIN = 0.005, 0.05  # Excess pending fraction of a mature period.


def get_wall_clock() -> int:
    return to_microseconds(datetime.now(UTC))


def is_known_by[T: (int, Times)](known_at: Times, timestamp: T) -> Mask:
    return known_at <= timestamp


def compute_cutoff[T: (int, Times)](time: T, ahead: int, zone: str = "UTC") -> T:
    """Return the timestamp at which a row of `time` is predicted.

    Where several days map to the end of a shorter month, all but the last take the start of that
    day, so that a later row has no earlier cutoff.
    """
    if is_elapsed(ahead, zone):
        return time - ahead
    if not isinstance(time, np.ndarray):
        return int(compute_cutoff(np.array([time]), ahead, zone)[0])
    cutoffs = shift_times(time, -ahead, zone)
    if not count_months(ahead):
        return cutoffs
    following = shift_times(shift_times(time, DAY, zone), -ahead, zone)
    day_starts = find_day_starts(cutoffs, zone)
    return np.where(find_day_starts(following, zone) == day_starts, day_starts, cutoffs)


def compute_due_until(as_of: int, ahead: int, zone: str) -> int:
    """Return the newest row time whose cutoff is no later than `as_of`."""
    if is_elapsed(ahead, zone) or as_of >= NEVER:
        return as_of + ahead
    times = range(as_of + ahead - MAX_CALENDAR_DEVIATION, as_of + ahead + MAX_CALENDAR_DEVIATION)
    return times[bisect_right(times, as_of, key=lambda time: compute_cutoff(time, ahead, zone)) - 1]


def compute_arrival(time: Times, stated: Times) -> Times:
    """Return the `stated` arrival of a label or late value, but after the row's `time`."""
    return np.maximum(stated, time + INSTANT)


def compute_visible_time(time: Times, known_at: Times) -> Times:
    """Return the time from which an event has both occurred and become known."""
    return np.maximum(time, known_at)


def refuse_early_rows(time: Times, ahead: int, as_of: int, zone: str = "UTC") -> None:
    """Raise if a row's cutoff is after `as_of`, since its history would be incomplete."""
    early = time[compute_cutoff(time, ahead, zone) > as_of]
    if len(early):
        last = int(early.max())
        needed = -((as_of - last) // HOUR) * HOUR
        raise BadInput(
            f"{len(early):,} rows, up to {format_timestamp(last)}, cannot be predicted as of"
            f" {format_timestamp(as_of)}: ahead is {format_duration(ahead) if ahead else 0}.",
            f'Score them when they are due, or set ahead = "{format_duration(needed)}" under [rows]'
            " and train again.",
        )


def generate_cutoffs(start: int, end: int, every: int, zone: str) -> Times:
    """Return a panel's timestamps from `start` through `end`.

    Steps of days or months keep the local time. At a DST transition, an ambiguous time is its
    first occurrence, and a nonexistent time moves forward by the gap.
    """
    if is_elapsed(every, zone):
        return np.arange(start, end + INSTANT, every)
    offsets = np.arange((end - start) // every + 2) * every
    if count_months(every):
        times = np.array([shift_time(start, offset, zone) for offset in offsets.tolist()], np.int64)
    else:
        times = from_wall_clock(to_wall_clock(np.array([start]), zone) + offsets, zone)
    return np.unique(times[times <= end])


def compute_horizon_end(time: Times, within: int, zone: str) -> Times:
    """Return the end of the label horizon `(time, time + within]`."""
    return shift_times(time, within, zone)


def compute_reported_time(time: Times, delay: int, zone: str) -> Times:
    """Return when all events up to `time` have arrived, if each takes `delay`."""
    reported = shift_times(time, delay, zone)
    if not count_months(delay):
        return reported
    # The previous day may map to the same last day of a shorter month.
    return np.maximum(reported, shift_times(find_day_starts(time, zone) - INSTANT, delay, zone))


def compute_complete_until(
    as_of: int, delay: int, newest: int | None, max_age: int | None, zone: str = "UTC"
) -> int:
    """Return the time up to which a source is complete. A stale one ends at `newest`."""
    reported = shift_time(as_of, -delay, zone)
    if max_age is not None and (newest is None or as_of > shift_time(newest, max_age, zone)):
        return -NEVER if newest is None else min(newest, reported)
    return reported


def find_mature_rows(time: Times, known: Mask, outcome: Ints) -> Mask:
    """Mask the known labels of the nearly complete period, for rows in time order.

    Fast outcomes arrive first, so the newest known labels are biased. The period ends where the
    pending fraction exceeds that of the oldest rows by a margin relative to the rarest outcome.
    """
    if known.all() or not known.any():
        return known
    fractions = np.bincount(outcome[known]) / known.sum()
    margin = np.clip(fractions[fractions > 0].min() / 5, MIN_PENDING_MARGIN, MAX_PENDING_MARGIN)
    unlabelled = 1 - known[: len(known) // 4 + 1].mean()
    excess = np.cumsum(
        ~known - (unlabelled + margin + 2 * np.sqrt(unlabelled * (1 - unlabelled) / len(known)))
    )
    last = np.flatnonzero(np.diff(time, append=NEVER))
    return known & (time <= int(time[last[excess[last].argmin()]]))


def compute_arrival_weights(age: Times, delay: Times, outcome: Ints, mature: Mask) -> Floats:
    """Return weights for known labels that correct the bias towards fast outcomes.

    The `mature` rows give the fraction of each outcome that has arrived by any `age`. An immature
    row is weighted down to the slowest outcome's fraction, which is 0 until that can arrive.
    """
    weights = np.ones(len(age))
    immature = ~mature
    if not immature.any() or not mature.any():
        return weights
    arrived = np.ones((outcome.max() + 1, immature.sum()))
    for code in np.unique(outcome[mature]):
        delays = np.sort(delay[mature & (outcome == code)])
        arrived[code] = np.searchsorted(delays, age[immature], side="right") / len(delays)
    own_fraction = arrived[outcome[immature], np.arange(immature.sum())]
    weights[immature] = arrived.min(axis=0) / np.maximum(own_fraction, 1e-12)
    return weights


@dataclass(frozen=True)
class Fold:
    """The rows in `[start, end)`, scored by a model trained on data before `start`."""

    start: int
    end: int

    def is_scored(self, time: Times) -> Mask:
        return (self.start <= time) & (time < self.end)

    def is_trainable(self, time: Times, known_at: Times, *, ahead: int = 0, gap: int = 0) -> Mask:
        end = compute_cutoff(self.start, gap)
        return (time < end) & is_known_by(known_at, compute_cutoff(self.start, ahead))


def find_split_time(time: Times, fraction: float) -> int:
    """Return the time at which the last `fraction` of the sorted `time` begins."""
    return int(time[min(int(round((1 - fraction) * len(time), 6)), len(time) - 1)])


def make_forward_folds(time: Times, count: int) -> tuple[Fold, ...]:
    """Return up to `count` folds of similar size over the later half of the sorted `time`."""
    starts = {find_split_time(time, 0.5 * (count - n) / count) for n in range(count)}
    starts.discard(int(time[0]))
    return tuple(Fold(*span) for span in pairwise([*sorted(starts), int(time[-1]) + INSTANT]))


@dataclass(frozen=True)
class Split:
    """The boundaries of consecutive periods: folds, `valid`, `calibration`, `policy` and test.

    Data after `end` are inaccessible until the test is opened.
    """

    end: int
    sealed: bool
    valid: Fold | None = None
    calibration: Fold | None = None
    policy: Fold | None = None

    @property
    def test(self) -> Fold:
        return Fold(self.end, NEVER)

    @property
    def fit_end(self) -> int:
        """The end of the base model's training rows."""
        holdout = self.calibration or self.policy
        return holdout.start if holdout else self.end

    @property
    def folds_end(self) -> int:
        return self.valid.start if self.valid else self.fit_end
