"""As-of lookup of each row's latest event value, Parquet to Parquet, against Feast on DuckDB."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import windows
from benchmarks.harness import Comparison, Peer, measure_function

FEAST = Peer("feast[duckdb]>=0.69", python="3.13")
DAYS = 365


def run_feast(directory: str, days: int) -> None:
    from datetime import timedelta

    import pandas as pd
    from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
    from feast.types import Float64

    config = RepoConfig(
        project="latest",
        provider="local",
        registry=f"{directory}/registry.db",
        offline_store={"type": "duckdb"},
        online_store={"type": "sqlite", "path": f"{directory}/online.db"},
    )
    entity = Entity(name="entity", join_keys=["entity"], value_type=ValueType.INT64)
    view = FeatureView(
        name="events",
        entities=[entity],
        ttl=timedelta(days=days),
        schema=[Field(name="amount", dtype=Float64)],
        source=FileSource(path=f"{directory}/events.parquet", timestamp_field="time"),
    )
    store = FeatureStore(config=config)
    store.apply([entity, view])
    rows = pd.read_parquet(f"{directory}/rows.parquet").rename(columns={"time": "event_timestamp"})
    features = store.get_historical_features(rows, ["events:amount"]).to_df()
    features = features.rename(columns={"amount": f"events_amount_last_{days}d"})
    features.to_parquet(f"{directory}/feast.parquet")


def run_benchmark(directory: Path) -> Iterator[Comparison]:
    # Feast pairs each row with all of its entity's events, so it is given short histories.
    windows.write_input(directory, entities=100_000)
    knownby_result = measure_function(windows.run_knownby, directory, ["last"], [DAYS], repeat=2)
    peer_result = measure_function(run_feast, directory, DAYS, peer=FEAST, repeat=2)
    workload = "Latest value as of each row; 500k rows, 5M events"
    yield Comparison(
        workload,
        FEAST.get_label(),
        knownby_result,
        peer_result,
        10,
        windows.compare_outputs(directory, "feast"),
    )
