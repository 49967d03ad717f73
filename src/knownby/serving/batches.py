"""A batch of rows to score, and the rows that are due."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Mask
from knownby.data import panel
from knownby.data.columns import KNOWN, TIME
from knownby.data.dataset import Dataset
from knownby.data.events import hash_table
from knownby.data.forecast_rows import make_future_rows
from knownby.data.identity import NAME, compute_identities, compute_row_keys
from knownby.durations import DAY, describe_duration, format_timestamp
from knownby.errors import BadInput
from knownby.findings import Finding
from knownby.io.calendar import shift_time
from knownby.serving.loader import LoadedModel
from knownby.serving.row_index import IS_SCHEDULED, RowIndex, make_empty_index
from knownby.spec.schema import Spec
from knownby.store.events import BatchEvent, FinalEvent, PromoteEvent
from knownby.store.transaction import Store

MIN_ROW_AGE_LIMIT = 2 * DAY


@dataclass(frozen=True)
class Batch:
    """Rows to score, with the history in `data`."""

    name: str
    data: Dataset
    rows: pl.DataFrame
    keys: pl.Series
    is_scheduled: bool = False
    """Whether the rows are those that were due, and not a file's."""
    is_current: bool = False
    """Whether the sources must be fresh now, and not only at the rows' own time."""
    history: pl.DataFrame = field(default_factory=make_empty_index)
    """The indexed rows of other batches, which use up capacity and start cooldowns."""

    def select(self, mask: Mask) -> Batch:
        if mask.all():
            return self
        return replace(self, rows=self.rows.filter(mask), keys=self.keys.filter(mask))


@dataclass(frozen=True)
class ServiceRows:
    """All rows since service began, with the name of the batch that scored each, or null."""

    batch: Batch
    owners: pl.Series
    is_duplicate: Mask
    """Whether an earlier row has the same time and id."""

    def select_owned(self, name: str) -> Batch:
        return replace(self.batch.select(self.owners.eq_missing(name).to_numpy()), name=name)


def make_batch(data: Dataset, rows: pl.DataFrame) -> Batch:
    """Return an unscheduled batch of one or more `rows`, named by their time and keys."""
    keys = compute_row_keys(rows, data.spec)
    return _name_by_keys(Batch("", data, rows, keys))


def make_forecast_batch(data: Dataset, *, is_scheduled: bool) -> Batch:
    """Return the whole path from the newest origin."""
    get_newest_time(data)
    batch = replace(make_batch(data, rows := make_future_rows(data)), is_current=True)
    return (
        replace(batch, name=_format_name(rows[TIME][0]), is_scheduled=True)
        if is_scheduled
        else batch
    )


def list_missed_cutoffs(store: Store, index: RowIndex, spec: Spec, as_of: int) -> list[int]:
    """Return a panel's cutoffs that have not been scored since service began. No table is read."""
    scored = set(index.rows.filter(IS_SCHEDULED)[TIME])
    since = min([find_service_start(store, spec), *scored])
    return [t for t in panel.list_row_times(spec, as_of).tolist() if t >= since and t not in scored]


def match_service_rows(store: Store, index: RowIndex, data: Dataset) -> ServiceRows:
    """Return the rows of `data` that service covers. For a panel, these are all loaded rows."""
    get_newest_time(data)
    spec, rows = data.spec, data.rows
    if not spec.is_panel:
        rows = rows.slice(int(np.searchsorted(data.time, find_service_start(store, spec))))
    batch = Batch("", data, rows, compute_row_keys(rows, spec), True, True)
    identities, is_duplicate = compute_identities(rows, spec), np.zeros(rows.height, np.bool_)
    if spec.rows.id and not spec.is_panel:
        is_copy = ~pl.struct(TIME, NAME).is_first_distinct() & (pl.col(NAME) != "")
        is_duplicate = identities.select(is_copy).to_series().to_numpy()
    return ServiceRows(batch, index.find_owners(identities, spec), is_duplicate)


