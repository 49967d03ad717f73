"""A simulated depot that accepts jobs, some of which finish late."""

import numpy as np
import polars as pl

DESCRIPTION = (
    "A simulated depot accepts jobs and promises each within three days. Whether one was late is"
    " known only when it is completed, so negative labels arrive first."
)
TRAIN_AS_OF = "2025-10-01"
SCORE_AS_OF = "2025-10-15"
SPEC = """\
# Which of the jobs that we accept will finish late?
[rows]
path = "jobs.csv"
id = "job"
time = "accepted_at"

[target]
column = "late"
known_at = "completed_at"

[columns]
hours_worked.known_at = "completed_at"

[baselines]
big_job = "estimated_hours > 8"

[policy]
capacity = 0.2
false_alert_cost = 1
miss_cost = 4
groups = ["crew"]
"""


def simulate_tables(job_count: int = 8000, day_count: int = 300) -> dict[str, pl.DataFrame]:
    rng = np.random.default_rng(0)
    hour = np.sort(rng.integers(day_count, size=job_count) * 24 + rng.uniform(7, 18, job_count))
    crew = rng.integers(5, size=job_count)
    kind = rng.choice(["service", "repair", "rebuild"], job_count, p=[0.5, 0.35, 0.15])
    estimate = np.round(rng.gamma(3, np.where(kind == "rebuild", 3.5, 1.5)) + 0.5, 1)
    in_stock = rng.random(job_count) > 0.2
    # Each crew has a periodic backlog, observable only through its recent jobs.
    phases = rng.uniform(0, 2 * np.pi, 5)
    backlog = 1 + np.sin(hour / (24 * (9 + crew)) + phases[crew])
    duration_hours = (12 + 2.2 * estimate + 13 * backlog + 22 * ~in_stock) * rng.lognormal(
        0, 0.3, job_count
    )

    def to_timestamps(hours: np.ndarray) -> pl.Series:
        return pl.Series(np.datetime64("2025-01-01", "ms") + (hours * 60).astype("timedelta64[m]"))

    table = {
        "job": [f"J{number:05}" for number in range(job_count)],
        "accepted_at": to_timestamps(hour),
        "kind": kind,
        "crew": np.array(list("ABCDE"))[crew],
        "estimated_hours": estimate,
        "parts_in_stock": in_stock,
        "hours_worked": np.round(estimate * rng.lognormal(0, 0.3, job_count), 1),
        "completed_at": to_timestamps(hour + duration_hours),
        "late": duration_hours > 72,
    }
    return {"jobs": pl.DataFrame(table)}
