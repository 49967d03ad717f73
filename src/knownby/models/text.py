"""Turn text columns into numeric inputs, by a ridge regression of the label on their terms.

A training row gets the score of a regression that was fitted on the labels known before it. With
in-sample scores, the next model would overestimate the text.
"""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl
lazy from scipy import sparse
lazy from sklearn.linear_model import Ridge

from knownby import clock
from knownby.arrays import Floats, Mask
from knownby.features.text import MAX_CHARACTERS, has_host_names
from knownby.models.text_cache import BoundedCache, hash_column
from knownby.models.text_encoding import TextEncoder, fit_text_encoder
from knownby.models.training_set import TrainingSet
from knownby.models.trees import preload_lightgbm

MAX_FIT_CHARACTERS, MAX_FIT_ROWS = 10_000_000, 200_000
"""The regression is fitted on evenly spaced rows within both limits."""
MAX_TERMS, MAX_COEFFICIENTS = 60_000, 600_000
_BATCH_CHARACTERS = 2_000_000
_ALPHAS = (0.3, 1.0, 3.0, 10.0, 30.0)
_DEFAULT_ALPHA = 3.0
_INPUT_PREFIX = "__text_"
_BLOCK_QUANTILES = (0.03, 0.07, 0.12, 0.2, 0.3, 0.4, 0.55, 0.7, 0.85)

type _SparseMatrix = sparse.csr_array  # As a field's annotation, it would import SciPy.


@dataclass(frozen=True)
class TextScorer:
    """A linear model of the terms of `column`, with one output, or one for each class."""

    column: str
    encoder: TextEncoder
    slopes: tuple[tuple[float, ...], ...]
    """By output, then by term."""
    intercepts: tuple[float, ...]

    def compute_scores(self, column: pl.Series) -> Floats:
        """Return each row's expected deviation from the mean label, with a column per output."""

        def compute() -> Floats:
            return _score_texts(self.encoder, self.slope_matrix, column) + self.intercepts

        return self._scores.get_or_compute(hash_column(column), compute)

    @cached_property
    def slope_matrix(self) -> Floats:
        return np.ascontiguousarray(np.array(self.slopes).T)

    @cached_property
    def _scores(self) -> BoundedCache[Floats]:
        """Explanations predict the same texts once for each other feature."""
        return BoundedCache(2)


_FITS = BoundedCache[tuple[TextScorer, Floats]](16)
"""Every candidate and every trial of a search is fitted on the same rows of each fold."""


def encode_training_text(training_set: TrainingSet) -> tuple[tuple[TextScorer, ...], TrainingSet]:
    """Return a scorer for each column of text or host names, and the rows with their scores."""
    table, names = training_set.table, training_set.text_columns
    is_encoded = any(name.startswith(_INPUT_PREFIX) for name in table.columns)
    if is_encoded or not np.ptp(training_set.y):
        return (), training_set
    names = tuple(c.name for c in table if c.name in names or has_host_names(c))
    fits = [_get_fit(replace(training_set, table=table[[name]])) for name in names]
    for index, (scorer, scores) in enumerate(fits):
        table = table.with_columns(_build_inputs(index, table[scorer.column], scores))
    return tuple(scorer for scorer, _ in fits), replace(training_set, table=table, text_columns=())


def encode_text(scorers: tuple[TextScorer, ...], table: pl.DataFrame) -> pl.DataFrame:
    """Add the numeric inputs of each text column. The column itself stays, as a category."""
    for index, scorer in enumerate(scorers):
        column = table[scorer.column].cast(pl.String)
        table = table.with_columns(_build_inputs(index, column, scorer.compute_scores(column)))
    return table


def get_text_column(scorers: tuple[TextScorer, ...], name: str) -> str:
    """Return the text column behind the input `name` of `encode_text`, or else `name`."""
    if not name.startswith(_INPUT_PREFIX):
        return name
    return scorers[int(name.removeprefix(_INPUT_PREFIX).partition("_")[0])].column


def _build_inputs(index: int, column: pl.Series, scores: Floats) -> list[pl.Series]:
    """Return the scores, and the properties of a text that its normalized terms omit."""
    length, prefix = column.str.len_chars().fill_null(0), column.fill_null("").str.head(200)
    inputs = {f"score_{output}": pl.Series(values) for output, values in enumerate(scores.T)}
    inputs["length"] = length.log1p()
    for name, pattern in (("uppercase", r"\p{Lu}"), ("digits", r"\d")):
        inputs[name] = prefix.str.count_matches(pattern) / length.clip(1, 200)
    word_count = prefix.str.count_matches(r"\S+").clip(1)
    for name, pattern in (("word_length", r"\S"), ("marks", r"\p{P}"), ("capitals", r"\b\p{Lu}")):
        inputs[name] = prefix.str.count_matches(pattern) / word_count
    return [values.alias(f"{_INPUT_PREFIX}{index}_{name}") for name, values in inputs.items()]


