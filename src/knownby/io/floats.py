"""Float32 values as the Float64 values of their decimal text."""

import numpy as np
import polars as pl

_BLOCK_SIZE = 2**15
# Float64 holds powers of ten exactly up to 1e22, so a division by one is correctly rounded.
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
_MIN_EXPONENT, _MAX_EXPONENT = -14, 5


def widen_float32(column: pl.Series) -> pl.Series:
    """Return the shortest decimals that round to the values of `column`: 0.1f becomes 0.1.

    This equals a cast through String, which is slower and is used only for extreme exponents.
    """
    values = column.to_numpy()
    widened = np.empty(len(values))
    for start in range(0, len(values), _BLOCK_SIZE):
        block = values[start : start + _BLOCK_SIZE]
        result = block.astype(np.float64)
        pending = np.flatnonzero(np.isfinite(block) & (block != 0))
        exponents = np.floor(np.log10(np.abs(result[pending]))).astype(np.int64)
        is_extreme = (exponents < _MIN_EXPONENT) | (exponents > _MAX_EXPONENT)
        if len(extreme := pending[is_extreme]):
            result[extreme] = pl.Series(block[extreme]).cast(pl.String).cast(pl.Float64).to_numpy()
            pending, exponents = pending[~is_extreme], exponents[~is_extreme]
        for digit_count in (6, 7, 8, 9):
            original, scale = block.take(pending), _POWERS_OF_TEN.take(digit_count - 1 - exponents)
            result[pending] = rounded = np.rint(original * scale) / scale
            inexact = np.flatnonzero(rounded.astype(np.float32) != original)
            pending, exponents = pending.take(inexact), exponents.take(inexact)
        widened[start : start + _BLOCK_SIZE] = result
    return pl.Series(column.name, widened, nan_to_null=True)
