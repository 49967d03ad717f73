"""The `mismatch` check: two computations of the same rows, compared value by value."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from knownby.checks.column_values import is_opaque
from knownby.durations import describe_duration
from knownby.errors import BadInput
from knownby.findings import Finding
from knownby.io.dtypes import infer_kind, to_floats, to_strings
from knownby.io.timestamps import TimeFormat, infer_day_first, read_times

type Explainer = Callable[[pl.Series, pl.Series], Iterator[str]]

TOLERANCE = 1e-9  # Relative.
MAX_EXAMPLES = 3
MIN_PATTERN_ROWS = 4  # Fewer differing rows would fit a lag or a rescaling by coincidence.
DEFAULT_CAUSE = "Compare the code and the source data of this column in the two pipelines."


def find_mismatches(
    expected: pl.DataFrame, found: pl.DataFrame, *, keys: pl.Series | None = None
) -> list[Finding]:
    """Return one finding per column of `expected`. Rows are aligned, and `keys` labels them."""
    return [_compare_column(c, found.get_column(c.name, default=None), keys) for c in expected]


def _compare_column(old: pl.Series, new: pl.Series | None, keys: pl.Series | None) -> Finding:
    name, row_count = old.name, len(old)
    if new is None:
        return Finding("missing_column", "fail", name, f"`{name}` is missing. Restore the column.")
    if not row_count:
        return Finding("mismatch", "skip", name, f"There are no rows on which to compare `{name}`.")
    differs, cause = _find_differences(old, new)
    if not differs.any():
        return Finding("mismatch", "pass", name, f"`{name}` agrees on all {row_count:,} rows.")
    examples = "; ".join(
        f"{_quote_value(new[row])} for {_quote_value(old[row])} "
        f"at {f'row {row + 1}' if keys is None else keys[row]}"
        for row in differs.arg_true().head(MAX_EXAMPLES)
    )
    message = f"`{name}` differs on {differs.sum():,} of {row_count:,} rows: {examples}. {cause}"
    return Finding("mismatch", "fail", name, message)


def _find_differences(*columns: pl.Series) -> tuple[pl.Series, str]:
    """Return a mask of the rows that differ, ignoring dtype and format, and the likely cause."""
    pair = [
        pl.Series(map(str, column.to_list()), dtype=pl.String) if is_opaque(column) else column
        for column in columns
    ]
    kinds = {infer_kind(column) for column in pair if column.count()}
    if kinds == {"number"}:
        (old, new), explain = map(to_floats, pair), _explain_numbers
        differs = _compare_numbers(old, new, *pair)
    else:
        times = _parse_times(pair) if kinds == {"time"} else None
        old, new = times or map(to_strings, pair)
        differs, explain = old.ne_missing(new), _explain_times if times else _explain_strings
    causes = _list_causes(old, new, differs, explain) if differs.any() else iter(())
    return differs, next(causes, DEFAULT_CAUSE)


def _compare_numbers(old: pl.Series, new: pl.Series, *originals: pl.Series) -> pl.Series:
    # A sum that should cancel to 0 leaves a rounding error, which needs an absolute tolerance.
    absolute_tolerance = float((old.abs() / len(old)).sum()) * TOLERANCE / 1000
    is_close = ((old - new).abs() <= TOLERANCE * old.abs() + absolute_tolerance).fill_null(False)
    # Large integers, infinities and text among the numbers are compared exactly, as strings.
    is_exact = old.is_null() & new.is_null()
    if not any(column.dtype.is_float() for column in originals):
        is_integer = [column.cast(pl.Int128, strict=False).is_not_null() for column in originals]
        is_exact |= is_integer[0] & is_integer[1] & (old.abs() > 1 / TOLERANCE).fill_null(False)
    indices = is_exact.arg_true()
    old_text, new_text = (to_strings(column.gather(indices)) for column in originals)
    return (~is_close).scatter(indices, old_text.ne_missing(new_text))


def _parse_times(pair: list[pl.Series]) -> list[pl.Series] | None:
    try:
        time_format = TimeFormat(day_first=infer_day_first(pair))
        return [read_times(column, time_format, source_name="") for column in pair]
    except BadInput:
        return None


def _list_causes(
    old: pl.Series, new: pl.Series, differs: pl.Series, explain: Explainer
) -> Iterator[str]:
    """Yield the causes that explain all differences, most specific first."""
    expected, actual = old.filter(differs), new.filter(differs)
    if not actual.count():
        yield "The values are null. Check for a join without matches, or a late source."
    if not expected.count():
        yield "Missing values are imputed on one side only. Impute them on both, or on neither."
    if len(expected) >= MIN_PATTERN_ROWS:
        for lag, direction in ((1, "previous"), (-1, "next")):
            if old.shift(lag).eq_missing(new).slice(1, len(old) - 2).all():
                yield f"Each row has the value of the {direction} row. Correct the lag or the join."
    if (has_both := expected.is_not_null() & actual.is_not_null()).any():
        yield from explain(expected.filter(has_both), actual.filter(has_both))
    if len(expected) >= MIN_PATTERN_ROWS:
        if actual.n_unique() == 1 < expected.n_unique():
            yield "A constant replaces the values. Check for a default value or a stale cache."
        if new.eq_missing(new.shift()).filter(differs).all():
            yield "Earlier values are carried forward. Check for a stale cache."


def _explain_numbers(expected: pl.Series, actual: pl.Series) -> Iterator[str]:
    old, new = expected.to_numpy(), actual.to_numpy()
    if max(np.abs(old).max(), np.abs(new).max()) > np.finfo(np.float32).max:
        return
    if (old.astype(np.float32) == new.astype(np.float32)).all() and (old % 1).any():
        yield "The values are equal as 32-bit floats. Use one precision in both pipelines."
    if len(old) < MIN_PATTERN_ROWS or not (np.ptp(old) and np.ptp(new)):
        return
    for digits in range(7):
        pairs = (old.round(digits), new), (old, new.round(digits))
        if any(np.allclose(*pair, rtol=TOLERANCE, atol=0) for pair in pairs):
            yield f"One side is rounded to {digits} decimals. Use the same rounding on both."
    scale = float(np.cov(old, new)[0, 1] / old.var(ddof=1))
    offset = new.mean() - scale * old.mean()
    formula = f" times {scale:.4g}" if abs(scale - 1) > 1e-4 else ""
    formula += f" plus {offset:.4g}" if abs(offset) > 1e-4 * np.ptp(new) else ""
    if formula and np.abs(scale * old + offset - new).max() <= 1e-3 * np.ptp(new):
        yield f"Each is the expected value{formula}. Check for a different unit or a stale scaler."


def _explain_times(expected: pl.Series, actual: pl.Series) -> Iterator[str]:
    if len(offsets := (actual - expected).unique()) == 1:
        offset = f"{describe_duration(abs(offsets[0]))} {'later' if offsets[0] > 0 else 'earlier'}"
        yield f"Each is {offset}. Use one time zone in both pipelines."


def _explain_strings(expected: pl.Series, actual: pl.Series) -> Iterator[str]:
    old, new = (c.str.to_lowercase().str.replace_all(r"[\W_]|^0+", "") for c in (expected, actual))
    if old.equals(new):
        yield "Only the format differs. Use the same text normalization in both pipelines."


def _quote_value(value: object) -> str:
    return "null" if value is None else f"`{value}`"
