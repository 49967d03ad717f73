import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from knownby.stats import block_length
from knownby.stats.blocks import MAX_BLOCKS, make_blocks

HOUR = 3_600_000_000


@given(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 300)), min_size=1, max_size=60),
    st.sampled_from([0, 10, 10**5, 10**7]),
)
def test_blocks_cover_all_rows_and_split_no_timestamp(time_counts, span):
    times = np.sort(np.repeat(*np.array(time_counts).T))
    blocks = make_blocks(np.sin(times), times, span)
    assert len(blocks.labels) == len(times)
    assert not np.diff(blocks.labels)[np.diff(times) == 0].any()
    assert 1 <= len(blocks) <= MAX_BLOCKS
    assert blocks.variance_inflation > 1


def test_autocorrelation_and_horizon_increase_block_length():
    noise, times = np.random.default_rng(0).normal(size=4800), np.arange(4800) * HOUR
    assert block_length(noise, times) == 240 * HOUR
    assert block_length(noise[:24].repeat(200), times) >= 380 * HOUR
    assert block_length(noise, times, span=200 * HOUR) >= 380 * HOUR


def test_outlier_timestamp_does_not_change_blocks():
    noise, times = np.random.default_rng(0).normal(size=1000), (10**6 + np.arange(1000)) * HOUR
    with_outlier = np.r_[0, times[1:]]
    assert np.array_equal(make_blocks(noise, with_outlier).edges, make_blocks(noise, times).edges)
