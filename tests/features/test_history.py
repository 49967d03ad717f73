"""Test every window feature against a reference implementation and against altered future data.

Times are integer hours, so that events often coincide with a cutoff, a window edge or each other.
"""

import math
import statistics
from dataclasses import dataclass, replace
from itertools import count
from unittest.mock import patch

import polars as pl
import pytest
import tables
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from knownby.data.asof import partitions
from knownby.data.asof.windows import FOREVER
from knownby.data.columns import KNOWN, LABEL, TIME, WRITTEN
from knownby.durations import DAY, HOUR
from knownby.features.builder import build_features
from knownby.features.definitions import DerivedFeature, EventStream, WindowFeature
from knownby.features.lags import PRIOR_ROW_COUNT, Signal

EPSILON_HOURS = 1e-6
ZONE, MIDNIGHT_HOUR = "America/Bogota", 4
STATISTICS = {
    "count": len,
    "distinct": lambda values: len(set(values)),
    "sum": math.fsum,
    "mean": statistics.mean,
    "min": min,
    "max": max,
    "std": statistics.stdev,
}


def get_hour(count):
    """Count from 01:00, since a generated column of midnights would be read as dates."""
    return None if count is None else tables.get_hour(count + 1)


def get_timestamp(count):
    return tables.to_microseconds(count + 1)


def load_tables(document, rows, as_of=None, **sources):
    return tables.load_tables(document, rows, get_hour(as_of), **sources)


def generate_all_features():
    names = (f"f{n}" for n in count())
    events = EventStream("events", by=("unit",))
    labels, late = EventStream(arriving=LABEL, by=("unit",)), EventStream(arriving="late")

    def make_feature(*args, **options):
        return WindowFeature(next(names), *args, **options)

    for stream, column in ((events, "amount"), (labels, LABEL), (late, "late")):
        for options in (
            {"over": 3 * HOUR},
            {"over": FOREVER},
            {"recent": 2},
        ):
            yield from (
                make_feature(stream, name, column, **options) for name in (*STATISTICS, "last")
            )
            yield from (
                make_feature(stream, name, **options) for name in ("count", "age", "oldest")
            )
        yield make_feature(stream, "mean", column, lags=(HOUR,))
        yield make_feature(stream, "mean", column, lags=(2 * HOUR, 4 * HOUR))
        yield from (make_feature(stream, name, column, newest=2) for name in ("distinct", "mean"))
        yield make_feature(stream, "max", column, newest=3, over=4 * HOUR)
        for name in ("sum", "mean"):
            yield make_feature(stream, name, column, over=4 * HOUR, half_life=HOUR)
        yield make_feature(stream, "count", over=10 * HOUR, half_life=2 * HOUR)
        yield make_feature(stream, "age", over=3 * HOUR, is_capped=True)
        # Local midnight falls among the events.
        local = replace(stream, zone=ZONE)
        yield from (make_feature(local, "distinct", over=over) for over in (3 * HOUR, DAY))
        yield make_feature(local, "oldest", newest_days=2)
        yield make_feature(local, "sum", column, over=5 * HOUR, newest_days=1)
    for stream in (
        replace(events, only=("kind", "x")),
        replace(events, where="amount > 0"),
        replace(events, by=("unit", "kind")),
    ):
        yield make_feature(stream, "count", over=5 * HOUR)
        yield make_feature(stream, "max", "amount")
        yield make_feature(stream, "mean", "amount", newest=1)
    yield make_feature(events, "distinct", "kind", kind="category", over=4 * HOUR)
    yield make_feature(events, "distinct", "id", kind="category")
    yield make_feature(events, "last", "kind", kind="category")
    yield make_feature(events, "count", "kind", kind="category")
    yield make_feature(events, "mean", "kind", category="X")
    yield make_feature(labels, "mean", "amount", recent=1)


FEATURES = list(generate_all_features())
DERIVED = DerivedFeature("derived", "f1 / f0", tuple(FEATURES[:2]))
KEY_COUNT, KEY_MEAN = Signal("y", LABEL, LABEL, ()).make_key_features("unit")
FEATURES.append(KEY_COUNT)


