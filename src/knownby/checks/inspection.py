"""Run all column checks on a batch of rows. `docs/checks.md` describes each check."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from knownby.checks.column_values import NO_CONTEXT, ColumnValues, RowContext, compute_lower_bound
from knownby.checks.profile import ColumnContract, ColumnProfile, Profile
from knownby.checks.verdicts import (
    FAIL_FRACTION,
    MIN_ROWS,
    PASS,
    SKIP,
    Verdict,
    format_list,
    format_value,
    is_failure,
)
from knownby.errors import suggest_name
from knownby.findings import Finding, Status

DEFAULT_ELAPSED = 10  # Training periods assumed to have passed, for rows without timestamps.


def inspect_table(
    profile: Profile, table: pl.DataFrame, context: RowContext = NO_CONTEXT, min_fraction: float = 0
) -> list[Finding]:
    """Compare `table`, whose rows are in time order, with the training `profile`.

    Each problem is one finding. The columns that pass or skip a check share one finding.
    Missing, invalid, new or outlying values on less than `min_fraction` of the rows pass.
    """
    series = {raw.name: raw for raw in table}
    findings = [_report_missing(n, profile, table) for n in profile.columns if n not in series]
    if table.is_empty():
        return [*findings, Finding("drift", "skip", None, "There are no rows to check.")]
    columns, verdicts = dict[str, ColumnValues](), list[tuple[str, str, Verdict]]()
    for name in (name for name in profile.columns if name in series):
        reference = profile.columns[name]
        categories = tuple(reference.categories.fractions if reference.categories else ())
        column = ColumnValues.from_series(series[name], reference.kind, categories)
        column = replace(column, min_fraction=min_fraction) if min_fraction else column
        results = _check_column(profile, reference, column, context)
        verdicts += ((code, name, verdict) for code, verdict in results.items())
        if not any(map(is_failure, results.values())):  # A failed column is no valid covariate.
            columns[name] = column
    for name, column in columns.items():
        if (cycle := profile.columns[name].cycle) and len(column.values):
            verdicts.append(("shifted_cycle", name, cycle.check_shift(column, context, columns)))
    counts = Counter[tuple[str, Status]]()
    for code, name, verdict in verdicts:
        if verdict and verdict[1]:
            findings.append(Finding(code, verdict[0], name, verdict[1]))
        elif verdict:
            counts[code, verdict[0]] += 1
    return findings + [_summarize_check(*key, count) for key, count in counts.items()]


def _check_column(
    profile: Profile, reference: ColumnProfile, column: ColumnValues, context: RowContext
) -> dict[str, Verdict]:
    """Run checks up to the first failure, since one fault triggers many, then the contract."""
    verdicts = dict[str, Verdict]()
    for code, verdict in _run_checks(profile, reference, column, context):
        verdicts[code] = verdict
        if is_failure(verdict):
            break
    code = "unknown_word" if reference.kind in {"category", "text"} else "out_of_range"
    declared = check_constraints(reference.contract, column)
    # A format change is more informative than the contract violation that it causes.
    if declared and not (is_failure(declared) and is_failure(verdicts.get(code))):
        verdicts[code] = declared
    return verdicts


def _run_checks(
    profile: Profile, reference: ColumnProfile, column: ColumnValues, context: RowContext
) -> Iterator[tuple[str, Verdict]]:
    """Yield finding codes and verdicts, from the most specific cause to the least."""
    numbers, runs, histogram = reference.numbers, reference.runs, reference.distribution
    if numbers:
        yield "not_a_number", _check_finite(column)
    if not reference.missing or reference.filled < MIN_ROWS:
        message = f"{column.name} had {reference.filled} values in training, too few to check it."
        yield "drift", ("skip", message)
        return
    yield "missing_rate", reference.missing.check_rate(column)
    if not len(column.values):
        return
    if categories := reference.categories:
        is_interleaved = runs is not None and runs.mean < MIN_ROWS
        yield "unknown_word", categories.check_unknown(column, is_interleaved=is_interleaved)
    if runs and not _is_at_trend_end(reference, column):
        arrivals, fractions = profile.arrival_rate, reference.fractions
        seasonal = _is_seasonal(reference, column)
        yield "stuck", runs.check_stuck(column, context, arrivals, fractions, is_seasonal=seasonal)
    if numbers:
        yield "filled_default", numbers.check_sentinels(column)
        if scale := reference.scale:
            yield "unit_change", scale.check_unit(column, numbers, reference.contract.unit)
        yield "out_of_range", numbers.check_range(column, _get_elapsed(profile, column, context))
        if numbers.trend:
            return  # A column with a trend always drifts.
    if reference.kind != "text":
        yield "drift", histogram.check_drift(column, reference.filled) if histogram else SKIP


def _is_at_trend_end(reference: ColumnProfile, column: ColumnValues) -> bool:
    """Return whether a discrete column with a trend, such as a year, rests at its latest value."""
    if not (reference.codes and (numbers := reference.numbers) and numbers.trend):
        return False
    value = float(column.values[-1])
    return value >= numbers.high if numbers.trend > 0 else 0 != value <= numbers.low


def _is_seasonal(reference: ColumnProfile, column: ColumnValues) -> bool:
    """Return whether the column is a seasonal flag, or an amount that has decayed to 0."""
    if not reference.numbers:
        return False
    if len(reference.codes) == 2:
        return reference.numbers.has_level_shifts
    return bool(column.values[-1] == 0) and reference.numbers.is_decaying_to_zero(column)


def _check_finite(column: ColumnValues) -> Verdict:
    if column.is_negligible(count := len(column.invalid_rows)):
        return PASS
    examples = column.raw[column.invalid_rows[:100]].cast(pl.String).unique(maintain_order=True)
    return "fail" if compute_lower_bound(count, len(column.raw)) >= FAIL_FRACTION else "warn", (
        f"{column.name} is not a finite number on {column.format_rows(count)}, treated as missing: "
        f"{format_list(examples.to_list())}. Check for a division by zero, or text such as a unit."
    )


def check_constraints(contract: ColumnContract, column: ColumnValues) -> Verdict:
    is_text = len(column.strings) > 0
    if not len(column.values) or (contract.words if is_text else contract.range) is None:
        return None
    if not (violations := contract.list_violations(column)):
        return PASS
    bounds = " to ".join(map(format_value, contract.range or ()))
    constraint = "`words`" if is_text else f"`range` of {bounds}"
    # Violations that training also had are a flaw of the contract, unless their rate has risen.
    rate = compute_lower_bound(len(violations), len(column.values))
    return "warn" if contract.broken and rate < contract.broken + FAIL_FRACTION else "fail", (
        f"{column.name} is outside its {constraint} on {column.format_rows(len(violations))}, such "
        f"as {format_value(violations[0])}. Repair the feed, or widen the constraint in the spec."
    )


def _get_elapsed(profile: Profile, column: ColumnValues, context: RowContext) -> float:
    """Return the time from the end of training to the last row, in training periods."""
    row_ratio, arrivals = len(column.raw) / profile.rows, profile.arrival_rate
    if not arrivals or context.timestamps is None:
        return max(row_ratio, DEFAULT_ELAPSED)
    elapsed = abs(int(context.timestamps[-1]) - arrivals.end)
    return max(row_ratio, elapsed / (arrivals.end - arrivals.start))


def _report_missing(name: str, profile: Profile, table: pl.DataFrame) -> Finding:
    suggestion = suggest_name(name, [n for n in table.columns if n not in profile.columns])
    fix = suggestion if suggestion.startswith("Did") else "Restore it, or retrain without it."
    return Finding("missing_column", "fail", name, f"`{name}` is missing. {fix}")


def _summarize_check(code: str, status: Status, column_count: int) -> Finding:
    columns = f"{column_count:,} column{'' if column_count == 1 else 's'}"
    message = f"Nothing found in {columns}." if status == "pass" else f"Too few rows for {columns}."
    return Finding(code, status, None, message)
