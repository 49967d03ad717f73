"""Infer the century and field order of dates with two-digit years."""

import numpy as np
import polars as pl

from knownby.io.dates import DEFAULT_MAX_YEAR, assemble_timestamps, parse_date_fields

MAX_YEAR_GAP = 10  # Years at most this far apart across the 68/69 pivot are one range.
SHORT_DATE = r"^(\d\d)[-/.](\d\d)[-/.](\d\d)\b"


def infer_max_year(fields: pl.DataFrame) -> int:
    """Return the last year of the 100-year range of the two-digit years in `fields`.

    Years that continue from 68 to 69 are one range, which ends before its largest gap.
    """
    years = list_short_years(fields)
    if not has_century_wraparound(years):
        return DEFAULT_MAX_YEAR
    return years[int(np.diff(years).argmax())]


def list_short_years(fields: pl.DataFrame) -> list[int]:
    """List the distinct years, from 1969 to 2068, that were written with two digits."""
    return fields["year"].filter(fields["short_year"]).unique().sort().to_list()


def has_century_wraparound(years: list[int]) -> bool:
    return len(years) > 1 and years[0] + 100 - years[-1] <= MAX_YEAR_GAP


def is_year_first_plausible(text: pl.Series) -> bool:
    """Return whether dates such as 24/01/15 are more plausible with the year first than last.

    The plausible order is the evenly spaced one, or else the one with the shorter range.
    """
    if not text.drop_nulls().head(20).str.contains(SHORT_DATE).any():
        return False
    days = text.str.extract(SHORT_DATE, 0).drop_nulls().unique()
    swapped = parse_date_fields(days.str.replace(SHORT_DATE, "$3/$2/$1"))
    year_first = assemble_timestamps(swapped, day_first=True)["wall"]
    if year_first.has_nulls():
        return False
    fields = parse_date_fields(days)
    year_last = [assemble_timestamps(fields, order)["wall"] for order in (True, False)]
    return all(
        _rank_spacing(year_first) < _rank_spacing(wall)
        for wall in year_last
        if not wall.has_nulls()
    )


def _rank_spacing(wall: pl.Series) -> tuple[bool, int]:
    gaps = np.diff(np.unique(wall.to_numpy()))
    is_regular = len(gaps) >= 3 and gaps.max() <= 1.2 * gaps.min()
    return not is_regular, int(gaps.sum())