@dataclass(frozen=True)
class Scenario:
    """`label` and `source` are each a delay in hours, or None where arrival times are given."""

    records: list[dict]
    events: list[dict]
    label: int | None
    source: int | None
    ahead: int
    log: bool
    corrections: bool
    partition_size: int

    def __post_init__(self):
        for serial, record in enumerate(self.records):
            record.setdefault("serial", serial)

    def load_dataset(self, as_of=99):
        def make_arrival_spec(delay):
            return {"known_at": "known"} if delay is None else {"delay": f"{delay}h"}

        rows = {"time": "time", "id": "id", "entity": "unit", "ahead": f"{self.ahead}h"}
        spec = {
            "rows": rows | ({"updated_at": "updated"} if self.log else {}),
            "target": {"column": "y", **make_arrival_spec(self.label)},
            "columns": {"late": {"known_at": "late_known"}},
            "sources": {
                "events": {"time": "time", **make_arrival_spec(self.source)}
                | ({"id": "id"} if self.corrections else {})
            },
        }
        unused = ["known"] * (self.label is not None) + ["updated"] * (not self.log)
        records = make_frame(self.records, RECORD | {"serial": (pl.Int64, None)}).drop(unused)
        events = make_frame(self.events, EVENT).drop(["known"] * (self.source is not None))
        return load_tables(spec, records, as_of, events=events)

    def build_features(self, data, rows=None):
        with patch.object(partitions, "PARTITION_SIZE", self.partition_size):
            return build_features(data, [*FEATURES, DERIVED, KEY_MEAN], rows)

    def get_known_time(self, event):
        known = event["known"] if self.source is None else event["time"] + self.source
        return math.inf if known is None else known

    def group_records(self):
        """Return the records of each row, in update order."""
        if not self.log:
            return [[record] for record in self.records]
        records = sorted(self.records, key=lambda record: record["updated"])
        ids = dict.fromkeys(record["id"] for record in records)
        return [[record for record in records if record["id"] == row] for row in ids]

    def get_arrival(self, column, first, record):
        if column == "y" and self.label is not None:
            stated = first["time"] + self.label
        else:
            stated = record["known" if column == "y" else "late_known"]
        if stated is None or record[column] is None:
            return math.inf
        return max(stated, first["time"] + EPSILON_HOURS, record["updated"] if self.log else 0)

    def generate_events(self, stream):
        """Yield each event's columns, with the times at which it `arrives` and is `corrected`."""
        if stream.source:
            events = sorted(self.events, key=self.get_known_time)
            for n, event in enumerate(events):
                later = [e for e in events[n + 1 :] if e["id"] == event["id"] is not None]
                ends = self.get_known_time(later[0]) if later and self.corrections else math.inf
                arrives = max(event["time"], self.get_known_time(event))
                yield event | {"arrives": arrives, "corrected": ends}
            return
        column = "y" if stream.arriving == LABEL else stream.arriving
        for records in self.group_records():
            arrivals = [(self.get_arrival(column, records[0], r), r[column]) for r in records]
            changes = []
            for now in sorted({when for when, _ in arrivals} - {math.inf}):
                value = [value for when, value in arrivals if when <= now][-1]
                if not changes or changes[-1][1] != value:
                    changes.append((now, value))
            for n, (now, value) in enumerate(changes):
                ends = changes[n + 1][0] if n + 1 < len(changes) else math.inf
                yield records[0] | {stream.arriving: value, "arrives": now, "corrected": ends}


def get_local_day(event):
    return (event["time"] - MIDNIGHT_HOUR) // 24


