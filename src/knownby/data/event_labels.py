"""Aggregate the events in each row's label horizon."""

from collections.abc import Sequence

import polars as pl

from knownby import clock
from knownby.arrays import Floats
from knownby.data.asof.partitions import Partition, RowIndex
from knownby.data.asof.summation import Values
from knownby.data.columns import CORRECTED, KNOWN, LABEL, TIME, Statistic
from knownby.durations import is_elapsed
from knownby.io.dtypes import to_floats


def aggregate_horizons(
    keys: Sequence[str],
    summed: str | None,
    within: int,
    zone: str,
    rows: pl.DataFrame,
    events: pl.DataFrame,
) -> pl.DataFrame:
    """Return the count, or the sum of `summed`, of the uncorrected events `within` each row."""
    if CORRECTED in events.columns:
        events = events.filter(pl.col(CORRECTED) == clock.NEVER).drop(CORRECTED)
    time = rows[TIME].to_numpy()

    def aggregate_partition(partition: Partition) -> list[Floats]:
        timeline, amounts = partition.timeline, None
        if summed is not None:
            amounts = Values(to_floats(partition.get_column(summed)).fill_null(0).to_numpy())
        statistic: Statistic = "count" if summed is None else "sum"
        if is_elapsed(within, zone):
            return [timeline.aggregate(timeline.select_window(within), statistic, amounts)]
        bounds = time[partition.row_indices], timeline.rows.time
        return [timeline.aggregate_between(*bounds, statistic, amounts)]

    index = RowIndex(rows, keys, clock.compute_horizon_end(time, within, zone))
    events = events.with_columns(pl.col(TIME).alias(KNOWN))
    return pl.DataFrame(
        {
            LABEL: index.compute(
                events, aggregate_partition, lookback=within + clock.MAX_CALENDAR_DEVIATION
            )[0]
        }
    )
