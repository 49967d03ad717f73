"""Estimate a regression label as a multiple of a source's recent total, such as units sold."""

from collections.abc import Sequence

import numpy as np

from knownby.arrays import Floats
from knownby.data.columns import LABEL
from knownby.data.dataset import Dataset
from knownby.data.sql import quote_identifier
from knownby.features.builder import build_features
from knownby.features.definitions import DerivedFeature
from knownby.io.dtypes import to_floats

MAX_SAMPLE_ROWS = 5000
MAX_ERROR_RATIO = 0.9  # Of the estimate's absolute error to that of the median label.


def fit_source_offset(
    data: Dataset, label_name: str, totals: Sequence[DerivedFeature]
) -> DerivedFeature | None:
    """Return the multiple of one of `totals` with the least absolute error, if that is small."""
    rows = data.rows.filter(to_floats(data.rows[LABEL]).is_not_null()).tail(MAX_SAMPLE_ROWS)
    if not totals or rows.is_empty():
        return None
    y = to_floats(rows[LABEL]).to_numpy()
    columns = build_features(data, totals, rows)
    fits = [_fit_multiple(column.fill_null(0).to_numpy(), y) for column in columns]
    (error, factor), total = min(zip(fits, totals, strict=True), key=lambda pair: pair[0][0])
    if not error < MAX_ERROR_RATIO * np.abs(y - np.median(y)).mean():
        return None
    sql = f"{factor:.3e} * {quote_identifier(total.name)}"
    return DerivedFeature(
        f"{label_name}_estimate", sql, (total,), f"{factor:.3g} x {total.meaning}"
    )


def _fit_multiple(x: Floats, y: Floats) -> tuple[float, float]:
    """Return the least mean absolute error of `factor * x`, and that factor: a weighted median."""
    if not (is_nonzero := x != 0).any():
        return np.inf, 0.0
    ratios, weights = y[is_nonzero] / x[is_nonzero], np.abs(x[is_nonzero])
    factor = float(np.quantile(ratios, 0.5, weights=weights, method="inverted_cdf"))
    return float(np.abs(y - factor * x).mean()), factor