def compute_reference(feature, row, events, ahead):
    stream, column, cutoff = feature.stream, feature.column, row["time"] - ahead
    events = [f for f in events if all(f[key] == row[key] is not None for key in stream.by)]
    events = [f for f in events if f["arrives"] <= cutoff and (not column or f[column] is not None)]
    events = [f for f in events if not stream.only or f["kind"] == "x"]
    events = [f for f in events if not stream.where or (f["amount"] or 0) > 0]
    if feature.recent and events:
        oldest = sorted(f["arrives"] for f in events)[-feature.recent :][0]
        events = [f for f in events if f["arrives"] >= oldest]
    events = [f for f in events if cutoff < f["corrected"]]
    events = [f for f in events if f["time"] > cutoff - feature.over / HOUR]
    if feature.newest and events:
        oldest = sorted(f["time"] for f in events)[-feature.newest :][0]
        events = [f for f in events if f["time"] >= oldest]
    if feature.newest_days:
        days = sorted(set(map(get_local_day, events)))[-feature.newest_days :]
        events = [f for f in events if get_local_day(f) in days]
    if feature.lags:
        events = [f for f in events if (row["time"] - f["time"]) * HOUR in feature.lags]
    values = [f[column] if column else get_local_day(f) for f in events]
    if feature.category:
        values = [float(value == feature.category.lower()) for value in values]
    times = [f["time"] for f in events]
    if feature.half_life:
        weights = [0.5 ** ((cutoff - time) * HOUR / feature.half_life) for time in times]
        if feature.statistic == "count":
            return math.fsum(weights)
        total = math.sumprod(weights, values)
        return total if feature.statistic == "sum" else total / sum(weights) if events else None
    if feature.is_capped and not events:
        return feature.over / DAY
    try:
        match feature.statistic:
            case "age":
                return (cutoff - max(times)) / 24
            case "oldest":
                return (cutoff - min(times)) / 24
            case "last":
                return max(zip(times, values, strict=True))[1]
        return STATISTICS[feature.statistic](values)
    except ValueError:
        return None


def sample_optional(values):
    return st.sampled_from([*values, None])


HOURS = st.integers(0, 9)
NUMBERS = [1.0, -2.5, 0.1, 0.0, 1e9 + 0.1, 1e9 + 0.3, 3e-7, 7e15]
EVENT = {
    "id": (pl.Int64, sample_optional(range(3))),
    "unit": (pl.String, sample_optional("aabc")),
    "kind": (pl.String, sample_optional("xy")),
    "amount": (pl.Float64, sample_optional(NUMBERS)),
    "time": (pl.Datetime, HOURS),
    "known": (pl.Datetime, sample_optional(range(12))),
}
RECORD = EVENT | {
    "id": (pl.Int64, st.integers(0, 4)),
    "y": (pl.Float64, sample_optional(NUMBERS[:3])),
    "late": (pl.Float64, sample_optional(NUMBERS)),
    "late_known": EVENT["known"],
    "updated": (pl.Datetime, HOURS),
}


def make_frame(records, columns):
    return pl.DataFrame(
        pl.Series(
            name, [get_hour(v[name]) if dtype == pl.Datetime else v[name] for v in records], dtype
        )
        for name, (dtype, _) in columns.items()
    )


@st.composite
def draw_records(draw, columns, min_count):
    record = st.fixed_dictionaries({name: values for name, (_, values) in columns.items()})
    return [draw(record) for _ in range(draw(st.sampled_from([12, 20, 5, min_count])))]


scenarios = st.builds(
    Scenario,
    records=draw_records(RECORD, 1),
    events=draw_records(EVENT, 0),
    label=sample_optional([0, 2]),
    source=st.sampled_from([None, 0, 2]),
    ahead=st.sampled_from([0, 2]),
    log=st.booleans(),
    corrections=st.booleans(),
    partition_size=st.sampled_from([partitions.PARTITION_SIZE, 8]),
)


def is_close(column, expected):
    pairs = zip(column, expected, strict=True)
    return all(a == b or (None not in (a, b) and math.isclose(a, b)) for a, b in pairs)


def list_first_records(scenario):
    """Return each row's first record, with null inputs if it was written too late."""
    rows = [records[0] for records in scenario.group_records()]
    latency = 1 if not scenario.label else scenario.label / 10

    def is_late(row):
        stated = row["known"] if scenario.label is None else row["time"] + scenario.label
        arrival = max(math.inf if stated is None else stated, row["time"] + EPSILON_HOURS)
        has_label = row["y"] is not None and arrival <= row["updated"]
        return scenario.log and (
            has_label or row["updated"] > row["time"] + latency - scenario.ahead
        )

    return [row | {"kind": None, "amount": None} if is_late(row) else row for row in rows]


