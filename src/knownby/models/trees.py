"""Gradient boosting and random forests, trained by LightGBM and stored in its text format."""

import importlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
lazy import lightgbm

from knownby.arrays import Floats
from knownby.errors import Refused
from knownby.execution.executor import choose_thread_count
from knownby.models.base import MeanPredictor, ModelFamily, Parameter, Settings
from knownby.models.encoding import OrdinalEncoder
from knownby.models.training_set import SAMPLE_ROW_COUNT, TrainingSet, logit, to_probabilities

MAX_ROUNDS = 400
FORECAST_ROUNDS = 200
MAX_LARGE_ROUNDS = 200
_ROUNDS_EXPONENT = 0.2
"""The best round count grows as about this power of the row count."""
_LARGE_DEFAULTS = frozendict(learning_rate=0.2, num_leaves=63, feature_fraction=1.0, lambda_l2=30.0)
_RARE_DEFAULTS = frozendict(learning_rate=0.1, num_leaves=31)
_MIN_MINORITY_ROWS = 25_000
"""With fewer rows outside the majority class, `_LARGE_DEFAULTS` overfit."""
_MAX_UNBOUNDED_COLUMNS = 1000
_HISTOGRAM_POOL_MB = 512
"""Without a bound, a forest allocates 0.5 MB of histograms per column."""


def require_lightgbm() -> None:
    """Import LightGBM, and raise `Refused` if its shared library cannot be loaded."""
    try:
        importlib.import_module("lightgbm")
    except OSError as error:
        raise Refused(
            f"LightGBM cannot load its shared library, which needs the OpenMP runtime: {error}.",
            "Install it: `apt install libgomp1`, `dnf install libgomp` or `brew install libomp`.",
        ) from None


def preload_lightgbm() -> None:
    """Finish importing LightGBM, if it loads. Call this before using scikit-learn in a thread.

    LightGBM imports pandas. scikit-learn reads pandas from `sys.modules`, and raises
    `AttributeError` while another thread is still importing it.
    """
    with suppress(Refused):
        require_lightgbm()


@dataclass(frozen=True)
class TreePredictor:
    """Trees for the residual from an offset: the median of `offset_columns`, or else `start`."""

    codes: OrdinalEncoder
    text: str
    link: Literal["number", "root", "share", "odds"]
    """The scale of the trees' output: identity, square root, probability or log-odds."""
    start: float = 0.0
    offset_columns: tuple[str, ...] = ()
    type: Literal["trees"] = "trees"

    def predict(self, table: pl.DataFrame) -> Floats:
        matrix, thread_count = self.codes.transform(table), choose_thread_count(table.height * 4)
        raw = self._booster.predict(matrix, raw_score=self.link == "odds", num_threads=thread_count)
        return self.apply_link(np.asarray(raw) + self.compute_link_offset(table))

    def compute_shap_values(self, table: pl.DataFrame) -> Floats:
        """Return the scores by row, encoded column and output. The last column is the mean."""
        matrix, thread_count = self.codes.transform(table), choose_thread_count(table.height * 100)
        values = self._booster.predict(matrix, pred_contrib=True, num_threads=thread_count)
        values = np.reshape(values, (table.height, -1, matrix.shape[1] + 1)).swapaxes(1, 2)
        # LightGBM averages the trees of a forest in its predictions, but not in its contributions.
        is_forest = "\naverage_output\n" in self.text.partition("\nTree=")[0]
        return values / self._booster.current_iteration() if is_forest else values

    def apply_link(self, scores: Floats) -> Floats:
        match self.link:
            case "root":
                return np.maximum(scores, 0) ** 2
            case "share":
                return scores.clip(1e-4, 1 - 1e-4)
            case "odds":
                return to_probabilities(scores)
        return scores

    def compute_link_offset(self, table: pl.DataFrame) -> Floats | float:
        if not self.offset_columns:
            return self.start
        offset = compute_offset(table, self.offset_columns)
        offset = np.sqrt(offset.clip(0)) if self.link == "root" else offset
        return np.nan_to_num(offset, nan=self.start)

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        require_lightgbm()
        return lightgbm.Booster(model_str=self.text)


def compute_offset(table: pl.DataFrame, columns: tuple[str, ...]) -> Floats:
    """Return each row's median of `columns`."""
    return table.select(pl.concat_list(columns).list.median()).to_series().to_numpy()


