"""`init`: write a commented spec for a table, after checking it against that table."""

import re
from pathlib import Path

import polars as pl
import tomlkit

from knownby.atomic import write_atomic
from knownby.data.columns import LABEL, TIME
from knownby.data.dataset import Dataset
from knownby.data.labels import learn_target
from knownby.data.loading import load_dataset, load_rows
from knownby.data.series import require_absent_key
from knownby.data.table_reading import TableInputs
from knownby.errors import AmbiguousTask, BadInput
from knownby.io.object_storage import format_location
from knownby.results.development import InitResult
from knownby.serialization import JsonObject, to_json_value
from knownby.spec.parsing import parse_spec
from knownby.training.evaluation import choose_metric
from knownby.training.summary import describe_target

_COMMENTS = frozendict(
    path="Relative to this file.",
    time="The time that each prediction is for.",
    id="The row's key.",
    entity="The unit that rows repeat for.",
    timezone="Of times that name no zone.",
    time_format="How times are written.",
    task="Whether the labels are classes or amounts.",
    column="What to predict.",
    positive="The outcome that probabilities, scores and the queue refer to.",
    known_at="The column that says when each label arrived.",
    delay="How long after its row each label arrives.",
    missing="Values that mean that a cell is empty.",
    absent="What a period without a row means: zero or missing.",
    horizon="How many periods to predict from each origin.",
    frequency="The length of a period.",
)
_COLUMNS_TEMPLATE = """
# A column that is filled in after the row's time must say so, or it leaks the label:
# [columns]
# NAME.delay = "1h"  # Or NAME.known_at = "COLUMN", or NAME.use = false.

# The rule in use today, in SQL, to be scored beside the built-in ones:
# [baselines]
# today = "priority = 'high'"
"""
_FORECAST_TEMPLATE = """\
# quantiles = [0.05, 0.5, 0.95]

# A forecast sees each column as it was at the origin, unless it is planned: known ahead, like a
# price. Future values of a planned column come from rows with an empty label.
[columns]
{columns}"""
_MODEL_TEMPLATE = """
[model]
metric = "{metric}"

[split]
test = 0.2  # The latest fifth of the rows stays sealed until `knownby final`.
"""


class AmbiguousAbsence(BadInput):
    """The table of a forecast has many periods without a row, and `absent` is not given."""


def write_spec(path: Path, file: Path, given: dict[str, JsonObject], metric: object) -> InitResult:
    """Write a spec for `file` to `path`, with the keys of the `given` tables that are not None."""
    rows = {"path": format_location(file, path.parent), **given["rows"]}
    tables = {
        name: keys
        for name, table in (given | {"rows": rows}).items()
        if (keys := {k: v for k, v in table.items() if v is not None})
    }
    spec = parse_spec(tables | {"model": {"metric": metric}}, "init")
    try:
        data = load_dataset(spec, TableInputs(path.parent))
        learned = learn_target(data)
    except AmbiguousTask as error:
        fix = "Set task with --task multiclass for classes, or --task regression for amounts."
        raise AmbiguousTask(error.cause, fix) from error
    except BadInput as error:
        raise BadInput(error.cause, _replace_keys_with_options(error.fix)) from error
    if learned.task == "binary":
        tables["target"].setdefault("positive", learned.classes[1])

    document = tomlkit.document()
    for name, table in tables.items():
        document[name] = {
            key: tomlkit.item(to_json_value(value)).comment(_COMMENTS[key])
            for key, value in table.items()
        }
    metric = choose_metric(spec, learned).name
    columns = [
        name for name in data.inputs if name != spec.rows.entity or not spec.rows.entity_parts
    ]
    template, planned = _COLUMNS_TEMPLATE, None
    if spec.forecast:
        _require_absent_option(data)
        columns = [
            name
            for name in columns
            if name not in {*(spec.rows.entity_names or ()), *spec.rows.time}
        ]
        planned = _find_planned_columns(load_rows(data, file, []), columns)
        template = _FORECAST_TEMPLATE.format(columns=_format_planned_keys(columns, planned))
    text = tomlkit.dumps(document) + template + _MODEL_TEMPLATE.format(metric=metric)
    if path.exists() and path.read_bytes() != text.encode():
        raise BadInput(f"{path} already exists.", "Edit it, or name another file with --spec.")
    write_atomic(path, text.encode())
    counts = data.rows.height, data.rows[LABEL].null_count()
    return InitResult(path, *counts, describe_target(learned), metric, columns, planned)


def _require_absent_option(data: Dataset) -> None:
    try:
        require_absent_key(data.series, data.spec)
    except BadInput as error:
        fix = "Set --absent zero if such a period means 0, or --absent missing if it is unknown."
        raise AmbiguousAbsence(error.cause, fix) from error


def _find_planned_columns(rows: pl.DataFrame, columns: list[str]) -> list[str]:
    """Return the `columns` that have a value after the newest label."""
    future = rows.filter(pl.col(TIME) > pl.col(TIME).filter(pl.col(LABEL).is_not_null()).max())
    return [name for name in columns if future[name].count()]


def _format_planned_keys(columns: list[str], planned: list[str]) -> str:
    """Return a `planned` key for each of `columns`, as a comment unless it is in `planned`."""
    return "".join(
        f"{'' if name in planned else '# '}{tomlkit.key(name).as_string()}.planned = true\n"
        for name in columns or ["NAME"]
    )


def _replace_keys_with_options(fix: str) -> str:
    """Name the options of `init` in `fix`, since there is no spec to edit yet."""

    def format_option(match: re.Match[str]) -> str:
        return f"--{match['key'].replace('_', '-')}{f' {match["value"]}' if match['value'] else ''}"

    keys = "time_format|timezone|known_at|delay|positive|task|entity|id|missing|frequency"
    pattern = rf'\b(?P<key>{keys})(?: = (?P<value>"[^"]*"))? under \[(?:rows|target|forecast)\]'
    return re.sub(pattern, format_option, fix)
