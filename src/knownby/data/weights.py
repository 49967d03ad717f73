"""Read the columns that hold each row's sample weight or cost."""

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.errors import BadInput, suggest_name
from knownby.io.dtypes import to_floats
from knownby.spec.schema import Spec


def read_sample_weights(rows: pl.DataFrame, spec: Spec) -> Floats | None:
    return read_amounts(rows, spec.rows.weight, "[rows] weight") if spec.rows.weight else None


def read_amounts(rows: pl.DataFrame, column: str, key: str) -> Floats:
    """Return `column`, which the spec's `key` names. Each row must hold a number of at least 0."""
    if column not in rows.columns:
        names = (name for name in rows.columns if not name.startswith("__"))
        raise BadInput(f"{key}: the rows have no column '{column}'.", suggest_name(column, names))
    values = to_floats(rows[column]).to_numpy()
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        value = rows[column][int(is_invalid.argmax())]
        raise BadInput(
            f"{key}: '{column}' is not a number of at least 0 in {is_invalid.sum():,} rows. In"
            f" the first it is {'empty' if value is None else repr(value)}.",
            "Give each row such a number.",
        )
    return values
