"""Build a card of evidence for each queued row. A card never claims a cause."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.data.columns import LABEL, TIME
from knownby.data.dataset import Dataset
from knownby.data.identity import KEY
from knownby.durations import DAY, WEEK, describe_duration, format_timestamp
from knownby.features.builder import build_features
from knownby.features.definitions import (
    CalendarFeature,
    Feature,
    WindowFeature,
    describe_feature,
    list_leaves,
)
from knownby.models.model import Model
from knownby.models.text import TextScorer
from knownby.models.text_terms import compute_similarities, find_text_scorers, list_raising_terms
from knownby.results.service import Card, ComparableCase, ComparableCases, Evidence
from knownby.training.output import add_identity

MAX_CARDS = 2000
ITEMS_PER_CARD = 3
NEIGHBOUR_COUNT = 30
TERMS_PER_TEXT = 5
MAX_TEXT_CHARACTERS = 200
_MAX_CANDIDATES = 200
_REPLACEMENT_COUNT = 4


def build_cards(model: Model, probe: pl.DataFrame, data: Dataset, rows: pl.DataFrame) -> list[Card]:
    """Explain `rows` by comparison with `probe`, labelled training rows with the model's inputs."""
    spec, step = data.spec, max(data.spec.rows.every or 0, WEEK)
    age_features = {f.name: age for f in model.features if (age := _make_age_feature(f))}
    # One pass over the events gives the inputs, those one step earlier, and the ages.
    both = pl.concat([rows, rows.with_columns(pl.col(TIME) - step)])
    built = build_features(data, [*model.features, *dict.fromkeys(age_features.values())], both)
    ages, reference = built[: rows.height], model.select_inputs(probe)
    inputs, earlier = model.select_inputs(ages), built[rows.height :]
    scorers = find_text_scorers(model.predictor)
    probability = model.predict(inputs).values
    effects = _measure_effects(model, inputs, reference, scorers)
    terms = {n: list_raising_terms(s, inputs[n], TERMS_PER_TEXT) for n, s in scorers.items()}
    similarities = {n: compute_similarities(s, inputs[n], probe[n]) for n, s in scorers.items()}
    typical = {
        c.name: c.median() if c.dtype.is_float() else c.drop_nulls().mode().sort().first()
        for c in reference
    }
    usually_present = [c.name for c in reference if c.null_count() < reference.height / 2]

    def describe_evidence(feature: Feature, row: int) -> Evidence:
        name, value, text = feature.name, inputs[feature.name][row], describe_feature(feature, spec)
        text = f"{text[:1].upper()}{text[1:]}"
        if name in terms:
            return _describe_text(name, text, value, terms[name][row])
        text = f"{text}: {_format(value)}; typical: {_format(typical[name])}."
        if name not in age_features:
            return Evidence(name, text, value, None, None)
        age = ages[age_features[name].name][row]
        recency = (
            None if age is None else f"The newest record is {describe_duration(age * DAY)} old."
        )
        return Evidence(
            name, text, value, _describe_trend(value, earlier[name][row], step), recency
        )

    cards = []
    for row, identity in enumerate(add_identity(pl.DataFrame(), rows, spec).iter_rows(named=True)):
        strongest = np.argsort(-effects[row], kind="stable")[:ITEMS_PER_CARD]
        evidence = [
            describe_evidence(model.features[i], row) for i in strongest if effects[row, i] > 0
        ]
        row_similarities = {name: matrix[row] for name, matrix in similarities.items()}
        cases = _find_comparable(probe, evidence, row_similarities, spec.target.horizon)
        missing = [name for name in usually_present if inputs[name][row] is None]
        cards.append(Card(identity, probability[row], evidence, cases, _bound_rate(cases), missing))
    return cards


def _describe_text(name: str, description: str, value: str | None, terms: list[str]) -> Evidence:
    if value and len(value) > MAX_TEXT_CHARACTERS:
        value = f"{value[:MAX_TEXT_CHARACTERS]}…"
    if terms:
        quoted = ", ".join(f'"{term}"' for term in terms)
        text = f"{description} has terms that raise the score: {quoted}."
    elif value and value.strip():
        text = f"{description} has no term that raises the score."
    else:
        text = f"{description}: missing."
    return Evidence(name, text, value, None, None)


