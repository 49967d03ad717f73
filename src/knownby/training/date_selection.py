"""Keep a column that encodes a part of a date only where the forward folds show that it helps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from knownby.arrays import Floats
from knownby.checks.date_columns import find_date_columns, make_date_finding
from knownby.execution.executor import map_threads
from knownby.features.definitions import Feature
from knownby.features.generation import list_column_features
from knownby.models.families import fit_predictor
from knownby.results.model_config import ModelConfig
from knownby.training.feature_selection import FeatureSelection, select_features
from knownby.training.folds import DevelopmentSet, Fold, make_folds

MAX_TRIAL_ROWS = 5000
_TRIAL_MODEL = ModelConfig("boosting", {"rounds": 30, "num_leaves": 12, "learning_rate": 0.2})


def select_final_features(development: DevelopmentSet, folds: Sequence[Fold]) -> FeatureSelection:
    """Return the final model's selection. `folds` is empty if they are not yet made."""
    rows = development.select_training_rows()
    columns = list_column_features(rows.view)
    groups = find_date_columns(rows.view, columns)
    names = [name for group in groups for name in group]
    selection = select_features(rows, names)
    # A leak or a column that is not known ahead stays excluded, whatever its score.
    reported = {finding.column for finding in selection.findings}
    trials = [[c for c in columns if c.name in g and c.name not in reported] for g in groups]
    if not (trials := list(filter(None, trials))):
        return selection
    folds = folds or make_folds(development)
    evaluation = development.make_evaluation_set(*(fold.period for fold in folds))
    reference = _predict_folds(folds, selection, ())
    unhelpful: list[str] = []
    for trial in trials:
        predicted = _predict_folds(folds, selection, trial)
        if evaluation.compare(predicted, reference).verdict != "better":
            unhelpful += (column.name for column in trial)
    if len(unhelpful) < sum(map(len, trials)):
        selection = select_features(rows, unhelpful)
    return replace(selection, findings=(*selection.findings, *map(make_date_finding, unhelpful)))


def _predict_folds(
    folds: Sequence[Fold], selection: FeatureSelection, extra: Sequence[Feature]
) -> Floats:
    """Return the out-of-fold predictions of a small model on the selection and `extra`."""
    features = (*selection.features, *extra)
    offsets = replace(selection, offset_features=selection.offset_features[:1])
    jobs = [
        (
            offsets.attach_offsets(fold.training.build_training_set(features)).subsample(
                MAX_TRIAL_ROWS
            ),
            fold.training.sample.build_inputs(features, fold.positions),
        )
        for fold in folds
    ]
    return np.concatenate(
        map_threads(lambda job: fit_predictor(_TRIAL_MODEL, job[0]).predict(job[1]), jobs)
    )
