"""`audit`: check the rows before any model is fitted."""

from dataclasses import replace

import numpy as np

from knownby.checks.integrity import check_integrity
from knownby.checks.leakage import detect_leaks
from knownby.commands.context import CommandContext
from knownby.data.cleaning import check_labels, clean_data, find_input_placeholders
from knownby.data.columns import KNOWN
from knownby.data.dataset import Dataset
from knownby.data.labels import Labels, Target, learn_target
from knownby.durations import describe_duration, format_timestamp
from knownby.errors import BadInput
from knownby.features.generation import list_column_features
from knownby.findings import Finding
from knownby.models.families import fit_predictor, make_candidates
from knownby.results.development import AuditResult, LabelDelay, ShuffledComparison
from knownby.results.model_config import ModelConfig
from knownby.training.backtest import build_training_set
from knownby.training.feature_selection import select_features
from knownby.training.folds import prepare_development
from knownby.training.holdout import filter_visible
from knownby.training.label_arrival import compute_training_labels
from knownby.training.summary import describe_target

MAX_ROWS = 100_000
_QUICK_MODEL = ModelConfig("boosting", {"rounds": 60, "num_leaves": 31, "learning_rate": 0.15})


def audit_rows(context: CommandContext) -> AuditResult:
    data = filter_visible(context.store, context.load_dataset())
    target = learn_target(data)
    data = clean_data(data, target, list(find_input_placeholders(data)))
    labels = compute_training_labels(data, target)
    leaks = detect_leaks(data, list_column_features(data), target, labels)
    findings = [*check_labels(data, target), *leaks, *check_integrity(data, labels)]
    try:
        shuffled = _compare_shuffled_split(data)
    except BadInput as error:
        shuffled = None
        findings.append(Finding("shuffled_split", "skip", None, error.cause))
    pending = int((~labels.known).sum())
    return AuditResult(
        ok=all(finding.status != "fail" for finding in findings),
        rows=data.rows.height,
        pending=pending,
        pending_fraction=pending / data.rows.height,
        first=format_timestamp(data.time[0]),
        last=format_timestamp(data.time[-1]),
        target=describe_target(target),
        arrival=_measure_label_delays(data, target, labels),
        shuffled=shuffled,
        findings=findings,
    )


def _measure_label_delays(data: Dataset, target: Target, labels: Labels) -> list[LabelDelay]:
    delay = data.rows[KNOWN].to_numpy() - data.time
    masks = {name: labels.y == code for code, name in enumerate(target.classes)}
    return [
        LabelDelay(
            name, int(mask.sum()), *map(describe_duration, np.quantile(delay[mask], [0.5, 0.95]))
        )
        for name, mask in (masks or {"all": labels.known}).items()
        if mask.any()
    ]


def _compare_shuffled_split(data: Dataset) -> ShuffledComparison:
    """Score one model on the latest fifth of the rows, and on a random fifth."""
    development, spec = prepare_development(data), data.spec.model
    if data.spec.forecast:
        raise BadInput("A forecast has no shuffled split to compare with.")
    config = make_candidates(spec)[0] if spec.estimator else _QUICK_MODEL
    rows = development.select_training_rows()
    training_set = replace(build_training_set(rows, select_features(rows), config), levels=None)
    training_set = training_set.select(np.arange(len(training_set.y))[::-1] < MAX_ROWS)
    if (forward := training_set.split_latest()) is None:
        raise BadInput("There are too few labelled rows to compare two splits.")
    drawn, metric, scores = (
        np.random.default_rng(0).random(len(training_set.y)) < 0.2,
        rows.metric,
        [],
    )
    for fitted, scored in (forward, (~drawn, drawn)):
        held_out = training_set.select(scored)
        predicted = fit_predictor(config, training_set.select(fitted)).predict(held_out.table)
        scores.append(metric.score(held_out.y, predicted, held_out.time))
    return ShuffledComparison(
        metric.name, scores[0], scores[1], metric.compute_gain(scores[1], scores[0])
    )