def sort_as_loaded(scenario, data):
    """Return the first records in the order of `data.rows`, matched by `serial` or `id`."""
    by_serial = {
        row["id"] if scenario.log else row["serial"]: row for row in list_first_records(scenario)
    }
    return [by_serial[serial] for serial in data.rows["id" if scenario.log else "serial"]]


# An export that writes the closing time on every record, so that a row's values arrive together.
BACKFILLED = [
    dict.fromkeys(RECORD, 1) | {"unit": "a", "kind": "x", "id": row, "time": time, "y": y}
    for row, time, y in [(0, 0, 5), (1, 1, 1), (1, 1, 2), (2, 9, 0)]
]


@given(scenarios)
@example(Scenario(BACKFILLED, [], None, None, 0, log=True, corrections=False, partition_size=8))
@settings(max_examples=50)
def test_features_match_the_reference(scenario):
    data = scenario.load_dataset()
    actual, rows = scenario.build_features(data), sort_as_loaded(scenario, data)
    for feature in FEATURES:
        events = list(scenario.generate_events(feature.stream))
        expected = [compute_reference(feature, row, events, scenario.ahead) for row in rows]
        assert is_close(actual[feature.name], expected), feature
    labels = list(scenario.generate_events(KEY_COUNT.stream))
    for row, shrunk in zip(rows, actual[KEY_MEAN.name], strict=True):
        own, n, overall = (
            compute_reference(f, row, labels, scenario.ahead) for f in KEY_MEAN.dependencies
        )
        total = n * (own or 0) + PRIOR_ROW_COUNT * (overall or 0)
        assert shrunk == (None if overall is None else pytest.approx(total / (n + PRIOR_ROW_COUNT)))


def replace_future(scenario, other, now):
    """Return `scenario` as known by `now`, with everything later taken from `other`."""

    def shift_times(records, *times):
        return [v | {n: None if v[n] is None else v[n] + now + 1 for n in times} for v in records]

    records = []
    for first, *rest in scenario.group_records():
        if first["time"] - scenario.ahead > now:
            continue
        for record in (first, *rest):
            changed = dict(record)
            for column, known in (("y", "known"), ("late", "late_known")):
                if scenario.get_arrival(column, first, record) > now:
                    changed[known] = now + 1
                    fixed = column == "y" and scenario.label is not None
                    unseen = (
                        not fixed or scenario.get_arrival(column, first, record | {"y": 0}) > now
                    )
                    changed[column] = 1e300 if unseen else None
            if scenario.log and first["updated"] > now:
                changed |= {"kind": "poison", "amount": 1e300}
            if record is first or not scenario.log or record["updated"] <= now:
                records.append(changed)
    new = shift_times(other.records, "time", "updated", "known", "late_known")
    records += [r | {"time": r["time"] + scenario.ahead, "id": r["id"] + 10} for r in new]
    events = [event for event in scenario.events if scenario.get_known_time(event) <= now]
    events += shift_times(other.events, "known", *["time"] * (scenario.source is not None))
    return replace(scenario, records=records, events=events)


def select_due_rows(data, now):
    rows = data.rows.filter(pl.col(TIME) - data.spec.rows.ahead <= get_timestamp(now))
    if data.spec.rows.updated_at:
        rows = rows.filter(pl.col(WRITTEN) <= get_timestamp(now))
    return rows.sort("id", TIME, "serial")


@given(scenarios, scenarios, HOURS)
@settings(max_examples=25)
def test_future_data_change_neither_features_nor_the_dataset(scenario, other, now):
    clean, altered = scenario.load_dataset(), replace_future(scenario, other, now).load_dataset()
    assert_frame_equal(
        scenario.build_features(clean, select_due_rows(clean, now)),
        scenario.build_features(altered, select_due_rows(altered, now)),
        check_exact=True,
    )
    clean, altered = (
        clean.filter_as_of(get_timestamp(now)),
        altered.filter_as_of(get_timestamp(now)),
    )
    assert_frame_equal(clean.records, altered.records, check_exact=True, check_row_order=False)
    assert_frame_equal(
        clean.sources["events"].sample, altered.sources["events"].sample, check_exact=True
    )


