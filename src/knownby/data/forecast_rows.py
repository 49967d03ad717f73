"""Make the rows of a forecast: one for each series, origin and step, with its own cutoff."""

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.data import columns
from knownby.data.columns import INDEX, KNOWN, LABEL, ORIGIN, PERIOD, STEP, TIME
from knownby.data.dataset import Dataset
from knownby.data.entity_key import fill_entity_parts
from knownby.data.series import RunningMean, SeriesHistory
from knownby.errors import BadInput
from knownby.io.zones import to_local_datetimes

TRAINING_ROWS = 200_000
"""A smaller table gives each label several origins, until it has about this many rows."""
MAX_SCORED_ROWS = 5_000_000
"""Past this, only every few origins are scored."""
MIN_IDLE_PERIODS = 13
"""A series has ended when it has no label for this many periods, a horizon and a short season."""


def sample_forecast_rows(data: Dataset, index: Ints) -> tuple[pl.DataFrame, Ints]:
    """Return rows for the records at `index`, from origins spread over the horizon, and theirs."""
    history, horizon = data.series, data.spec.forecast_horizon
    copy_count = int(np.clip(TRAINING_ROWS // max(len(index), 1), 1, horizon))
    first = np.random.default_rng(0).integers(horizon, size=len(index))
    steps = (first[:, None] + np.arange(copy_count) * horizon // copy_count).ravel() % horizon + 1
    index = np.repeat(index, copy_count)
    origins, series = data.records[INDEX].to_numpy()[index] - steps, history.record_series[index]
    has_history = (origins >= 0) & (history.latest_positions[origins.clip(0), series] >= 0)
    order = np.flatnonzero(has_history)
    order = order[np.lexsort((steps[order], series[order], origins[order]))]
    return _build_rows(data, series[order], origins[order], steps[order]), index[order]


def select_recorded_rows(data: Dataset, since: int) -> tuple[pl.DataFrame, Ints]:
    """Return the rows from the time `since`, and the index of each one's record in `data.rows`.

    Those of a forecast are all steps whose label is known.
    """
    if not data.spec.forecast:
        first = int(np.searchsorted(data.time, since))
        return data.rows.slice(first), np.arange(first, data.rows.height)
    origins = np.arange(data.series.newest + 1)
    cutoffs = data.series.schedule.grid.compute_arrivals(origins, data.spec.target.delay)
    return _list_labelled_rows(data, origins[cutoffs >= since])


def rebuild_forecast_rows(data: Dataset, keys: pl.Series) -> pl.DataFrame:
    """Return the rows of `keys` whose series and origin `data` has, in the order of the origins."""
    history, entity = data.series, data.spec.entity_columns
    parts = keys.str.extract_groups(r"(?s)^(?<time>-?\d+)\|(?:(?<name>.*)\|)?(?<step>\d+)$").struct
    time, steps = (parts.field(name).cast(pl.Int64).to_numpy() for name in ("time", "step"))
    series = history.encode_series(pl.DataFrame({n: parts.field("name") for n in entity} or [keys]))
    cutoffs = history.schedule.grid.compute_arrivals(
        np.arange(history.newest + 1), data.spec.target.delay
    )
    origins = cutoffs.searchsorted(time).clip(max=history.newest)
    kept = np.flatnonzero((cutoffs[origins] == time) & (series < len(history.names)))
    kept = kept[np.argsort(origins[kept], kind="stable")]
    return _build_rows(data, series[kept], origins[kept], steps[kept])


def freeze_error_scales(rows: pl.DataFrame, data: Dataset) -> pl.DataFrame:
    """Give all rows of a series the error scales of its first origin, as a test reports them."""
    scales = pl.col(columns.ERROR_SCALE, columns.SQUARED_ERROR_SCALE).first()
    return rows.with_columns(scales.over(*keys) if (keys := data.spec.entity_columns) else scales)


def _list_labelled_rows(data: Dataset, origins: Ints) -> tuple[pl.DataFrame, Ints]:
    """Return each step from `origins` whose period has a label, and the index of that record."""
    history = data.series
    origins = origins[(origins >= 0) & (origins < history.newest)]
    size = len(origins) * len(history.names) * data.spec.forecast_horizon
    series, origins, steps = _expand_steps(
        data, np.arange(len(history.names)), origins[:: _choose_stride(size, history)]
    )
    index = history.positions[(origins + steps).clip(max=history.newest), series]
    has_history = history.latest_positions[origins, series] >= 0
    kept = has_history & (index >= 0) & (origins + steps <= history.newest)
    return _build_rows(data, series[kept], origins[kept], steps[kept]), index[kept].astype(np.int64)


def make_future_rows(data: Dataset) -> pl.DataFrame:
    """Return the whole path of each active series from the newest origin."""
    history, spec = data.series, data.spec
    origin, table = history.newest, history.schedule.planned
    latest = history.latest_positions[-1, :-1]
    idle = np.where(latest < 0, origin + 1, origin - data.records[INDEX].to_numpy()[latest])
    future = table.filter(pl.col(INDEX).is_between(origin + 1, origin + spec.forecast_horizon))
    is_planned = np.isin(np.arange(len(latest)), history.encode_series(future))
    if spec.planned_columns:
        is_active = is_planned | (idle == 0)
    else:
        limit = max(MIN_IDLE_PERIODS, spec.forecast_horizon, history.schedule.grid.short_season)
        is_active = (latest >= 0) & (idle <= limit)
    rows = _build_rows(data, *_expand_steps(data, np.flatnonzero(is_active), np.array([origin])))
    for name in (name for name in spec.planned_columns if rows[name].has_nulls()):
        _refuse_missing_plan(rows.filter(pl.col(name).is_null()).sort(PERIOD), name, data)
    return rows


def _refuse_missing_plan(rows: pl.DataFrame, column: str, data: Dataset) -> None:
    period = str(to_local_datetimes(rows[PERIOD], data.spec.rows.timezone)[0]).removesuffix(
        " 00:00:00"
    )
    series = "".join(f" of {name} '{rows[name][0]}'" for name in data.spec.entity_columns)
    raise BadInput(
        f"The planned column '{column}' has no value for {period}{series},"
        f" and lacks {rows.height:,} values of the horizon in all.",
        f"Add rows for the next {data.spec.forecast_horizon} periods, with their planned values"
        " and an empty label.",
    )


def _choose_stride(row_count: int, history: SeriesHistory) -> int:
    """Return a stride between origins that does not always meet the same phase of the season."""
    stride = -(-row_count // MAX_SCORED_ROWS) or 1
    while np.gcd(stride, history.schedule.grid.short_season) > 1:
        stride += 1
    return stride


def _expand_steps(data: Dataset, series: Ints, origins: Ints) -> tuple[Ints, Ints, Ints]:
    steps = np.arange(1, data.spec.forecast_horizon + 1)
    by_origin, by_series, by_step = np.meshgrid(origins, series, steps, indexing="ij")
    return by_series.ravel(), by_origin.ravel(), by_step.ravel()


def _build_rows(data: Dataset, series: Ints, origins: Ints, steps: Ints) -> pl.DataFrame:
    """A row has the planned columns of its period, and the others as they were at its origin."""
    history, spec, periods = data.series, data.spec, origins + steps
    grid, entity = history.schedule.grid, list(spec.entity_columns)
    latest = pl.Series(history.latest_positions[origins, series])
    names = [n for n in data.inputs if n not in (*entity, *spec.planned_columns)]
    names += filter(None, [spec.rows.weight])
    planned = history.schedule.planned
    keys = pl.DataFrame({INDEX: periods})
    if entity:
        distinct = planned.select(entity).unique()
        order = history.encode_series(distinct).argsort()
        keys = keys.with_columns(distinct[entity[0]].gather(order).gather(series))
    if spec.planned_columns:
        keys = keys.join(planned, on=keys.columns, how="left", maintain_order="left")
    every = np.arange(periods.max(initial=0) + 1)
    times, arrivals = grid.to_times(every), grid.compute_arrivals(every, spec.target.delay)
    labels = np.where(
        periods <= history.newest, history.labels[periods.clip(max=history.newest), series], np.nan
    )
    rows = keys.with_columns(
        *(data.records[name].gather(latest.set(latest < 0, None)) for name in names),
        pl.Series(TIME, arrivals[origins]),
        pl.Series(PERIOD, times[periods]),
        pl.Series(ORIGIN, times[origins]),
        pl.Series(STEP, steps),
        pl.Series(LABEL, labels, nan_to_null=True),
        pl.Series(KNOWN, arrivals[periods]),
        *(pl.Series(*item) for item in _compute_scales(history, series, origins).items()),
    )
    return fill_entity_parts(rows, spec.rows)


def _compute_scales(history: SeriesHistory, series: Ints, origins: Ints) -> dict[str, Floats]:
    """Return the scales of each row's series. One without history takes the mean of the others.

    So does one that was always 0, up to a scale of 1.
    """
    season = history.schedule.grid.short_season
    recent = int(np.clip(8 * season, 26, max(36, 2 * season)) if season != 52 else 26)

    def compute_scale(matrices: list[Floats], length: int) -> Floats:
        scale = np.full(len(series), np.nan)
        for matrix in matrices:
            if not (is_missing := ~(scale > 0)).any():
                return scale
            means = RunningMean(matrix)
            for window in dict.fromkeys((length, 0)):
                scale[is_missing] = means.compute(origins[is_missing], window, series[is_missing])
                is_missing = ~(scale > 0)
        pooled = np.nansum(matrix, axis=1).cumsum() / np.isfinite(matrix).sum(axis=1).cumsum().clip(
            1
        )
        is_all_zero = history.latest_positions[origins[is_missing], series[is_missing]] >= 0
        scale[is_missing] = pooled[origins[is_missing]].clip(max=np.where(is_all_zero, 1, np.inf))
        return np.where(scale > 0, scale, 1)

    size = np.abs(history.labels)
    changes = [np.abs(history.compute_changes(n)) for n in dict.fromkeys((history.naive_lag, 1))]
    return {
        columns.ERROR_SCALE: compute_scale([*changes, size], 0),
        columns.SQUARED_ERROR_SCALE: compute_scale([m**2 for m in (*changes, size)], 0),
        columns.NOISE: compute_scale([*changes, size], recent),
        columns.LEVEL: compute_scale([size], recent),
    }
