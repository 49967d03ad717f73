"""A source that is spilled to disk, and a sampled panel, against the same tables in memory."""

import os
import tempfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from servers import s3, s3_server  # noqa: F401
from simulated import FLEET, get_day, get_findings, make_fleet, merge_spec, to_timestamps

from knownby import Project
from knownby.data.loading import load_dataset
from knownby.data.spilled_events import SpilledEvents
from knownby.data.table_reading import TableInputs
from knownby.errors import BadInput, Refused
from knownby.execution.scratch import PREFIX, ScratchDirectory
from knownby.spec.parsing import parse_spec

COUNT = 4000
WINDOW = {"source": "log", "column": "value", "over": ["3d", "all"], "where": "kind <> 'b'"}
TABLE = {
    "rows": {"time": "at", "entity": "unit"},
    "target": {"source": "log", "within": "2d", "aggregate": "sum(value)"},
    "features": {"windows": [WINDOW | {"aggregates": ["count", "distinct", "std", "last", "max"]}]},
    "split": {"test": 0},
}


@pytest.fixture
def spill(monkeypatch):
    """Call it to spill each source of more than 400 events from then on."""
    return lambda: monkeypatch.setattr("knownby.data.event_loading.MAX_MEMORY_CELLS", 1600)


def make_log():
    rng = np.random.default_rng(0)
    hours = np.sort(rng.uniform(0, 24 * 60, COUNT))
    return pl.DataFrame(
        {
            "unit": pl.Series(rng.integers(40, size=COUNT)).replace(7, None),
            "at": to_timestamps(hours),
            "seen": to_timestamps(hours + rng.exponential(20, COUNT)),
            "value": pl.Series(rng.gamma(2, 5, COUNT)).scatter(np.arange(0, COUNT, 9), None),
            "kind": rng.choice(["a", "b", "c"], COUNT),
        }
    )


def make_rows():
    rng = np.random.default_rng(1)
    hours = np.sort(rng.uniform(24 * 5, 24 * 60, 300))
    return pl.DataFrame({"unit": rng.integers(45, size=300), "at": to_timestamps(hours)})


def write_log(directory, *parts, **source):
    for number, part in enumerate(parts):
        part.write_parquet(directory / f"log{number}.parquet")
    path = str(directory / "log*.parquet")
    return merge_spec(TABLE, sources={"log": {"path": path, "time": "at"} | source})


def build_table(spec, directory, as_of=None):
    project = Project(spec, directory / "store", rows=make_rows())
    return project.features(labels=True, as_of=as_of).table


def load_log(spec, directory, as_of=None):
    return load_dataset(parse_spec(spec), TableInputs(directory, make_rows()), as_of).sources["log"]