def _measure_effects(
    model: Model, inputs: pl.DataFrame, reference: pl.DataFrame, scorers: Mapping[str, TextScorer]
) -> Floats:
    """Return how far each row's score falls when one input is replaced by reference quantiles."""
    effects = np.zeros(inputs.shape)
    if not inputs.width:
        return effects
    stacked, actual = pl.concat([inputs] * _REPLACEMENT_COUNT), model.predict_raw(inputs)
    quantiles = (np.arange(_REPLACEMENT_COUNT) + 0.5) / _REPLACEMENT_COUNT
    indices = np.repeat(quantiles * reference.height, inputs.height).astype(np.int64)
    text_indices = {index for index, f in enumerate(model.features) if f.name in scorers}
    for index in text_indices.union(_select_candidates(model, reference)):
        if not isinstance(feature := model.features[index], CalendarFeature):
            column = reference[feature.name]
            if scorer := scorers.get(feature.name):
                column = column.gather(scorer.compute_scores(column)[:, 0].argsort(kind="stable"))
            replaced = stacked.with_columns((column if scorer else column.sort()).gather(indices))
            effects[:, index] = actual - model.predict_raw(replaced).reshape(
                len(quantiles), -1
            ).mean(0)
    return effects


def _select_candidates(model: Model, reference: pl.DataFrame) -> list[int]:
    """Return the indices of the features to perturb, each of which costs one prediction."""
    if reference.width <= _MAX_CANDIDATES:
        return list(range(reference.width))
    scores = model.predict_raw(reference)
    scores = scores - scores.mean()
    associations = []
    for column in reference:
        # The between-group sum of squares of the scores, by category or decile.
        if column.dtype.is_float():
            column = column.rank("min") * 10 // reference.height
        groups = column.rank("dense").fill_null(0).to_numpy()
        sums, counts = np.bincount(groups, scores), np.bincount(groups)
        associations.append(np.sum(sums**2 / counts.clip(1)))
    return sorted(np.argsort(associations, kind="stable")[-_MAX_CANDIDATES:].tolist())


def _make_age_feature(feature: Feature) -> WindowFeature | None:
    streams = [leaf.stream for leaf in list_leaves(feature) if isinstance(leaf, WindowFeature)]
    return WindowFeature(f"age of {streams[0]}", streams[0], "age") if streams else None


def _describe_trend(new: float | str | None, old: float | str | None, step: int) -> str | None:
    if new is None or old is None:
        return None
    if _format(new) == _format(old):
        return f"The same as {describe_duration(step)} earlier."
    direction = "Changed" if isinstance(new, str) else "Up" if new > float(old) else "Down"
    return f"{direction} from {_format(old)}, {describe_duration(step)} earlier."


def _find_comparable(
    probe: pl.DataFrame, evidence: list[Evidence], similarities: Mapping[str, Floats], horizon: int
) -> ComparableCases:
    """Return the training rows that are nearest in the values of `evidence`.

    `similarities` holds, for each text feature, the similarity to each row of `probe`.
    """
    distance = np.zeros(probe.height)
    for item in evidence:
        column = probe[item.feature]
        if item.feature in similarities and item.value:
            similarity = similarities[item.feature]
            distance += 1 - similarity / (similarity.max() or 1)
        elif isinstance(item.value, float) and column.dtype.is_float():
            numbers = column.to_numpy()
            ranks = np.searchsorted(np.sort(numbers), np.r_[numbers, item.value]) / probe.height
            distance += np.where(np.isnan(numbers), 1, np.abs(ranks[:-1] - ranks[-1]))
        else:
            distance += column.ne_missing(item.value).to_numpy()
    order = np.lexsort((-np.arange(probe.height), distance))
    nearest = probe[_select_independent(probe, order, horizon)]
    cases = [
        ComparableCase(key.partition("|")[2] or "a row", format_timestamp(time), bool(label))
        for key, time, label in nearest.select(KEY, TIME, LABEL).head(ITEMS_PER_CARD).rows()
    ]
    return ComparableCases(nearest.height, int(nearest[LABEL].sum()), cases)


def _select_independent(probe: pl.DataFrame, order: Ints, horizon: int) -> list[int]:
    """Return the first rows in `order` that share no event. One event labels many cutoffs."""
    keys, times = probe[KEY], probe[TIME]
    times_by_entity: defaultdict[str, list[int]] = defaultdict(list)
    rows: list[int] = []
    for row in map(int, order):
        time, others = times[row], times_by_entity[keys[row].partition("|")[2]]
        if all(abs(time - other) >= horizon for other in others):
            others.append(time)
            rows.append(row)
        if len(rows) == NEIGHBOUR_COUNT:
            break
    return rows


def _bound_rate(cases: ComparableCases) -> tuple[float, float]:
    """Return Wilson's 95% interval for the positive rate."""
    count, positive = cases.rows, cases.positive
    centre = (positive + 1.92) / (count + 3.84)
    margin = 1.96 / (count + 3.84) * np.sqrt(positive * (count - positive) / count + 0.96)
    return max(centre - margin, 0), min(centre + margin, 1)


def _format(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "missing" if value is None else str(value)
