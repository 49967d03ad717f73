"""Import skops without its scan of scikit-learn, in a process that only predicts."""

import importlib
import sys


def import_skops() -> None:
    """Import `skops.io`. Under process-wide lazy imports, leave its trusted estimators empty.

    skops imports every module of scikit-learn to list them, which takes longer than 100,000
    predictions. knownby checks a stored model's types itself, so it does not need that list. Only
    `knownby score` and `knownby predict` set that mode, so a user's own skops is not affected.
    """
    if "skops.io" in sys.modules or sys.get_lazy_imports() != "all":
        return
    utilities = vars(importlib.import_module("sklearn.utils"))
    original, utilities["all_estimators"] = utilities["all_estimators"], list
    try:
        importlib.import_module("skops.io")
    finally:
        utilities["all_estimators"] = original
