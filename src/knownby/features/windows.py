"""Define window features over a source: the declared ones, and the parts of automatic ones."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Literal

from knownby.data.asof.decay import MAX_HALF_LIVES
from knownby.data.asof.windows import FOREVER
from knownby.data.columns import KNOWN, TIME, Statistic
from knownby.data.dataset import Dataset
from knownby.data.frequency import YEAR, choose_windows, infer_frequency
from knownby.durations import format_duration, parse_duration
from knownby.errors import BadInput
from knownby.features.definitions import EventStream, Feature, WindowFeature
from knownby.findings import Finding
from knownby.io.dtypes import infer_kind
from knownby.spec.schema import ALL_HISTORY, Spec, WindowSpec

# These bound automatic features, so that the cost of a batch does not grow.
MAX_LOOKBACK = YEAR
LIFETIME = 10 * YEAR


def make_source_stream(data: Dataset, source: str) -> EventStream:
    return EventStream(source, by=data.spec.get_join_keys(source), zone=data.zone)


def generate_declared_windows(data: Dataset) -> Iterator[WindowFeature]:
    for window in data.spec.features.windows:
        stream = replace(make_source_stream(data, window.source), where=window.where)
        kind = _resolve_kind(data, window)
        prefix = window.name or "_".join(filter(None, (window.source, window.column)))
        variants = window.over or [""], window.half_life or [""], window.last or [0]
        for text, decay, newest, statistic in product(*variants, window.aggregates):
            parts = prefix, statistic, text, decay and f"half_life_{decay}"
            name = "_".join(filter(None, (*parts, f"last_{newest}" if newest else "")))
            over = FOREVER if text in {"", ALL_HISTORY} else parse_duration(text)
            feature = WindowFeature(
                name, stream, statistic, window.column, over=over, kind=kind, newest=newest
            )
            yield add_decay(feature, parse_duration(decay)) if decay else feature


def _resolve_kind(data: Dataset, window: WindowSpec) -> Literal["number", "category"]:
    source, column = window.source, window.column
    if column is None:
        return "number"
    declared = data.spec.sources[source].get_column(column).kind
    if (declared or infer_kind(data.sources[source].sample[column])) == "number":
        return "number"
    if invalid := set(window.aggregates) - {"count", "distinct", "last"}:
        cause = f"'{column}' of {source} is not numeric, so it has no {min(invalid)}."
        fix = "Use count, distinct or last, or another column."
        raise BadInput(f"[[features.windows]]: {cause}", fix)
    return "category"


def add_decay(feature: WindowFeature, half_life: int) -> WindowFeature:
    return replace(feature, half_life=half_life, over=min(feature.over, MAX_HALF_LIVES * half_life))


def check_empty_window(feature: Feature, spec: Spec) -> Finding | None:
    """Return a finding if the window of `feature` ends before any event in it is known."""
    if not isinstance(feature, WindowFeature) or not (source := feature.stream.source):
        return None
    if feature.over > (delay := spec.sources[source].delay or 0):
        return None
    message = (
        f"It is left out: its window of {format_duration(feature.over)} is always empty, because"
        f" {source} has a delay of {format_duration(delay)}. Lengthen over or half_life."
    )
    return Finding("empty_window", "warn", feature.name, message)


def make_window_feature(
    stream: EventStream, statistic: Statistic, over: int, column: str | None = None
) -> WindowFeature:
    category = stream.only[1] if stream.only else None
    duration = "lifetime" if over == LIFETIME else format_duration(over)
    suffix = None if statistic in {"age", "last"} else duration
    operation: str = "days_since" if statistic == "age" else statistic
    operation = "active_days" if statistic == "distinct" and not column else operation
    name = "_".join(filter(None, (stream.source, category, column, operation, suffix)))
    return WindowFeature(name, stream, statistic, column, over=over)


def choose_source_windows(data: Dataset, source: str) -> list[int]:
    """Return up to 4 windows, from about the row step to two thirds of the source's period."""
    spec, events = data.spec, data.sources[source].sample
    frequency = infer_frequency(events, spec.get_join_keys(source), data.zone)
    row_step = spec.rows.every or infer_frequency(data.rows, spec.entity_columns, data.zone).step
    event_step = frequency.step if frequency.is_regular else frequency.step / 10
    # A date is known at the end of its day, so a window of one day would always be empty.
    delay = spec.sources[source].delay or data.get_resolution(source)
    if spec.sources[source].known_at and events.height:
        delay = max(int((events[KNOWN] - events[TIME]).to_numpy().min()), 0)
    shortest = max(row_step, event_step, 2 * delay)
    longest = min(frequency.length / 1.5, 16 * max(spec.target.horizon, frequency.step, row_step))
    return choose_windows(shortest, longest, 4, delay=delay)
