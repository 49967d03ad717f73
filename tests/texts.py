"""Simulated free text whose label depends on known words."""

import numpy as np
import polars as pl
from simulated import make_jobs

FILLERS = [
    a + b for a in ("ba", "de", "fi", "go", "ku", "la") for b in ("mon", "pel", "rit", "sav")
]
KEYWORDS = ("routine", "unclear", "failure")


def make_sentences(classes, seed=0, keywords=KEYWORDS, fillers=FILLERS, separator=" "):
    """Return five random fillers for each element of `classes`, around that class's keyword."""
    rng = np.random.default_rng(seed)
    words = np.array(fillers, dtype=object)[rng.integers(len(fillers), size=(len(classes), 6))]
    words[:, 2] = np.array(keywords)[np.asarray(classes, dtype=int)]
    return pl.Series("note", [separator.join(row) for row in words])


def make_noted_jobs(row_count=500):
    """Return jobs whose note has the word "failure" for most late ones, and for few others."""
    jobs = make_jobs(row_count).drop("size", "crew")
    is_flipped = np.random.default_rng(1).random(row_count) < 0.05
    return jobs.with_columns(make_sentences(2 * ((jobs["late"] == "late").to_numpy() ^ is_flipped)))
