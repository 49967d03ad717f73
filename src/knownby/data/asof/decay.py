"""Exponentially weighted window sums that depend only on the visible events, bit for bit."""

from functools import partial

import numpy as np

from knownby.arrays import Floats, Ints, Mask
from knownby.data.asof.summation import Values
from knownby.data.asof.windows import Timeline, Visibility

MAX_HALF_LIVES = 10
"""An older event, whose weight would be under 0.1%, is left out."""


def sum_decayed(timeline: Timeline, numbers: Floats | None, half_life: int, over: int) -> Floats:
    """Sum `numbers` (default: ones) in the window `over`, weighted by `2 ** (-age / half_life)`.

    Time is divided into blocks of length `over` from the epoch, and an event is weighted relative
    to the end of its block. A window overlaps one even and one odd block, each summed exactly.
    """
    assert over <= MAX_HALF_LIVES * half_life
    visible, cutoffs = timeline.select_window(over), timeline.rows.time
    blocks, cutoff_blocks = timeline.time // over, cutoffs // over
    weighted = np.exp2((timeline.time - (blocks + 1) * over) / half_life)
    values = Values(weighted if numbers is None else weighted * numbers)
    total = np.zeros(len(cutoffs))
    for parity in (0, 1):
        block_sum = values.sum(partial(_add_masked, visible, (blocks & 1) == parity))
        block_end = (cutoff_blocks + 1 - ((cutoff_blocks ^ parity) & 1)) * over
        with np.errstate(over="ignore", invalid="ignore"):
            total += block_sum * np.exp2((block_end - cutoffs) / half_life)
    return total


def _add_masked(visible: Visibility, mask: Mask, integers: Ints) -> Ints:
    return visible.add(integers * mask)