LOG = make_log()
# Some chunks hold only midnights, and the others show that those are no dates.
BATCH_TIME = pl.col("at").dt.truncate("3d") + pl.duration(
    hours=pl.col("at").dt.epoch("d") // 3 % 4 * 6
)
VARIANTS = {
    "ordered": ([LOG], {}),
    "shuffled and late": ([LOG.sample(fraction=1, shuffle=True, seed=0)], {"known_at": "seen"}),
    "dates": ([LOG.with_columns(pl.col("at").dt.truncate("1d"))], {}),
    "a chunk at midnight": ([LOG.with_columns(at=BATCH_TIME)], {}),
    "text": ([LOG.cast(pl.String)], {"delay": "1h"}),
    "parts that differ": (
        [LOG[:900].drop("kind").cast({"unit": pl.Float64}), LOG[:0], LOG[900:]],
        {},
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_spilled_features_and_labels_equal_those_in_memory(tmp_path, spill, variant):
    parts, source = VARIANTS[variant]
    spec = write_log(tmp_path, *parts, **source)
    expected = build_table(spec, tmp_path, get_day(50))
    spill()
    assert isinstance(load_log(spec, tmp_path), SpilledEvents)
    assert_frame_equal(build_table(spec, tmp_path, get_day(50)), expected, check_exact=True)


def test_a_source_on_object_storage_is_spilled(tmp_path, spill, s3):  # noqa: F811
    spec = write_log(tmp_path, LOG[:1500], LOG[1500:])
    s3.upload(tmp_path)
    expected = build_table(spec, tmp_path)
    spec["sources"]["log"]["path"] = f"{s3.url}/log*.parquet"
    spill()
    assert isinstance(load_log(spec, tmp_path), SpilledEvents)
    assert_frame_equal(build_table(spec, tmp_path), expected, check_exact=True)


def test_later_events_change_neither_the_sample_nor_the_fingerprint(tmp_path, spill, monkeypatch):
    spill()
    monkeypatch.setattr("knownby.data.spilled_events.SAMPLE_EVENTS", 800)
    as_of = int(LOG["at"].dt.epoch("us")[2500])
    short = load_log(write_log(tmp_path, LOG[:2700]), tmp_path, as_of)
    long = load_log(write_log(tmp_path, LOG), tmp_path, as_of)
    assert short.fingerprint == long.fingerprint
    assert_frame_equal(short.sample, long.sample)
    known = LOG[:2501].drop_nulls("unit")
    assert 200 < long.sample["unit"].count() == long.is_sampled(known).sum() < 1500
    edited = LOG.with_columns(LOG["value"].clone().scatter(2000, 0.5))
    assert load_log(write_log(tmp_path, edited), tmp_path, as_of).fingerprint != long.fingerprint


def test_an_invalid_time_in_a_later_chunk_is_named(tmp_path, spill):
    spill()
    spec = write_log(tmp_path, LOG.with_columns(LOG["at"].clone().scatter(3210, None)))
    with pytest.raises(BadInput, match=r"from row 3,201 of log0.parquet.* first in row 11\."):
        load_log(spec, tmp_path)


def write_fleet(directory, **tables):
    fleet, spec = make_fleet(units=60), merge_spec(FLEET, **tables)
    for name, events in fleet["sources"].items():
        events.write_parquet(path := directory / f"{name}.parquet")
        spec["sources"][name] = spec["sources"][name] | {"path": str(path)}
    return lambda store: Project(spec, directory / store, rows=fleet["rows"])


def test_the_lifecycle_on_spilled_sources_equals_that_in_memory(tmp_path, monkeypatch):
    def run_lifecycle(project):
        final = project.final(as_of=get_day(130))
        project.promote(override="test", as_of=get_day(130))
        night = project.nightly(as_of=get_day(131, 3))
        drill = project.drill(as_of=get_day(131, 3))
        replay = project.replay(0.7, "never", label_delay=["2d"], as_of=get_day(130))
        return final.score, night.table.rows(), night.findings, drill.faults, replay.policies

    open_project = write_fleet(tmp_path)
    expected = run_lifecycle(open_project("memory"))
    monkeypatch.setattr("knownby.data.event_loading.MAX_MEMORY_CELLS", 1000)
    monkeypatch.setattr("knownby.data.event_loading.PARTITION_FRACTION", 3)
    monkeypatch.setattr("knownby.data.event_loading.CHUNK_FRACTION", 3)
    assert run_lifecycle(open_project("disk")) == expected


def test_a_sampled_panel_still_writes_and_scores_every_row(tmp_path, monkeypatch):
    open_project = write_fleet(tmp_path, rows={"every": "8h", "sample": 10_000})
    expected = open_project("full").features(tmp_path / "full.csv", labels=True).table
    monkeypatch.setattr("knownby.data.panel.MAX_UNSAMPLED_ROWS", 0)
    monkeypatch.setattr("knownby.data.panel.MAX_SAMPLE_ENTITIES", 45)
    monkeypatch.setattr("knownby.data.panel_table.CHUNK_ROWS", 8000)
    project = open_project("sample")
    assert_frame_equal(project.features(tmp_path / "sample.csv", labels=True).table, expected)
    assert (tmp_path / "sample.csv").read_bytes() == (tmp_path / "full.csv").read_bytes()
    final = project.final(as_of=get_day(130))
    assert final.verdict == "better"
    assert ("sampled", None) in get_findings(final)
    assert 4000 < final.rows["train"] < 10_000
    assert final.table["queued"].mean() == pytest.approx(3 / 60, rel=0.3)
    project.promote(as_of=get_day(130))
    night = project.nightly(as_of=get_day(130, 3))
    assert (night.ok, night.rows, night.queued) == (True, 60, 3)


def test_temporary_files_are_deleted_with_their_owner_or_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    live, abandoned = ScratchDirectory(), tmp_path / f"{PREFIX}abandoned"
    abandoned.mkdir()
    (abandoned / "lock").touch()
    for directory in (live.path, abandoned):
        os.utime(directory / "lock", (0, 0))
    ScratchDirectory()
    assert list(tmp_path.iterdir()) == [live.path]


def test_an_unusable_temporary_directory_is_a_clear_error(tmp_path, spill, monkeypatch):
    spill()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(Refused, match="temporary files of a large table"):
        load_log(write_log(tmp_path, LOG), tmp_path)
