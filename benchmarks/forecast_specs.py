"""`run` then `final` on each public forecast spec, scored on the origins of the peers' figures.

`python -m benchmarks.forecast_specs DATA [NAME ...]`
"""

import json
import sys
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness import measure_command

# The periods between origins, their count, and the lag that scales MASE.
DESIGNS = frozendict(
    chicago=(8, 32, 7), orange_juice=(3, 6, 1), hospital=(4, 4, 12), carparts=(2, 4, 12)
)


def measure_spec(data_directory, name, store):
    spec = data_directory.parent / "specs/forecast" / f"{name}.toml"
    run, final = (
        measure_command(
            sys.executable, "-m", "knownby", step, "--spec", spec, "--store", store, "--json"
        )
        for step in ("run", "final")
    )
    output, (stride, count, lag) = json.loads(final.result), DESIGNS[name]
    rows = pl.read_csv(output["predictions"], try_parse_dates=True)
    origins = rows["origin"].unique().sort().gather_every(stride).head(count)
    table = pl.read_parquet(data_directory / "forecast" / f"{name}.parquet").sort("ds")
    training = table.filter(pl.col("ds") <= origins[0].replace(tzinfo=None))
    scales = training.group_by("unique_id").agg(scale=pl.col("y").diff(lag).abs().mean())
    rows = rows.filter(pl.col("origin").is_in(origins.implode())).join(scales, on="unique_id")
    error = pl.col("prediction") - pl.col("label")
    score = (
        (error**2).mean().sqrt() if name == "carparts" else (error.abs() / pl.col("scale")).mean()
    )
    score, bias, coverage = rows.select(
        score=score,
        bias=error.sum() / pl.col("label").sum(),
        coverage=pl.col("label").is_between("q05", "q95").mean(),
    ).row(0)
    cells = (
        name,
        output["chosen"],
        f"{score:.3f}",
        f"{bias:+.1%}",
        f"{coverage:.1%}",
        output["verdict"],
    )
    seconds = f"{run.seconds + final.seconds:.0f} ({run.cpu_seconds + final.cpu_seconds:.0f} CPU)"
    return f"| {' | '.join(cells)} | {seconds} |"


def main():
    print("| Data | Model | Score | Bias | Coverage | Verdict | Seconds |")
    for name in sys.argv[2:] or DESIGNS:
        with tempfile.TemporaryDirectory() as store:
            print(measure_spec(Path(sys.argv[1]), name, store), flush=True)


if __name__ == "__main__":
    main()