def fit_forest(training_set: TrainingSet, settings: Settings) -> TreePredictor:
    row_count = len(training_set.y)
    leaf_rows = 5 if training_set.is_regression else int(np.clip(row_count / 200, 3, 100))
    params = {**settings, "min_data_in_leaf": settings["min_data_in_leaf"] or leaf_rows}
    params.update(boosting="rf", bagging_freq=1, bagging_fraction=min(0.63, 20_000 / row_count))
    # LightGBM allocates histograms for every leaf, also for those that the rows cannot fill.
    max_leaves = 2 + int(1.2 * params["bagging_fraction"] * row_count / params["min_data_in_leaf"])
    params["num_leaves"] = min(params["num_leaves"], max_leaves)
    template = _make_template(
        training_set, (training_set.offset_features or [()])[0], is_boosted=False
    )
    return replace(template, text=_train_booster(template, training_set, params).model_to_string())


def fit_boosting(training_set: TrainingSet, settings: Settings) -> MeanPredictor[TreePredictor]:
    """Fit one booster per offset. Their errors differ, so their mean outperforms each."""
    members = []
    rounds = max(round(settings["rounds"] * training_set.fraction**_ROUNDS_EXPONENT), 1)
    settings = {**settings, "rounds": rounds}
    for offset_columns in training_set.offset_features or [()]:
        template = _make_template(training_set, offset_columns, is_boosted=True)
        booster = _train_booster(template, training_set, settings)
        members.append(replace(template, text=booster.model_to_string()))
    return MeanPredictor(tuple(members))


def resolve_boosting_settings(training_set: TrainingSet, settings: Settings) -> Settings:
    is_regression, row_count = training_set.is_regression, len(training_set.y)
    defaults = {
        "learning_rate": 0.08 if is_regression else 0.05,
        "num_leaves": 31 if is_regression else 12,
        "min_data_in_leaf": int(np.clip(row_count / 50, 3, 20 if is_regression else 100)),
        "feature_fraction": 0.5,
        "lambda_l2": 1.0,
    }
    if training_set.is_large:
        defaults |= _RARE_DEFAULTS if _has_rare_classes(training_set) else _LARGE_DEFAULTS
    if training_set.scaling or training_set.is_scaled:
        # Each label occurs in several rows, and early stopping would cost as much as the fit.
        leaf_rows = int(np.clip(row_count / 200, 10, 100))
        defaults |= {"learning_rate": 0.1, "min_data_in_leaf": leaf_rows, "rounds": FORECAST_ROUNDS}
    params = {**settings} | {key: value for key, value in defaults.items() if settings[key] is None}
    return params | {"rounds": params["rounds"] or _choose_round_count(training_set, params)}


def _has_rare_classes(training_set: TrainingSet) -> bool:
    if training_set.is_regression:
        return False
    totals = np.bincount(training_set.y.astype(np.int64), training_set.weights)
    row_count = len(training_set.y) / training_set.fraction
    return bool((1 - totals.max() / totals.sum()) * row_count < _MIN_MINORITY_ROWS)


def _choose_round_count(training_set: TrainingSet, params: Settings) -> int:
    """Run early stopping on the latest rows. A random validation set would reward memorization."""
    is_large = training_set.is_large
    sample = training_set.draw_sample(SAMPLE_ROW_COUNT) if is_large else training_set
    if (masks := sample.split_latest()) is None:
        return 100
    earlier, latest = map(sample.select, masks)
    template = _make_template(sample, (sample.offset_features or [()])[-1], is_boosted=True)
    # A smaller learning rate needs more rounds.
    has_large_steps = params["learning_rate"] >= _LARGE_DEFAULTS["learning_rate"]
    limit = MAX_LARGE_ROUNDS if is_large and has_large_steps else MAX_ROUNDS
    scale = sample.fraction**_ROUNDS_EXPONENT
    booster = _train_booster(template, earlier, {**params, "rounds": round(limit * scale)}, latest)
    return int(np.clip(booster.best_iteration * 1.2 / scale, 30, limit))


