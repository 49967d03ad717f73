"""Type aliases for NumPy arrays."""

lazy import numpy as np
lazy from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Mask = NDArray[np.bool_]

type Times = NDArray[np.int64]
"""Microseconds since 1970 in UTC."""
