"""`export`: write a model in MLflow's format, which loads through knownby without pickle."""

import json
import os
from dataclasses import dataclass
from importlib.metadata import packages_distributions, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
lazy import mlflow.pyfunc
lazy from mlflow.models import ModelSignature
lazy from mlflow.types.schema import AnyType, ColSpec, Schema

from knownby.atomic import create_directory, sync_path
from knownby.commands.context import CommandContext
from knownby.errors import BadInput
from knownby.features.definitions import ColumnFeature, Feature
from knownby.io.dtypes import to_floats, to_strings
from knownby.io.sources import read_table, require_columns
from knownby.io.timestamps import TimeFormat, read_times
from knownby.io.zones import attach_zone
from knownby.models.estimator import get_fitted_estimator
from knownby.models.estimator_storage import get_trusted_packages
from knownby.models.model import Model
from knownby.models.user_estimator import get_package, list_parts
from knownby.results.development import FinalResult
from knownby.results.service import ExportedLineage, ExportedMetrics, ExportResult
from knownby.serialization import from_json_value, to_json, to_json_value
from knownby.serving.loader import LoadedModel
from knownby.store.registry import get_final, get_model_or_champion
from knownby.training.artifact import LoadOptions, decode_artifact

_INTEGER_OR_BOOLEAN = r"^(?:0|-?[1-9]\d{0,14}|true|false)$"  # Exact as a float, too.


@dataclass(frozen=True)
class LoaderOptions:
    categories: list[str]
    estimator: str | None
    trusted: tuple[str, ...] = ()
    zone: str = "UTC"
    times: tuple[str, ...] = ()


def export_model(context: CommandContext, name: str | None, out: Path) -> ExportResult:
    store = context.store
    event = get_model_or_champion(store, name)
    loaded, own = context.load_model(event), event.lineage
    final = store.read_object(FinalResult, get_final(store, event).result_file)
    scores = final.scores
    outcome = scores.metric, scores.score, scores.baselines, scores.summary.gain.verdict
    metrics = ExportedMetrics(final.model, final.sealed, *outcome)
    identity = event.id, own.name, event.plan, own.rows, own.seed, own.config
    lineage = ExportedLineage(*identity, own.fingerprints, own.versions)
    inputs, spec = loaded.model.select_inputs(loaded.probe), loaded.spec
    categories, times = (inputs.select(pl.col(t)).columns for t in (pl.String, pl.Datetime))
    options = LoaderOptions(
        categories, spec.model.estimator, spec.model.trusted, spec.rows.timezone, tuple(times)
    )
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    destination = out.resolve()
    create_directory(destination.parent)
    with TemporaryDirectory(dir=destination.parent) as scratch:
        (data := Path(scratch, "knownby")).mkdir()
        (data / "model.json").write_bytes(store.read_file(own.artifact_file))
        (data / "options.json").write_bytes(to_json(options))
        requirements = [
            f"{k}=={v}" for k, v in own.versions.items() if k not in {"python", "knownby"}
        ]
        requirements += _list_estimator_requirements(loaded.model)
        try:
            mlflow.pyfunc.save_model(
                Path(scratch, "model"),
                loader_module=__name__,
                data_path=str(data),
                signature=_build_signature(loaded),
                pip_requirements=requirements,
                metadata=to_json_value({"metrics": metrics, "lineage": lineage}),
            )
        except ImportError:
            raise BadInput(
                "export needs MLflow.", "Install knownby with the extra mlflow."
            ) from None
        for path in Path(scratch).rglob("*"):
            sync_path(path)
        Path(scratch, "model").rename(destination)
    sync_path(destination.parent)
    return ExportResult(event.id, out, metrics, lineage)


def _list_estimator_requirements(model: Model) -> list[str]:
    """Return the installed packages that the steps of a user's estimator come from."""
    packages = set(map(get_package, list_parts(get_fitted_estimator(model.predictor))))
    packages -= {"sklearn", "lightgbm"}
    providers = packages_distributions() if packages else {}
    names = {name for package in packages for name in providers.get(package, ())}
    return [f"{name}=={version(name)}" for name in sorted(names)]


def _build_signature(loaded: LoadedModel) -> ModelSignature | None:
    """Declare text as `string`, so that MLflow does not parse the category 001 as the number 1.

    Other columns have the type `any`, because MLflow refuses an int64 column for `double` and for
    `string`, and missing values for `long`.
    """
    inputs = loaded.model.select_inputs(loaded.probe)
    if not inputs.width:
        return None
    profiles = loaded.artifact.contract.columns.columns

    def is_text(column: pl.Series) -> bool:
        if column.dtype != pl.String:
            return False
        # The probe is a sample, and the profile has the categories of all training rows.
        profile = profiles.get(column.name)
        known = list(profile.categories.fractions) if profile and profile.categories else []
        values = pl.concat([column.drop_nulls(), pl.Series(known, dtype=pl.String)])
        return values.is_empty() or not values.str.contains(_INTEGER_OR_BOOLEAN).all()

    outputs = _predict_columns(loaded.model, inputs.head(1)).columns
    return ModelSignature(
        Schema([ColSpec("string" if is_text(c) else AnyType(), c.name) for c in inputs]),
        Schema([ColSpec("double", name) for name in outputs]),
    )


def _predict_columns(model: Model, inputs: pl.DataFrame) -> pl.DataFrame:
    output = model.task.format_columns(model.predict(inputs))
    return output.select("prediction") if model.task.is_scalar else output.drop("prediction")


@dataclass(frozen=True)
class ExportedModel:
    model: Model
    options: LoaderOptions

    def predict(self, model_input: Any, params: Any = None) -> Any:
        table, names = read_table(model_input), [feature.name for feature in self.model.features]
        require_columns(table, names, "The input")
        columns = [self._cast_input(f, table[f.name]) for f in self.model.features]
        inputs = pl.DataFrame(columns or None, height=table.height)
        return _predict_columns(self.model, inputs).to_pandas()

    def _cast_input(self, feature: Feature, column: pl.Series) -> pl.Series:
        if feature.name in self.options.times:
            times = read_times(column, TimeFormat(self.options.zone), source_name="the input")
            return attach_zone(times, self.options.zone).alias(feature.name)
        if isinstance(feature, ColumnFeature) and feature.is_verbatim and column.dtype == pl.String:
            return column
        return (to_strings if feature.name in self.options.categories else to_floats)(column)


def _load_pyfunc(path: str) -> ExportedModel:
    """MLflow calls this by name."""
    options = from_json_value(LoaderOptions, json.loads(Path(path, "options.json").read_bytes()))
    packages = get_trusted_packages(options.estimator, options.trusted)
    artifact = decode_artifact(Path(path, "model.json").read_bytes(), LoadOptions(packages))
    return ExportedModel(artifact.model, options)
