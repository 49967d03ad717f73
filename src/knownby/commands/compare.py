"""`compare`: run the promotion gate on predictions that were made anywhere."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from knownby import clock
from knownby.arrays import Times
from knownby.commands.compare_inputs import Positive, encode_columns, reject_cells
from knownby.durations import format_timestamp, parse_duration
from knownby.errors import BadInput
from knownby.io.sources import read_table, require_columns
from knownby.io.timestamps import TimeFormat, read_times
from knownby.results.standalone import CompareResult, PairScores
from knownby.stats import metric_named, sequential_test
from knownby.stats.metrics import SERIES_METRICS


def compare_predictions(
    frame: Path | str | Any,
    *,
    time: str,
    label: str,
    champion: str,
    challenger: str,
    metric: str,
    sequential: bool = False,
    positive: Positive = None,
    capacity: float | None = None,
    horizon: str | timedelta | None = None,
    alpha: float = 0.05,
) -> CompareResult:
    """Test whether the challenger's column beats the champion's, on the rows that both predict.

    With `sequential`, the test stays valid when repeated as rows arrive. `horizon` is how far each
    label looks ahead, where the labels of neighbouring rows overlap.
    """
    if metric == "precision_at_capacity" and capacity is None:
        raise BadInput(
            f"The metric {metric} needs a capacity.",
            "Pass --capacity: a fraction below 1, or an integer count for each time.",
        )
    if not 0 < alpha < 0.5:
        raise BadInput(f"alpha is {alpha}, and must lie between 0 and 0.5.", "The default is 0.05.")
    if metric in SERIES_METRICS:
        raise BadInput(f"{metric} needs the history of each series.", "Use mae, wape or rmse.")
    measure, span = metric_named(metric, capacity), parse_duration(horizon or 0)
    where = str(frame) if isinstance(frame, str | Path) else "The frame"
    table = _read_table(frame, where, time, label, (champion, challenger))
    encoded = encode_columns(table[label], [table[champion], table[challenger]], measure, positive)
    times = _read_times(table[time], where)

    order = np.argsort(times, kind="stable")
    times, columns = times[order], np.stack([encoded.y, *encoded.predictions])[:, order]
    known, usable = ~np.isnan(columns[0]), ~np.isnan(columns).any(axis=0)
    mature = clock.find_mature_rows(times, known, np.zeros(len(times), np.int64))
    times, (y, old, new) = times[usable], columns[:, usable]
    result = sequential_test(
        measure, y, new, old, times, context=times, alpha=alpha, span=span, last=not sequential
    )
    return CompareResult(
        verdict=result.verdict if len(y) else "wait",
        difference=result.difference,
        interval=result.interval,
        metric=metric,
        champion=champion,
        challenger=challenger,
        scores=PairScores(measure.score(y, old, times), measure.score(y, new, times)),
        positive=encoded.positive,
        sequential=sequential,
        alpha=alpha,
        rows=len(y),
        pending=int((~known).sum()),
        unpredicted=int((known & ~usable).sum()),
        immature=int((usable & ~mature).sum()),
        period=(format_timestamp(times[0]), format_timestamp(times[-1])) if len(y) else None,
        block_seconds=result.block / 1e6,
        blocks=result.blocks,
    )


def _read_table(
    frame: Any, where: str, time: str, label: str, models: tuple[str, str]
) -> pl.DataFrame:
    names = time, label, *models
    table = read_table(frame, names=names)
    require_columns(table, names, where)
    for name in models:
        if table.height and not table[name].count():
            raise BadInput(f"Column '{name}' is empty.", "Name a column of predictions.")
    return table


def _read_times(column: pl.Series, where: str) -> Times:
    fix = "Write each time as 2024-01-31, 2024-01-31T18:00 or 2024-01-31T18:00+01:00."
    try:
        times = read_times(
            column, TimeFormat(), source_name=where.replace("The frame", "the frame")
        )
    except BadInput as error:
        raise BadInput(error.cause, fix) from error  # Its own fix is a key of the spec.
    reject_cells(column, times.is_null(), "and a row without a time cannot be ordered", fix)
    return times.to_numpy()
