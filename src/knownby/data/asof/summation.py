"""Exact window sums, which no value outside the window can affect by rounding."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from knownby.arrays import Floats, Ints

type Add = Callable[[Ints], Ints]
"""Maps one integer per event to each row's total over its visible events."""

type Pair = tuple[Floats, Floats]
"""A double-double number: the nearest float and the remainder."""

_LIMB_BITS = 36
_LIMB_ORIGIN = -20
_MAX_SQUARED_MAGNITUDE = 1e140


class Values:
    """Finite numbers, one per event, split into integer limbs on a fixed binary grid.

    Cumulative sums may overflow, but their differences are exact for up to 2**27 events a window.
    """

    def __init__(self, numbers: Floats) -> None:
        self.numbers = numbers

    def sum(self, add: Add) -> Floats:
        first, *rest = (_shift_bits(add(limb), shift) for shift, limb in self._limbs)
        total: Floats = sum(rest, start=first)
        return total

    def compute_variance(self, add: Add, count: Floats) -> Floats:
        """Compute in double-double precision, to resolve a small variance of a large mean."""
        total = _sum_terms(self._generate_terms(add))
        squares = _sum_terms(term for half in self._squares for term in half._generate_terms(add))
        plus, plus_rest = _multiply_exactly(count, squares[0])
        minus, minus_rest = _multiply_exactly(total[0], total[0])
        rest = plus_rest - minus_rest + count * squares[1] - 2 * total[0] * total[1]
        numerator = plus - minus + rest
        return np.where(numerator < plus * 2.0**-96, 0, numerator) / (count * (count - 1))

    def _generate_terms(self, add: Add) -> Iterator[Floats]:
        """Yield floats whose exact total is each row's sum."""
        for shift, limb in self._limbs:
            total = add(limb)
            low = total & (2**_LIMB_BITS - 1)
            yield from (_shift_bits(total - low, shift), _shift_bits(low, shift))

    @cached_property
    def _squares(self) -> list[Values]:
        numbers = np.clip(self.numbers, -_MAX_SQUARED_MAGNITUDE, _MAX_SQUARED_MAGNITUDE)
        return [Values(half) for half in _multiply_exactly(numbers, numbers)]

    @cached_property
    def _limbs(self) -> list[tuple[int, Ints]]:
        limbs, rest = [], self.numbers
        while largest := max(rest.max(initial=0), -rest.min(initial=0)):
            top = int(np.frexp(largest)[1]) - 1
            shift = top - (top - _LIMB_ORIGIN) % _LIMB_BITS
            limb = _shift_bits(rest, -shift).astype(np.int64)
            rest = rest - _shift_bits(limb, shift)
            limbs.append((shift, limb))
        return limbs or [(0, np.zeros(len(rest), np.int64))]


def _shift_bits(numbers: Floats | Ints, bits: int) -> Floats:
    """Compute `np.ldexp`, several times faster where the power of two is a float."""
    shifted: Floats = numbers * 2.0**bits if abs(bits) < 1000 else np.ldexp(numbers, bits)
    return shifted


def _sum_terms(terms: Iterator[Floats]) -> Pair:
    """Add `terms` with Knuth's two-sum, which accumulates the rounding errors."""
    total = next(terms)
    error = np.zeros_like(total)
    for term in terms:
        before, total = total, total + term
        added = total - before
        error += (before - (total - added)) + (term - added)
    return total + error, error - (total + error - total)


def _multiply_exactly(a: Floats, b: Floats) -> Pair:
    """Compute Dekker's product: halves of 26 bits multiply without rounding."""
    (a1, a2), (b1, b2), product = _split_float(a), _split_float(b), a * b
    return product, a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2


def _split_float(numbers: Floats) -> Pair:
    scaled = numbers * (2**27 + 1)
    high = scaled - (scaled - numbers)
    return high, numbers - high
