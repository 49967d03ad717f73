"""Find where each row's newest visible events, or its newest active days, begin."""

import numpy as np

from knownby import clock
from knownby.arrays import Ints, Times
from knownby.data.asof.windows import Timeline


def find_newest_start(timeline: Timeline, count: int, days: Ints | None = None) -> Times:
    """Return the exclusive start time of each row's `count` newest visible events.

    With `days`, the day number of each event, it counts the days that have a visible event.
    The start of a row with fewer is before every event.
    """
    rows, events = timeline.rows, timeline.events
    result = np.full(len(rows.time), rows.axis.first - clock.INSTANT)
    if not len(events.time):
        return result
    order = slice(None) if timeline.arrives_in_order else np.argsort(events.coordinates)
    offsets, time = events.offsets[order], events.time[order]
    is_first = np.ones(len(time), np.bool_)
    if days is not None:
        is_first[1:] = (np.diff(days[order]) != 0) | (np.diff(offsets) != 0)
    group_starts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1

    if timeline.arrives_in_order:
        arrived = timeline.select_arrived()
        group = groups[arrived.high - 1] - (count - 1)
        first = group_starts[group.clip(0)]
        is_found = (group >= 0) & (first >= arrived.low) & (arrived.count() > 0)
        return np.where(is_found, time[first] - clock.INSTANT, result)

    # Step back in event time from the newest visible event, past pending and corrected ones.
    visible, rank = timeline.select_window(), np.empty(len(time))
    rank[order] = np.arange(len(time))
    newest = visible.compute_max(rank)
    active = np.flatnonzero(visible.count() >= count)
    index, remaining = newest[active].astype(np.int64), np.full(len(active), count)
    arrival = timeline.arrivals.time[order]
    corrected_at = None if timeline.corrected_at is None else timeline.corrected_at[order]
    while len(active):
        cutoff = rows.time[active]
        is_visible = clock.is_known_by(arrival[index], cutoff)
        if corrected_at is not None:
            is_visible &= ~clock.is_known_by(corrected_at[index], cutoff)
        index = np.where(is_visible, group_starts[groups[index]], index)
        remaining -= is_visible
        result[active[remaining == 0]] = time[index[remaining == 0]] - clock.INSTANT
        continues = (remaining > 0) & (index > 0) & (offsets[index - 1] == rows.offsets[active])
        active, index, remaining = active[continues], index[continues] - 1, remaining[continues]
    return result