@given(scenarios, st.integers(0, 99))
@settings(max_examples=20)
def test_a_single_row_at_its_cutoff_matches_its_batch_values(scenario, index):
    data = scenario.load_dataset()
    index %= data.rows.height
    row = data.rows[index]
    snapshot = data.filter_as_of(row[TIME].item() - data.spec.rows.ahead)
    assert_frame_equal(
        scenario.build_features(snapshot, row),
        scenario.build_features(data)[index],
        check_exact=True,
    )


@given(scenarios, st.integers(0, 14))
def test_a_label_is_the_last_that_had_arrived(scenario, now):
    latest = {}
    for records in scenario.group_records():
        known = [r["y"] for r in records if scenario.get_arrival("y", records[0], r) <= now]
        latest[records[0]["serial"]] = known[-1] if known else None
    data = scenario.load_dataset(now)
    rows, expected = data.rows, [latest[row["serial"]] for row in sort_as_loaded(scenario, data)]
    due_rows = [row for row in list_first_records(scenario) if row["time"] - scenario.ahead <= now]
    assert rows.height == sum(not scenario.log or row["updated"] <= now for row in due_rows)
    assert rows[LABEL].to_list() == expected
    assert (rows[KNOWN] <= get_timestamp(now)).to_list() == [
        label is not None for label in expected
    ]


ACTIVE_PERIOD = st.tuples(sample_optional(range(6)), sample_optional(range(4, 12)))


@given(
    scenarios,
    st.tuples(ACTIVE_PERIOD, ACTIVE_PERIOD),
    st.sampled_from(["any", "count", "sum(amount)"]),
    HOURS,
)
@settings(max_examples=60)
def test_a_panel_and_its_labels_match_the_reference(scenario, periods, aggregate, now):
    now, within, delay = now + 5, 3, max(scenario.source or 0, 1)
    units = [{"unit": u, "from": a, "to": b} for u, (a, b) in zip("ab", periods, strict=True)]
    source = {"known_at": "known"} if scenario.source is None else {"delay": f"{scenario.source}h"}
    spec = {
        "rows": {
            "entity": "unit",
            "every": "2h",
            "start": get_hour(0),
            "ahead": f"{scenario.ahead}h",
        }
        | {"since": "from", "until": "to"},
        "target": {"source": "events", "within": "3h", "aggregate": aggregate, "delay": "1h"},
        "sources": {
            "events": {"time": "time", "id": "id" if scenario.corrections else None} | source
        },
    }
    columns = {"unit": EVENT["unit"], "from": EVENT["time"], "to": EVENT["time"]}
    data = load_tables(
        spec, make_frame(units, columns), now, events=make_frame(scenario.events, EVENT)
    )

    events = list(scenario.generate_events(EventStream("events")))
    current = [fact for fact in events if scenario.get_known_time(fact) <= now < fact["corrected"]]
    rows = [
        unit | {"time": time}
        for time in range(0, now + scenario.ahead + 1, 2)
        for unit in units
        if (unit["from"] is None or unit["from"] <= time - scenario.ahead)
        and (unit["to"] is None or time < unit["to"])
    ]

    def compute_label(row):
        hits = [f for f in current if f["unit"] == row["unit"]]
        hits = [f["amount"] or 0 for f in hits if row["time"] < f["time"] <= row["time"] + within]
        labels_by_aggregate = {
            "any": int(bool(hits)),
            "count": len(hits),
            "sum(amount)": math.fsum(hits),
        }
        has_data = any(fact["time"] <= now for fact in current)
        return (
            labels_by_aggregate[aggregate]
            if has_data and row["time"] + within + delay <= now
            else None
        )

    assert data.rows.select("unit", TIME).rows() == [
        (r["unit"], get_timestamp(r["time"])) for r in rows
    ]
    assert is_close(data.rows[LABEL], [compute_label(row) for row in rows])
    assert "to" not in data.rows.columns
    counted = build_features(data, FEATURES[:1]).to_series().to_list()
    assert counted == [compute_reference(FEATURES[0], row, events, scenario.ahead) for row in rows]
