"""Encoders from a feature table to a numeric matrix."""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from knownby.arrays import Floats

MAX_CATEGORIES, MAX_LINEAR_CATEGORIES = 250, 100
MAX_FLOAT32 = 3e38
_MAX_CODE_VALUES = 31
_PRECISION_SAMPLE_SIZE = 512


def find_offset(column: pl.Series) -> float:
    """Return the median of `column` if float32 would merge its distinct values, or else 0."""
    values = column.cast(pl.Float64).to_numpy()
    values = values[np.abs(values) < MAX_FLOAT32]
    if not len(values):
        return 0.0
    sample = values[:: 1 + len(values) // _PRECISION_SAMPLE_SIZE]
    distinct = np.unique(np.append(sample, (values.min(), values.max())))
    gaps = np.diff(distinct)
    # Smaller gaps are rounding errors of float64, as between 0.1 + 0.2 and 0.3.
    is_significant = gaps > min(1e-6, 1e-4 * (distinct[-1] - distinct[0]))
    is_significant &= gaps > np.minimum(0.5, 1e-14 * np.abs(distinct[1:]))
    is_merged = is_significant & (np.diff(distinct.astype(np.float32)) == 0)
    if is_merged.sum() <= 0.05 * is_significant.sum():
        return 0.0
    return float(np.quantile(sample, 0.5, method="higher"))


@dataclass(frozen=True)
class OrdinalEncoder:
    """Encodes a number less its offset, and a category as its index. NaN is missing or unknown."""

    names: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    offsets: dict[str, float] = field(default_factory=dict)
    """Subtracted from the numeric columns that would lose precision in float32."""

    @staticmethod
    def fit(table: pl.DataFrame, max_categories: int = MAX_CATEGORIES) -> OrdinalEncoder:
        """Treat rare categories as unknown, and drop the columns that have no others."""
        min_count = int(np.clip(table.height / 100, 2, 20))
        categories = {}
        for column in table.select(pl.col(pl.String)):
            counts = column.drop_nulls().rename("value").value_counts()
            counts = counts.filter(pl.col("count") >= min_count)
            if values := tuple(
                counts.sort("count", "value", descending=True)["value"][:max_categories]
            ):
                categories[column.name] = values
        names = tuple(c.name for c in table if c.dtype != pl.String or c.name in categories)
        offsets = {c.name: o for c in table if c.dtype.is_numeric() and (o := find_offset(c))}
        return OrdinalEncoder(names, categories, offsets)

    def encode_column(self, table: pl.DataFrame, name: str) -> Floats:
        column = table[name]
        if name in self.categories:
            dtype = pl.Enum(self.categories[name])
            column = column.cast(pl.String).cast(dtype, strict=False).to_physical()
        values = column.cast(pl.Float64).to_numpy()
        return values - self.offsets[name] if name in self.offsets else values

    def transform(self, table: pl.DataFrame) -> Floats:
        # One offset does not suffice for a column with several distant clusters.
        dtype = np.float64 if self.offsets else np.float32
        matrix = np.empty((table.height, len(self.names)), dtype, order="F")
        for index, name in enumerate(self.names):
            matrix[:, index] = self.encode_column(table, name).clip(-MAX_FLOAT32, MAX_FLOAT32)
        return matrix


@dataclass(frozen=True)
class Term:
    """A feature of a linear model: standardized, one-hot encoded by `levels`, or both."""

    name: str
    levels: tuple[float, ...] = ()
    centre: float | None = None
    scale: float = 1.0
    has_missing: bool = False

    @property
    def width(self) -> int:
        return len(self.levels) + (self.centre is not None) + self.has_missing


@dataclass(frozen=True)
class LinearEncoder:
    """Encodes features as columns of about unit scale without missing values."""

    codes: OrdinalEncoder
    terms: tuple[Term, ...]
    compress: bool
    """Whether to apply arcsinh, so that outliers do not dominate the log-odds."""

    @staticmethod
    def fit(table: pl.DataFrame, *, compress: bool) -> LinearEncoder:
        # Offsets are redundant, since each term is centred.
        codes = replace(OrdinalEncoder.fit(table, MAX_LINEAR_CATEGORIES), offsets={})
        sample = table.gather_every(1 + table.height // 20_000)
        terms = []
        for name in codes.names:
            values = codes.encode_column(sample, name)
            present = values[~np.isnan(values)]
            distinct, has_missing = np.unique(present), len(present) < 0.99 * len(values)
            if name in codes.categories:
                terms.append(Term(name, tuple(map(float, range(len(codes.categories[name]))))))
            elif len(distinct) > 1:
                centre = float(np.median(present))
                deviations = np.abs(present - centre)
                scale = np.median(deviations[deviations > 0]) if compress else present.std()
                # An integer with few distinct values may be an unordered code, such as the hour.
                is_code = 2 < len(distinct) <= _MAX_CODE_VALUES and not (distinct % 1).any()
                levels = [v for v in distinct.tolist() if is_code and np.mean(present == v) > 0.02]
                terms.append(Term(name, tuple(levels), centre, float(scale), has_missing))
        return LinearEncoder(codes, tuple(terms), compress)

    def transform(self, table: pl.DataFrame) -> Floats:
        width = sum(term.width for term in self.terms)
        matrix = np.empty((table.height, width), order="F")
        columns = iter(matrix.T)
        for term in self.terms:
            values = self.codes.encode_column(table, term.name)
            for level in term.levels:
                next(columns)[:] = values == level
            if term.has_missing:
                next(columns)[:] = np.isnan(values)
            if term.centre is not None:
                scaled = np.nan_to_num((values - term.centre) / term.scale)
                next(columns)[:] = np.arcsinh(scaled) if self.compress else scaled
        return matrix
