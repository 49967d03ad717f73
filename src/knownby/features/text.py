"""Detect free text, and split it into tokens in any script."""

import polars as pl

from knownby.io.dtypes import infer_kind
from knownby.io.numbers import is_nearly_all, sample_values

MAX_CHARACTERS = 5000
"""Only this prefix of a value is tokenized."""
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no spaces between words."""
_WORD = rf"[\p{{L}}\p{{M}}\p{{N}}--{_UNSPACED}]+"
_TOKEN = rf"[{_UNSPACED}]\p{{M}}*|{_WORD}|[^\s\p{{C}}]"
_SEPARATOR = rf"[\s/\\,;|{_UNSPACED}]"
_HOST_NAME = r"^(?:[\p{L}\d-]+\.)+\p{L}{2,}$"

_MIN_DISTINCT_VALUES = 20
_MAX_CLOSED_SET_SIZE = 1000
_MIN_RARE_FRACTION = 0.1
_MAX_RARE_COUNT = 4
_MIN_MEAN_WORDS = 2.5
_MIN_VOCABULARY, _MAX_TIMESTAMP_VOCABULARY = 8, 40
_DETECTION_CHARACTERS = 300


def tokenize_text(column: pl.Series) -> pl.Series:
    """Return each value's lowercase tokens: words, symbols, and characters of unspaced scripts."""
    prefixes = column.cast(pl.String).fill_null("").str.head(MAX_CHARACTERS)
    return prefixes.str.normalize("NFKC").str.to_lowercase().str.extract_all(_TOKEN)


def format_terms(terms: list[str]) -> list[str]:
    """Remove the space that joins two tokens of an unspaced script."""
    joined = pl.Series(terms, dtype=pl.String)
    if (joined.str.len_bytes() > joined.str.len_chars()).any():
        joined = joined.str.replace(rf"([{_UNSPACED}]) ([{_UNSPACED}])", "$1$2")
    return joined.to_list()


def is_text(column: pl.Series) -> bool:
    """Return whether `column` holds an open set of values that are composed of recurring words.

    Identifiers share no words, timestamps few, and the names of categories are a closed set.
    """
    if column.dtype not in (pl.String, pl.Categorical):
        return False
    values = sample_values(column, 5000).cast(pl.String).unique(maintain_order=True)
    values = sample_values(values, 500).str.head(_DETECTION_CHARACTERS).str.strip_chars()
    if (
        len(values) < _MIN_DISTINCT_VALUES
        or values.str.contains(_SEPARATOR).sum() < len(values) / 2
    ):
        return False
    return _has_recurring_words(values) and _is_open_set(column) and infer_kind(values) != "time"


def has_host_names(column: pl.Series) -> bool:
    """Return whether `column` holds an open set of host names, whose parts generalize."""
    if column.dtype != pl.String or column.count() < _MIN_DISTINCT_VALUES:
        return False
    values = sample_values(column, 500).unique()
    is_host = values.filter(values != "").str.contains(_HOST_NAME)
    return len(is_host) >= _MIN_DISTINCT_VALUES and is_nearly_all(is_host) and _is_open_set(column)


def _has_recurring_words(values: pl.Series) -> bool:
    tokens = tokenize_text(values).to_frame("token").with_row_index()
    token = pl.col("token")
    tokens = tokens.explode("token").drop_nulls()
    is_unspaced = token.str.contains(f"^[{_UNSPACED}]")
    words = tokens.filter(is_unspaced | token.str.contains(r"^\p{L}.")).with_columns(
        weight=pl.when(is_unspaced).then(0.5).otherwise(1),
        is_recurring=pl.col("index").n_unique().over(token) > 1,
    )
    recurring = words.filter("is_recurring")
    if words["weight"].sum() < _MIN_MEAN_WORDS * len(values) or recurring.height < len(values):
        return False
    is_numeric = tokens["token"].str.contains(r"^\d").sum() >= words.height / 2
    min_vocabulary = _MAX_TIMESTAMP_VOCABULARY if is_numeric else _MIN_VOCABULARY
    return recurring["token"].n_unique() >= min_vocabulary


def _is_open_set(column: pl.Series) -> bool:
    # The most frequent value may be a default, such as "no comment".
    counts = column.drop_nulls().unique_counts().sort().to_numpy()[:-1]
    rare_fraction = counts[counts <= _MAX_RARE_COUNT].sum() / counts.sum()
    return len(counts) > _MAX_CLOSED_SET_SIZE or bool(rare_fraction >= _MIN_RARE_FRACTION)
