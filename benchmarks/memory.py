"""The peak memory of `features` on ten times the events, and of `replay` on 10 million rows."""

from benchmarks.harness import Comparison, measure_command
from benchmarks.scale import KNOWNBY, write_project

EVENTS_PER_ENTITY = 500


def measure_features(directory, event_count):
    write_project(root := directory / str(event_count), "fleet", event_count // EVENTS_PER_ENTITY)
    return measure_command(KNOWNBY, "features", "--out", "features.parquet", cwd=root)


def run_benchmark(directory):
    small, large = (measure_features(directory, count) for count in (6_000_000, 60_000_000))
    limit = min(2 * small.memory_bytes, 2e9)
    workload = "`features` of a fleet with 60 million events"
    yield Comparison(workload, "6 million events", large, small, max_memory_bytes=limit)
    write_project(root := directory / "table", "categories", 10_000_000)
    replay = measure_command(KNOWNBY, "replay", cwd=root)
    yield Comparison("`replay` on 10 million rows", "", replay, None, max_memory_bytes=4e9)
