"""Error rates and power of the gate, measured on the predictions of real models.

Every verdict comes from `knownby.compare`. The tables are read from `KNOWNBY_DATA`.
`python -m benchmarks.gate [DRAWS]` prints the rates.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from knownby import compare
from knownby.stats.blocks import MIN_BLOCKS

COLUMNS = frozendict({name: name for name in ("time", "label", "champion", "challenger")})
DAY_INDEX = (pl.col("time").dt.date() - pl.col("time").dt.date().first()).dt.total_days()


def predict_with_classifiers(table: pl.DataFrame, train: pl.DataFrame) -> pl.DataFrame:
    """Predict `table` with logistic regression (champion) and trees, both fitted on `train`."""
    models = {
        "champion": make_pipeline(StandardScaler(), LogisticRegression()),
        "challenger": HistGradientBoostingClassifier(random_state=0),
    }
    train_inputs, test_inputs = (part.drop("time", "label").to_numpy() for part in (train, table))
    predictions = {
        role: model.fit(train_inputs, train["label"]).predict_proba(test_inputs)[:, 1]
        for role, model in models.items()
    }
    return table.select("time", "label", **predictions)


def load_electricity(data_directory: Path) -> pl.DataFrame:
    """Return the last 20% of rows, on which the trees are 10.4 points more accurate."""
    table = read_table(data_directory / "electricity/electricity.csv.gz")
    table = table.with_columns(label=pl.col("class") == "UP").drop("class")
    return predict_with_classifiers(table[36_249:], table[:36_249])


def load_bikes(data_directory: Path) -> pl.DataFrame:
    """Return the last 20% of rows, with the 7-day lag as champion and trees as challenger."""
    table, train_count = read_table(data_directory / "bikes/bikes.csv"), 13_903
    inputs = table.drop("time", "count").to_dummies(["season", "weather"]).to_numpy()
    trees = HistGradientBoostingRegressor(random_state=0).fit(
        inputs[:train_count], table["count"][:train_count]
    )
    earlier = table.select(time=pl.col("time") + pl.duration(days=7), champion="count")
    table = table.select("time", label="count", challenger=trees.predict(inputs))
    return table.join_asof(earlier, on="time")[train_count:]


def load_machines(data_directory: Path) -> pl.DataFrame:
    """Return the second half of the year, labelled by failure within 14 days of the cutoff."""
    first, last = pl.datetime(2015, 1, 2, 2), pl.datetime(2015, 12, 16, 2)
    cutoffs = pl.select(time=pl.datetime_range(first, last, "1d"))
    units = pl.read_csv(data_directory / "machines/machines.csv").drop("model")
    panel = cutoffs.join(units, how="cross").sort("time", "machineID")

    def compute_days_to_event(source: str, strategy: str) -> pl.Series:
        at = pl.col("datetime").str.to_datetime("%m/%d/%Y %I:%M:%S %p")
        events = (
            pl.read_csv(data_directory / f"machines/{source}.csv")
            .select("machineID", at=at)
            .sort("at")
        )
        nearest = panel.join_asof(
            events,
            left_on="time",
            right_on="at",
            by="machineID",
            strategy=strategy,
            check_sortedness=False,
        )
        return ((nearest["at"] - nearest["time"]).dt.total_hours() / 24).abs().fill_null(365)

    since = {
        source: compute_days_to_event(source, "backward")
        for source in ("failures", "errors", "maint")
    }
    table = panel.select(
        "time", "age", label=compute_days_to_event("failures", "forward") <= 14, **since
    )
    return predict_with_classifiers(table[17_500:], table[:16_000])


def read_table(path: Path) -> pl.DataFrame:
    table = pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)
    return table.rename({"timestamp": "time"})


def sample_window(table: pl.DataFrame, row_count: int, rng: np.random.Generator) -> pl.DataFrame:
    """Return `row_count` consecutive rows from the start of a random day."""
    starts = table.select(DAY_INDEX.is_first_distinct().arg_true()).to_series()
    return table.slice(rng.choice(starts.filter(starts <= len(table) - row_count)), row_count)


def swap_predictions(table: pl.DataFrame, days: int, rng: np.random.Generator) -> pl.DataFrame:
    """Make both models equally good by randomly swapping predictions in blocks of `days`."""
    runs = table.select((DAY_INDEX + int(rng.integers(days))) // days).to_series().to_numpy()
    swap = pl.Series((rng.random(runs[-1] + 1) < 0.5)[runs])
    challenger, champion = table["challenger"], table["champion"]
    return table.with_columns(
        challenger=champion.zip_with(swap, challenger), champion=challenger.zip_with(swap, champion)
    )


def inject_errors(table: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Pair the trees with a copy whose accuracy is 4.09 points lower."""
    prediction = table["challenger"] >= 0.5
    correct = prediction == table["label"]
    flipped = correct & pl.Series(rng.random(len(table)) < 0.0409 / correct.mean())
    return table.with_columns(champion=prediction, challenger=prediction ^ flipped)


