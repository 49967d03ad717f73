"""Explain the score of a text by its terms."""

from collections import defaultdict
from dataclasses import fields, is_dataclass

import numpy as np
import polars as pl

from knownby.arrays import Floats
from knownby.features.text import format_terms, tokenize_text
from knownby.models.text import TextScorer


def find_text_scorers(predictor: object) -> dict[str, TextScorer]:
    """Return the first scorer of each column in `predictor` or in the predictors that it wraps."""
    if isinstance(predictor, TextScorer):
        return {predictor.column: predictor}
    children: tuple[object, ...] = ()
    if is_dataclass(predictor):
        names = {field.name for field in fields(predictor)} & {"scorers", "predictor", "members"}
        children = tuple(getattr(predictor, name) for name in sorted(names))
    elif isinstance(predictor, tuple):
        children = predictor
    return {k: v for child in reversed(children) for k, v in find_text_scorers(child).items()}


def compute_term_contributions(
    scorer: TextScorer, column: pl.Series, output: int = 0
) -> list[dict[str, float]]:
    """Return for each row what its words and word pairs add to the score, less the intercept.

    The part of a character n-gram is divided between the row's words that contain it.
    """
    matrix, vocabularies = scorer.encoder.transform(column), scorer.encoder.vocabularies
    terms = [(v.is_subword, term) for v in vocabularies for term in v.terms]
    values = matrix.data * scorer.slope_matrix[matrix.indices, output]
    rows = []
    for row, tokens in enumerate(tokenize_text(column).to_list()):
        words = defaultdict[str, list[str]](list)
        for vocabulary in (v for v in vocabularies if v.is_subword):
            for token in tokens:
                for ngram in vocabulary.extract_terms(token):
                    words[ngram].append(token)
        totals = defaultdict[str, float](float)
        entries = slice(*matrix.indptr[row : row + 2])
        for index, value in zip(matrix.indices[entries], values[entries].tolist(), strict=True):
            is_subword, term = terms[index]
            for name in (names := words[term] if is_subword else [term]):
                totals[name] += value / len(names)
        rows.append(dict(totals))
    return rows


def compute_similarities(scorer: TextScorer, column: pl.Series, reference: pl.Series) -> Floats:
    """Return a matrix of the terms that two texts share, each weighted by its absolute slope."""
    weighted = scorer.encoder.transform(column).multiply(np.abs(scorer.slope_matrix).sum(axis=1))
    return np.asarray((weighted @ scorer.encoder.transform(reference).T).toarray())


def list_raising_terms(scorer: TextScorer, column: pl.Series, count: int) -> list[list[str]]:
    """Return for each row up to `count` terms that raise its score, strongest first."""
    rows = compute_term_contributions(scorer, column)
    return [_select_largest(contributions, count) for contributions in rows]


def list_extreme_terms(scorer: TextScorer, column: pl.Series, output: int, count: int) -> list[str]:
    """Return the `count` terms that raise the scores of `column` most, and that lower them most."""
    totals = defaultdict[str, float](float)
    for contributions in compute_term_contributions(scorer, column, output):
        for term, value in contributions.items():
            totals[term] += value
    negated = {term: -value for term, value in totals.items()}
    return _select_largest(totals, count) + _select_largest(negated, count)[::-1]


def _select_largest(contributions: dict[str, float], count: int) -> list[str]:
    """Omit the terms under a tenth of the largest, which are mostly noise, and backticks,
    which a report would render as code.
    """
    minimum = max([0, *contributions.values()]) / 10
    terms = [term for term, value in contributions.items() if value > minimum and "`" not in term]
    terms.sort(key=lambda term: (-contributions[term], term))
    return format_terms(terms[:count])
