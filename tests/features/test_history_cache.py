from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from simulated import to_timestamps
from tables import load_tables

from knownby.data.columns import LABEL
from knownby.durations import DAY, HOUR
from knownby.features import streams
from knownby.features.builder import FeatureCache, build_features
from knownby.features.definitions import ColumnFeature, EventStream, WindowFeature
from knownby.features.history import HistoryCache

SPEC = {
    "rows": {"time": "at", "entity": "unit", "timezone": "Europe/Paris"},
    "target": {"column": "y", "known_at": "known"},
    "sources": {"log": {"time": "at", "known_at": "known", "id": "event"}},
}


def make_table(row_count, seed):
    """Return events with tied times, late arrivals, corrections, and null keys and values."""
    rng = np.random.default_rng(seed)
    hours = rng.integers(row_count // 4, size=row_count) * 6 + 1
    return pl.DataFrame(
        {
            "at": to_timestamps(hours),
            "known": to_timestamps(hours + rng.integers(5, size=row_count) * 6),
            "unit": pl.Series(["a", "b", "é", None]).gather(rng.integers(4, size=row_count)),
            "event": rng.integers(row_count, size=row_count),
            "y": rng.normal(size=row_count),
            "x": pl.Series([1.5, -2.0, None]).gather(rng.integers(3, size=row_count)),
            "due": pl.Series(["01/02/2024", "25/02/2024"]).gather(rng.integers(2, size=row_count)),
        }
    )


def make_features(by):
    labels, log = EventStream(arriving=LABEL, by=by), EventStream("log", by=by, zone="Europe/Paris")
    return [
        WindowFeature("labels", labels, "mean", LABEL, recent=3),
        WindowFeature("lag", labels, "mean", LABEL, lags=(30 * HOUR,)),
        WindowFeature("recent", log, "std", "y", recent=5),
        WindowFeature("days", log, "sum", "x", over=2 * DAY),
        WindowFeature("newest", log, "max", "y", over=DAY, newest=2),
    ]


@pytest.mark.parametrize("by", [(), ("unit",), ("unit", "x")])
def test_indexed_features_equal_those_of_a_scan(by):
    data, history = load_tables(SPEC, make_table(300, 0), log=make_table(300, 1)), HistoryCache()
    rows, features = data.rows.with_columns(pl.col("unit").replace("b", "new")), make_features(by)
    filtered = replace(features[2].stream, where="x > 0")
    sparse = [replace(features[2], column="x"), replace(features[2], name="f", stream=filtered)]
    for group in ([*features, ColumnFeature("due", "time")], sparse[:1], sparse[1:]):
        expected = build_features(data, group, rows)
        for indices in [*([n] for n in range(0, 290, 29)), [250, 120, 251, 252, 253]]:
            actual = build_features(data, group, rows[indices], cache=FeatureCache(history=history))
            assert_frame_equal(actual, expected[indices], check_exact=True)


def test_one_row_reads_only_its_recent_events(monkeypatch):
    data, counts = load_tables(SPEC, make_table(8000, 0), log=make_table(8000, 1)), []
    compute = streams.compute_window_features

    def count_events(features, events, *others):
        counts.append(events.height)
        return compute(features, events, *others)

    monkeypatch.setattr(streams, "compute_window_features", count_events)
    rows, cache = data.rows.drop_nulls("unit").tail(1), FeatureCache(history=HistoryCache())
    build_features(data, make_features(("unit",)), rows, cache=cache)
    assert len(counts) == 2
    assert 0 < max(counts) < 30
