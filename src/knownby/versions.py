"""The versions of Python and of the libraries that determine results."""

import platform
from functools import cache
from importlib.metadata import version

LIBRARIES = ("knownby", "lightgbm", "numpy", "polars", "scikit-learn", "scipy")


@cache
def get_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
