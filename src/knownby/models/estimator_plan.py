"""A user's unfitted estimator with its inputs, which is stored with a model for each refit."""

import base64
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo
lazy from sklearn.base import clone

from knownby.data.column_types import ColumnType, Scalar
from knownby.features.definitions import Feature
from knownby.models.estimator_storage import load_estimator, read_trusted_packages


@dataclass(frozen=True)
class EstimatorPlan:
    content: str = field(repr=False)
    """The unfitted estimator in the format of skops, as base64."""
    features: tuple[Feature, ...]
    types: dict[str, ColumnType]
    """The user's type of each feature that is a column of the rows."""
    dropped: tuple[str, ...]
    """The columns that it names only to drop them. They are passed without values."""
    withheld: dict[str, str]
    """For each column that it may not read, the reason."""
    labels: tuple[Scalar, ...]
    """Each class as the user's table has it."""
    is_encoded: bool
    """Whether it gets a numeric matrix, since it has no step that could encode its inputs."""
    transform_output: str
    """That setting of scikit-learn, which a worker thread or a later process would lack."""
    factory_hash: str | None
    """The source hash of the function that made it, if one did."""
    trusted: Annotated[tuple[str, ...], Field(exclude=True)] = ()
    """The trusted packages of the current spec, which are never read from the store."""

    def make_estimator(self) -> Any:
        return clone(_load_unfitted(self.content, self.trusted))


@lru_cache(maxsize=4)
def _load_unfitted(content: str, trusted: tuple[str, ...]) -> Any:
    return load_estimator(base64.b64decode(content), trusted)


def _attach_trusted(plan: EstimatorPlan, info: ValidationInfo) -> EstimatorPlan:
    return replace(plan, trusted=read_trusted_packages(info))


StoredEstimatorPlan = Annotated[EstimatorPlan, AfterValidator(_attach_trusted)]
