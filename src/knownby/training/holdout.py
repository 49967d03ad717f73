"""Pin the start of the sealed test, and the segments before it."""

from dataclasses import replace

import numpy as np

from knownby import clock
from knownby.arrays import Times
from knownby.data.dataset import Dataset
from knownby.data.duration_units import refuse_minutes_on_months
from knownby.durations import format_timestamp, is_duration, parse_duration
from knownby.errors import BadInput, Refused
from knownby.io.calendar import shift_time
from knownby.io.timestamps import parse_timestamp
from knownby.store.events import FinalEvent, Holdout, SplitEvent
from knownby.store.transaction import Store


def resolve_holdout(
    store: Store, data: Dataset, *, pin: bool = False, resplit: bool = False
) -> Holdout:
    """Return the recorded holdout, or else a new one, which `pin` records."""
    refuse_minutes_on_months(data)
    test, event = data.spec.split.test, store.find_last(SplitEvent)
    pinned = event.holdout if event else None
    if pinned and not resplit:
        if pinned.test != test:
            raise Refused(
                f"[split] test is now {test}, but the test was pinned with {pinned.test}.",
                "Restore it, or start a new round with `knownby run --resplit`.",
            )
        if pinned.sealed:
            return pinned
    time = data.time
    if not len(time):
        raise BadInput(f"There are no rows by {format_timestamp(data.as_of)}.", "Check --as-of.")
    start = get_end(data) if test == 0 else _find_start(test, time, len(time), data, "test")
    if test != 0 and not time[0] < start <= time[-1]:
        raise BadInput(
            f"[split] test = {test} leaves no rows {'before' if start <= time[0] else 'in'} the"
            f" test: the {len(time):,} rows run {_format_range(time)}.",
            "Add rows of other times, or change test.",
        )
    holdout = Holdout(pinned.round if pinned else 1, test, start, int(time[-1]), len(time))
    if pinned and (not resplit or holdout == pinned):
        return holdout
    holdout = replace(holdout, round=holdout.round + bool(pinned))
    if pin:
        store.append(SplitEvent(holdout, as_of=data.as_of))
    return holdout


def get_end(data: Dataset) -> int:
    """Return the exclusive end of a period that includes every row of `data`."""
    return data.due_until + clock.INSTANT


def find_final(store: Store, holdout: Holdout) -> FinalEvent | None:
    """Return the newest result of this test. A new round over the same rows has no new test."""
    for event in reversed(store.list_events(FinalEvent)):
        same_round = event.round == holdout.round and event.sealed == holdout.sealed
        if same_round or (holdout.sealed and event.sealed and event.last >= holdout.last):
            return event
    return None


def filter_visible(store: Store, data: Dataset) -> Dataset:
    """Return all of `data` once the test is open, and until then what was known at its start."""
    holdout = resolve_holdout(store, data)
    return data if find_final(store, holdout) else data.filter_before(holdout.start)


def make_split(data: Dataset, holdout: Holdout | None, mature_times: Times) -> clock.Split:
    """Count `policy`, `calibration` and `valid` back from the newest mature row."""
    if holdout is None:
        return clock.Split(get_end(data), sealed=False)
    end, segments = holdout.start, {}
    for name in ("policy", "calibration", "valid"):
        if period := getattr(data.spec.split, name):
            time = mature_times[mature_times < end]
            start = _find_start(period, time, holdout.rows, data, name)
            if not time[0] < start <= time[-1]:
                raise BadInput(
                    f"[split] {name} = {period} does not fit among the labelled rows"
                    f" {_format_range(time)}.",
                    "The order is valid, calibration, policy, test. Shorten or move it.",
                )
            segments[name], end = clock.Fold(start, end), start
    return clock.Split(holdout.start, holdout.sealed, **segments)


def _find_start(period: float | str, time: Times, row_count: int, data: Dataset, key: str) -> int:
    """Return where the last `period` of `time` begins. A fraction is one of `row_count`."""
    if not isinstance(period, str):
        return clock.find_split_time(time, min(period * row_count / len(time), 1))
    if is_duration(period):
        start = shift_time(int(time[-1]), -parse_duration(period), data.zone)
        index = int(np.searchsorted(time, start, side="right"))
        return int(time[min(index, len(time) - 1)])
    return parse_timestamp(period, data.spec.rows.timezone, argument_name=f"[split] {key}")


def _format_range(time: Times) -> str:
    return f"from {format_timestamp(time[0])} to {format_timestamp(time[-1])}"
