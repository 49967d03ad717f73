"""Detect columns that leak the label, or that are only a proxy for time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from knownby.arrays import Floats, Ints
from knownby.checks.entity_leakage import compute_spearman, detect_entity_leaks
from knownby.data.columns import KNOWN, TIME
from knownby.data.dataset import Dataset
from knownby.data.frequency import is_time_proxy
from knownby.data.labels import Labels, Target
from knownby.features.builder import build_features
from knownby.features.definitions import ColumnFeature
from knownby.findings import Finding
from knownby.stats import metric_named

MIN_ROWS, MAX_ROWS = 50, 20_000
MAX_TERMS = 200  # The columns most correlated with the label that are tested as terms of a sum.
MAX_AUC, MAX_R_SQUARED = 0.995, 0.9995  # Of one column. Valid columns do reach an AUC of 0.98.
SUSPICIOUS_SCORE = 0.8  # An AUC or R squared that indicates a leak only with other evidence.
MIN_OPPOSED_CORRELATION = 0.1  # Partial correlation of the delay with the label, given a column.


def detect_leaks(
    data: Dataset, own: Sequence[ColumnFeature], target: Target, labels: Labels
) -> list[Finding]:
    """Return a finding for each column to exclude, among those without `use` in the spec."""
    columns = [column for column in own if data.spec.get_column(column.name).use is None]
    columns = [column for column in columns if column.name not in data.spec.entity_columns]
    mature = np.flatnonzero(labels.mature)
    sample = mature[:: 1 + len(mature) // MAX_ROWS]
    rows, y = data.rows[sample], labels.y[sample]

    findings: dict[str, Finding] = {}
    for name, reason in detect_entity_leaks(data, columns):
        fix = "Move it to a source, or set use = true if it was known from the start."
        findings.setdefault(name, Finding("leak", "warn", name, f"{reason} It is excluded. {fix}"))
    if len(y) >= MIN_ROWS and np.ptp(y):
        fix = "Set its known_at or delay under [columns], or use = true if it is known in time."
        for name, reason in _find_label_leaks(build_features(data, columns, rows), rows, y, target):
            message = f"{reason} It is excluded. {fix}"
            findings.setdefault(name, Finding("leak", "warn", name, message))
    for name in (column.name for column in columns if column.kind == "number"):
        if is_time_proxy(data.rows, name):
            message = (
                "It is nearly monotonic in time, like a counter, so it only identifies a row's"
                " period. It is excluded unless [columns] sets use = true."
            )
            findings.setdefault(name, Finding("only_says_when", "warn", name, message))
    return list(findings.values())


def list_leaks(findings: Iterable[Finding]) -> list[str]:
    """Return the names of the columns that `findings` report as leaks."""
    return [str(finding.column) for finding in findings if finding.code == "leak"]


def _find_label_leaks(
    table: pl.DataFrame, rows: pl.DataFrame, y: Floats, target: Target
) -> Iterator[tuple[str, str]]:
    """Yield the name of each leaking column of `table`, with the evidence."""
    time = rows[TIME].to_numpy()
    delays = (rows[KNOWN].to_numpy() - time).astype(np.float64)
    for column in table:
        name, is_time = column.name, column.dtype == pl.Datetime
        if is_time:
            column = (column.to_physical() - time).cast(pl.Float64)
        score = _score_column(column, y, target)
        if score >= (MAX_R_SQUARED if target.task == "regression" else MAX_AUC):
            yield name, f"On its own it predicts '{target.name}' almost perfectly."
        elif is_time and _is_outcome_time(column, delays, score):
            yield name, "It is a time between the row's own and the arrival of its label."
        elif column.dtype == pl.Float64 and _is_running_count(column, delays, score):
            if _is_scheduled_delay(column, delays, y, target):
                continue
            yield name, "It is a count that grows with the label delay, like one taken at closing."
    if target.task == "regression":
        terms = _find_sum_terms(table.select(pl.col(pl.Float64)), y)
        yield from ((name, f"{' and '.join(terms)} add up to '{target.name}'.") for name in terms)


def _is_outcome_time(offsets: pl.Series, delays: Floats, score: float) -> bool:
    """Test for a time that precedes the label and tracks it or its delay, unlike a deadline."""
    count = offsets.count()
    if count < MIN_ROWS or (offsets > 0).sum() < count / 2:
        return False
    if (offsets <= pl.Series(delays)).sum() < 0.95 * count:
        return False
    is_related = score > SUSPICIOUS_SCORE or compute_spearman(offsets, delays) > 0.5
    return is_related and offsets.drop_nulls().n_unique() > MIN_ROWS


def _is_running_count(column: pl.Series, delays: Floats, score: float) -> bool:
    values = column.drop_nulls()
    is_count = bool(((values % 1 == 0) & (values >= 0)).all()) and values.n_unique() > 10
    return is_count and score > SUSPICIOUS_SCORE and compute_spearman(column, delays) > 0.65


def _is_scheduled_delay(column: pl.Series, delays: Floats, y: Floats, target: Target) -> bool:
    """Test for a planned duration, such as a lead time, that one outcome tends to cut short.

    A running count predicts the label through the delay, so a high count and a long delay indicate
    the same outcome. With a planned duration, the outcome of high values has the shorter delays
    among rows of equal value.
    """
    present = column.is_not_null().to_numpy()
    values, waits = (pl.Series(v).filter(present).rank().to_numpy() for v in (column, delays))
    excess = waits - np.polyval(np.polyfit(values, waits, 1), values)
    outcomes = _encode_outcomes(y, target)[present]
    outcomes = outcomes - outcomes.mean(axis=0)
    covariances = values @ outcomes
    outcome = outcomes[:, np.abs(covariances).argmax()]
    direction = np.sign(values @ outcome)
    scale = np.linalg.norm(excess) * np.linalg.norm(outcome)
    threshold = max(MIN_OPPOSED_CORRELATION, 3 / np.sqrt(len(values)))
    return bool(direction * (excess @ outcome) < -threshold * scale)


def _encode_outcomes(y: Floats, target: Target) -> Floats:
    """Return a column of indicators for each class, or one column for a regression label."""
    return (y[:, None] == np.unique(y)).astype(np.float64) if target.classes else y[:, None]


def _score_column(column: pl.Series, y: Floats, target: Target) -> float:
    """Return the AUC or R squared, on the odd rows, of a target encoding of the even rows."""
    bins = _bin_values(column, min(200, len(y) // 10))
    outcomes = _encode_outcomes(y, target)
    counts = np.bincount(bins[::2], minlength=bins.max() + 1) + 1e-9
    means = [
        (np.bincount(bins[::2], outcome[::2], len(counts)) + 1e-9 * outcome.mean()) / counts
        for outcome in outcomes.T
    ]
    scores = np.column_stack(means)[bins[1::2]]
    if not target.classes:
        return float(1 - np.mean((scores[:, 0] - y[1::2]) ** 2) / y.var())
    codes = np.unique_inverse(y).inverse_indices[1::2].astype(np.float64)
    # With under 10 rows outside the majority class, perfect separation can be a coincidence.
    if np.sum(codes != np.bincount(codes.astype(int)).argmax()) < 10:
        return 0.0
    return metric_named("roc_auc").score(codes, scores[:, 1] if scores.shape[1] == 2 else scores)


def _bin_values(column: pl.Series, max_bins: int) -> Ints:
    """Return the index of each value's category or quantile bin. Null is 0."""
    if column.dtype == pl.Float64:
        values = column.to_numpy()
        ordered = np.sort(values[is_present := ~np.isnan(values)])
        if np.count_nonzero(np.diff(ordered)) + 1 + column.has_nulls() > max_bins:
            bins: Ints = (ordered.searchsorted(values) * max_bins // len(column) + 1) * is_present
            return bins
    return column.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()


def _find_sum_terms(numbers: pl.DataFrame, y: Floats) -> list[str]:
    """Return the columns of which `y` is a linear combination, if it is one."""
    numbers = pl.DataFrame([c for c in numbers if c.null_count() < len(y) / 10 and c.std()])
    if numbers.width > MAX_TERMS:
        correlations = numbers.select(pl.corr(pl.all(), pl.lit(pl.Series(y))).abs()).row(0)
        numbers = numbers[:, np.sort(np.argsort(np.nan_to_num(correlations))[-MAX_TERMS:])]
    matrix = numbers.to_numpy()
    complete = np.flatnonzero(~np.isnan(matrix).any(axis=1))
    if len(complete) < max(MIN_ROWS, 5 * numbers.width):
        return []
    matrix, y = matrix[complete] - matrix[complete].mean(axis=0), y[complete] - y[complete].mean()
    matrix /= matrix.std(axis=0) + 1e-300
    slopes = np.linalg.lstsq(matrix.T @ matrix, matrix.T @ y)[0]
    if np.var(y - matrix @ slopes) > 1e-5 * y.var():
        return []
    return [name for name, s in zip(numbers.columns, slopes, strict=True) if abs(s) > y.std() / 100]
