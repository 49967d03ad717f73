"""Normalize labels and replace placeholders by null, in training and in serving."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from knownby import clock
from knownby.data import changelog
from knownby.data.columns import KNOWN, LABEL
from knownby.data.dataset import Dataset
from knownby.data.labels import Target, learn_target
from knownby.data.placeholders import Placeholder, detect_placeholders, mask_placeholders
from knownby.errors import BadInput
from knownby.findings import Finding
from knownby.io.dtypes import to_strings
from knownby.user_code import is_reference


def clean_training_data(data: Dataset, target: Target | None = None) -> tuple[Dataset, Target]:
    """Return `data` cleaned for a fit, and its target. Raise on invalid labels."""
    target = target or learn_target(data)
    data = clean_data(data, target, (*data.placeholders, *find_input_placeholders(data)))
    require_valid_labels(data, target)
    return data, target


def clean_data(data: Dataset, target: Target, placeholders: Sequence[Placeholder]) -> Dataset:
    """Return `data` without `placeholders`, and with labels in the format of `target`.

    Labels outside its classes move to `unknown_labels`, and their rows become pending. A multiclass
    target also keeps them in the rows, where they are scored as errors.
    """
    data = data.defer_to_archive(lambda older: clean_data(older, target, placeholders))
    new = [placeholder for placeholder in placeholders if placeholder not in data.placeholders]
    if new:
        by_source = {name: [p for p in new if p.source == name] for name in (None, *data.sources)}
        records = mask_placeholders(data.records, by_source[None], data.time_format)
        sources = {
            name: events.mask_placeholders(by_source[name], data.time_format)
            for name, events in data.sources.items()
        }
        data = replace(data, records=records, sources=sources)
        data = replace(data, placeholders=(*data.placeholders, *new)).filter_as_of(data.as_of)
    return _normalize_labels(data, target) if data.spec.target.column else data


def find_input_placeholders(data: Dataset) -> Iterator[Placeholder]:
    spec = data.spec
    keys = set(spec.entity_columns).union(*map(spec.get_join_keys, spec.sources))
    # A user's estimator gets its columns unchanged, and may give such a value a meaning.
    inputs = () if is_reference(spec.model.estimator) else data.inputs
    for name in (name for name in (*inputs, *spec.late_columns) if name not in keys):
        if spec.get_column(name).use is not False and spec.get_column(name).kind != "category":
            yield from _find_undeclared_placeholders(data, data.records[name], name)
    for source, events in data.sources.items():
        skipped = {*keys, spec.sources[source].id}
        for column in events.sample:
            if not column.name.startswith("__") and column.name not in skipped:
                yield from detect_placeholders(column, source, data.time_format)


def check_labels(data: Dataset, target: Target) -> list[Finding]:
    """Return a failure for each kind of label that a fit must not learn from."""
    findings = []
    unknown = data.unknown_labels.filter(pl.col(KNOWN) <= data.as_of)[LABEL]
    if len(unknown):
        expected = ", ".join((*(target.negatives or target.classes[:1]), *target.classes[1:])[:12])
        message = (
            f"{len(unknown):,} labels of '{target.name}', such as '{unknown[0]}', are not"
            f" {f'among its classes ({expected})' if expected else 'numbers'}. Correct them, list"
            " the value in missing under [rows], or learn a new class with `knownby run --resplit`."
        )
        findings.append(Finding("unknown_word", "fail", target.name, message))
    if target.task == "regression" and data.spec.target.column:
        for placeholder in _find_undeclared_placeholders(data, data.records[LABEL], target.name):
            count = (target.encode(data.records[LABEL]) == placeholder.value).sum()
            message = (
                f"{count:,} labels of '{target.name}' are {placeholder.text}, far from all others,"
                f" which looks like a placeholder. Set missing = [{placeholder.text}] under [rows],"
                f" or if it is real, a range that includes it under [columns]."
            )
            findings.append(Finding("placeholder", "fail", target.name, message))
    return findings


def require_valid_labels(data: Dataset, target: Target) -> None:
    for finding in check_labels(data, target):
        cause, _, fix = finding.message.rpartition(". ")
        raise BadInput(f"{cause}.", fix)


def _find_undeclared_placeholders(
    data: Dataset, column: pl.Series, name: str
) -> Iterator[Placeholder]:
    """Yield the placeholders of a column of the rows. Its declared `range` makes a value real."""
    low, high = data.spec.get_column(name).range or (1, -1)
    found = detect_placeholders(column, None, data.time_format)
    return (placeholder for placeholder in found if not low <= placeholder.value <= high)


def _normalize_labels(data: Dataset, target: Target) -> Dataset:
    labels = data.records[LABEL]
    if target.task == "regression" and labels.dtype != pl.String:
        return data
    values = labels.unique().drop_nulls()
    codes = pl.Series(target.encode(values), nan_to_null=True)
    is_unknown = codes.is_null() | (codes < 0 if target.classes else False)
    records, unknown = data.records, data.unknown_labels
    if is_unknown.any():
        unknown_rows = labels.is_in(values.filter(is_unknown).implode()).fill_null(False)
        found = records.filter(unknown_rows & (records[KNOWN] < clock.NEVER))
        found = found.select(to_strings(found[LABEL]), KNOWN)
        if target.task == "multiclass":
            unknown = found
        else:
            unknown = pl.concat([unknown, found])
            records = changelog.keep_values(records, LABEL, pl.lit(~unknown_rows))
    if target.is_boolean:
        names = pl.Series(target.classes).gather(codes.filter(~is_unknown).cast(pl.UInt8))
        values = values.filter(~is_unknown)
        if not to_strings(values).str.to_lowercase().equals(names.str.to_lowercase()):
            normalized = pl.col(LABEL).replace_strict(values, names, default=None)
            records = records.with_columns(normalized)
    unchanged = records is data.records and unknown is data.unknown_labels
    return data if unchanged else replace(data, records=records, unknown_labels=unknown)