def compute_verdict(table: pl.DataFrame, metric: str, *, sequential: bool = False) -> str:
    return compare(table, **COLUMNS, metric=metric, sequential=sequential)["verdict"]


def iter_daily_verdicts(
    table: pl.DataFrame, metric: str, first_day: int = 1
) -> Iterator[tuple[str, int]]:
    """Yield the verdict and the row count at the end of each day, from `first_day` on."""
    for row_count in table.select(DAY_INDEX.rle().struct.field("len").cum_sum()).to_series()[
        first_day - 1 :
    ]:
        yield compute_verdict(table[:row_count], metric, sequential=True), row_count


def find_first_verdict(table: pl.DataFrame, metric: str) -> tuple[str, int]:
    decided = (look for look in iter_daily_verdicts(table, metric) if look[0] != "wait")
    return next(decided, ("wait", len(table)))


def measure_false_promotions(
    table: pl.DataFrame, metric: str, row_count: int, days: int, draw_count: int
) -> str:
    rng, counts = np.random.default_rng(days), Counter[str]()
    for _ in range(draw_count):
        equal = swap_predictions(sample_window(table, row_count, rng), days, rng)
        counts["one look"] += compute_verdict(equal, metric) == "better"
        # No earlier look can promote. A `worse` verdict does not stop the sequence here.
        looks = iter_daily_verdicts(equal, metric, first_day=7 * MIN_BLOCKS)
        counts["daily looks"] += any(verdict == "better" for verdict, _ in looks)
    return ", ".join(f"{method} {count / draw_count:.1%}" for method, count in counts.items())


def measure_power(table: pl.DataFrame) -> Iterator[str]:
    rng = np.random.default_rng(0)
    for starts in (20, 200):
        degraded = inject_errors(table, rng)
        ends = [
            find_first_verdict(sample_window(degraded, 2000, rng), "accuracy")
            for _ in range(starts)
        ]
        caught = [rows for verdict, rows in ends if verdict == "worse"]
        yield f"Regression: {len(caught)} of {starts} caught, median {np.median(caught):.0f} rows"
    windows = [table.slice(start, 4000) for start in range(0, len(table) - 3999, 16)]
    for method, evaluate in {
        "one look": lambda rows: compute_verdict(rows, "accuracy"),
        "sequential, at the end": lambda rows: compute_verdict(rows, "accuracy", sequential=True),
        "daily, until a verdict": lambda rows: find_first_verdict(rows, "accuracy")[0],
    }.items():
        rates = (f"{v} {n / len(windows):.1%}" for v, n in Counter(map(evaluate, windows)).items())
        yield f"Real gain, {len(windows)} windows, {method}: {', '.join(rates)}"
    for days in (1, 7):
        equals = (swap_predictions(sample_window(table, 2000, rng), days, rng) for _ in range(200))
        rejected = np.mean(
            [find_first_verdict(equal, "accuracy")[0] == "worse" for equal in equals]
        )
        yield f"Equal models called worse by daily looks, {days}-day swaps: {rejected:.1%}"


def main(draw_count: int = 1000) -> None:
    data_directory = Path(os.environ["KNOWNBY_DATA"])
    print(*measure_power(load_electricity(data_directory)), sep="\n", flush=True)
    for load, metric, row_count in (
        (load_electricity, "accuracy", 2000),
        (load_bikes, "mae", 2000),
        (load_machines, "roc_auc", 7000),
    ):
        table = load(data_directory)
        for days in (1, 7):
            rates = measure_false_promotions(table, metric, row_count, days, draw_count)
            print(
                f"Promoted, {load.__name__.removeprefix('load_')}, {days}-day swaps: {rates}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