def _get_fit(rows: TrainingSet) -> tuple[TextScorer, Floats]:
    key = hashlib.sha256(hash_column(rows.table.to_series()))
    key.update(repr((rows.table.columns, rows.target)).encode())
    for values in (rows.y, rows.weights, rows.time, rows.known_at, rows.levels):
        key.update(b"" if values is None else values.tobytes())
    return _FITS.get_or_compute(key.digest(), lambda: _fit_scorer(rows))


def _fit_scorer(rows: TrainingSet) -> tuple[TextScorer, Floats]:
    """Return the scorer of the only column of `rows`, and the forward score of each row."""
    preload_lightgbm()
    column = rows.table.to_series()
    sample = rows.subsample(min(MAX_FIT_ROWS, _count_rows_within(column, MAX_FIT_CHARACTERS)))
    targets = _make_targets(sample)
    max_terms = min(MAX_TERMS, MAX_COEFFICIENTS // targets.shape[1])
    encoder, matrix = fit_text_encoder(sample.table.to_series(), max_terms)
    problem = _RidgeProblem(matrix, targets, sample.weights / sample.weights.mean())
    alpha = problem.choose_alpha(sample.split_latest())
    scores = np.zeros((len(column), targets.shape[1]))
    starts = sorted({clock.find_split_time(rows.time, 1 - q) for q in _BLOCK_QUANTILES})
    for start, end in pairwise([*starts, clock.NEVER]):
        fold = clock.Fold(start, end)
        slopes, intercepts = problem.solve(fold.is_trainable(sample.time, sample.known_at), alpha)
        block = fold.is_scored(rows.time)
        if len(sample.y) == len(rows.y):
            scores[block] = matrix[block] @ slopes + intercepts
        else:
            scores[block] = _score_texts(encoder, slopes, column.filter(block)) + intercepts
    slopes, intercepts = problem.solve(np.ones(len(targets), np.bool_), alpha)
    stored = tuple(map(tuple, slopes.T.tolist())), tuple(intercepts.tolist())
    return TextScorer(column.name, encoder, *stored), scores


def _make_targets(rows: TrainingSet) -> Floats:
    """Return a column for each output, of about unit scale."""
    if rows.is_regression:
        # An outlier would otherwise determine the coefficients of all its terms.
        clipped = rows.y.clip(*np.quantile(rows.y, [0.005, 0.995]))
        y = clipped if np.ptp(clipped) else rows.y
        return np.asarray((y - y.mean()) / (y.std() or 1))[:, None]
    if rows.is_binary:
        return (rows.y if rows.levels is None else rows.y - rows.levels)[:, None]
    return np.equal.outer(rows.y, np.arange(len(rows.target.classes))).astype(np.float64)


@dataclass(frozen=True)
class _RidgeProblem:
    matrix: _SparseMatrix
    targets: Floats
    weights: Floats

    def solve(self, mask: Mask, alpha: float) -> tuple[Floats, Floats]:
        """Return the slopes and intercepts for the deviation from the mean of the rows in `mask`.

        Scores that included that mean would tell the next model which block a row is in.
        """
        targets, weights = self.targets[mask], self.weights[mask]
        shape = self.matrix.shape[1], targets.shape[1]
        if not (shape[0] and weights.any()):
            return np.zeros(shape), np.zeros(shape[1])
        ridge = Ridge(alpha, solver="sparse_cg", tol=1e-3)
        ridge.fit(self.matrix[mask], targets - np.average(targets, 0, weights), weights)
        # Rounding shortens the stored model.
        return ridge.coef_.T.reshape(shape).round(6), np.ravel(ridge.intercept_).round(6)

    def choose_alpha(self, masks: tuple[Mask, Mask] | None) -> float:
        """Return the penalty whose fit on the first mask correlates best with the second's labels.

        The next model rescales the scores, so their shrinkage is no error.
        """
        if masks is None:
            return _DEFAULT_ALPHA
        earlier, latest = masks
        matrix, targets = self.matrix[latest], self.targets[latest]

        def compute_correlation(alpha: float) -> float:
            scores = matrix @ self.solve(earlier, alpha)[0]
            scores -= scores.mean(axis=0)
            return float(np.sum(scores * targets) / (np.linalg.norm(scores) + 1e-12))

        return max(_ALPHAS, key=compute_correlation)


def _score_texts(encoder: TextEncoder, slopes: Floats, column: pl.Series) -> Floats:
    """Return the products of the encoded rows with `slopes`. Each distinct text is encoded once."""
    texts = column.fill_null("")
    distinct = texts.unique(maintain_order=True)
    batches = distinct.to_frame().iter_slices(_count_rows_within(distinct, _BATCH_CHARACTERS))
    parts = [encoder.transform(batch.to_series()) @ slopes for batch in batches]
    indices = texts.replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int64)
    return np.asarray(np.concatenate([slopes[:0], *parts])[indices.to_numpy()])


def _count_rows_within(column: pl.Series, max_characters: int) -> int:
    """Return how many rows of mean length have `max_characters` in total."""
    total = int(column.str.len_chars().clip(0, MAX_CHARACTERS).cast(pl.Int64).sum())
    return 1 + max_characters * len(column) // (total + len(column) + 1)
