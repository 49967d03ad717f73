"""Order and identify rows by their values, so that the order of an export changes nothing."""

import numpy as np
import polars as pl

from knownby.data.columns import KNOWN, LABEL, STEP, TIME
from knownby.io.dtypes import to_floats, to_strings
from knownby.spec.schema import Spec

KEY = "__key"
NAME = "__name"
"""A row's id, or else its entity, as a string. It is empty if the row has neither."""
INPUT_HASH = "__input_hash"
_TIE_PREFIX = r"^[0-9.]+#"


def get_key_columns(spec: Spec) -> list[str]:
    """Return the columns that identify rows or join them to a source."""
    joins = (key for source in spec.sources for key in spec.get_join_keys(source))
    return [*filter(None, (spec.rows.id, *spec.rows.entity_parts, spec.rows.entity)), *joins]


def sort_records(records: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    """Sort by time, then by id or entity, then by the inputs.

    Remaining ties are sorted by label arrival, so that a pending label cannot move a row whose
    label is known.
    """
    time = records[TIME].to_numpy()
    if spec.is_panel or np.all(time[1:] > time[:-1]):
        return records
    order = np.argsort(time, kind="stable")
    is_equal = np.diff(time[order]) == 0
    ties = np.flatnonzero(np.r_[is_equal, False] | np.r_[False, is_equal])
    tied = records[order[ties]]
    keys = tied.select(TIME, *_get_identity_columns(spec))
    if not spec.rows.updated_at and keys.n_unique() < keys.height:
        labels = tied.select(KNOWN, LABEL) if spec.target.column else ()
        keys = keys.with_columns(_hash_inputs(tied, spec), *labels)
    ranks = keys.select(pl.arg_sort_by(keys.columns, maintain_order=True)).to_series()
    order[ties] = order[ties][ranks.to_numpy()]
    return records if (np.diff(order) > 0).all() else records[order]


def compute_row_keys(rows: pl.DataFrame, spec: Spec) -> pl.Series:
    """Return a key for each row: its time and its id or entity, and for ties a hash of its inputs.

    Tied rows share a time, so any period gives its rows the keys that the entire table does.
    """
    names = TIME, *_get_identity_columns(spec), *([STEP] if STEP in rows.columns else [])
    parts = [to_strings(rows[name]).fill_null("") for name in names]
    keys = pl.select(pl.concat_str(parts, separator="|").alias(KEY))
    if keys[KEY].n_unique() == keys.height:
        return keys[KEY]
    copy_index = pl.int_range(pl.len()).over(KEY, "__hash")
    tied_key = pl.format("{}.{}#{}", "__hash", copy_index, KEY)
    keys = keys.with_columns(_hash_inputs(rows, spec))
    return keys.select(pl.when(pl.col(KEY).is_unique()).then(KEY).otherwise(tied_key))[KEY]


def strip_tie_prefix(keys: pl.Expr) -> pl.Expr:
    """Return the part of `keys` that does not depend on the inputs, which tied rows share."""
    return keys.str.replace(_TIE_PREFIX, "")


def compute_identities(rows: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    """Return each row's time, `NAME` and `INPUT_HASH`, which do not depend on other rows."""
    names = [to_strings(rows[name]).fill_null("") for name in _get_identity_columns(spec)]
    has_key = spec.rows.id or spec.is_panel
    return rows.select(TIME).with_columns(
        (names[0] if names else pl.lit("")).alias(NAME),
        (pl.lit(0, pl.UInt64) if has_key else _hash_inputs(rows, spec)).alias(INPUT_HASH),
    )


def find_altered_rows(
    rows: pl.DataFrame, table: pl.DataFrame, identity: list[str], columns: list[str]
) -> pl.Series:
    """Return whether `table` has each row's `identity`, but only with other values of `columns`."""

    def is_in_table(names: list[str]) -> pl.Series:
        left, right = (
            pl.DataFrame([_normalize_column(frame[name], table[name].dtype) for name in names])
            for frame in (rows, table)
        )
        found = right.unique().with_columns(__found=True)
        joined = left.join(found, on=names, how="left", nulls_equal=True, maintain_order="left")
        return joined["__found"].is_not_null()

    return is_in_table(identity) & ~is_in_table(list(dict.fromkeys([*identity, *columns])))


def align_keys(stored: pl.DataFrame, rows: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    """Return `stored` with the keys that its rows now have among `rows`.

    The key of a tied row changes when a column is added or edited. Such a row is found again by the
    inputs stored with it, or as the only one of its time and entity that is left.
    """
    if spec.rows.id or spec.is_panel or spec.forecast or stored.is_empty():
        return stored
    rows = rows.filter(pl.col(TIME).is_between(stored[TIME].min(), stored[TIME].max()))
    rows = rows.with_columns(compute_row_keys(rows, spec))
    unmatched = stored.join(rows, on=KEY, how="anti").unique(KEY, keep="last").sort(KEY)
    unclaimed = rows.join(stored, on=KEY, how="anti", maintain_order="left")
    if unmatched.is_empty() or unclaimed.is_empty():
        return stored
    shared = [name for name in _get_input_columns(rows, spec) if name in stored.columns]
    unmatched, unclaimed = (
        table.select(
            KEY,
            *(_normalize_column(table[name], stored[name].dtype) for name in shared),
            __base=strip_tie_prefix(pl.col(KEY)),
        )
        for table in (unmatched, unclaimed)
    )
    renamed: dict[str, str] = {}
    if shared:
        on = ["__base", *shared]
        left, right = (
            t.with_columns(__copy=pl.int_range(pl.len()).over(on)) for t in (unmatched, unclaimed)
        )
        pairs = left.join(right, on=[*on, "__copy"], nulls_equal=True)
        renamed = dict(pairs.select(KEY, f"{KEY}_right").rows())
    left, right = (
        table.remove(pl.col(KEY).is_in(list(matched))).filter(pl.col("__base").is_unique())
        for table, matched in ((unmatched, renamed.keys()), (unclaimed, renamed.values()))
    )
    renamed |= dict(left.join(right, on="__base").select(KEY, f"{KEY}_right").rows())
    return stored.with_columns(pl.col(KEY).replace(renamed))


def _get_identity_columns(spec: Spec) -> tuple[str, ...]:
    return (spec.rows.id,) if spec.rows.id else spec.entity_columns


def _get_input_columns(rows: pl.DataFrame, spec: Spec) -> list[str]:
    unused = {
        name for name, column in spec.columns.items() if column.is_late or column.use is False
    }
    return [name for name in rows.columns if name not in unused and not name.startswith("__")]


def _hash_inputs(rows: pl.DataFrame, spec: Spec) -> pl.Series:
    columns = [
        _normalize_column(rows[name], rows[name].dtype) for name in _get_input_columns(rows, spec)
    ]
    return pl.DataFrame([rows[TIME], *columns]).hash_rows().alias("__hash")


def _normalize_column(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    return to_floats(column) if dtype.is_numeric() or dtype == pl.Boolean else to_strings(column)