def _make_template(
    training_set: TrainingSet, offset_columns: tuple[str, ...], *, is_boosted: bool
) -> TreePredictor:
    """Return a predictor with its encoder, link and offset, but without trees."""
    template = TreePredictor(OrdinalEncoder.fit(training_set.table), "", "number")
    if training_set.is_regression:
        median = training_set.compute_default()[0]
        # A square root preserves the median, and stabilizes errors that grow with the level.
        if training_set.is_absolute and offset_columns and training_set.y.min() >= 0:
            return replace(template, link="root", start=median**0.5, offset_columns=offset_columns)
        return replace(template, start=median, offset_columns=offset_columns)
    rate = None if training_set.levels is None else training_set.compute_latest_rate()
    if is_boosted:
        return replace(template, link="odds", start=0.0 if rate is None else float(logit(rate)))
    return replace(
        template, link="share" if training_set.is_binary else "number", start=rate or 0.0
    )


def _make_dataset(template: TreePredictor, rows: TrainingSet, **options: Any) -> lightgbm.Dataset:
    y, codes = rows.y, template.codes
    if rows.is_regression:
        y = (np.sqrt(y) if template.link == "root" else y) - template.compute_link_offset(
            rows.table
        )
    elif rows.levels is not None and template.link == "share":
        y = y - rows.levels
    elif rows.levels is not None:
        options["init_score"] = logit(rows.levels)
    options["weight"] = None if (rows.weights == 1).all() else rows.normalize_weights().weights
    indices = [index for index, name in enumerate(codes.names) if name in codes.categories]
    return lightgbm.Dataset(codes.transform(rows.table), y, categorical_feature=indices, **options)


def _train_booster(
    template: TreePredictor,
    training_set: TrainingSet,
    settings: Settings,
    validation_set: TrainingSet | None = None,
) -> lightgbm.Booster:
    require_lightgbm()
    params = {
        **settings,
        "seed": training_set.seed or 0,
        "deterministic": True,
        "force_col_wise": True,
        "max_bin": 127,
        "min_data_per_group": min(100, 2 * settings["min_data_in_leaf"]),
        "num_threads": choose_thread_count(len(training_set.y)),
        "verbosity": -1,
    }
    if training_set.target.task == "multiclass":
        params.update(objective="multiclass", num_class=len(training_set.target.classes))
    elif template.link == "odds":
        params["objective"] = "binary"
    else:
        is_absolute = training_set.is_absolute and params.get("boosting") != "rf"
        params["objective"] = "l1" if is_absolute else "l2"
    if training_set.is_large:
        params["bin_construct_sample_cnt"] = SAMPLE_ROW_COUNT // 2
    if len(template.codes.names) > _MAX_UNBOUNDED_COLUMNS:
        params["histogram_pool_size"] = _HISTOGRAM_POOL_MB
    round_count, dataset = params.pop("rounds"), _make_dataset(template, training_set)
    if validation_set is None:
        return lightgbm.train(params, dataset, round_count)
    valid_sets = [_make_dataset(template, validation_set, reference=dataset)]
    callback = lightgbm.early_stopping(10 if training_set.is_large else 25, verbose=False)
    return lightgbm.train(params, dataset, round_count, valid_sets, callbacks=[callback])


FOREST = ModelFamily(
    "forest",
    fit_forest,
    TreePredictor,
    {
        "rounds": Parameter(int, 1, 100_000, default=40),
        "num_leaves": Parameter(int, 2, 131_072, default=255),
        "min_data_in_leaf": Parameter(int, 1, 10**9),
        "feature_fraction_bynode": Parameter(float, 0.01, 1, default=0.3),
    },
    lambda trial: {
        "min_data_in_leaf": trial.suggest_int("forest.leaf", 2, 200, log=True),
        "feature_fraction_bynode": trial.suggest_float("forest.features", 0.1, 0.8),
    },
)
BOOSTING = ModelFamily(
    "boosting",
    fit_boosting,
    TreePredictor,
    {
        "rounds": Parameter(int, 1, 100_000),
        "learning_rate": Parameter(float, 1e-4, 1),
        "num_leaves": Parameter(int, 2, 131_072),
        "min_data_in_leaf": Parameter(int, 1, 10**9),
        "feature_fraction": Parameter(float, 0.01, 1),
        "lambda_l2": Parameter(float, 0, 1e9),
    },
    lambda trial: {
        "num_leaves": trial.suggest_int("boosting.leaves", 3, 127, log=True),
        "min_data_in_leaf": trial.suggest_int("boosting.leaf", 5, 300, log=True),
        "learning_rate": trial.suggest_float("boosting.rate", 0.02, 0.2, log=True),
        "feature_fraction": trial.suggest_float("boosting.features", 0.2, 1),
        "lambda_l2": trial.suggest_float("boosting.l2", 0.1, 300, log=True),
    },
    resolve_boosting_settings,
)
