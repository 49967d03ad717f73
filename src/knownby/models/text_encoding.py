"""TF-IDF encoding of free text with scikit-learn, stored as vocabularies and weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
lazy from scipy import sparse
lazy from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from knownby.features.text import tokenize_text

type Analyzer = Literal["word", "char_wb"]

_NGRAM_RANGES = frozendict(word=(1, 2), char_wb=(4, 4))
_MAX_SUBWORD_CHARACTERS = 3_000_000
"""Character n-grams relate the inflections of a word. A larger corpus has each often enough."""


@dataclass(frozen=True)
class Vocabulary:
    """The n-grams of one analyzer, and their inverse document frequencies."""

    analyzer: Analyzer
    terms: tuple[str, ...]
    idf: tuple[float, ...]

    @property
    def is_subword(self) -> bool:
        return self.analyzer == "char_wb"

    @cached_property
    def extract_terms(self) -> Callable[[str], list[str]]:
        """The function from space-separated tokens to their n-grams, known or not."""
        analyze: Callable[[str], list[str]] = self._counter.build_analyzer()
        return analyze

    def count_terms(self, documents: list[str]) -> sparse.csr_array:
        return self._counter.transform(documents)

    def weight_counts(self, counts: sparse.csr_array) -> sparse.csr_array:
        return self._transformer.transform(counts)

    @cached_property
    def _counter(self) -> Any:
        return _make_counter(self.analyzer, self.terms).fit([])

    @cached_property
    def _transformer(self) -> Any:
        transformer = TfidfTransformer(sublinear_tf=True)
        transformer.idf_ = np.array(self.idf)
        return transformer


@dataclass(frozen=True)
class TextEncoder:
    """Encodes a text as a sparse row with one column for each term of each vocabulary."""

    vocabularies: tuple[Vocabulary, ...]

    def transform(self, column: pl.Series) -> sparse.csr_array:
        documents = _join_tokens(column)
        blocks = [v.weight_counts(v.count_terms(documents)) for v in self.vocabularies]
        return _stack_blocks(blocks, len(column))


def fit_text_encoder(column: pl.Series, max_terms: int) -> tuple[TextEncoder, sparse.csr_array]:
    """Return an encoder of the terms that occur in two or more rows, and the encoded `column`."""
    documents = _join_tokens(column)
    character_count = sum(map(len, documents))
    analyzers: list[Analyzer] = ["word"] if character_count else []
    if 0 < character_count <= _MAX_SUBWORD_CHARACTERS:
        analyzers.append("char_wb")
    vocabularies, blocks = [], []
    for analyzer in analyzers:
        counter = _make_counter(analyzer)
        counts = counter.fit_transform(documents)
        frequencies = np.bincount(counts.indices)
        # The ties of scikit-learn's `max_features` are broken differently on each processor.
        indices = np.argsort(-frequencies, kind="stable")[: max_terms // len(analyzers)]
        if len(indices := indices[frequencies[indices] > 1]):
            counts, terms = counts[:, indices], counter.get_feature_names_out()[indices]
            idf = TfidfTransformer().fit(counts).idf_.round(3)
            vocabularies.append(Vocabulary(analyzer, tuple(terms), tuple(idf.tolist())))
            blocks.append(vocabularies[-1].weight_counts(counts))
    return TextEncoder(tuple(vocabularies)), _stack_blocks(blocks, len(column))


def _join_tokens(column: pl.Series) -> list[str]:
    return tokenize_text(column).list.join(" ").to_list()


def _make_counter(analyzer: Analyzer, terms: tuple[str, ...] | None = None) -> Any:
    return CountVectorizer(
        analyzer=analyzer,
        ngram_range=_NGRAM_RANGES[analyzer],
        tokenizer=str.split if analyzer == "word" else None,
        token_pattern=None,
        lowercase=False,
        vocabulary=terms,
    )


def _stack_blocks(blocks: list[sparse.csr_array], row_count: int) -> sparse.csr_array:
    """Concatenate blocks whose rows have unit length, and keep that length."""
    if not blocks:
        return sparse.csr_array((row_count, 0))
    return sparse.csr_array(sparse.hstack(blocks, format="csr") / len(blocks) ** 0.5)
