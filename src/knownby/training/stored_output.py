"""Read a stored predictions file back, with the types that its table had."""

import polars as pl

from knownby.data.columns import LABEL, ORIGIN, PERIOD, STEP
from knownby.io.zones import attach_zone
from knownby.spec.schema import Spec
from knownby.training.output import add_identity

_ESCAPED_FORMULA = r"^'(\s*[=+@-])"
_OUTPUT_TYPES = frozendict(rank=pl.Int64(), queued=pl.Boolean(), mature=pl.Boolean())


def parse_test_predictions(content: bytes, rows: pl.DataFrame, spec: Spec) -> pl.DataFrame:
    """Invert `to_csv` for the file of `final`. `rows` gives the types of keys and labels."""
    table = pl.read_csv(content, infer_schema=False)
    table = table.with_columns(pl.all().str.replace(_ESCAPED_FORMULA, "$1"))
    table.columns = pl.Series(table.columns).str.replace(_ESCAPED_FORMULA, "$1").to_list()
    rows = rows.clear()
    if spec.forecast:
        rows = rows.with_columns(pl.Series(name, [], pl.Int64) for name in (ORIGIN, PERIOD, STEP))
    identity = add_identity(pl.DataFrame(), rows, spec).schema
    outputs: dict[str, pl.DataType] = {**_OUTPUT_TYPES, "label": rows[LABEL].dtype}
    if any(name.startswith("p_") and name not in identity for name in table.columns):
        outputs["prediction"] = pl.String()
    return pl.DataFrame(
        _parse_column(c, identity.get(c.name, outputs.get(c.name.rstrip("_"), pl.Float64())))
        for c in table
    )


def _parse_column(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return `text` as `dtype`, or unchanged if the table's types have changed since."""
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        times = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%:z", time_unit="us", strict=False)
        column = attach_zone(times.dt.epoch("us"), dtype.time_zone)
    elif isinstance(dtype, pl.Datetime):
        column = text.str.to_datetime(
            "%Y-%m-%dT%H:%M:%S%.f", time_unit=dtype.time_unit, strict=False
        )
    elif dtype == pl.Date:
        column = text.str.to_date("%Y-%m-%d", strict=False)
    elif dtype == pl.Boolean:
        column = text.replace_strict({"true": True, "false": False}, default=None)
    else:
        column = text.cast(dtype, strict=False)
    return column if column.null_count() == text.null_count() else text