def list_new_batches(store: Store, service: ServiceRows, missed: list[int]) -> list[Batch]:
    """Return a table's unscored rows, or a panel's `missed` and last cutoffs if unscored."""
    new = service.batch.select(service.owners.is_null().to_numpy() & ~service.is_duplicate)
    if not new.rows.height:
        return []
    if not new.data.spec.is_panel:
        name = _format_name(new.rows[TIME][-1])
        is_taken = store.find_events(BatchEvent, "name", name)
        return [_name_by_keys(new) if is_taken else replace(new, name=name)]
    newest, times = get_newest_time(new.data), new.rows[TIME].to_numpy()
    return [
        replace(new.select(mask), name=_format_name(time), is_current=time == newest)
        for time in sorted({*missed, newest})
        if (mask := times == time).any()
    ]


def check_duplicates(service: ServiceRows, since: int) -> list[Finding]:
    """Warn about the duplicate rows from the time `since`."""
    count = (service.is_duplicate & (service.batch.rows[TIME].to_numpy() >= since)).sum()
    message = f"{count:,} rows repeat the time and id of another row. Each id is scored once."
    column = service.batch.data.spec.rows.id
    return [Finding("duplicate_id", "warn", column, message)] if count else []


def check_row_age(loaded: LoadedModel, data: Dataset) -> list[Finding]:
    """Fail if the newest row is older than `[rows] max_age`.

    The default is a day plus 1.5 times the longest gap between the rows up to the end of training.
    """
    time, limit = data.time, loaded.spec.rows.max_age
    if not len(time):
        return [Finding("stale", "fail", None, "The table has no rows. Check that it is updated.")]
    if limit is None and data.time_format.steps:
        return []  # Steps have no age by the wall clock.
    if limit is None:
        trained = time[: np.searchsorted(time, loaded.event.lineage.last_row, "right")]
        timing = loaded.artifact.contract.timing
        gap = timing.max_gap if timing and data.archive else int(np.diff(trained).max(initial=0))
        gap = gap or int(np.diff(time).max(initial=0))
        limit = max(int(1.5 * max(gap, loaded.spec.rows.every or 0)) + DAY, MIN_ROW_AGE_LIMIT)
    newest = data.rows[KNOWN][-1] if data.spec.forecast else time[-1]
    if data.as_of <= shift_time(int(newest), limit, data.zone):
        return []
    age = data.as_of - int(newest)
    message = (
        f"The newest row is {describe_duration(age)} old, and the limit is"
        f" {describe_duration(limit)}. Check that the table is updated, or set [rows] max_age."
    )
    return [Finding("stale", "fail", None, message)]


def get_newest_time(data: Dataset) -> int:
    if not len(data.time):
        raise BadInput(f"There are no rows by {format_timestamp(data.as_of)}.", "Check --as-of.")
    return int(data.time[-1])


def select_time(data: Dataset, time: int) -> pl.DataFrame:
    start, end = np.searchsorted(data.time, [time, time + clock.INSTANT]).tolist()
    return data.rows.slice(start, end - start)


def find_service_start(store: Store, spec: Spec) -> int:
    """Earlier rows were for training and testing. A row dated in the future was for neither."""
    promotion = store.list_events(PromoteEvent)[0]
    final = [event for event in store.list_events(FinalEvent) if event.number < promotion.number][
        -1
    ]
    return min(final.next, max(final.recorded_at, promotion.as_of) + spec.rows.ahead)


def _name_by_keys(batch: Batch) -> Batch:
    """Name a batch whose time alone does not identify its rows."""
    time, digest = batch.rows[TIME].to_numpy().max(), hash_table(batch.keys.sort().to_frame())
    return replace(batch, name=f"{_format_name(time)}-{digest[:8]}")


def _format_name(time: int) -> str:
    return format_timestamp(time).replace(":", "")
