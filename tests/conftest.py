import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The directory of public data sets. Their specs are in the sibling directory `specs`."""
    directory = os.environ.get("KNOWNBY_DATA")
    if not directory:
        pytest.skip("KNOWNBY_DATA is not set to the directory of public data sets")
    return Path(directory).resolve()
