"""Combine the columns of a list in `[rows] entity` into one key column, such as `store/item`.

Its values are those of the columns, joined like the fields of a CSV record: one that holds the
separator or a double quote is quoted. So distinct combinations have distinct keys.
"""

import polars as pl

from knownby.errors import BadInput
from knownby.io.dtypes import to_strings
from knownby.io.sources import require_columns
from knownby.spec.schema import ENTITY_SEPARATOR, RowsSpec

_FIELD = f'"(?:[^"]|"")*"|[^"{ENTITY_SEPARATOR}]*'


def add_entity_key(frame: pl.DataFrame, rows: RowsSpec, table_name: str) -> pl.DataFrame:
    """Return `frame` with the composite key, if there is one. It is null where any part is null."""
    if not rows.entity_parts:
        return frame
    require_columns(frame, rows.entity_parts, table_name)
    if rows.entity in frame.columns:
        raise BadInput(
            f"{table_name} has a column '{rows.entity}', which is the name of the combined entity.",
            "Rename that column, or set entity under [rows] to it alone.",
        )
    fields = [_quote_field(to_strings(frame[name])) for name in rows.entity_parts]
    key = pl.concat_str(fields, separator=ENTITY_SEPARATOR)
    return frame.with_columns(key.alias(str(rows.entity)))


def fill_entity_parts(frame: pl.DataFrame, rows: RowsSpec) -> pl.DataFrame:
    """Fill the null parts of the composite key from that key, as for a series without history."""
    if not any(frame[name].has_nulls() for name in rows.entity_parts):
        return frame
    pattern = ENTITY_SEPARATOR.join([f"({_FIELD})"] * len(rows.entity_parts))
    fields = frame[str(rows.entity)].str.extract_groups(f"^{pattern}$").struct.unnest()
    return frame.with_columns(
        frame[name].fill_null(_parse_field(field, frame[name].dtype))
        for name, field in zip(rows.entity_parts, fields, strict=True)
    )


def _quote_field(text: pl.Series) -> pl.Series:
    needs_quotes = text.str.contains_any([ENTITY_SEPARATOR, '"']).fill_null(False)
    if not needs_quotes.any():
        return text
    return ('"' + text.str.replace_all('"', '""') + '"').zip_with(needs_quotes, text)


def _parse_field(field: pl.Series, dtype: pl.DataType) -> pl.Series:
    text = field.str.replace(r'(?s)^"(.*)"$', "$1").str.replace_all('""', '"')
    return text == "true" if dtype == pl.Boolean else text.cast(dtype, strict=False)
