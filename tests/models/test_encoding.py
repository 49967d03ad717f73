import numpy as np
import polars as pl

from knownby.models.encoding import MAX_CATEGORIES, OrdinalEncoder


def test_high_cardinality_column_keeps_its_most_frequent_categories():
    values = np.random.default_rng(0).zipf(1.2, 200_000).astype(str)
    encoder = OrdinalEncoder.fit(
        pl.DataFrame({"code": values, "id": np.arange(200_000).astype(str)})
    )
    assert encoder.names == ("code",)
    assert (len(encoder.categories["code"]), encoder.categories["code"][0]) == (MAX_CATEGORIES, "1")
