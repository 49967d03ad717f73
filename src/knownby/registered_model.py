"""A registered model in memory, for repeated predictions without side effects."""

from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from knownby import clock
from knownby.commands.predict import ModelSnapshot, load_snapshot
from knownby.features.builder import FeatureCache, build_features
from knownby.features.definitions import WindowFeature, list_leaves
from knownby.features.history import MAX_INDEXED_ROWS, HistoryCache
from knownby.io.sources import Frame
from knownby.models.estimator import get_fitted_estimator
from knownby.passwords import redact_errors
from knownby.runner import CommandRunner, Timestamp
from knownby.serving.prediction import predict_batch


class RegisteredModel:
    """What `Project.load_model` returns: a model with its history, indexed by key.

    A table's history is that of the last `refresh`, or of loading. A panel or a forecast reads its
    sources in each call. Threads may share one instance.
    """

    def __init__(self, runner: CommandRunner, name: str | None, as_of: Timestamp) -> None:
        self._runner, self._as_of = runner, as_of
        self._state = self._load_state(name)

    @property
    def id(self) -> str:
        """The model's name, such as "M01"."""
        return self._state[0].loaded.id

    @property
    def estimator(self) -> Any:
        """The fitted estimator or `Pipeline` if it is the user's own, and otherwise None."""
        return get_fitted_estimator(self._state[0].loaded.model.predictor)

    @redact_errors()
    def predict(
        self, frame: Frame | str | PathLike[str], contributions: bool = False
    ) -> pl.DataFrame:
        """Return the columns that `predict` writes for `frame`, in its order, without the checks.

        Args:
            frame: Rows to predict. For a panel its entities, and for a forecast its table.
            contributions: Add `raw_prediction`, `base_value`, and `contribution_NAME` per feature.
        """
        snapshot, history = self._state
        given = Path(frame) if isinstance(frame, str | PathLike) else frame
        batch = snapshot.read_batch(given, clock.get_wall_clock())
        is_indexed = batch.data is snapshot.history and batch.rows.height <= MAX_INDEXED_ROWS
        cache = FeatureCache(history=history if is_indexed else None)
        return predict_batch(snapshot.loaded, batch, cache, contributions=contributions)

    def refresh(self) -> None:
        """Read the spec's tables and `[policy]` again. The model stays the same."""
        self._state = self._load_state(self.id)

    def __repr__(self) -> str:
        return f"<RegisteredModel {self.id}: {self._state[0].loaded.model.config.title}>"

    def _load_state(self, name: str | None) -> tuple[ModelSnapshot, HistoryCache]:
        # The model outlives this call, and so any connection to a cluster.
        snapshot = replace(self._runner, cluster=None).run(
            partial(load_snapshot, name=name), self._as_of
        )
        history = HistoryCache()
        if (data := snapshot.history) and data.rows.height:  # Build the indexes before any call.
            cache = FeatureCache(history=history)
            leaves = list_leaves(*snapshot.loaded.model.features)
            features = [leaf for leaf in leaves if isinstance(leaf, WindowFeature)]
            build_features(data, features, data.rows.tail(1), cache=cache)
        return snapshot, history
