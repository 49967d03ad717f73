"""Call a user's feature function, and test that it treats each row on its own."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from knownby.arrays import Ints, Mask
from knownby.errors import BadInput, Refused
from knownby.features.definitions import UserFunction
from knownby.io.dtypes import to_floats
from knownby.user_code import report_user_errors

SINGLE_ROW_COUNT = 12


def compute_function_feature(name: str, function: UserFunction, inputs: pl.DataFrame) -> pl.Series:
    """Return the column that `function` gives for `inputs`, as floats or as strings."""
    column = call_function(name, function, inputs) if inputs.height else pl.Series()
    return (column.cast(pl.String) if function.is_category else to_floats(column)).alias(name)


def call_function(name: str, function: UserFunction, inputs: pl.DataFrame) -> pl.Series:
    subject = describe_function(name, function)
    if function.call is None:
        raise Refused(
            f"The model needs {subject}, which the spec neither names nor trusts.",
            "Name it under [features.functions], or list its module in trusted under [model].",
        )
    typed = (t.restore_polars(inputs[n]) for n, t in function.types.items() if n in inputs)
    frame = inputs.with_columns(typed)
    with report_user_errors(subject):
        result: Any = function.call(frame)
        if isinstance(result, pl.Expr):
            result = frame.with_columns(result.alias(name))[name]
        if isinstance(result, pl.DataFrame) and result.width == 1:
            result = result.to_series()
        is_column = isinstance(result, pl.Series | list | tuple) or getattr(result, "ndim", 0) == 1
        column = pl.Series(result, strict=False) if is_column else None
    fix = "Return a Series, an expression or an array, with one number or string for each row."
    if column is None:
        raise BadInput(f"{subject} returned a {type(result).__name__}, not one column.", fix)
    if len(column) != inputs.height:
        cause = f"{subject} returned {len(column):,} values for {inputs.height:,} rows."
        raise BadInput(cause, fix)
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Date, pl.Datetime):
        raise BadInput(f"{subject} returned values of type {column.dtype}.", fix)
    return column


def require_row_independence(name: str, function: UserFunction, inputs: pl.DataFrame) -> None:
    """Raise `BadInput` if a row's value depends on the other rows of its batch."""
    expected = compute_function_feature(name, function, inputs)
    for indices in _list_batches(inputs, expected):
        actual = compute_function_feature(name, function, inputs[indices])
        if (is_different := compare_values(expected[indices], actual)).any():
            index = int(is_different.argmax())
            raise BadInput(
                f"{describe_function(name, function)} depends on other rows, or is random: a row"
                f" has the value {expected[int(indices[index])]!r} in a batch of {inputs.height:,},"
                f" and {actual[index]!r} in a batch of {len(indices):,}.",
                "Compute each value from its own row. For a statistic of earlier rows, read a"
                " history feature, or declare one under [[features.windows]].",
            )


def compare_values(expected: pl.Series, actual: pl.Series) -> Mask:
    """Return whether each pair of values differs by more than a rounding error."""
    if expected.dtype == pl.String:
        return expected.ne_missing(actual).to_numpy()
    is_same: Mask = np.isclose(expected.to_numpy(), actual.to_numpy(), 1e-9, 1e-12, equal_nan=True)
    return ~is_same


def describe_function(name: str, function: UserFunction) -> str:
    return f"[features.functions] {name} ({function.reference.partition('#')[0]})"


def _list_batches(inputs: pl.DataFrame, values: pl.Series) -> Iterator[Ints]:
    """Yield two shuffled halves, then single rows: random, extreme and incomplete ones."""
    order = np.random.default_rng(0).permutation(inputs.height)
    yield from filter(len, np.array_split(order, 2))
    singles: list[int | None] = [*map(int, order[:SINGLE_ROW_COUNT])]
    singles += (values.arg_min(), values.arg_max())
    singles += (column.is_null().arg_max() for column in inputs if column.has_nulls())
    for index in dict.fromkeys(singles):
        if index is not None:
            yield np.array([index])
