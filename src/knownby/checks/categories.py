"""The `unknown_word` check: categories that did not occur in training."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, takewhile
from math import sqrt
from typing import Self

from knownby.checks.column_values import ColumnValues, compute_lower_bound
from knownby.checks.verdicts import MIN_ROWS, PASS, Verdict, format_list, format_value

MAX_CATEGORIES = 200
MAX_CHARACTERS = 4000  # In all stored categories of a column.
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d")


@dataclass(frozen=True)
class CategoryProfile:
    fractions: dict[str, float]  # Of the most frequent categories, in descending order.
    unknown_fraction: float  # The expected fraction of rows with any other category.
    is_consistent: bool  # No two training categories differed only in format.

    @classmethod
    def fit(cls, column: ColumnValues) -> Self:
        row_count, counts = len(column.strings), column.category_counts
        fractions, character_count = dict[str, float](), 0
        for category, count in islice(counts.items(), MAX_CATEGORIES):
            if fractions and (character_count := character_count + len(category)) > MAX_CHARACTERS:
                break
            fractions[category] = float(f"{count / row_count:.3g}")
        # Good-Turing estimate: new categories are as frequent as those that occurred once.
        rare_count = row_count - sum(counts[name] for name in fractions if counts[name] > 1)
        unknown_fraction = rare_count / row_count if rare_count >= 3 else 0
        return cls(fractions, unknown_fraction, len({*map(_normalize, counts)}) == len(counts))

    def check_unknown(self, column: ColumnValues, *, is_interleaved: bool) -> Verdict:
        """Report new categories. `is_interleaved` is false for long runs, such as seasons."""
        row_count, known = len(column.strings), list(self.fractions)
        if not (unknown_count := row_count - column.count_matches(tuple(known))):
            return PASS
        unknown = [name for name in column.category_counts if name not in self.fractions]
        if verdict := self._check_format(column, unknown):
            return verdict
        # New identifiers follow the pattern of the known ones. A different encoding does not.
        is_similar = not _extract_patterns(unknown[:100]).isdisjoint(_extract_patterns(known))
        if unknown_count == row_count >= MIN_ROWS and self._is_recoded(unknown, is_interleaved):
            return "fail", (
                f"{column.name} has only new categories, such as {format_list(unknown)}; training "
                f"had {format_list(known)}. The encoding changed, or columns were swapped. Map it "
                "back."
            )
        is_expected = compute_lower_bound(unknown_count, row_count) < sqrt(self.unknown_fraction)
        is_expected |= column.is_negligible(unknown_count)
        if is_expected or (is_similar and self.unknown_fraction >= 0.1):
            return PASS
        message = (
            f"{column.name} has {format_list(unknown)} on {column.format_rows(unknown_count)}; "
            f"training had {format_list(known)}."
        )
        return "warn", f"{message} Map a renamed category back, or retrain for a new one."

    def _is_recoded(self, unknown: list[str], is_interleaved: bool) -> bool:
        """Return whether `unknown`, the categories of all rows, are known ones in a new encoding.

        They can instead be a new period of a calendar, or the next identifiers of a sequence.
        """
        known, new = list(self.fractions), unknown[:100]
        patterns = _extract_patterns(known)
        is_similar = not patterns.isdisjoint(_extract_patterns(new))
        if is_similar and all(map(_YEAR.search, (*new, *known))):
            return False
        max_unknown = 0.1 if is_similar else 0.5
        if is_interleaved and self.unknown_fraction < max_unknown and (new[1:] or not is_similar):
            return True
        if len(known) >= MIN_ROWS and len(patterns) <= len(known) / 10 and not is_similar:
            return True  # Identifiers in a new pattern.
        if self.unknown_fraction >= 0.5:
            # The non-numeric prefix of all new values. That of the extremes is that of all.
            pairs = zip(min(new), max(new), strict=False)
            common = takewhile(lambda pair: pair[0] == pair[1] and not pair[0].isdigit(), pairs)
            prefix = "".join(character for character, _ in common)
            return len(new) >= MIN_ROWS and not any(name.startswith(prefix) for name in known)
        return sum(any(_has_affix(name, old) for old in known) for name in new) > len(new) / 2

    def _check_format(self, column: ColumnValues, unknown: list[str]) -> Verdict:
        """Report `unknown` categories that equal a known one after normalization."""
        known = {_normalize(name): name for name in reversed(self.fractions)}
        originals = {new: known[key] for new in unknown[:1000] if (key := _normalize(new)) in known}
        if not originals:
            return None
        new_count = sum(column.category_counts[new] for new in originals)
        old_count = sum(column.category_counts.get(old, 0) for old in set(originals.values()))
        # A typo affects few rows, or leaves the original format in the majority.
        fraction = new_count / len(column.strings)
        is_systematic = fraction >= 0.1 or (new_count > max(old_count, 2) and fraction >= 0.01)
        examples = ", ".join(
            f"{format_value(new)} was {format_value(old)} in training"
            for new, old in islice(originals.items(), 2)
        )
        return "fail" if self.is_consistent and is_systematic else "warn", (
            f"{column.name} has a different format on {column.format_rows(new_count)}: "
            f"{examples}. Restore the format upstream."
        )


def _has_affix(new: str, old: str) -> bool:
    """Return whether `new` is `old` with a prefix or suffix that is not only digits."""
    affixes = new.removesuffix(old), new.removeprefix(old)
    return any(affix != new and not affix.isdigit() for affix in affixes)


def _normalize(category: str) -> str:
    """Remove case, separators and leading zeros. Signs are kept: A+ differs from A-."""
    return re.sub(r"[\s_'\"]|(?<=\w)-(?=[^\W\d])|(?<![\d.])0+(?=\d)", "", category.casefold())


def _extract_patterns(categories: Iterable[str]) -> set[str]:
    """Replace each run of letters with `a` and each run of digits with `0`."""
    return {re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", name)) for name in categories}
